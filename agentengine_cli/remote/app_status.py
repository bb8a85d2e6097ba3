"""The engine holds a turn while its app is down, which would look like a hang."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from agentengine.client import Client, errors
from agentengine_cli.remote.engine import RemoteEngine

_LOOK_SECONDS = 2
# The commands show this log's lines between a turn's text.
_log = logging.getLogger("agentengine.client")


@contextlib.contextmanager
def report_app_unavailable(engine: RemoteEngine, app: str) -> Iterator[None]:
    """Say so if the app is down while the block lasts, and again if the cause changes.

    With no name, it is the only app.
    """
    ended = threading.Event()

    def keep_looking() -> None:
        said = ""
        # Not at once, since many requests need no app: a finished turn's events, or one answer of several.
        while not ended.wait(_LOOK_SECONDS):
            # An engine that is away is reported by the turn's own request.
            with contextlib.suppress(errors.EngineError), engine.open(timeout=2, retry_seconds=0) as hasty:
                notice = _notice(hasty, app)
                if notice and notice != said:
                    _log.info("%s", notice)
                said = notice

    looking = threading.Thread(target=keep_looking, daemon=True)
    looking.start()
    try:
        yield
    finally:
        ended.set()
        looking.join()


def _notice(client: Client, name: str) -> str:
    access = client.list_apps()
    if not (apps := access.apps):
        # The engine learns its app's name from a runtime.
        return _waiting_for(name or "the app", access.problem)
    meant = [app for app in apps if app.name == name or (not name and len(apps) == 1)]
    return next((_waiting_for(app.name, app.problem) for app in meant if not app.ready), "")


def _waiting_for(app: str, problem: str) -> str:
    sentences = (
        f"Waiting for a runtime and a tool pod of {app}.",
        problem,
        "If this lasts, read their logs.",
    )
    return " ".join(filter(None, sentences))
