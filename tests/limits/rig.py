"""What the table's rows are tried on: the services, with memory and an MCP server whose list a row sets."""

import contextlib
import json

from starlette.responses import Response

from tests.limits.stack import CappedStack
from tests.limits.table import DEFAULTS
from tests.mcp_tools.servers import Served, paged

# The limit on one user's turns is off by default, so the rig sets it.
TURNS_PER_USER = 100


class Rig:
    def __init__(self, folder, rlimits=None, *, forked=True, call=lambda work, *given: work(*given), **flags):
        """`flags` go to all services. `call` runs what is tried outside them, such as reading a file."""
        flags = {"max_turns_per_user": TURNS_PER_USER} | flags
        self.settings, self.call = DEFAULTS | flags, call
        # Given a page's number: its tools, and whether another follows. None for an empty list.
        self.mcp_page = None
        with contextlib.ExitStack() as running:
            mcp = Served(paged([]), self._list_tools)
            running.callback(mcp.stop)
            environ = {f"AGENTENGINE_{name.upper()}": str(value) for name, value in flags.items()}
            self._manifest = {"memory": True, "mcp": {"servers": {"long": {"url": mcp.url}}}}
            self._deployed = self._manifest
            self.stack = running.enter_context(
                CappedStack(folder, rlimits, environ, manifest=self._manifest, forked=forked)
            )
            self.close = running.pop_all().close

    @contextlib.contextmanager
    def serving(self, name):
        """Deploy this entrypoint of `tests.limits.app`. It stays until `check_serves`, to save restarts."""
        self._deploy({"entrypoint": f"tests.limits.app:{name}"})
        yield
        assert self.stack.services.reap() == {}

    def _deploy(self, manifest):
        if manifest != self._deployed:
            self.stack.write_manifest(manifest)
            self.stack.restart()
            self._deployed = manifest

    def check_serves(self):
        """Go back to the usual app, and check that it runs a turn."""
        self._deploy(self._manifest)
        self.stack.reset()
        self.stack.script("Still here.")
        assert self.stack.invoke()["response"] == "Still here."

    def _list_tools(self, seen):
        if seen.method != "tools/list" or not self.mcp_page:
            return None
        number = int(seen.message.get("params", {}).get("cursor", 0))
        tools, has_more = self.mcp_page(number)
        result = {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        result |= {"nextCursor": str(number + 1)} if has_more else {}
        answer = {"jsonrpc": "2.0", "id": seen.message["id"], "result": result}
        return Response(json.dumps(answer), media_type="application/json")
