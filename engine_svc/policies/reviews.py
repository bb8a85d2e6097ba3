"""A response that is held for review, as the runtime and as clients see it."""

import msgspec

from agentengine._internal import items
from agentengine._internal.specs import REVIEW_TOOL
from agentengine._internal.wire.runtime_pb2 import ModelReply, RecordedCall
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.store.records import Activity, digest

SUFFIX = "/review"


def _review_id(execution_id: str, model_path: str) -> str:
    return f"rev_{digest(execution_id.encode(), model_path.encode())[:20]}"


def stop(model: Activity) -> ModelReply:
    """What the Runner gets in place of the response: a call that it has to wait on."""
    review_id = _review_id(model.execution_id, model.path)
    arguments = msgspec.json.encode({"review_id": review_id}).decode()
    return ModelReply(
        items=msgspec.json.encode([items.function_call(review_id, REVIEW_TOOL, arguments)]),
        calls=[RecordedCall(call_id=review_id, path=model.path, needs_approval=True)],
    )


def view(wait: Activity) -> api.Review:
    names = [match.name for match in wait.details.matches]
    return api.Review(
        review_id=_review_id(wait.execution_id, wait.path.removesuffix(SUFFIX)),
        allowed_decisions=["approve", "deny"],
        reason=f"A response of agent {wait.agent!r} matched {', '.join(map(repr, names))}.",
        guardrails=[api.ReviewGuardrail(id=name, name=name, category="output_validation") for name in names],
    )


def held_response(model: Activity) -> api.HeldResponse:
    output = ModelOutput.FromString(model.details.held)
    return api.HeldResponse(
        text="".join(message.text for message in output.messages),
        tool_calls=[
            api.ToolCall(call_id=call.call_id, name=call.name, args_json=_as_json(call.arguments))
            for call in output.calls
        ],
    )


def _as_json(arguments: str) -> str:
    """Arguments that are not JSON are shown as a string."""
    try:
        msgspec.json.decode(arguments)
    except msgspec.DecodeError:
        return msgspec.json.encode(arguments).decode()
    return arguments
