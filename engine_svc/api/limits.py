"""The limits that both public APIs apply: a request's size, its time to arrive, and open connections."""

import asyncio
import contextlib
import resource
from collections.abc import AsyncIterator

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError

# This is more connections than an engine can serve, and few enough that idle ones fit in its memory.
_MAX_OPEN_FILES = 100_000
# The memory that one parsed value is assumed to take.
_BYTES_PER_VALUE = 32


def max_request_bytes(settings: EngineSettings) -> int:
    """Return the size limit for a whole encoded request. The exact limit of each field is checked later.

    It has room for a message that JSON has escaped, and for a context. Escapes can make text six times as
    long, and some JSON encoders escape each `+` or `/` in base64.
    """
    message = max(6 * settings.max_message_bytes, settings.max_content_bytes * 9 // 8)
    return message + settings.max_message_bytes + 64 * 1024


def estimate_parsed_bytes(encoded: json_values.Text, settings: EngineSettings) -> int:
    """Estimate how much memory a request takes once it is parsed.

    This counts the bytes that can begin a value in JSON or in a protobuf Struct. Plain text has those bytes
    too, so what they add is capped at an amount for which a busy engine can still find room.
    """
    max_overhead = settings.max_held_bytes // 4
    values = json_values.count_bytes(encoded, b",[{\x0a", max_overhead // _BYTES_PER_VALUE)
    return len(encoded) + min(values * _BYTES_PER_VALUE, max_overhead)


@contextlib.asynccontextmanager
async def request_deadline(settings: EngineSettings) -> AsyncIterator[None]:
    """Limit how long a request may take to arrive, because it holds memory until it is complete."""
    try:
        async with asyncio.timeout(settings.client_wait_seconds):
            yield
    except TimeoutError:
        raise request_timeout_error(settings) from None


def request_timeout_error(settings: EngineSettings) -> RequestError:
    return RequestError(
        RequestCode.INVALID_REQUEST,
        f"The request did not all arrive in {settings.client_wait_seconds:g} s. "
        "Send it again, or raise --client-wait-seconds.",
    )


def max_http_connections() -> int:
    """Return the HTTP port's share of the process's open files.

    Each connection is an open file. The two ports' shares add up to less than the limit, so that the store
    always has some left.
    """
    return _open_file_limit() * 5 // 8


def max_grpc_connections() -> int:
    """Return the gRPC port's share, which is smaller because one connection carries many calls."""
    return _open_file_limit() // 4


def _open_file_limit() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MAX_OPEN_FILES if limit == resource.RLIM_INFINITY else min(limit, _MAX_OPEN_FILES)
