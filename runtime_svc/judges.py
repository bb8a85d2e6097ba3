"""Catches the runs that an app's own code starts in the runtime, so that none goes unrecorded."""

import dataclasses
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from agents import Agent, RunConfig, RunResult
from agents.run import AgentRunner

from agent_engine_sdk_openai_agents import UnsupportedDurableOpenAIAgentsError
from agent_engine_sdk_openai_agents._loader import Graph
from agentengine._internal.errors import FailureCode, TurnError
from runtime_svc.engine_model import EngineModel
from runtime_svc.graph import check_agent
from runtime_svc.refusals import refuse, refuse_any
from runtime_svc.shadow import shadow_agent
from runtime_svc.turn import GUARDRAIL_SCOPE, Turn, current_scope, scope

RUN_CONFIG = RunConfig(tracing_disabled=True, tool_not_found_behavior="return_error_to_model")

_RUN_OPTIONS = ("hooks", "session", "previous_response_id", "auto_previous_response_id", "conversation_id")
# These only label a trace, or turn it off.
_HARMLESS_CONFIG = {"workflow_name", "group_id", "trace_id", "trace_metadata", "trace_include_sensitive_data"}
_HARMLESS_CONFIG |= {"tracing_disabled", "model_provider"}


@dataclass(frozen=True)
class Court:
    """The attempt that a judge belongs to."""

    turn: Turn
    graph: Graph
    app: object
    _runs: Counter[str] = dataclasses.field(default_factory=Counter)

    def next_path(self, judge: Agent[Any]) -> str:
        """Numbered by judge, so that judges side by side keep their paths whichever answers first."""
        bench = f"{current_scope.get()}/{judge.name}"
        self._runs[bench] += 1
        return f"{bench}#{self._runs[bench] - 1}"


current_court: ContextVar[Court | None] = ContextVar("current_court", default=None)


class CheckingRunner(AgentRunner):
    """Stands behind `agents.Runner` in the runtime."""

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if isinstance(starting_agent.model, EngineModel):
            return await super().run(starting_agent, input, **options)
        court = current_court.get()
        if court is None or not current_scope.get().startswith(GUARDRAIL_SCOPE):
            _refuse_run(starting_agent)
        try:
            judge = _shadow_judge(court, starting_agent, options)
        except TurnError as error:
            await court.turn.fail(error)
        options["run_config"] = RUN_CONFIG
        with scope(court.next_path(judge)):
            return await super().run(judge, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> NoReturn:
        _refuse_run(starting_agent)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> NoReturn:
        _refuse_run(starting_agent)


def _refuse_run(agent: Agent[Any]) -> NoReturn:
    message = (
        f"Agent {agent.name!r}: the app ran it itself, where its calls cannot be recorded. "
        "Use Agent.as_tool(), or `await Runner.run(...)` inside a guardrail."
    )
    if court := current_court.get():
        court.turn.refusal = TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, message)
    raise UnsupportedDurableOpenAIAgentsError(message)


def _shadow_judge(court: Court, judge: Agent[Any], options: dict[str, Any]) -> Agent[Any]:
    owner = f"Runner.run for agent {judge.name!r}"
    refuse_any(owner, {name: options.get(name) not in (None, False) for name in _RUN_OPTIONS})
    if (config := options.get("run_config")) is not None:
        changed = _changed_fields(RunConfig(**config) if isinstance(config, dict) else config)
        refuse_any(owner, {"tracing": "tracing" in changed, "run_config": changed - _HARMLESS_CONFIG})
    checked = check_agent(judge, court.graph, court.app)
    if checked.tools or judge.input_guardrails or judge.output_guardrails:
        refuse(
            owner, "a judge cannot have tools, handoffs or guardrails. Give it only a model and instructions."
        )
    return shadow_agent(court.turn, checked, withhold_text=True, judge=True)


def _changed_fields(config: RunConfig) -> set[str]:
    default = RunConfig()
    names = (field.name for field in dataclasses.fields(config))
    return {name for name in names if getattr(config, name) != getattr(default, name)}
