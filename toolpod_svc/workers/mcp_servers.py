"""Lists and calls the tools of the servers in `Agent.mcp_servers`, through the SDK's client.

The servers of agent.yaml are in the package `mcp_tools`, and run in the pod itself.
"""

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
from toolpod_svc.mcp_tools.sessions import Session, SessionPool
from toolpod_svc.mcp_tools.stdio import supervised
from toolpod_svc.outcomes import CallResult
from toolpod_svc.targets import McpTarget
from toolpod_svc.workers import messages
from toolpod_svc.workers.failures import ErrorFormatter, exception_chain
from toolpod_svc.workers.invocations import SdkToolInvocation, TargetInvocation

T = TypeVar("T")

_REMOTE = (MCPServerSse, MCPServerStreamableHttp)
_SDK_CLASSES = (MCPServerStdio, *_REMOTE)
# How the SDK words a request that broke off, and how the mcp client words an answer that it cannot read.
_NO_ANSWER_MESSAGES = ("Connection lost", "Connection timeout", "Request failed")
_INVALID_ANSWER_MESSAGES = ("Connection closed", "Unexpected content type", "Failed to parse")
_AGENT_WITH_APPROVAL = Agent[Any]("approving", mcp_config={"tool_needs_approval": True})

# The HTTP statuses of the call that this task makes.
_statuses: ContextVar[list[int]] = ContextVar("statuses")


class SdkMcpClient:
    """Holds a worker's MCP sessions. Each turn has its own with a remote server, and all share any other."""

    def __init__(self, limit: int) -> None:
        self._sessions = SessionPool[MCPServer](limit)
        self._loop = asyncio.get_running_loop()
        # This makes every stdio server end with this process, also one that a tool starts by itself.
        MCPServerStdio.create_streams = lambda server: stdio_client(supervised(server.params))  # type: ignore[method-assign,assignment]

    def invocation_of(
        self, app: LoadedApp, catalog: Catalog, call: messages.CallSpec, target: McpTarget
    ) -> TargetInvocation:
        kind = McpListInvocation if target.tool is None else McpToolInvocation
        return kind(app, catalog, call, target, self)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the loop that has the sessions, since the caller may be on a spare loop."""
        if self._loop is asyncio.get_running_loop():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    @contextlib.asynccontextmanager
    async def session(
        self, server: MCPServer, execution_id: str, context: ToolContext[Any]
    ) -> AsyncIterator[tuple[Session[MCPServer], list[types.Tool]]]:
        """Yield a session and the tools that it has just listed. The listing shows that it still works."""
        listed: dict[int, list[types.Tool]] = {}

        async def list_tools(connected: MCPServer) -> None:
            try:
                listed[id(connected)] = await connected.list_tools(context, context.agent)
            except MCPError as error:
                raise TimeoutError(error.message) if error.code == types.REQUEST_TIMEOUT else error from None

        scope = execution_id if isinstance(server, _REMOTE) else ""
        async with self._sessions.use(id(server), scope, lambda: _connected(server), list_tools) as session:
            if id(session.connection) not in listed:
                await list_tools(session.connection)
            yield session, listed[id(session.connection)]


@contextlib.asynccontextmanager
async def _connected(server: MCPServer) -> AsyncIterator[MCPServer]:
    """Connect to the server for the length of the block. One of the SDK's own classes is copied first."""
    if isinstance(server, _SDK_CLASSES):
        server = mcp_servers.unconnected_copy(server)
        # A callable filter runs in the runtime, which records its decisions and also caches the list.
        server.tool_filter = None if callable(server.tool_filter) else server.tool_filter
        server.cache_tools_list = False
        if "meta" in inspect.signature(server.call_tool).parameters:
            server.tool_meta_resolver = functools.partial(_with_idempotency_key, server.tool_meta_resolver)
    if isinstance(server, MCPServerStreamableHttp):
        mcp_servers.observe_responses(server, _record_status)
    await server.connect()  # type: ignore[no-untyped-call]
    try:
        yield server
    finally:
        await server.cleanup()  # type: ignore[no-untyped-call]


async def _with_idempotency_key(
    app_resolver: MCPToolMetaResolver | None, context: MCPToolMetaContext
) -> dict[str, Any]:
    """Return a call's `_meta`: its idempotency key, and whatever the app's own resolver gives."""
    meta = app_resolver(context) if app_resolver else None
    meta, request = await meta if inspect.isawaitable(meta) else meta, current_request.get()
    return {IDEMPOTENCY_KEY: request and request.idempotency_key, **(meta or {})}


async def _record_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _statuses.get([]).append(response.status_code)


def _secrets_of(server: MCPServer) -> list[str]:
    """Return the parts of a server's settings that may be secret, since an error may quote them.

    They include the address's path, because some services put the key there.
    """
    if not isinstance(server, _REMOTE):
        return []
    address, headers = urlsplit(server.params["url"]), server.params.get("headers") or {}
    parts = [*address.path.split("/"), address.query, *(each.rpartition(" ")[2] for each in headers.values())]
    return [each for each in parts if len(each) >= SHORTEST_SECRET]


