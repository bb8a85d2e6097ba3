"""Runs the app's guardrails and records their verdicts, so that a replay gets the same ones."""

import asyncio
import contextlib
import copy
import functools
import json
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import pydantic_core
from agents import (
    Agent,
    FunctionTool,
    GuardrailFunctionOutput,
    InputGuardrailResult,
    OutputGuardrailResult,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailData,
)

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import run_context
from runtime_svc import turn_errors
from runtime_svc.scheduling import scopes
from runtime_svc.state.attempt_context import RecordingRules
from runtime_svc.state.runs import Run, require_run

log = logging.getLogger(__name__)


class _Verdict(NamedTuple):
    """The result of an agent's input or output guardrail."""

    output: GuardrailFunctionOutput
    # Whether the guardrail changed the input or the answer in place, for example to redact it.
    edited: bool = False


def _as_json(info: object) -> object:
    """Return the value as plain JSON data, or None if it cannot be serialized."""
    # The app's own serializers run here, and may raise anything.
    with contextlib.suppress(Exception):
        return pydantic_core.from_json(
            pydantic_core.to_json(info, inf_nan_mode="null", serialize_unknown=True)
        )
    return None


def _needs_live_object(info: object) -> bool:
    """Return whether the recorded JSON of an `output_info` could not replace the object on replay.

    Only workflow code goes on to use a guardrail's `output_info`.
    """
    return scopes.current().in_workflow and not run_context.is_plain(info)


_VERDICT = RecordingRules(
    _Verdict(GuardrailFunctionOutput(None, False)),
    lambda verdict: {
        "output_info": _as_json(verdict.output.output_info),
        "tripped": bool(verdict.output.tripwire_triggered),
    },
    lambda recorded: _Verdict(GuardrailFunctionOutput(recorded["output_info"], recorded["tripped"])),
    must_run_again=lambda verdict: verdict.edited or _needs_live_object(verdict.output.output_info),
)
_TOOL_VERDICT = RecordingRules(
    ToolGuardrailFunctionOutput.allow(),
    lambda verdict: {"output_info": _as_json(verdict.output_info), "behavior": verdict.behavior},
    lambda recorded: ToolGuardrailFunctionOutput(**recorded),
    must_run_again=lambda verdict: _needs_live_object(verdict.output_info),
)


async def run_guardrail(
    stage: str, agent: Agent[Any], guardrail: Any, context: RunContextWrapper[Any], checked: Any
) -> Any:
    """Run one input or output guardrail of an agent. The Runner calls this in place of its own function."""
    run = require_run()
    guardrails = [*getattr(agent, f"{stage}_guardrails"), *(getattr(run.config, f"{stage}_guardrails") or ())]
    index = next(index for index, each in enumerate(guardrails) if each is guardrail)

    async def check(index: int) -> Any:
        verdict = await _run_recorded(run, stage, index, guardrails[index], agent, context, checked)
        if stage == "input":
            return InputGuardrailResult(guardrails[index], verdict)
        return OutputGuardrailResult(guardrails[index], checked, agent, verdict)

    if not run.attempt.is_app:
        return await check(index)
    # The SDK starts all guardrails at once. An App's run one after another, in one shared task, and none runs
    # after one that trips.
    key = stage, run.model_calls if stage == "output" or run.input_passed.is_set() else 0
    if key not in run.sequential_guardrails:
        run.sequential_guardrails[key] = asyncio.create_task(_run_until_tripped(check, len(guardrails)))
    results = await run.sequential_guardrails[key]
    return results[min(index, len(results) - 1)]


async def _run_until_tripped(check: Callable[[int], Awaitable[Any]], count: int) -> list[Any]:
    results: list[Any] = []
    while len(results) < count and not (results and results[-1].output.tripwire_triggered):
        results.append(await check(len(results)))
    return results


