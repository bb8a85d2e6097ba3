"""The engine's spans, in OpenTelemetry's GenAI conventions, release 0.1.0."""

from collections.abc import Iterable
from contextvars import ContextVar

from agentengine._internal import money
from agentengine._internal.executions import DURABLE_WAITS, WAITS
from agentengine._internal.telemetry import content
from agentengine._internal.telemetry.tracing import Attributes, Span, from_headers
from engine_svc.store.records import Activity, Detail, Execution
from engine_svc.telemetry import metrics

# The trace of the request that is being served. A run inherits both from the request that begins it.
_caller = ContextVar("caller", default="")
_first_run = ContextVar[Span | None]("first_run", default=None)

_WAITS = (*WAITS, *DURABLE_WAITS)
_TRANSFER_MODES = {"agent": "return_to_caller", "handoff": "pass_control"}


def note_caller(headers: Iterable[tuple[str, str | bytes]]) -> None:
    """A header that comes twice is joined, which makes a traceparent malformed, as the standard has it."""
    given: dict[str, list[str]] = {"traceparent": [], "tracestate": []}
    for name, value in headers:
        if name in given:
            given[name].append(str(value))
    _caller.set(from_headers(*map(",".join, given.values())))


def begin_turn(execution_id: str) -> str:
    """The trace to store with a new execution: its caller's, or else that of its own first run."""
    span = Span("invoke_workflow", execution_id, _caller.get())
    _first_run.set(span)
    return _caller.get() or span.trace


def of_run(execution: Execution) -> Span:
    span = _first_run.get()
    if span is None or (span.execution_id, 1) != (execution.id, execution.epoch):
        # Whoever resumes or retries a turn has a trace of their own.
        span = Span("invoke_workflow", execution.id, execution.trace, link=_caller.get())
    span.describe_agent(execution.app, execution.session_id, "invoke_workflow")
    if span.is_recording:
        span.describe({**owner_of(execution), "openinference.span.kind": "CHAIN"})
    return span


def owner_of(execution: Execution) -> Attributes:
    """The session and the user. A user's id may be an address or a name, so it counts as content."""
    user = {"user.id": execution.user_id} if execution.user_id and content.is_captured() else {}
    return {"gen_ai.conversation.id": execution.session_id, "session.id": execution.session_id, **user}


def of_activity(activity: Activity, parent: Span, started_at: int | None = None) -> Span:
    kind = activity.kind
    return Span(
        kind,
        activity.execution_id,
        parent.trace,
        "CLIENT" if kind == "model" else "INTERNAL",
        started_at=started_at,
    )


def end_activity(span: Span, activity: Activity, execution: Execution, *, replayed: bool = False) -> None:
    if not span.is_recording:
        return
    name, attributes = _conventional(activity)
    common: Attributes = {
        "gen_ai.agent.name": activity.agent,
        **owner_of(execution),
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
            span.describe(_of_response(activity.details))
        if error := metrics.error_type(activity):
            span.fail(error)
    span.end(activity.ended_at if activity.kind in _WAITS else None)


def _of_response(detail: Detail) -> Attributes:
    counts = zip(metrics.USAGE, detail.usage or (), strict=False)
    attributes: dict[str, str | int | float] = {f"gen_ai.usage.{name}": count for name, count in counts}
    known: Attributes = {
        "gen_ai.response.id": detail.response_id,
        "gen_ai.response.model": detail.response_model,
        "gen_ai.usage.cache_creation.input_tokens": detail.cache_write_tokens,
    }
    attributes |= {name: value for name, value in known.items() if value}
    if detail.cost is not None:
        # The GenAI conventions have no name for it. These are Langfuse's and OpenInference's.
        attributes |= dict.fromkeys(("gen_ai.usage.cost", "llm.cost.total"), money.dollars(detail.cost))
    return attributes


def _conventional(activity: Activity) -> tuple[str, Attributes]:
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
