"""The blocking client, which runs `AsyncClient`'s own methods with a driver that blocks."""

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


def _next(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run an async iterator's `__anext__()` as a blocking iterator's `__next__()`."""
    try:
        return run_blocking(coroutine)
    except StopAsyncIteration:
        raise StopIteration from None


class Stream(BaseStream):
    """An iterator of a turn's events, which reconnects if its connection breaks.

    The request is not sent until the stream is first read. If the turn fails, the read after its `error`
    event raises a `TurnFailed`.
    """

    def __init__(self, inner: AsyncStream) -> None:
        self._inner, self._state = inner, inner._state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return _next(self._inner.__anext__())

    def result(self) -> Execution:
        """Read the remaining events, and return the turn as it ended or suspended.

        Raises:
            TurnFailed: If the turn failed.
        """
        return run_blocking(self._inner.result())

    def close(self) -> None:
        """Close the connection. The turn continues, and a later read resumes after the last event."""
        self._inner.close()


class Listing(Generic[T]):
    """An iterator over all the entries of a list. It fetches each page when it needs it."""

    def __init__(self, inner: AsyncListing[T]) -> None:
        self._inner = inner

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return _next(self._inner.__anext__())

    def page(self, limit: int = 0, page_token: str = "") -> Page[T]:
        """Fetch one page of up to `limit` entries, for a caller that does its own paging.

        A page of a search may be short or empty before the last one. Only an empty `next_page_token` ends a
        list.
        """
        return run_blocking(self._inner.page(limit, page_token))


class _BlockingAsyncClient(AsyncClient):
    """An `AsyncClient` whose coroutines block and never suspend."""

    _driver = BlockingDriver()


def _wrap(method: Callable[..., Any], convert: Callable[[Any], Any]) -> Any:
    """Make a `Client` method that calls an `AsyncClient` method, and passes its result through `convert`."""

    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def blocking(self: "Client", *arguments: Any, **options: Any) -> Any:
        return convert(method(self._inner, *arguments, **options))

    return blocking


def _blocking_call(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    return _wrap(method, run_blocking)  # type: ignore[no-any-return]


def _blocking_stream(
    method: Callable[Concatenate[AsyncClient, P], AsyncStream],
) -> Callable[Concatenate["Client", P], Stream]:
    return _wrap(method, Stream)  # type: ignore[no-any-return]


def _blocking_listing(
    method: Callable[Concatenate[AsyncClient, P], AsyncListing[T]],
) -> Callable[Concatenate["Client", P], Listing[T]]:
    return _wrap(method, Listing)  # type: ignore[no-any-return]


class Client:
    """A blocking client of the engine's API. Make one and share it, also between threads.

    It has the same methods as `AsyncClient`. Where a method takes a `user_id` that is not a list's filter,
    naming anyone but the session's user raises `PermissionDenied`.

    Args:
        address: Any gRPC target. The default is AGENTENGINE_ADDRESS, or else 127.0.0.1:50051.
        app: The app to use, if the engine serves several. The default is AGENTENGINE_APP.
        token: The access token, if the engine needs one. The default is AGENTENGINE_TOKEN.
        tls_ca: Turns TLS on: the authority's PEM file, or `system`. The default is AGENTENGINE_TLS_CA.
        timeout: How many seconds one try of a request may take. It never limits a turn.
        retry_seconds: How long to keep trying during one outage.
    """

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
        self._inner = _BlockingAsyncClient(
            address, app=app, token=token, tls_ca=tls_ca, timeout=timeout, retry_seconds=retry_seconds
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _blocking_call(AsyncClient.close)
    invoke = _blocking_call(AsyncClient.invoke)
    stream = _blocking_stream(AsyncClient.stream)
    watch = _blocking_stream(AsyncClient.watch)
    wait = _blocking_call(AsyncClient.wait)
    approve = _blocking_call(AsyncClient.approve)
    reject = _blocking_call(AsyncClient.reject)
    reply = _blocking_call(AsyncClient.reply)
    answer = _blocking_call(AsyncClient.answer)
    signal = _blocking_call(AsyncClient.signal)
    skip_timer = _blocking_call(AsyncClient.skip_timer)
    retry = _blocking_call(AsyncClient.retry)
    cancel = _blocking_call(AsyncClient.cancel)
    get_execution = _blocking_call(AsyncClient.get_execution)
    get_interrupt = _blocking_call(AsyncClient.get_interrupt)
    list_interrupts = _blocking_listing(AsyncClient.list_interrupts)
    list_executions = _blocking_listing(AsyncClient.list_executions)
    list_activities = _blocking_listing(AsyncClient.list_activities)
    export_execution = _blocking_call(AsyncClient.export_execution)
    list_sessions = _blocking_listing(AsyncClient.list_sessions)
    get_session = _blocking_call(AsyncClient.get_session)
    import_session = _blocking_call(AsyncClient.import_session)
    history = _blocking_listing(AsyncClient.history)
    branch = _blocking_call(AsyncClient.branch)
    delete_session = _blocking_call(AsyncClient.delete_session)
    delete_user = _blocking_call(AsyncClient.delete_user)
    list_memories = _blocking_listing(AsyncClient.list_memories)
    delete_memory = _blocking_call(AsyncClient.delete_memory)
    list_webhook_deliveries = _blocking_listing(AsyncClient.list_webhook_deliveries)
    resend_webhook_delivery = _blocking_call(AsyncClient.resend_webhook_delivery)
    list_usage = _blocking_listing(AsyncClient.list_usage)
    get_policies = _blocking_call(AsyncClient.get_policies)
    apply_policies = _blocking_call(AsyncClient.apply_policies)
    list_apps = _blocking_call(AsyncClient.list_apps)
