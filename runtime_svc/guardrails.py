"""Runs an agent's own guardrails one at a time, each under its own activity path."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agents import Agent, GuardrailFunctionOutput, InputGuardrail, OutputGuardrail, RunContextWrapper

from agentengine._internal.errors import FailureCode, TurnError
from runtime_svc.turn import Turn, scope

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
        for index, guardrail in enumerate(guardrails):
            with scope(f"guardrail:{stage}:{index}"):
                if isinstance(guardrail, InputGuardrail):
                    verdict = (await guardrail.run(agent, value, context)).output
                else:
                    verdict = (await guardrail.run(context, agent, value)).output
            if verdict.tripwire_triggered:
                reason = f"The {stage} guardrail {guardrail.get_name()!r} of agent {agent.name!r} tripped."
                log.warning("%s", reason)
                await turn.fail(
                    TurnError(FailureCode.POLICY_DENIED, "A guardrail blocked this turn.", reason)
                )
        return GuardrailFunctionOutput(output_info=None, tripwire_triggered=False)

    return run_all
