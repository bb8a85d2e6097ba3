"""Calls a tool in the test's own process, as a user, with the engine's memory on a temporary store."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import pkgutil
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, overload

import msgspec

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.durable_host import WORKFLOW_MARK, durable_host
from agentengine._internal.errors import RequestError
from agentengine._internal.memory_requests import MemoryReply, Operation
from agentengine._internal.wire.engine_pb2 import MemoryRequest
from agentengine_adapter import run_context
from agentengine_adapter.host_service import host
from agentengine_adapter.request import ToolRequest, current_request
from agentengine_testing._tools import workflow_tool_error
from engine_svc.memory.tool_memory import ToolMemory
from engine_svc.store import open_database
from engine_svc.store.records import Session, WholeExecution, new_id, now
from toolpod_svc.memory import error_for_tool
from toolpod_svc.workers.durable import CallHost
from toolpod_svc.workers.loops import loop_in_thread

P = ParamSpec("P")
T = TypeVar("T")

# Async tools share one loop, as they do in the pod. The store has its own, since memory calls block.
_TOOL_LOOP, _STORE_LOOP = loop_in_thread(), loop_in_thread()


class User:
    """A user on whose behalf a test calls tools. Get one from the `as_user` fixture."""

    def __init__(self, request: ToolRequest, run_context: Callable[[], Any]) -> None:
        self._request = request
        # The user's calls share one run context, as those of a turn do.
        self._run_context = functools.cache(run_context)

    @overload
    def call(self, tool: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    @overload
    def call(self, tool: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    def call(self, tool: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a tool, sync or async, or a method of `app.memory`, as this user.

        Return its result, or raise its exception.
        """
        if getattr(tool, WORKFLOW_MARK, False) is True:
            raise workflow_tool_error(tool.__name__)
        key = self._request.idempotency_key or uuid.uuid4().hex
        context = contextvars.copy_context()
        request, limit = replace(self._request, idempotency_key=key), EngineSettings.max_tool_bytes
        context.run(current_request.set, request)
        # There is no stream here, so the events that a tool emits are dropped.
        context.run(durable_host.set, CallHost("", request, self._run_context, lambda *_: None, limit))
        # The tool runs in a thread, as in the pod, so that it may call asyncio.run() in an async test.
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(context.run, tool, *args, **kwargs).result()
        if inspect.iscoroutine(result):
            return context.run(asyncio.run_coroutine_threadsafe, result, _TOOL_LOOP).result()
        return result


class ScratchMemory:
    """The long-term memory of one test, in a SQLite file of its own, and the users who can use it."""

    def __init__(self, app_dir: Path, folder: Path) -> None:
        self._manifest = load_manifest(app_dir)
        self._db = _run_on_store_loop(open_database(f"sqlite:///{folder / 'memory.db'}"))

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Make the app use this memory and its agent.yaml during the block, and then close the store."""
        before = host.agent_config, host.memory_on, host.memory
        host.agent_config, host.memory_on = self._manifest.contents, self._manifest.memory_on
        host.memory = self._serve_memory_request
        try:
            yield
        finally:
            host.agent_config, host.memory_on, host.memory = before
            _run_on_store_loop(self._db.aclose())

    def user(
        self,
        user_id: str | None,
        *,
        session_id: str = "",
        context: Mapping[str, Any] | None = None,
        idempotency_key: str = "",
    ) -> User:
        """Return a `User`. Each of its calls gets a new idempotency key, unless one is given here."""
        session = Session(session_id or new_id("sess"), "", user_id or "", now())
        # An execution is stored for the user, because the engine takes a memory's owner from the execution.
        execution = WholeExecution(
            new_id("exec"), session.id, "", session.user_id, "running", "", 0, now(), now()
        )

        async def record() -> None:
            await self._db.write(session.insert(required=False), execution.insert())

        _run_on_store_loop(record())
        context_as_json = msgspec.json.decode(msgspec.json.encode(dict(context or {})))
        request = ToolRequest(user_id or None, session.id, execution.id, context_as_json, idempotency_key)
        kind = self._manifest.context
        return User(
            request, lambda: run_context.load(pkgutil.resolve_name(kind) if kind else None, context_as_json)
        )

    def _serve_memory_request(self, execution_id: str, user_id: str, operation: Operation) -> MemoryReply:
        request = MemoryRequest(
            execution_id=execution_id, user_id=user_id, operation=msgspec.json.encode(operation)
        )
        try:
            return _run_on_store_loop(ToolMemory(self._db, EngineSettings()).handle(request))
        except RequestError as error:
            raise error_for_tool(error.code, str(error)) from None


def _run_on_store_loop(work: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(work, _STORE_LOOP).result()
