"""Builds requests, so that an argument which gRPC cannot carry is named like any other mistake."""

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


def build_request(kind: type[M], /, **fields: Any) -> M:
    request = kind()
    for name, value in fields.items():
        try:
            request.MergeFrom(kind(**{name: value}))
        except UnicodeError:
            raise errors.InvalidRequest(f"The {name} is not UTF-8 text. Convert it to UTF-8.") from None
        except (TypeError, ValueError):
            raise errors.InvalidRequest(f"{name} cannot be {ascii(value)[:80]}. Check its type.") from None
    return request


def from_json(kind: type[M], value: Json, what: str, error_class: type[errors.EngineError]) -> M:
    try:
        return json_format.Parse(json.dumps(dict(value), allow_nan=False), kind())
    except (TypeError, ValueError, json_format.Error) as error:
        raise error_class(f"{what} cannot be used: {str(error).splitlines()[0][:300]}") from None


def json_text(value: object, what: str, error_class: type[errors.EngineError] = errors.InvalidRequest) -> str:
    """The JSON of a plain value, a Pydantic model or a dataclass. It is empty if no value was given."""
    try:
        return "" if value is UNSET else pydantic_core.to_json(value).decode()
    except ValueError as error:
        raise error_class(
            f"{what} has no JSON form: {error}. Give a JSON value, a Pydantic model or a dataclass."
        ) from None


def answer_message(given: Json) -> api.Answer:
    if isinstance(given, Mapping):
        given = dict(given)
        for name, what in (("answer", "The answer"), ("args", "args")):
            if name in given:
                given[f"{name}_json"] = json_text(given.pop(name), what, errors.ResumeInputInvalid)
    return from_json(api.Answer, given, "The answer", errors.ResumeInputInvalid)


def resolution_messages(resolved: Mapping[str, Json] | None) -> dict[str, api.Resolution]:
    forms = 'Map each call\'s path to {"output": RESULT} or {"error": "the reason"}.'
    if not isinstance(resolved or {}, Mapping):
        raise errors.InvalidRequest(f"resolved is not a mapping. {forms}")
    messages = {}
    for path, given in (resolved or {}).items():
        match given:
            case {"output": output, **rest} if not rest:
                messages[path] = api.Resolution(output_json=json_text(output, f"The output of {path!r:.200}"))
            case {"error": str(error), **rest} if not rest:
                messages[path] = build_request(api.Resolution, error=error)
            case _:
                raise errors.InvalidRequest(f"resolved gives no single outcome for {path!r:.200}. {forms}")
    return messages


def time_text(time: Time) -> str | None:
    """A datetime that has no zone is local time, as elsewhere in Python. The engine checks a string."""
    if isinstance(time, datetime.datetime) and time.utcoffset() is None:
        # The ends of the calendar have no local time, and the engine reads them as UTC.
        with contextlib.suppress(ValueError, OverflowError):
            time = time.astimezone()
    return time.isoformat() if isinstance(time, datetime.date) else time


def comma_separated(names: str | Iterable[str]) -> str:
    """Anything but a list of names is left as it is, for `build_request` or the engine to judge."""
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
    if status and status not in (known := get_args(ExecutionStatus)):
        raise errors.InvalidRequest(f"{status!a} is no status. Use one of {', '.join(known)}.")
    return f"EXECUTION_STATUS_{status.upper()}" if status else None
