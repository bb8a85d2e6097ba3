"""Lists and calls the tools of the app's own MCP server objects, through the SDK's client."""

import asyncio
import contextlib
import functools
import hashlib
import inspect
from collections.abc import AsyncIterator, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import msgspec
import pydantic
from agents import Agent, UserError, default_tool_error_function
from agents.mcp import (
    MCPServer,
    MCPServerSse,
    MCPServerStdio,
    MCPServerStreamableHttp,
    MCPToolMetaContext,
    MCPToolMetaResolver,
    MCPUtil,
)
from agents.tool_context import ToolContext
from mcp import MCPError, stdio_client, types
from mcp.shared.exceptions import ConnectionClosedError

from agentengine._internal.redaction import SHORTEST_SECRET
from agentengine._internal.specs import McpListing
from agentengine_adapter import mcp_servers, sdk_internals
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import LoadedApp
from agentengine_adapter.request import current_request
from toolpod_svc.mcp_tools.calling import IDEMPOTENCY_KEY
from toolpod_svc.mcp_tools.sessions import Session, Sessions
from toolpod_svc.mcp_tools.stdio import supervised
from toolpod_svc.outcomes import CallResult
from toolpod_svc.targets import McpTarget
from toolpod_svc.workers import messages
from toolpod_svc.workers.failures import Failures, chain_of
from toolpod_svc.workers.invocations import Invocation, SdkToolInvocation

T = TypeVar("T")

_REMOTE = (MCPServerSse, MCPServerStreamableHttp)
_SDK_CLASSES = (MCPServerStdio, *_REMOTE)
# How the SDK words a request that broke off, and how the mcp client words an answer that it cannot read.
_UNANSWERED = ("Connection lost", "Connection timeout", "Request failed")
_UNREADABLE = ("Connection closed", "Unexpected content type", "Failed to parse")
_APPROVING = Agent[Any]("approving", mcp_config={"tool_needs_approval": True})

# The HTTP statuses of the call that this task makes.
_statuses: ContextVar[list[int]] = ContextVar("statuses")


class Connections:
    """A worker's sessions. A turn has its own with a remote server, and all turns share any other."""

    def __init__(self, limit: int) -> None:
        self._sessions = Sessions[MCPServer](limit)
        self._loop = asyncio.get_running_loop()
        # Every stdio server of this process now ends with it, also one that a tool starts by itself.
        MCPServerStdio.create_streams = lambda server: stdio_client(supervised(server.params))  # type: ignore[method-assign,assignment]

    def invocation_of(
        self, app: LoadedApp, catalog: Catalog, call: messages.Call, target: McpTarget
    ) -> Invocation:
        kind = McpListInvocation if target.tool is None else McpToolInvocation
        return kind(app, catalog, call, target, self)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run it on the loop that has the sessions, since a spare one serves while that one is blocked."""
        if self._loop is asyncio.get_running_loop():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    @contextlib.asynccontextmanager
    async def use(
        self, server: MCPServer, turn: str, context: ToolContext[Any]
    ) -> AsyncIterator[tuple[Session[MCPServer], list[types.Tool]]]:
        """A session that has just answered, and the tools that it listed."""
        listed: dict[int, list[types.Tool]] = {}

        async def list_tools(connected: MCPServer) -> None:
            try:
                listed[id(connected)] = await connected.list_tools(context, context.agent)
            except MCPError as error:
                raise TimeoutError(error.message) if error.code == types.REQUEST_TIMEOUT else error from None

        owner = turn if isinstance(server, _REMOTE) else ""
        async with self._sessions.use(id(server), owner, lambda: _connected(server), list_tools) as session:
            if id(session.connection) not in listed:
                await list_tools(session.connection)
            yield session, listed[id(session.connection)]


@contextlib.asynccontextmanager
async def _connected(server: MCPServer) -> AsyncIterator[MCPServer]:
    if isinstance(server, _SDK_CLASSES):
        server = mcp_servers.unconnected_copy(server)
        # A callable filter runs in the runtime, which records what it decides and also keeps the cache.
        server.tool_filter = None if callable(server.tool_filter) else server.tool_filter
        server.cache_tools_list = False
        if "meta" in inspect.signature(server.call_tool).parameters:
            server.tool_meta_resolver = functools.partial(_with_idempotency_key, server.tool_meta_resolver)
    if isinstance(server, MCPServerStreamableHttp):
        mcp_servers.observe_responses(server, _note_status)
    await server.connect()  # type: ignore[no-untyped-call]
    try:
        yield server
    finally:
        await server.cleanup()  # type: ignore[no-untyped-call]


async def _with_idempotency_key(
    own: MCPToolMetaResolver | None, context: MCPToolMetaContext
) -> dict[str, Any]:
    meta = own(context) if own else None
    meta, request = await meta if inspect.isawaitable(meta) else meta, current_request.get()
    return {IDEMPOTENCY_KEY: request and request.idempotency_key, **(meta or {})}


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _statuses.get([]).append(response.status_code)


def _secrets_of(server: MCPServer) -> list[str]:
    """The parts of its settings that an error may quote. Some services put the key in the address's path."""
    if not isinstance(server, _REMOTE):
        return []
    address, headers = urlsplit(server.params["url"]), server.params.get("headers") or {}
    given = [*address.path.split("/"), address.query, *(each.rpartition(" ")[2] for each in headers.values())]
    return [each for each in given if len(each) >= SHORTEST_SECRET]


