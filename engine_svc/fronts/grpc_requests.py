"""The gRPC requests that the operations take in another form, because HTTP can say more in them."""

from typing import Any

import msgspec
from google.protobuf import json_format, struct_pb2

from agentengine._internal import json_values
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_shapes import answer_json
from agentengine._internal.json_values import MAX_EXACT_INTEGER
from agentengine._internal.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.checks import check_size, invalid
from engine_svc.operations import content
from engine_svc.operations.invoking import Invocation
from engine_svc.operations.signals import Signaling
from engine_svc.operations.steering import Answering
from engine_svc.operations.turns import waits


def invocation(request: api.InvokeRequest, settings: EngineSettings) -> Invocation:
    content.check_count(len(request.content))
    return Invocation(
        message=request.message,
        session_id=request.session_id,
        user_id=request.user_id,
        resume_map={key: _answer(answer, settings) for key, answer in request.resume_map.items()} or None,
        idempotency_key=request.idempotency_key,
        context=_context(request.context),
        app=request.app,
        wait=waits(request),
        content=[{field.name: value for field, value in part.ListFields()} for part in request.content],
        input=_parsed("input_json", request.input_json, settings) if request.input_json else msgspec.UNSET,
    )


def answering(request: api.AnswerInterruptRequest, settings: EngineSettings) -> Answering:
    return Answering(
        request.execution_id,
        request.interrupt_id,
        _answer(request.answer, settings),
        request.user_id,
        waits(request),
    )


def signaling(request: api.SendSignalRequest, settings: EngineSettings) -> Signaling:
    data = _parsed("data_json", request.data_json or "{}", settings)
    return Signaling(request.execution_id, request.name, data, request.user_id, request.idempotency_key)


def _answer(answer: api.Answer, settings: EngineSettings) -> object:
    if answer.HasField("answer_json"):
        _parsed("answer_json", answer.answer_json, settings)
    return answer_json(answer)


def _parsed(field: str, text: str, settings: EngineSettings) -> object:
    check_size(field, len(encoded := text.encode()), settings)
    try:
        return json_values.parse(encoded, object, settings.max_json_depth)
    except json_values.TooDeepError as error:
        raise RequestError(RequestCode.TOO_LARGE, f"{field} cannot be used: {error}.") from None
    except msgspec.DecodeError as error:
        raise invalid(f"{field} cannot be read: {error}. Send JSON, with quotes around a string.") from None


def _context(context: struct_pb2.Struct) -> Any:
    try:
        return _whole_numbers_as_integers(json_format.MessageToDict(context))
    except (ValueError, json_format.Error):
        raise invalid("context holds NaN or an infinity, which JSON lacks. Pass it as a string.") from None


def _whole_numbers_as_integers(value: Any) -> Any:
    """A Struct holds every number as a double, and a tool should read 7 where the client wrote 7."""
    if isinstance(value, dict):
        return {key: _whole_numbers_as_integers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_whole_numbers_as_integers(inner) for inner in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= MAX_EXACT_INTEGER
    return int(value) if is_whole else value
