"""The gRPC requests that the operations take in another form, because HTTP can say more in them."""

from typing import Any

from google.protobuf import json_format, struct_pb2

from agentengine._internal.http_shapes import answer_json
from agentengine._internal.json_values import MAX_EXACT_INTEGER
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.checks import invalid
from engine_svc.operations import content
from engine_svc.operations.invoking import Invocation
from engine_svc.operations.steering import Answering
from engine_svc.operations.turns import waits


def invocation(request: api.InvokeRequest) -> Invocation:
    content.check_count(len(request.content))
    return Invocation(
        message=request.message,
        session_id=request.session_id,
        user_id=request.user_id,
        resume_map={key: answer_json(answer) for key, answer in request.resume_map.items()} or None,
        idempotency_key=request.idempotency_key,
        context=_context(request.context),
        app=request.app,
        wait=waits(request),
        content=[{field.name: value for field, value in part.ListFields()} for part in request.content],
    )


def answering(request: api.AnswerInterruptRequest) -> Answering:
    return Answering(
        request.execution_id,
        request.interrupt_id,
        answer_json(request.answer),
        request.user_id,
        waits(request),
    )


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
