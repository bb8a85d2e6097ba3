"""Checks the values that a client or a tool gives, and rejects the request if one is invalid."""

import contextlib
import re
from datetime import UTC, datetime, timedelta

import msgspec

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.config.user_files import MAX_FILE_BYTES
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.executions import ID_PATTERN

# This is above the limit for a file, because the policies can be larger as JSON than in their file.
MAX_POLICIES_BYTES = 4 * MAX_FILE_BYTES
LABEL_PATTERN = r"[^\x00-\x1f\x7f]{0,256}"
_ID, _LABEL = re.compile(ID_PATTERN), re.compile(LABEL_PATTERN)
_UNESCAPED_ZONE = re.compile(r"(:[\d.]+) (\d\d:?\d\d)$")
_EPOCH, _END_OF_TIME = datetime(1970, 1, 1, tzinfo=UTC), 2**63 - 1


def invalid(message: str) -> RequestError:
    return RequestError(RequestCode.INVALID_REQUEST, message)


def is_id(value: str) -> bool:
    return bool(_ID.fullmatch(value))


def check_id(field: str, value: str) -> None:
    if not is_id(value):
        raise invalid(f"{field} is {value[:140]!r}. Use 1 to 128 letters, digits, _ or -.")


def check_label(field: str, value: str) -> None:
    if not _LABEL.fullmatch(value):
        raise invalid(f"{field} is {value[:40]!r}. Use at most 256 characters, and no control characters.")


def time_range(since: str, until: str) -> tuple[int, int]:
    """Return both times in microseconds since 1970. An empty one sets no bound."""
    return _parse_time("since", since) if since else 0, _parse_time("until", until) if until else _END_OF_TIME


def _parse_time(field: str, text: str) -> int:
    try:
        # In a query string that was not escaped, the `+` of a time zone arrives as a space.
        time = datetime.fromisoformat(_UNESCAPED_ZONE.sub(r"\1+\2", text[:64].upper()))
    except ValueError:
        raise invalid(
            f"{field} is {text[:40]!r}. Give a time as in 2027-04-01T18:00:00Z, or a date as in 2027-04-01."
        ) from None
    return max(0, (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1))


def check_size(what: str, size: int, settings: EngineSettings) -> None:
    if size > settings.max_message_bytes:
        raise RequestError(
            RequestCode.TOO_LARGE, over_limit(what, size, settings.max_message_bytes, "--max-message-bytes")
        )


def check_least_size(what: str, text: json_values.Text, settings: EngineSettings) -> None:
    """Reject JSON text that is sure to be too large, without parsing it."""
    limit = settings.max_message_bytes
    # A string is cheap to parse, and then has an exact size. Its escapes make it at most six times as long.
    size = (len(text) - 2) // 6 if text[:1] == b'"' else json_values.least_size(text, limit)
    if size > limit:
        raise too_large_unparsed(what, size, settings)


def too_large_unparsed(what: str, least_size: int, settings: EngineSettings) -> RequestError:
    return RequestError(
        RequestCode.TOO_LARGE,
        f"{what} is at least {least_size:,} bytes, and the limit is {settings.max_message_bytes:,}. "
        "Make it smaller, or raise --max-message-bytes.",
    )


def check_policies_size(least_size: int) -> None:
    if least_size > MAX_POLICIES_BYTES:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"The policies are at least {least_size:,} bytes, and the limit is {MAX_POLICIES_BYTES:,}. "
            "Make them smaller.",
        )


def check_json(what: str, value: object, settings: EngineSettings, *, as_text: bool = False) -> None:
    """Reject a value that is too large, or that `check_portable` rejects."""
    if value:
        # Check the size first, because that is quicker. A value too deep to encode fails the second check.
        with contextlib.suppress(RecursionError):
            check_size(what, len(msgspec.json.encode(value)), settings)
        check_portable(what, value, settings, as_text=as_text)


def check_portable(what: str, value: object, settings: EngineSettings, *, as_text: bool = False) -> None:
    """Reject a value that nests too deeply, or has an integer that a double cannot hold exactly.

    gRPC carries numbers as doubles. A value that travels only `as_text` may have any integer.
    """
    try:
        json_values.check(value, settings.max_json_depth, exact_as_doubles=not as_text)
    except json_values.TooDeepError as error:
        raise RequestError(RequestCode.TOO_LARGE, f"{what} cannot be used: {error}.") from None
    except json_values.InexactIntegerError as error:
        raise invalid(f"{what} cannot be used: {error}.") from None
