"""What every group of the client's operations builds on."""

from agentengine.client._results.records import Access, App
from agentengine.client._transport import Transport
from agentengine.v1 import agent_service_pb2 as api


class BaseOperations:
    """Has the connection to the engine, and can ask what its token may do."""

    _link: Transport

    async def list_apps(self) -> Access:
        """The apps that this client's token may use, and what it may do."""
        reply = await self._link.call("ListApps", api.ListAppsRequest())
        apps = tuple(map(App._of, reply.apps))
        return Access._from(reply, apps=apps, permissions=tuple(reply.permissions))
