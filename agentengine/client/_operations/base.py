"""The base class of each group of the client's operations."""

from agentengine.client._results.records import Access, App
from agentengine.client._transport import Transport
from agentengine.v1 import agent_service_pb2 as api


class BaseOperations:
    """Holds the transport. `list_apps` is here because other operations use it to learn the token's name."""

    _transport: Transport

    async def list_apps(self) -> Access:
        """Return the apps that this client's token may use, with the token's name and permissions."""
        reply = await self._transport.call("ListApps", api.ListAppsRequest())
        apps = tuple(map(App._from_proto, reply.apps))
        return Access._from_fields(reply, apps=apps, permissions=tuple(reply.permissions))