class McpListInvocation(Invocation):
    """Gives a `McpListing`. The tools are left out if they are those that the runtime already has."""

    def __init__(
        self, app: LoadedApp, catalog: Catalog, call: messages.Call, target: McpTarget, via: Connections
    ) -> None:
        super().__init__(app, catalog, call, target)
        self._server, self._connections = target.server, via
        self._failures = Failures(call, _secrets_of(self._server))

    def invoke(self) -> object:
        return self._context_failure() or self._connections.run(self._list())

    async def _list(self) -> list[types.Tool]:
        turn = self._call.request.execution_id
        async with self._connections.use(self._server, turn, self.tool_context) as (_, tools):
            return tools

    def returned(self, value: list[types.Tool]) -> CallResult:
        tools = [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in value]
        known = msgspec.json.decode(self._call.arguments, type=McpListing)
        identity = mcp_servers.identity_of(self._server)
        digest = hashlib.sha256(msgspec.json.encode([identity, tools])).hexdigest()
        listing = known if known.digest == digest else McpListing(digest, tools, identity)
        return CallResult(msgspec.json.encode(listing).decode())

    def raised(self, error: BaseException) -> CallResult:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._failures.report(error, reraised=True)


class McpToolInvocation(SdkToolInvocation):
    """A call to a server's tool. The model gets what it would under the SDK."""

    def __init__(
        self, app: LoadedApp, catalog: Catalog, call: messages.Call, target: McpTarget, via: Connections
    ) -> None:
        assert target.tool is not None
        self._server, self._name, self._connections = target.server, target.tool, via
        # With no agent to take an error function from, the error is raised, and the runtime has the agent.
        agent = catalog.get(call.site.agent_at, Agent)
        on_error = (
            agent.mcp_config.get("failure_error_function", default_tool_error_function) if agent else None
        )
        bare = types.Tool(name=self._name, input_schema={})
        tool = MCPUtil.to_function_tool(bare, self._server, False, None, on_error, call.name)
        super().__init__(app, catalog, call, tool)
        self._failures = Failures(call, _secrets_of(self._server))
        self._session: Session[MCPServer] | None = None
        self._statuses: list[int] = []

    async def _invoke_tool(self, context: ToolContext[Any]) -> object:
        return await self._connections.run(self._call_server(context))

    async def _call_server(self, context: ToolContext[Any]) -> object:
        request = self._call.request
        async with self._connections.use(self._server, request.execution_id, context) as (session, tools):
            # Under an agent's approval policy the SDK sends a call once, whatever its retry settings.
            agent = _APPROVING if self._call.approved or self._call.site.definition else None
            tool = MCPUtil.to_function_tool(
                self._among(tools), session.connection, False, agent, None, self._call.name
            )
            _statuses.set(self._statuses)
            self._session = session
            return await sdk_internals.copy_of_tool(tool).on_invoke_tool(context, context.tool_arguments)

    def _among(self, tools: list[types.Tool]) -> types.Tool:
        listed = next((tool for tool in tools if tool.name == self._name), None)
        if listed is None:
            raise UserError(f"The MCP server no longer offers the tool {self._name!r}.")
        if self._call.site.definition not in ("", mcp_servers.definition_digest(listed)):
            raise UserError(f"The MCP server has changed the tool {self._name!r} since it was offered.")
        return listed

    def _failure(self, error: BaseException, *, reraised: bool) -> CallResult:
        ended = super()._failure(error, reraised=reraised)
        causes = chain_of(error)
        # A gateway gives these also after it has passed the call on.
        by_gateway = any(status == 202 or status > 501 for status in self._statuses)
        if self._session and (by_gateway or any(map(_means_no_answer, causes))):
            ended.error_type = "timeout" if any(map(_is_timeout, causes)) else "lost"
            ended.unanswered = True
        return ended

    def with_changes(self, ended: CallResult) -> CallResult:
        if self._session:
            ended.result.mcp_session = self._session.id if _has_state(self._session.connection) else ""
            if data := mcp_servers.custom_data(self.tool_context):
                ended.result.custom_data = msgspec.json.encode(data).decode()
        return super().with_changes(ended)


def _has_state(server: MCPServer) -> bool:
    return not isinstance(server, MCPServerStreamableHttp) or server.session_id is not None


def _is_timeout(error: BaseException) -> bool:
    timed_out = isinstance(error, MCPError) and error.code == types.REQUEST_TIMEOUT
    return timed_out or isinstance(error, TimeoutError | httpx2.TimeoutException)


def _means_no_answer(error: BaseException) -> bool:
    """Whether a call that fails so may have run. The SDK keeps no cause that could hold a credential."""
    if isinstance(error, UserError):
        return any(each in error.message for each in _UNANSWERED)
    if isinstance(error, MCPError) and error.message.startswith(_UNREADABLE):
        return True
    return _is_timeout(error) or isinstance(
        error, ConnectionClosedError | httpx2.TransportError | pydantic.ValidationError
    )
