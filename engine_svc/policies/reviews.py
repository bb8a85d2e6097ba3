"""Builds the API's views of a review, and of the model response that is held for it."""

from collections.abc import Iterable, Sequence

import msgspec

from agentengine._internal import items
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.store.records import Activity, digest

# A review's path is the path of what it reviews, followed by this.
SUFFIX = "/review"


def _review_id(execution_id: str, model_path: str) -> str:
    return f"rev_{digest(execution_id.encode(), model_path.encode())[:20]}"


def view(execution_id: str, path: str, agent: str, names: Sequence[str]) -> api.Review:
    """Return the API's view of the review at this path, which the guardrails in `names` asked for."""
    subject = f"A response of agent {agent!r}" if agent else "What the workflow wrote"
    return api.Review(
        review_id=_review_id(execution_id, path.removesuffix(SUFFIX)),
        allowed_decisions=["approve", "deny"],
        reason=f"{subject} matched {', '.join(map(repr, names)) or 'a guardrail'}.",
        guardrails=[api.ReviewGuardrail(id=name, name=name, category="output_validation") for name in names],
    )


def held_items(model: Activity) -> list[items.Item]:
    """Return the items of a model call's held response."""
    output = ModelOutput.FromString(model.details.held)
    if output.items:
        return items.decode(output.items)
    # The first release held only text and calls.
    return [
        *(items.assistant_message(each.text, each.phase) for each in output.messages),
        *(items.function_call(each.call_id, each.name, each.arguments, each.status) for each in output.calls),
    ]


def as_items(display_items: Iterable[items.DisplayItem]) -> list[api.Item]:
    """Convert display items to the API's messages."""
    return [api.Item(kind=kind, item_json=msgspec.json.encode(item).decode()) for kind, item in display_items]


def held_response(model: Activity) -> api.HeldResponse:
    """Return a model call's held response as a reviewer sees it."""
    response = held_items(model)
    calls = (each for each in response if items.tool_type(each) and not items.hosted_type(each, response))
    return api.HeldResponse(
        text=items.response_text(response),
        tool_calls=[
            api.ToolCall(
                call_id=items.call_id(call),
                name=items.tool_name(call),
                args_json=_as_json(items.arguments(call)),
            )
            for call in calls
        ],
        items=as_items(items.response_display_items(response, model.results.files)),
        reasoning=items.reasoning_summary(response),
    )


def _as_json(arguments: str) -> str:
    """Return a call's arguments as JSON. Arguments that are not valid JSON become a JSON string."""
    try:
        msgspec.json.decode(arguments)
    except msgspec.DecodeError:
        return msgspec.json.encode(arguments).decode()
    return arguments
