"""How each front says that a request is turned away."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from grpc import StatusCode

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.store.database import StoreUnavailable

_BYTES_OF_A_VALUE = 32

STATUSES = {
    RequestCode.INVALID_REQUEST: (400, StatusCode.INVALID_ARGUMENT),
    RequestCode.UNAUTHENTICATED: (401, StatusCode.UNAUTHENTICATED),
    RequestCode.PERMISSION_DENIED: (403, StatusCode.PERMISSION_DENIED),
    RequestCode.NOT_FOUND: (404, StatusCode.NOT_FOUND),
    RequestCode.SESSION_BUSY: (409, StatusCode.FAILED_PRECONDITION),
    RequestCode.RESUME_INPUT_INVALID: (409, StatusCode.FAILED_PRECONDITION),
    RequestCode.IDEMPOTENCY_CONFLICT: (409, StatusCode.ALREADY_EXISTS),
    RequestCode.TOO_LARGE: (413, StatusCode.RESOURCE_EXHAUSTED),
    RequestCode.OVERLOADED: (503, StatusCode.UNAVAILABLE),
}
HEADERS = {
    RequestCode.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
    RequestCode.OVERLOADED: {"Retry-After": "1"},
}


def max_request_bytes(settings: EngineSettings) -> int:
    """Room for a message that JSON has escaped, and a context. The exact limits are checked later.

    Escapes can make text six times as long. In base64, some writers of JSON escape each `+` or `/`.
    """
    message = max(6 * settings.max_message_bytes, settings.max_content_bytes * 9 // 8)
    return message + settings.max_message_bytes + 64 * 1024


def parsed_bytes(encoded: json_values.Text, settings: EngineSettings) -> int:
    """About how much memory a request takes once it is parsed, by what can begin a JSON or Struct value.

    Text has those bytes too, so they add no more than a busy engine can still find room for.
    """
    most = settings.max_held_bytes // 4
    values = json_values.count_bytes(encoded, b",[{\x0a", most // _BYTES_OF_A_VALUE)
    return len(encoded) + min(values * _BYTES_OF_A_VALUE, most)


@contextlib.asynccontextmanager
async def arriving_in_time(settings: EngineSettings) -> AsyncIterator[None]:
    """A request that never ends would keep its share of the engine's memory."""
    try:
        async with asyncio.timeout(settings.client_wait_seconds):
            yield
    except TimeoutError:
        raise too_slow(settings) from None


def too_slow(settings: EngineSettings) -> RequestError:
    return RequestError(
        RequestCode.INVALID_REQUEST,
        f"The request did not all arrive in {settings.client_wait_seconds:g} s. "
        "Send it again, or raise --client-wait-seconds.",
    )


@contextlib.contextmanager
def store_outage_as_overload() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable as error:
        raise RequestError(
            RequestCode.OVERLOADED, f"The store is unavailable: {error}. Try again shortly."
        ) from error
