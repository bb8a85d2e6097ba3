"""The engine holds a turn while its app is down, which would look like a hang."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from agentengine.client import Client, errors
from agentengine_cli.connection import Connection

_LOOK_SECONDS = 2
# The commands show this log's lines between a turn's text.
_log = logging.getLogger("agentengine.client")


@contextlib.contextmanager
def mentioning_absence(engine: Connection, app: str) -> Iterator[None]:
    """Say so, once each time, if the app is down while the block lasts. With no name, the only app."""
    ended = threading.Event()

    def keep_looking() -> None:
        said = ""
        # Not at once, since many requests need no app: a finished turn's events, or one answer of several.
        while not ended.wait(_LOOK_SECONDS):
            # An engine that is away is reported by the turn's own request.
            with contextlib.suppress(errors.EngineError), engine.open(timeout=2, retry_seconds=0) as hasty:
                absent = _absent_app(hasty, app)
                if absent and not said:
                    _log.info(
                        "Waiting for a runtime and a tool pod of %s. If this lasts, read their logs.", absent
                    )
                said = absent

    looking = threading.Thread(target=keep_looking, daemon=True)
    looking.start()
    try:
        yield
    finally:
        ended.set()
        looking.join()


def _absent_app(client: Client, name: str) -> str:
    apps = client.list_apps().apps
    if not apps:
        # The engine learns its app's name from a runtime.
        return name or "the app"
    meant = [app for app in apps if app.name == name or (not name and len(apps) == 1)]
    return next((app.name for app in meant if not app.ready), "")
