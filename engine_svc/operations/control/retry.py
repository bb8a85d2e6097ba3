"""Builds the write that reopens a failed turn.

The write resets the activities that must be repeated, and records the outcomes that an operator has given for
calls whose outcome was unknown.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.executions import INTERRUPT_KINDS, POD_CALLS, UNLISTED
from agentengine._internal.specs import RaisedError, ResultDetails
from agentengine._internal.wire.toolpod_pb2 import ToolOutcome
from engine_svc.execution import model_tries, retries
from engine_svc.policies import tool_output
from engine_svc.policies.rules import rules_of
from engine_svc.store import changes
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Activity, Execution, now
from engine_svc.store.statuses import ActivityStatus
from engine_svc.transcript import Transcript
from engine_svc.validation import invalid


@dataclass
class RetryRequest:
    execution_id: str
    user_id: str
    rerun_unknown: bool
    # By path, the outcome of each call whose outcome is unknown, as the client sent it.
    resolved: dict[str, dict[str, Any]]
    wait: bool


class _Resolution(msgspec.Struct, forbid_unknown_fields=True):
    """An operator's account of how a call ended. It must have exactly one of the two fields."""

    output: Any = msgspec.UNSET
    error: Annotated[str, msgspec.Meta(pattern=r"\S")] | None = None


def reopen(
    execution: Execution, transcript: Transcript, request: RetryRequest, owner: str
) -> list[Statement]:
    """Return the statements that set the turn running under `owner`, and reset what it must repeat.

    The calls that the request resolves are left to `resolve`.
    """
    activities = list(transcript.activities.values())
    unresolved = [each for each in _unknown_calls(transcript) if each.path not in request.resolved]
    if unresolved and not request.rerun_unknown:
        call = unresolved[0]
        resolve_advice = f", or say how {call.path} ended in resolved" if call.kind in POD_CALLS else ""
        raise invalid(
            f"The call {call.call_id or call.path} to {call.name!r} may already have had its "
            f"effect. If it may run again, retry with rerun_unknown{resolve_advice}."
        )
    repeated = retries.to_repeat(execution, activities)
    to_recreate = retries.to_forget(repeated, activities)
    models = [each for each in to_recreate if each.kind == "model"]
    forgotten = [*to_recreate, *retries.invalid_updates(execution, activities)]
    # If nothing is left to replay, the pinned settings are dropped, and the turn uses the current ones.
    has_replayable = any(each.kind not in UNLISTED and each not in to_recreate for each in activities)
    return [
        *changes.transition(
            execution,
            "running",
            owner,
            error="",
            error_code="",
            pinned=execution.pinned if has_replayable else "",
            forgotten_calls=execution.forgotten_calls + len(models),
        ),
        *(statement for each in forgotten for statement in changes.forget_activity(each)),
        *(
            model_tries.as_try(model, transcript.activities, position).insert()
            for position, model in enumerate(models, transcript.next_position)
        ),
        *(
            changes.change_activity(call, **changes.next_try_values(call))
            for call in (*unresolved, *repeated)
            if call.kind not in retries.RECREATED_KINDS
        ),
        # Restart each open interrupt's clock, so that people have all of wait_timeout_seconds again.
        *(
            changes.change_activity(wait, started_at=now())
            for wait in activities
            if wait.kind in INTERRUPT_KINDS
            and wait.status == ActivityStatus.PENDING
            and wait not in to_recreate
        ),
    ]


def _unknown_calls(transcript: Transcript) -> list[Activity]:
    activities = transcript.activities.values()
    return [each for each in activities if each.status == ActivityStatus.UNKNOWN and each.kind != "try"]


async def resolve(
    db: Database,
    settings: EngineSettings,
    execution: Execution,
    transcript: Transcript,
    request: RetryRequest,
    resolved_by: str,
) -> list[Statement]:
    """Return the statements that give each resolved call its outcome.

    The outcome must pass the same limits and policies as one that the tool itself reported.
    """
    write = []
    for path, raw_outcome in request.resolved.items():
        call = _resolvable_call(execution, transcript, path)
        outcome = _parse_outcome(call, raw_outcome)
        if (size := len(outcome.output.encode())) > (limit := settings.max_tool_bytes):
            message = over_limit(f"The outcome of {path}", size, limit, "--max-tool-bytes")
            raise RequestError(RequestCode.TOO_LARGE, message)
        note = f"Its outcome was given by hand, after this error: {call.error}"
        detail = call.detail_with(resolved_by=resolved_by, notes=[*call.details.notes, note])
        values: dict[str, object] = {"detail": detail}
        if execution.policies and call.is_tool_call:
            rules, noted = await rules_of(db, execution), msgspec.structs.replace(call, detail=detail)
            values |= await tool_output.screen_outcome(rules, settings, noted, outcome)
            if outcome.error_code:
                raise invalid(f"{outcome.error} Give {path} another outcome.")
        values |= {
            "status": outcome.status,
            "output": outcome.output.encode(),
            "result": outcome.result or None,
            "error": outcome.error,
            "error_code": "",
        }
        write.append(changes.change_activity(call, **values))
    return write


def _resolvable_call(execution: Execution, transcript: Transcript, path: str) -> Activity:
    """Return the call at this path, if it is a tool call or a step whose outcome is unknown."""
    call = transcript.activities.get(path)
    if call is None or call.status != ActivityStatus.UNKNOWN:
        unknown = ", ".join(each.path for each in _unknown_calls(transcript)[:5]) or "none"
        state = f"is {call.status}" if call else f"is no activity of execution {execution.id}"
        raise invalid(
            f"resolved names {path[:200]!r}, which {state}. "
            f"Name only calls whose outcome is unknown: {unknown}."
        )
    if call.kind not in POD_CALLS:
        raise invalid(
            f"resolved names {path}, which is a model call, and only a tool call or a step can be settled by "
            "hand. Retry with rerun_unknown, or send a new message."
        )
    return call


def _parse_outcome(call: Activity, raw_outcome: object) -> ToolOutcome:
    """Convert an entry of `resolved` to the outcome that a pod would have reported."""
    forms = 'Give {"output": RESULT} if the call had its effect, or {"error": "WHY"} if it had none.'
    try:
        resolution = msgspec.convert(raw_outcome, _Resolution)
    except msgspec.ValidationError as error:
        raise invalid(f"The outcome of {call.path} is malformed: {str(error)[:200]}. {forms}") from None
    if (resolution.output is msgspec.UNSET) == (resolution.error is None):
        raise invalid(f"The outcome of {call.path} must have either output or error. {forms}")
    if resolution.error is not None and call.kind == "step":
        raised = msgspec.json.encode(ResultDetails(raised=RaisedError("Error", resolution.error)))
        return ToolOutcome(status=ActivityStatus.FAILED, error=resolution.error, result=raised)
    if resolution.error is not None:
        return ToolOutcome(status=ActivityStatus.FAILED, error=resolution.error, output=resolution.error)
    is_text = isinstance(resolution.output, str) and call.kind == "tool"
    text = resolution.output if is_text else json_values.canonical(resolution.output)
    return ToolOutcome(status=ActivityStatus.COMPLETED, output=text)
