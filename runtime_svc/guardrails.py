"""Runs an agent's own guardrails one at a time, each under its own activity path."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agents import Agent, GuardrailFunctionOutput, InputGuardrail, OutputGuardrail, RunContextWrapper

from agentengine._internal.errors import FailureCode, TurnError
from runtime_svc.turn import GUARDRAIL_SCOPE, Turn, app_code, scope

log = logging.getLogger(__name__)

Guardrail = InputGuardrail[Any] | OutputGuardrail[Any]


def input_checks(turn: Turn, agent: Agent[Any]) -> list[InputGuardrail[Any]]:
    if not agent.input_guardrails:
        return []
    return [InputGuardrail(_in_order(turn, agent, "input", agent.input_guardrails), run_in_parallel=False)]


def output_checks(turn: Turn, agent: Agent[Any]) -> list[OutputGuardrail[Any]]:
    if not agent.output_guardrails:
        return []
    return [OutputGuardrail(_in_order(turn, agent, "output", agent.output_guardrails))]


def _in_order(
    turn: Turn, agent: Agent[Any], stage: str, guardrails: Sequence[Guardrail]
) -> Callable[[RunContextWrapper[Any], Agent[Any], Any], Awaitable[GuardrailFunctionOutput]]:
    async def run_all(
        context: RunContextWrapper[Any], shadow: Agent[Any], value: Any
    ) -> GuardrailFunctionOutput:
        if stage == "output":
            context.turn_input = turn.after_history(context.turn_input)
        for index, guardrail in enumerate(guardrails):
            owner = f"The {stage} guardrail {guardrail.get_name()!r} of agent {agent.name!r}"
            with scope(f"{GUARDRAIL_SCOPE}{stage}:{index}"), app_code(owner, stage == "output"):
                verdict: object = await _verdict(turn, guardrail, context, agent, value)
            if turn.refusal:
                await turn.fail(turn.refusal)
            if not isinstance(verdict, GuardrailFunctionOutput):
                problem = f"{owner} returned {type(verdict).__name__}. Return a GuardrailFunctionOutput."
                await turn.fail(TurnError(FailureCode.AGENT_ERROR, problem))
            if verdict.tripwire_triggered:
                reason = f"{owner} tripped."
                log.warning("%s", reason)
                await turn.fail(
                    TurnError(FailureCode.POLICY_DENIED, "A guardrail blocked this turn.", reason)
                )
        return GuardrailFunctionOutput(output_info=None, tripwire_triggered=False)

    return run_all


async def _verdict(
    turn: Turn, guardrail: Guardrail, context: RunContextWrapper[Any], agent: Agent[Any], value: Any
) -> GuardrailFunctionOutput:
    if isinstance(guardrail, OutputGuardrail):
        return (await guardrail.run(context, agent, value)).output
    return (await guardrail.run(agent, turn.after_history(value), context)).output
