"""The blocking client: `AsyncClient`'s own methods, run over a channel that blocks."""

import functools
import os
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from agentengine.client._drivers import BlockingDriver, run_blocking
from agentengine.client._listing import AsyncListing, Page
from agentengine.client._operations import AsyncClient
from agentengine.client._results.executions import Event, Execution
from agentengine.client._stream import AsyncStream, BaseStream

P = ParamSpec("P")
T = TypeVar("T")


def _next(steps: Coroutine[Any, Any, T]) -> T:
    try:
        return run_blocking(steps)
    except StopAsyncIteration:
        raise StopIteration from None


class Stream(BaseStream):
    """An iterator of a turn's events. Nothing is sent until it is first read."""

    def __init__(self, inner: AsyncStream) -> None:
        self._inner, self._progress = inner, inner._progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return _next(self._inner.__anext__())

    def result(self) -> Execution:
        """Read the rest, and give the turn as it ended or suspended."""
        return run_blocking(self._inner.result())

    def close(self) -> None:
        """Let go of the connection. The turn goes on, and reading again takes up where this left off."""
        self._inner.close()


class Listing(Generic[T]):
    """An iterator over a whole list, which fetches each page when it gets there."""

    def __init__(self, inner: AsyncListing[T]) -> None:
        self._inner = inner

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return _next(self._inner.__anext__())

    def page(self, limit: int = 0, page_token: str = "") -> Page[T]:
        """One page of up to `limit` entries, for a caller that does its own paging."""
        return run_blocking(self._inner.page(limit, page_token))


class _Blocked(AsyncClient):
    _channel = BlockingDriver()


def _wrap(method: Callable[..., Any], convert: Callable[[Any], Any]) -> Any:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def blocking(self: "Client", *arguments: Any, **options: Any) -> Any:
        return convert(method(self._inner, *arguments, **options))

    return blocking


def _call(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    return _wrap(method, run_blocking)  # type: ignore[no-any-return]


def _stream(
    method: Callable[Concatenate[AsyncClient, P], AsyncStream],
) -> Callable[Concatenate["Client", P], Stream]:
    return _wrap(method, Stream)  # type: ignore[no-any-return]


def _list(
    method: Callable[Concatenate[AsyncClient, P], AsyncListing[T]],
) -> Callable[Concatenate["Client", P], Listing[T]]:
    return _wrap(method, Listing)  # type: ignore[no-any-return]


class Client:
    """`AsyncClient` for code that blocks, with the same arguments and methods. Threads may share one."""

    def __init__(
        self,
        address: str | None = None,
        *,
        app: str | None = None,
        token: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        timeout: float = 60,
        retry_seconds: float = 60,
    ) -> None:
        self._inner = _Blocked(
            address, app=app, token=token, tls_ca=tls_ca, timeout=timeout, retry_seconds=retry_seconds
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _call(AsyncClient.close)
    invoke = _call(AsyncClient.invoke)
    stream = _stream(AsyncClient.stream)
    watch = _stream(AsyncClient.watch)
    wait = _call(AsyncClient.wait)
    approve = _call(AsyncClient.approve)
    reject = _call(AsyncClient.reject)
    reply = _call(AsyncClient.reply)
    answer = _call(AsyncClient.answer)
    signal = _call(AsyncClient.signal)
    skip_timer = _call(AsyncClient.skip_timer)
    retry = _call(AsyncClient.retry)
    cancel = _call(AsyncClient.cancel)
    get_execution = _call(AsyncClient.get_execution)
    get_interrupt = _call(AsyncClient.get_interrupt)
    list_interrupts = _list(AsyncClient.list_interrupts)
    list_executions = _list(AsyncClient.list_executions)
    list_activities = _list(AsyncClient.list_activities)
    export_execution = _call(AsyncClient.export_execution)
    list_sessions = _list(AsyncClient.list_sessions)
    get_session = _call(AsyncClient.get_session)
    import_session = _call(AsyncClient.import_session)
    history = _list(AsyncClient.history)
    branch = _call(AsyncClient.branch)
    delete_session = _call(AsyncClient.delete_session)
    delete_user = _call(AsyncClient.delete_user)
    list_memories = _list(AsyncClient.list_memories)
    delete_memory = _call(AsyncClient.delete_memory)
    list_webhook_deliveries = _list(AsyncClient.list_webhook_deliveries)
    resend_webhook_delivery = _call(AsyncClient.resend_webhook_delivery)
    list_usage = _list(AsyncClient.list_usage)
    get_policies = _call(AsyncClient.get_policies)
    apply_policies = _call(AsyncClient.apply_policies)
    list_apps = _call(AsyncClient.list_apps)
