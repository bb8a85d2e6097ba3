"""Builds gRPC requests. An argument that gRPC cannot carry raises a client error that names it."""

import contextlib
import datetime
import json
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

import pydantic_core
from google.protobuf import json_format
from google.protobuf.message import Message
from msgspec import UNSET

from agentengine._internal import json_values
from agentengine._internal.executions import ExecutionStatus
from agentengine.client import errors
from agentengine.client._content import Content, content_parts
from agentengine.v1 import agent_service_pb2 as api

M = TypeVar("M", bound=Message)

Json = Mapping[str, Any]
Time = datetime.date | str | None

# Protobuf parsers stop at 100 nested messages, and a Struct takes three for each level.
_MAX_CONTEXT_DEPTH = 32


def build_request(message_class: type[M], /, **fields: Any) -> M:
    """Build a message one field at a time, so that `InvalidRequest` can name the field that is invalid."""
    request = message_class()
    for name, value in fields.items():
        try:
            request.MergeFrom(message_class(**{name: value}))
        except UnicodeError:
            raise errors.InvalidRequest(f"The {name} is not UTF-8 text. Convert it to UTF-8.") from None
        except (TypeError, ValueError):
            raise errors.InvalidRequest(f"{name} cannot be {ascii(value)[:80]}. Check its type.") from None
    return request


def from_json(message_class: type[M], value: Json, what: str, error_class: type[errors.EngineError]) -> M:
    """Build a message from its JSON form. If that is invalid, raise `error_class`, naming it as `what`."""
    try:
        return json_format.Parse(json.dumps(dict(value), allow_nan=False), message_class())
    except (TypeError, ValueError, json_format.Error) as error:
        raise error_class(f"{what} cannot be used: {str(error).splitlines()[0][:300]}") from None


def json_text(value: object, what: str, error_class: type[errors.EngineError] = errors.InvalidRequest) -> str:
    """Return the JSON of a plain value, a Pydantic model or a dataclass, or "" if the value is `UNSET`."""
    try:
        return "" if value is UNSET else pydantic_core.to_json(value).decode()
    except ValueError as error:
        raise error_class(
            f"{what} has no JSON form: {error}. Give a JSON value, a Pydantic model or a dataclass."
        ) from None


def answer_message(answer: Json) -> api.Answer:
    if isinstance(answer, Mapping):
        answer = dict(answer)
        for name, what in (("answer", "The answer"), ("args", "args")):
            if name in answer:
                answer[f"{name}_json"] = json_text(answer.pop(name), what, errors.ResumeInputInvalid)
    return from_json(api.Answer, answer, "The answer", errors.ResumeInputInvalid)


def resolution_messages(resolved: Mapping[str, Json] | None) -> dict[str, api.Resolution]:
    advice = 'Map each call\'s path to {"output": RESULT} or {"error": "the reason"}.'
    if not isinstance(resolved or {}, Mapping):
        raise errors.InvalidRequest(f"resolved is not a mapping. {advice}")
    messages = {}
    for path, outcome in (resolved or {}).items():
        match outcome:
            case {"output": output, **rest} if not rest:
                messages[path] = api.Resolution(output_json=json_text(output, f"The output of {path!r:.200}"))
            case {"error": str(error), **rest} if not rest:
                messages[path] = build_request(api.Resolution, error=error)
            case _:
                raise errors.InvalidRequest(f"resolved gives no single outcome for {path!r:.200}. {advice}")
    return messages


def time_text(time: Time) -> str | None:
    """Return a date or a time as ISO 8601 text. A string is passed on, for the engine to check.

    A datetime that has no zone is local time, as elsewhere in Python.
    """
    if isinstance(time, datetime.datetime) and time.utcoffset() is None:
        # A datetime near year 1 or 9999 cannot be converted. It is sent as it is, and the engine reads it as
        # UTC.
        with contextlib.suppress(ValueError, OverflowError):
            time = time.astimezone()
    return time.isoformat() if isinstance(time, datetime.date) else time


def comma_separated(names: str | Iterable[str]) -> str:
    """Join names with commas. Any other value is passed on, for `build_request` or the engine to check."""
    return names if isinstance(names, str) or not isinstance(names, Iterable) else ",".join(map(str, names))


def invoke_request(
    content: Content | None,
    input: object,
    resume_map: Mapping[str, Json] | None,
    context: Json | None,
    idempotency_key: str,
    **fields: str,
) -> api.InvokeRequest:
    try:
        json_values.check(dict(context or {}), _MAX_CONTEXT_DEPTH)
    except json_values.TooDeepError:
        raise errors.TooLarge(f"context nests more than {_MAX_CONTEXT_DEPTH} levels. Flatten it.") from None
    except (TypeError, ValueError) as error:
        raise errors.InvalidRequest(f"context cannot be used: {error}.") from None
    request = build_request(
        api.InvokeRequest,
        input_json=json_text(input, "input"),
        resume_map={key: answer_message(each) for key, each in (resume_map or {}).items()},
        idempotency_key=idempotency_key or uuid.uuid4().hex,
        **fields,
    )
    request.content.extend(content_parts(content or ()))
    if context:
        request.context.CopyFrom(from_json(type(request.context), context, "context", errors.InvalidRequest))
    return request


def status_value(status: str | None) -> str | None:
    """Return the name in the gRPC enum for a status such as `running`."""
    if status and status not in (known := get_args(ExecutionStatus)):
        raise errors.InvalidRequest(f"{status!a} is no status. Use one of {', '.join(known)}.")
    return f"EXECUTION_STATUS_{status.upper()}" if status else None
