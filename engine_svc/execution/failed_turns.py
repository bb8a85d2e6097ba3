"""Tells a turn which tools ran in the failed turns just before it, so that they are not run again."""

import re
from typing import Any

import msgspec

from agentengine._internal import items, json_changes
from agentengine._internal.errors import FailureCode
from agentengine._internal.executions import TOOL_CALLS
from agentengine._internal.specs import FailedTurn, RememberedCall
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, CommittedTurn, Execution, WholeExecution, digest
from engine_svc.store.statuses import ActivityStatus
from engine_svc.transcript import read_transcript

_RAN = "The tool ran. Its result cannot be shown."
_STILL_RUNNING = "The tool was started and is still running. Do not call it again for the same thing."
_UNKNOWN = "The tool was started, and its outcome is unknown. It may have had its effect."
_FAILED = "An error occurred while running the tool."
# A result that no model has accepted is cut to this size. It may be what made the turn fail, and must not
# fail the next one too.
_MAX_UNSEEN_BYTES = 16 * 1024
# Every result is cut to this size once a later turn has failed, before it ran any tool, in a way that too
# long an input could cause. The results together are then suspect.
_MAX_SUSPECT_BYTES = 1024
_SIZE_RELATED_CODES = (FailureCode.TOO_LARGE, FailureCode.LLM_INVOCATION_FAILED)


async def read_failed_turns(db: Database, execution: Execution, turns: list[CommittedTurn]) -> bytes:
    """Return the JSON of each `FailedTurn` since the last commit, oldest first, or b"" if there is none."""
    failed = await _failed_turns(db, turns[-1].execution_id if turns else "", execution.previous)
    return msgspec.json.encode(failed) if failed else b""


async def remembered_fields(db: Database, last_committed: str, last_failed: str) -> dict[str, Any]:
    """Return the fields of the run context that failed turns' requests set and their tools then changed."""
    fields: dict[str, Any] = {}
    names: set[str] = set()
    for failed in await _failed_turns(db, last_committed, last_failed):
        fields |= failed.context
        changes = [each for call in failed.calls for each in call.changes if each.path[0] in fields]
        json_changes.apply(fields, changes)
        names.update(each.path[0] for each in changes)
    return {name: value for name, value in fields.items() if name in names}


async def _failed_turns(db: Database, last_committed: str, last_failed: str) -> list[FailedTurn]:
    """Return the failed turns in which a tool ran, oldest first.

    `last_committed` and `last_failed` are execution ids, and the first may be empty.
    """
    failed: list[FailedTurn] = []
    previous, is_suspect = last_failed, False
    while previous not in ("", last_committed) and (earlier := await find(db, WholeExecution, id=previous)):
        activities = list((await read_transcript(db, earlier.id)).activities.values())
        if calls := _calls_that_ran(earlier, activities, is_suspect):
            # An image or a file that a provider rejects must not fail every later turn.
            content = [] if is_suspect else items.decode(earlier.content or b"[]")
            message = earlier.message or earlier.message_preview
            failed.insert(0, FailedTurn(message, msgspec.json.decode(earlier.context), calls, content))
        elif earlier.error_code in _SIZE_RELATED_CODES:
            is_suspect = True
        previous = earlier.previous
    return failed


def remembered_id(execution_id: str, path: str) -> str:
    """Return a new id for a remembered call, because a provider may use the same ids in every turn."""
    return f"call_{digest(execution_id.encode(), path.encode())[:24]}"


def remembered_status(output: str) -> str:
    """Return the status that a remembered call's output implies."""
    statuses = {
        _STILL_RUNNING: ActivityStatus.UNKNOWN,
        _UNKNOWN: ActivityStatus.UNKNOWN,
        _FAILED: ActivityStatus.FAILED,
    }
    return statuses.get(output, ActivityStatus.COMPLETED)


def _calls_that_ran(
    execution: Execution, activities: list[Activity], is_suspect: bool
) -> list[RememberedCall]:
    # By scope, the sequence of the last outcome that a model was given and then responded to.
    seen: dict[str, int] = {}
    for model in activities:
        if model.kind == "model" and model.status == ActivityStatus.COMPLETED:
            seen[model.scope] = model.details.after or 0
    input_was_blocked = any(
        (match.stage, match.action) == ("llm_input", "block")
        for activity in activities
        for match in activity.details.matches
    )
    ran = [each for each in activities if _may_have_run(each) and not each.details.hidden]
    calls = []
    for call in sorted(ran, key=lambda each: (not each.sequence, each.sequence)):
        was_seen = 0 < call.sequence <= seen.get(call.scope, 0)
        limit = _MAX_SUSPECT_BYTES if is_suspect else None if was_seen else _MAX_UNSEEN_BYTES
        was_denied = execution.error_code == FailureCode.POLICY_DENIED and not was_seen
        calls.append(
            RememberedCall(
                call_id=remembered_id(execution.id, call.path),
                name=re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII),
                arguments="{}" if input_was_blocked and not was_seen else call.input.decode(),
                output=_output(call, was_denied, limit),
                changes=call.results.changes,
            )
        )
    return calls


def _may_have_run(activity: Activity) -> bool:
    if activity.kind == "try":
        # The try offered a hosted tool with effects, and no response says what that tool did.
        return activity.status in (ActivityStatus.RUNNING, ActivityStatus.UNKNOWN)
    return activity.kind in TOOL_CALLS and bool(activity.started_at)


def _output(call: Activity, was_denied: bool, limit: int | None) -> str:
    """Return the text that the model is given as the call's result."""
    if call.status == ActivityStatus.RUNNING and call.kind == "tool":
        return _STILL_RUNNING
    if call.status not in (ActivityStatus.COMPLETED, ActivityStatus.FAILED):
        return _UNKNOWN
    if call.error_code or call.details.guarded or was_denied or (call.details.hosted and not call.output):
        return _RAN
    if limit and len(call.output) > limit:
        return call.output[:limit].decode(errors="ignore") + "\n[The rest is left out.]"
    return call.output.decode() or (_FAILED if call.status == ActivityStatus.FAILED else "")
