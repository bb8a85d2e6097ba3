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
def mentioning_absence(engine: Connection) -> Iterator[None]:
    """Say so if the app is down as the block begins, and whenever it goes down before the block ends."""
    ended, said = threading.Event(), ""

    def look(client: Client) -> None:
        nonlocal said
        absent = _absent_app(client, engine.app)
        if absent and not said:
            _log.info("Waiting for a runtime and a tool pod of %s. If this lasts, read their logs.", absent)
        said = absent

    def keep_looking() -> None:
        while not ended.wait(_LOOK_SECONDS):
            # An engine that is away is reported by the turn's own request.
            with contextlib.suppress(errors.EngineError), engine.open(timeout=2, retry_seconds=0) as hasty:
                look(hasty)

    look(engine.client)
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
        return "an app"
    meant = [app for app in apps if app.name == name or (not name and len(apps) == 1)]
    return next((app.name for app in meant if not app.ready), "")