async def _run_recorded(
    run: Run,
    stage: str,
    index: int,
    guardrail: Any,
    agent: Agent[Any],
    context: RunContextWrapper[Any],
    checked: Any,
) -> GuardrailFunctionOutput:
    """Return one guardrail's recorded verdict, and tell the engine once all of its stage have passed."""
    subject = f"The {stage} guardrail {guardrail.get_name()!r} of agent {agent.name!r}"

    async def call_guardrail() -> _Verdict:
        before = _as_json(checked)
        with _attributing_errors_to(subject):
            if stage == "output":
                result = await guardrail.run(context, agent, checked)
            else:
                # An App's guardrails get a copy, so they cannot change the conversation.
                result = await guardrail.run(
                    agent, copy.deepcopy(checked) if run.attempt.is_app else checked, context
                )
        return _Verdict(_check_verdict_type(run, subject, result.output), _as_json(checked) != before)

    verdict = (
        await run.run_callback(run.scope.next_path(f"guardrail:{stage}:{index}"), call_guardrail, _VERDICT)
    ).output
    if verdict.tripwire_triggered:
        _note_trip(run, subject)
    elif stage == "input" and run.input_guardrails_left:
        run.input_guardrails_left -= 1
        if not run.input_guardrails_left:
            run.input_passed.set()
            run.release(run.scope.path_of("model:0"))
    elif stage == "output" and index in run.output_guardrails_left:
        run.output_guardrails_left.remove(index)
        if not run.output_guardrails_left and _text_matches_answer(run.unchecked_text, checked):
            last_call = run.scope.path_of(f"model:{run.model_calls - 1}")
            run.attempt.scheduler.mark(wire.Mark(path=last_call, passed=True))
    return verdict


def _text_matches_answer(text: str, answer: object) -> bool:
    """Return whether the answer that the guardrails checked contains all that the model's text says.

    It does not if the answer was edited, or came from a tool.
    """
    if isinstance(answer, str):
        return bool(text) and text == answer
    # An object is parsed as a list of pairs, since in a dict a repeated key would hide a value.
    parse = functools.partial(json.loads, object_pairs_hook=lambda pairs: sorted(pairs, key=itemgetter(0)))
    try:
        written, checked = parse(text), parse(json.dumps(_as_json(answer)))
    except (ValueError, RecursionError):
        return False
    # The SDK has the model wrap the answer, unless its type is a Pydantic model or a dict.
    return written in (checked, [("response", checked)])


def recorded_tool_guardrails(run: Run, tool: FunctionTool) -> dict[str, object]:
    """Return the guardrail fields for a tool's copy, with each guardrail wrapped to record its verdict."""
    stages: dict[str, Sequence[Any]] = {
        "input": tool.tool_input_guardrails or (),
        "output": tool.tool_output_guardrails or (),
    }
    return {
        f"tool_{stage}_guardrails": [
            _recorded_tool_guardrail(run, stage, index, each, is_last=index == len(guardrails) - 1)
            for index, each in enumerate(guardrails)
        ]
        for stage, guardrails in stages.items()
    }


def _recorded_tool_guardrail(run: Run, stage: str, index: int, guardrail: Any, is_last: bool) -> Any:
    async def run_recorded(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        call = run.calls[data.context.tool_call_id]
        subject = f"The {stage} guardrail {guardrail.get_name()!r} of tool {call.name!r}"

        async def call_guardrail() -> Any:
            with _attributing_errors_to(subject):
                return _check_verdict_type(
                    run, subject, await guardrail.run(data), ToolGuardrailFunctionOutput
                )

        # With `pre_approval_tool_input_guardrails` the SDK asks both before an approval and after it.
        name = f"{call.path.removeprefix(run.scope.path_of(''))}/tool_guardrail:{stage}:{index}"
        has_run = stage == "input" and call.path in run.attempt.scheduler.journal.entries
        verdict = await run.run_callback(run.scope.next_path(name), call_guardrail, _TOOL_VERDICT, has_run)
        if verdict.behavior["type"] == "raise_exception":
            _note_trip(run, subject)
        if verdict.behavior["type"] == "reject_content" and stage == "input":
            run.mark(call, "rejected", verdict.behavior["message"], f"{subject} refused the call.")
        elif verdict.behavior["type"] == "allow" and stage == "output" and is_last:
            run.release(call.path)
        return verdict

    return type(guardrail)(run_recorded, guardrail.get_name())


def _check_verdict_type(run: Run, subject: str, verdict: Any, kind: type = GuardrailFunctionOutput) -> Any:
    """Return the verdict, or abort the attempt if the guardrail returned something else."""
    if not isinstance(verdict, kind):
        problem = f"{subject} returned {type(verdict).__name__}. Return a {kind.__name__}."
        run.attempt.abort(TurnError(FailureCode.AGENT_ERROR, problem))
    return verdict


def _note_trip(run: Run, subject: str) -> None:
    run.attempt.trip_message = f"{subject} tripped."
    log.warning("%s", run.attempt.trip_message)


@contextlib.contextmanager
def _attributing_errors_to(subject: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        turn_errors.attribute_to(error, subject)
        raise
