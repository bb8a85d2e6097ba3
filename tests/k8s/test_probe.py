"""The command that Kubernetes runs as a service's liveness and readiness probe."""

import asyncio
import subprocess
import sys

from agentengine._internal.rpc import server as rpc_server
from tests.k8s.api_server import free_ports


async def test_a_service_that_waits_is_alive_and_one_whose_loop_is_stuck_is_not():
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def complaint(kind):
        command = [sys.executable, "-m", "agentengine_cli.k8s.probe", kind, address]
        done = subprocess.run(command, capture_output=True, text=True)
        assert bool(done.returncode) == bool(done.stderr)
        return done.stderr

    async with rpc_server.Server(address, "--listen") as server:
        await server.start(ready=False)
        assert await asyncio.to_thread(complaint, "live") == ""
        assert "starting or draining" in await asyncio.to_thread(complaint, "ready")
        await server.set_ready(True)
        assert await asyncio.to_thread(complaint, "ready") == ""
        # This probe does not run in a thread, so it blocks the server's event loop.
        assert "Deadline Exceeded" in complaint("live")
