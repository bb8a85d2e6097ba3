"""The HTTP status, gRPC status and headers with which the APIs reject a request."""

import contextlib
from collections.abc import Iterator

from grpc import StatusCode

from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.store.database import StoreUnavailable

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


@contextlib.contextmanager
def store_outage_as_overload() -> Iterator[None]:
    """Turn `StoreUnavailable` into an OVERLOADED error, which tells the client to retry."""
    try:
        yield
    except StoreUnavailable as error:
        raise RequestError(
            RequestCode.OVERLOADED, f"The store is unavailable: {error}. Try again shortly."
        ) from error
