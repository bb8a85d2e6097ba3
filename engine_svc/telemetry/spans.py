"""The engine's spans, in OpenTelemetry's GenAI conventions, release 0.1.0."""

from collections.abc import Iterable
from contextvars import ContextVar

from agentengine._internal import money
from agentengine._internal.executions import DURABLE_WAITS, INTERRUPT_KINDS
from agentengine._internal.telemetry import content
from agentengine._internal.telemetry.tracing import Attributes, Span, from_headers
from engine_svc.store.records import Activity, Detail, Execution
from engine_svc.telemetry import metrics

# The trace context of the request that is being served, and the span that `begin_turn` made for it. An
# executor's task inherits both from the request that starts it.
_caller_trace = ContextVar("caller", default="")
_first_executor_span = ContextVar[Span | None]("first_executor_span", default=None)

_WAITS = (*INTERRUPT_KINDS, *DURABLE_WAITS)
_TRANSFER_MODES = {"agent": "return_to_caller", "handoff": "pass_control"}


def set_caller_trace(headers: Iterable[tuple[str, str | bytes]]) -> None:
    """Take the caller's W3C trace context from a request's headers, for the spans that the request causes.

    A header that comes twice is joined. That makes a traceparent malformed, as the standard requires.
    """
    values: dict[str, list[str]] = {"traceparent": [], "tracestate": []}
    for name, value in headers:
        if name in values:
            values[name].append(str(value))
    _caller_trace.set(from_headers(*map(",".join, values.values())))


def begin_turn(execution_id: str) -> str:
    """Start the span of a new execution's first executor, and return the trace context to store.

    That context is the caller's if it sent one, and otherwise the new span's.
    """
    span = Span("invoke_workflow", execution_id, _caller_trace.get())
    _first_executor_span.set(span)
    return _caller_trace.get() or span.trace


def executor_span(execution: Execution) -> Span:
    """Return an executor's span: the one from `begin_turn`, or a new one in the execution's trace."""
    span = _first_executor_span.get()
    if span is None or (span.execution_id, 1) != (execution.id, execution.epoch):
        # Whoever resumes or retries a turn has a trace of their own, so the span links to that.
        span = Span("invoke_workflow", execution.id, execution.trace, link=_caller_trace.get())
    span.describe_agent(execution.app, execution.session_id, "invoke_workflow")
    if span.is_recording:
        span.describe({**session_attributes(execution), "openinference.span.kind": "CHAIN"})
    return span


def session_attributes(execution: Execution) -> Attributes:
    """Return the ids of the session and the user.

    A user's id may be personal data, so it counts as content.
    """
    user = {"user.id": execution.user_id} if execution.user_id and content.is_captured() else {}
    return {"gen_ai.conversation.id": execution.session_id, "session.id": execution.session_id, **user}


def activity_span(activity: Activity, parent: Span, started_at: int | None = None) -> Span:
    """Start a span for an activity. `end_activity` gives it its name and attributes."""
    kind = activity.kind
    return Span(
        kind,
        activity.execution_id,
        parent.trace,
        "CLIENT" if kind == "model" else "INTERNAL",
        started_at=started_at,
    )


def end_activity(span: Span, activity: Activity, execution: Execution, *, replayed: bool = False) -> None:
    """Give an activity's span its name and attributes, and end it."""
    if not span.is_recording:
        return
    name, attributes = _name_and_attributes(activity)
    common: Attributes = {
        "gen_ai.agent.name": activity.agent,
        **session_attributes(execution),
        "agentengine.activity.kind": activity.kind,
        "agentengine.activity.path": activity.path,
        "agentengine.activity.tries": activity.tries,
        "agentengine.status": activity.status,
        "agentengine.replayed": replayed,
    }
    span.describe({**common, **attributes}, name)
    # Backends add up tokens and errors, so only the span of the real call has them.
    if not replayed:
        if activity.kind == "model":
            span.describe(_response_attributes(activity.details))
        if error := metrics.error_type(activity):
            span.fail(error)
    span.end(activity.ended_at if activity.kind in _WAITS else None)


def _response_attributes(detail: Detail) -> Attributes:
    counts = zip(metrics.USAGE, detail.usage or (), strict=False)
    attributes: dict[str, str | int | float] = {f"gen_ai.usage.{name}": count for name, count in counts}
    known: Attributes = {
        "gen_ai.response.id": detail.response_id,
        "gen_ai.response.model": detail.response_model,
        # The conventions now say `cache_write`. Langfuse and Phoenix both know this earlier name.
        "gen_ai.usage.cache_creation.input_tokens": detail.cache_write_tokens,
    }
    attributes |= {name: value for name, value in known.items() if value}
    if detail.cost is not None:
        # The GenAI conventions have no attribute for cost. These are Langfuse's and OpenInference's.
        attributes |= dict.fromkeys(("gen_ai.usage.cost", "llm.cost.total"), money.dollars(detail.cost))
    return attributes


def _name_and_attributes(activity: Activity) -> tuple[str, Attributes]:
    """Return the span name and the attributes that the conventions give this kind of activity."""
    if activity.kind in _WAITS:
        return f"{activity.kind} {activity.name}".rstrip(), {}
    if activity.kind == "run":
        return f"invoke_agent {activity.agent}", {"gen_ai.operation.name": "invoke_agent"}
    if activity.kind == "model":
        return f"chat {activity.name}", {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": metrics.provider_of(activity),
            "gen_ai.request.model": activity.name,
        }
    tool = metrics.tool_name(activity)
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": activity.call_id,
        "gen_ai.tool.type": "function",
    }
    if mode := _TRANSFER_MODES.get(activity.kind):
        attributes |= {"gen_ai.transfer.mode": mode, "gen_ai.transfer.target.name": activity.details.target}
    return f"execute_tool {tool}", attributes
