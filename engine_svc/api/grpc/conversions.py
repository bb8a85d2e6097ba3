"""Converts gRPC requests to the types that the operations take.

Most operations take the proto message itself. These few do not, because a JSON request over HTTP can express
more than the message can.
"""

import math
from typing import Any

import msgspec
from google.protobuf import struct_pb2

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_api.answers import answer_json
from agentengine._internal.json_values import MAX_EXACT_INTEGER
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.operations.control import content
from engine_svc.operations.control.execution_control import AnswerRequest
from engine_svc.operations.control.invoke import Invocation
from engine_svc.operations.control.retry import RetryRequest
from engine_svc.operations.control.signals import SignalRequest
from engine_svc.operations.control.turns import should_wait
from engine_svc.operations.conversations.session_import import ImportRequest, check_items_text
from engine_svc.validation import check_size, invalid, too_large_unparsed


def to_invocation(request: api.InvokeRequest, settings: EngineSettings) -> Invocation:
    content.check_count(len(request.content))
    answers_size = sum(len(each.answer_json) + len(each.args_json) for each in request.resume_map.values())
    if answers_size > settings.max_message_bytes:
        raise too_large_unparsed("resume_map", answers_size, settings)
    return Invocation(
        message=request.message,
        session_id=request.session_id,
        user_id=request.user_id,
        resume_map={key: _answer(answer, settings) for key, answer in request.resume_map.items()} or None,
        idempotency_key=request.idempotency_key,
        context=_struct_to_dict(request.context),
        app=request.app,
        wait=should_wait(request),
        content=[{field.name: value for field, value in part.ListFields()} for part in request.content],
        input=_parse_json_field("input_json", request.input_json, settings)
        if request.input_json
        else msgspec.UNSET,
        on_busy=request.on_busy or "reject",
    )


def to_answer_request(request: api.AnswerInterruptRequest, settings: EngineSettings) -> AnswerRequest:
    return AnswerRequest(
        request.execution_id,
        request.interrupt_id,
        _answer(request.answer, settings),
        request.user_id,
        should_wait(request),
    )


def to_retry_request(request: api.RetryExecutionRequest, settings: EngineSettings) -> RetryRequest:
    size = sum(len(each.output_json) for each in request.resolved.values())
    if size > settings.max_message_bytes:
        raise too_large_unparsed("resolved", size, settings)
    resolved = {path: _resolution(each, settings) for path, each in request.resolved.items()}
    return RetryRequest(
        request.execution_id, request.user_id, request.rerun_unknown, resolved, should_wait(request)
    )


def _resolution(resolution: api.Resolution, settings: EngineSettings) -> dict[str, Any]:
    if resolution.HasField("output_json"):
        return {"output": _parse_json_field("output_json", resolution.output_json, settings)}
    return {"error": resolution.error} if resolution.HasField("error") else {}


def to_signal_request(request: api.SendSignalRequest, settings: EngineSettings) -> SignalRequest:
    data = _parse_json_field("data_json", request.data_json or "{}", settings)
    return SignalRequest(request.execution_id, request.name, data, request.user_id, request.idempotency_key)


def to_import_request(request: api.ImportSessionRequest, settings: EngineSettings) -> ImportRequest:
    check_items_text(encoded := request.items_json.encode() or b"[]", settings)
    try:
        items = json_values.parse(encoded, list[dict[str, Any]], settings.max_json_depth)
    except json_values.TooDeepError as error:
        raise RequestError(RequestCode.TOO_LARGE, f"items_json cannot be used: {error}.") from None
    except msgspec.DecodeError as error:
        raise invalid(f"items_json cannot be read: {error}. Send a JSON list of objects.") from None
    return ImportRequest(request.session_id, request.user_id, request.app, items, request.idempotency_key)


def _answer(answer: api.Answer, settings: EngineSettings) -> object:
    """Return the answer in the JSON form that HTTP uses, after checking its JSON fields."""
    for field in ("answer_json", "args_json"):
        if answer.HasField(field):
            _parse_json_field(field, getattr(answer, field), settings)
    return answer_json(answer)


def _parse_json_field(field: str, text: str, settings: EngineSettings) -> object:
    check_size(field, len(encoded := text.encode()), settings)
    try:
        return json_values.parse(encoded, object, settings.max_json_depth)
    except json_values.TooDeepError as error:
        raise RequestError(RequestCode.TOO_LARGE, f"{field} cannot be used: {error}.") from None
    except msgspec.DecodeError as error:
        raise invalid(f"{field} cannot be read: {error}. Send JSON, with quotes around a string.") from None


def _struct_to_dict(struct: struct_pb2.Struct) -> dict[str, Any]:
    fields = struct.fields
    return {key: _value_to_python(fields[key]) for key in fields}


def _value_to_python(value: struct_pb2.Value) -> Any:
    match kind := value.WhichOneof("kind"):
        case "number_value":
            return _normalize_number(value.number_value)
        case "list_value":
            return list(map(_value_to_python, value.list_value.values))
        case "struct_value":
            return _struct_to_dict(value.struct_value)
        case "string_value" | "bool_value":
            return getattr(value, kind)
    return None


def _normalize_number(number: float) -> float:
    """Return a whole number as an int.

    A Struct holds every number as a double, but a tool should read 7 where the client wrote 7.
    """
    if not math.isfinite(number):
        raise invalid("context holds NaN or an infinity, which JSON lacks. Pass it as a string.")
    return int(number) if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER else number