class McpListInvocation(TargetInvocation):
    """Lists a server's tools as a `McpListing`.

    They are left out if the runtime already has the same ones.
    """

    def __init__(
        self,
        app: LoadedApp,
        catalog: Catalog,
        call: messages.CallSpec,
        target: McpTarget,
        client: SdkMcpClient,
    ) -> None:
        super().__init__(app, catalog, call, target)
        self._server, self._client = target.server, client
        self._errors = ErrorFormatter(call, _secrets_of(self._server))

    def invoke(self) -> object:
        return self._context_failure() or self._client.run(self._list())

    async def _list(self) -> list[types.Tool]:
        execution_id = self._call.request.execution_id
        async with self._client.session(self._server, execution_id, self.tool_context) as (_, tools):
            return tools

    def on_return(self, value: list[types.Tool]) -> CallResult:
        tools = [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in value]
        known = msgspec.json.decode(self._call.arguments, type=McpListing)
        identity = mcp_servers.identity_of(self._server)
        digest = hashlib.sha256(msgspec.json.encode([identity, tools])).hexdigest()
        listing = known if known.digest == digest else McpListing(digest, tools, identity)
        return CallResult(msgspec.json.encode(listing).decode())

    def on_error(self, error: BaseException) -> CallResult:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._errors.report(error, reraised=True)


class McpToolInvocation(SdkToolInvocation):
    """Calls a server's tool. The model gets what it would under the SDK."""

    def __init__(
        self,
        app: LoadedApp,
        catalog: Catalog,
        call: messages.CallSpec,
        target: McpTarget,
        client: SdkMcpClient,
    ) -> None:
        assert target.tool is not None
        self._server, self._name, self._client = target.server, target.tool, client
        # If the agent is not found here, the error is raised for the runtime, which has the agent and its
        # error function.
        agent = catalog.get(call.site.agent_at, Agent)
        on_error = (
            agent.mcp_config.get("failure_error_function", default_tool_error_function) if agent else None
        )
        bare = types.Tool(name=self._name, input_schema={})
        tool = MCPUtil.to_function_tool(bare, self._server, False, None, on_error, call.name)
        super().__init__(app, catalog, call, tool)
        self._errors = ErrorFormatter(call, _secrets_of(self._server))
        self._session: Session[MCPServer] | None = None
        self._statuses: list[int] = []

    async def _invoke_tool(self, context: ToolContext[Any]) -> object:
        return await self._client.run(self._call_server(context))

    async def _call_server(self, context: ToolContext[Any]) -> object:
        request = self._call.request
        async with self._client.session(self._server, request.execution_id, context) as (session, tools):
            # Under an agent's approval policy the SDK sends a call once, whatever its retry settings.
            agent = _AGENT_WITH_APPROVAL if self._call.approved or self._call.site.definition else None
            tool = MCPUtil.to_function_tool(
                self._find_tool(tools), session.connection, False, agent, None, self._call.name
            )
            _statuses.set(self._statuses)
            self._session = session
            return await sdk_internals.copy_of_tool(tool).on_invoke_tool(context, context.tool_arguments)

    def _find_tool(self, tools: list[types.Tool]) -> types.Tool:
        """Return the called tool's definition. Raise if the server has removed or changed the tool."""
        listed = next((tool for tool in tools if tool.name == self._name), None)
        if listed is None:
            raise UserError(f"The MCP server no longer offers the tool {self._name!r}.")
        if self._call.site.definition not in ("", mcp_servers.definition_digest(listed)):
            raise UserError(f"The MCP server has changed the tool {self._name!r} since it was offered.")
        return listed

    def _failure(self, error: BaseException, *, reraised: bool) -> CallResult:
        call_result = super()._failure(error, reraised=reraised)
        causes = exception_chain(error)
        # A gateway may give these statuses after it has passed the call on.
        by_gateway = any(status == 202 or status > 501 for status in self._statuses)
        if self._session and (by_gateway or any(map(_means_no_answer, causes))):
            call_result.error_type = "timeout" if any(map(_is_timeout, causes)) else "lost"
            call_result.unanswered = True
        return call_result

    def with_context_changes(self, call_result: CallResult) -> CallResult:
        if self._session:
            call_result.result.mcp_session = self._session.id if _has_state(self._session.connection) else ""
            if data := mcp_servers.custom_data(self.tool_context):
                call_result.result.custom_data = msgspec.json.encode(data).decode()
        return super().with_context_changes(call_result)


def _has_state(server: MCPServer) -> bool:
    return not isinstance(server, MCPServerStreamableHttp) or server.session_id is not None


def _is_timeout(error: BaseException) -> bool:
    timed_out = isinstance(error, MCPError) and error.code == types.REQUEST_TIMEOUT
    return timed_out or isinstance(error, TimeoutError | httpx2.TimeoutException)


def _means_no_answer(error: BaseException) -> bool:
    """Whether the error means that a call got no answer, and so may have run.

    Some errors are recognized by their text, because the SDK drops any cause that could hold a credential.
    """
    if isinstance(error, UserError):
        return any(each in error.message for each in _NO_ANSWER_MESSAGES)
    if isinstance(error, MCPError) and error.message.startswith(_INVALID_ANSWER_MESSAGES):
        return True
    return _is_timeout(error) or isinstance(
        error, ConnectionClosedError | httpx2.TransportError | pydantic.ValidationError
    )
