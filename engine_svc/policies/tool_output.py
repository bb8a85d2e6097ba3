"""Screens a tool's outcome before it is stored, on whichever engine its pod reports to."""

import msgspec

from agentengine._internal import items
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import TurnError
from agentengine._internal.redaction import secrets_in
from agentengine._internal.specs import ResultDetails
from agentengine._internal.wire.toolpod_pb2 import ToolOutcome, ToolReport
from engine_svc.policies.rules import Rules, rules_of
from engine_svc.policies.screening import Screener, StageGuardrails
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, PolicyMatch


async def screen_outcome(
    rules: Rules, settings: EngineSettings, call: Activity, outcome: ToolOutcome
) -> dict[str, object]:
    """Redact `outcome` in place, and return the other columns to store with it.

    If a guardrail blocks the output, the outcome becomes that error.
    """
    if not rules.tool_output:
        return {}
    detail, output = call.details, outcome.output
    if outcome.error:
        outcome.error = await screen_error(
            rules.tool_output, settings, outcome.error, detail.matches, call.name
        )
    result = msgspec.json.decode(outcome.result, type=ResultDetails) if outcome.result else ResultDetails()
    if result.raised:
        result.raised.message = await screen_error(
            rules.tool_output, settings, result.raised.message, detail.matches, call.name
        )
    screener = Screener(rules.tool_output, settings, call.name)
    try:
        outcome.output = await screener.run(
            len(output) + len(result.value) + len(result.custom_data),
            lambda: (
                _screen_step_output(screener, output)
                if call.kind == "step"
                else _screen_tool_output(screener, output, result)
            ),
            detail.matches,
        )
    except TurnError as error:
        outcome.output, outcome.error, outcome.error_code = "", str(error), error.code
        result.value, result.is_parts, result.custom_data = "", False, ""
    result.secrets = secrets_in(result.secrets, outcome.output)
    outcome.result = outcome.result and msgspec.json.encode(result)
    return {"detail": msgspec.json.encode(detail)}


def _screen_step_output(screener: Screener, output: str) -> str:
    """Screen a step's result in a way that leaves it valid JSON."""
    return output and screener.json(output.encode()).decode()


def _screen_tool_output(screener: Screener, output: str, result: ResultDetails) -> str:
    """Return a tool's output text as screened, and screen its `result` in place.

    A value that is a list of parts is redacted. Any other value is dropped if it or the text would change,
    and custom data is dropped if it would change.
    """
    if result.custom_data and screener.text(result.custom_data) != result.custom_data:
        result.custom_data = ""
    if result.is_parts:
        parts = items.decode(result.value)
        for part in parts:
            kind, part["type"] = part["type"], f"input_{part['type']}"
            items.change_part(part, screener.text)
            part["type"] = kind
        result.value = msgspec.json.encode(parts).decode()
        return screener.text(output)
    screened = screener.text(output)
    if screened != output or screener.text(result.value) != result.value:
        result.value = ""
    return screened


async def screen_report(db: Database, settings: EngineSettings, report: ToolReport) -> dict[str, object]:
    """Like `screen_outcome`, for an engine that must first read the execution and the call from the store."""
    if not report.HasField("outcome"):
        return {}
    execution = await find(db, Execution, id=report.tool_try.execution_id)
    if execution is None or not execution.policies:
        return {}
    call = await find(db, Activity, execution_id=execution.id, path=report.tool_try.path)
    if call is None or not call.is_tool_call:
        return {}
    return await screen_outcome(await rules_of(db, execution), settings, call, report.outcome)


async def screen_error(
    stage: StageGuardrails,
    settings: EngineSettings,
    message: str,
    matches: list[PolicyMatch],
    tool: str = "",
) -> str:
    """Return a failure's message as screened, since it may quote the output.

    The message reaches no model, so a block or a review only hides it, and does not raise.
    """
    screener = Screener(stage, settings, tool)
    try:
        screened = await screener.run(len(message), lambda: screener.text(message), matches)
    except TurnError as error:
        return f"The call failed. {error}"
    if screener.matched_guardrails("require_review"):
        return "The call failed, with a message that the project's guardrails hold back."
    return screened
