"""The engine's metrics. No label takes its value from a user or a model."""

from agentengine._internal.errors import RequestCode
from agentengine._internal.executions import ACTIVE, DURABLE_WAITS
from agentengine._internal.telemetry.metrics import Metric
from engine_svc.capacity import Capacity
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Execution, now

# The GenAI conventions' names for the providers that have another name in the price list.
_PROVIDERS = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gen_ai",
    "moonshotai": "moonshot_ai",
    "x-ai": "x_ai",
}
# The conventions' names for the parts of a call's usage.
USAGE = ("input_tokens", "cache_read.input_tokens", "output_tokens", "reasoning.output_tokens")

# Histogram bounds. `_CALL_SECONDS` and `_TOKENS` are those that the GenAI conventions advise.
_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_TURN_SECONDS = [0.01 * 2**power for power in range(18)]
_TOKENS = [4**power for power in range(14)]

_APP = "agentengine.app"
_STATUS = "agentengine.status"
_MODEL = (_APP, "gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model")
_MODALITY = "gen_ai.token.modality"
_MODEL_CALL = (*_MODEL, "error.type")

_turns = Metric("agentengine.turns", "{turn}", "Turns that ended.", (_APP, _STATUS, "error.type"))
_turn_time = Metric(
    "agentengine.turn.duration", "s", "How long turns took, less their waits.", (_APP, _STATUS), _TURN_SECONDS
)
_model_time = Metric("gen_ai.client.inference.duration", "s", "Model calls.", _MODEL_CALL, _CALL_SECONDS)
_input_sizes, _output_sizes = (
    Metric(
        f"gen_ai.client.inference.operation.{name}", "{token}", "Tokens of each call.", _MODEL_CALL, _TOKENS
    )
    for name in ("input_tokens", "output_tokens")
)
_token_totals = [
    Metric(
        f"gen_ai.client.inference.usage.{name}",
        "{token}",
        "Tokens used.",
        _MODEL if name.startswith("reasoning") else (*_MODEL, _MODALITY),
    )
    for name in USAGE
]
_tool_time = Metric(
    "gen_ai.execute_tool.duration",
    "s",
    "Calls to tools, agent tools and handoffs.",
    (_APP, "gen_ai.agent.name", "gen_ai.tool.name", "error.type"),
    _CALL_SECONDS,
)
suspensions = Metric("agentengine.suspensions", "{suspension}", "Suspensions of turns.", (_APP,))
attempts_lost = Metric("agentengine.attempts.lost", "{attempt}", "Attempts that lost their runtime.", (_APP,))
takeovers = Metric(
    "agentengine.takeovers", "{turn}", "Turns taken over from an engine that left them.", (_APP,)
)
rejected_requests = Metric("agentengine.requests.refused", "{request}", "Rejected requests.", ("error.type",))
# Each series starts at zero, because Prometheus sees no increase in one that begins above zero.
for _code in RequestCode:
    rejected_requests.record(0, _code.value)


def _gauge(name: str, unit: str, description: str) -> Metric:
    return Metric(name, unit, description, read=lambda: 0)


_running = _gauge("agentengine.turns.running", "{turn}", "Turns that run on this engine.")
_queued = _gauge("agentengine.turns.queued", "{turn}", "Turns that wait to run on this engine.")
_watchers = _gauge("agentengine.watchers", "{client}", "Clients that follow turns on this engine.")
_held = _gauge("agentengine.held", "By", "The size of the requests and conversations in memory.")
_store_available = _gauge("agentengine.store.available", "", "1 while the store can be read and written.")


def read_gauges_from(capacity: Capacity, db: Database) -> None:
    """Make the gauges report on this engine's capacity and store."""
    _running.read = lambda: capacity.queue.running.total
    _queued.read = lambda: capacity.turns.total - capacity.queue.running.total
    _watchers.read = lambda: capacity.watchers
    _held.read = lambda: capacity.held_bytes
    _store_available.read = lambda: int(db.available)


def turn_ended(execution: Execution, status: str, error_code: str = "") -> None:
    """Record a turn's end and its duration. `execution` must be as it was before the write that ended it."""
    until = now() if execution.status in ACTIVE else execution.updated_at
    _turns.record(1, execution.app, status, str(error_code))
    _turn_time.record(_seconds(execution.created_at + execution.idle, until), execution.app, status)


def call_ended(app: str, call: Activity) -> None:
    """Record the duration of a model call or a tool call, and a model call's tokens."""
    seconds = _seconds(call.started_at, call.ended_at)
    if call.kind != "model":
        _tool_time.record(seconds, app, call.agent, tool_name(call), error_type(call))
        return
    model, error = (app, "chat", provider_of(call), call.name), error_type(call)
    usage = call.details.usage or (0, 0, 0, 0)
    _model_time.record(seconds, *model, error)
    _input_sizes.record(usage[0], *model, error)
    _output_sizes.record(usage[2], *model, error)
    for total, count in zip(_token_totals, usage, strict=True):
        if count > 0:
            modality = ("text",) if _MODALITY in total.labels else ()
            total.record(count, *model, *modality)


def provider_of(model: Activity) -> str:
    """Return the conventions' name for a model call's provider.

    An unknown server is called through one of OpenAI's APIs, so it counts as `openai`.
    """
    provider = model.details.provider
    return _PROVIDERS.get(provider, provider or "openai")


def tool_name(call: Activity) -> str:
    """Return a tool's name for use as a label, or `_OTHER` if the agent does not offer that tool.

    Such a name is the model's own text, which must not become a label.
    """
    return call.name if call.details.target else "_OTHER"


def error_type(call: Activity) -> str:
    """Return the `error.type` of an activity, which is empty unless it failed."""
    if call.error_code or call.status != "failed":
        return str(call.error_code)
    if call.kind in ("run", *DURABLE_WAITS):
        return "run_error" if call.kind == "run" else "timeout"
    if call.kind == "model" and (raised := call.results.raised):
        return raised.code
    return "tool_error" if call.started_at else "not_run"


def _seconds(start: int | None, end: int | None) -> float:
    # The times may come from two engines' clocks, so the difference can be negative.
    return max(0, end - start) / 1e6 if start and end else 0
