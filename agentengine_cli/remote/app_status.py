"""Tells the user when a turn's app is unavailable. The engine holds such a turn, which looks like a hang."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from agentengine.client import Client, errors
from agentengine_cli.remote.engine import RemoteEngine

_POLL_SECONDS = 2
# The commands print this log's lines, and first end any unfinished line of a turn's text.
_log = logging.getLogger("agentengine.client")


@contextlib.contextmanager
def report_app_unavailable(engine: RemoteEngine, app: str) -> Iterator[None]:
    """While the block runs, log a notice if the app is unavailable, and again if the cause changes.

    An empty `app` means the engine's only app.
    """
    ended = threading.Event()

    def poll() -> None:
        last_notice = ""
        # Wait before the first check, because many requests return quickly and need no app: the events of a
        # finished turn, or one answer of several.
        while not ended.wait(_POLL_SECONDS):
            # Errors are ignored, because the turn's own request reports an engine that is unavailable.
            with contextlib.suppress(errors.EngineError), engine.open(timeout=2, retry_seconds=0) as client:
                notice = _unavailable_notice(client, app)
                if notice and notice != last_notice:
                    _log.info("%s", notice)
                last_notice = notice

    poller = threading.Thread(target=poll, daemon=True)
    poller.start()
    try:
        yield
    finally:
        ended.set()
        poller.join()


def _unavailable_notice(client: Client, name: str) -> str:
    access = client.list_apps()
    if not (apps := access.apps):
        # The engine lists no app until a runtime has told it the app's name.
        return _waiting_message(name or "the app", access.problem)
    matching = [app for app in apps if app.name == name or (not name and len(apps) == 1)]
    return next((_waiting_message(app.name, app.problem) for app in matching if not app.ready), "")


def _waiting_message(app: str, problem: str) -> str:
    sentences = (
        f"Waiting for a runtime and a tool pod of {app}.",
        problem,
        "If this lasts, read their logs.",
    )
    return " ".join(filter(None, sentences))
