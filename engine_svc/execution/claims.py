"""Records what a pod reports about a tool call. Any engine can do this, not only the owner."""

import asyncio
from collections.abc import Mapping

from agentengine._internal.wire.toolpod_pb2 import ToolReport
from engine_svc.store import changes
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, now


def outcome_values(report: ToolReport) -> dict[str, object]:
    outcome = report.outcome
    # An earlier try may have run.
    never_began = outcome.never_ran and report.tool_try.number == 1
    return ({"started_at": None} if never_began else {}) | {
        "status": outcome.status,
        "output": outcome.output.encode(),
        "result": outcome.result or None,
        "error": outcome.error,
        "error_code": outcome.error_code,
        "ended_at": now(),
    }


async def is_early(db: Database, report: ToolReport) -> bool:
    """Whether it is a claim that has overtaken the write in which its owner schedules the call."""
    if not report.HasField("claim"):
        return False
    execution = await find(db, Execution, id=report.tool_try.execution_id, epoch=report.tool_try.epoch)
    return execution is not None and execution.writes < report.tool_try.writes


def write_report(db: Database, report: ToolReport, noted: Mapping[str, object]) -> asyncio.Future[None]:
    """An outcome has been through the policies by now, and `noted` is what else is stored with it."""
    tool_try = report.tool_try
    key = {
        "execution_id": tool_try.execution_id,
        "path": tool_try.path,
        "tries": tool_try.number,
        "claimant": report.claimant,
    }
    match report.WhichOneof("kind"):
        case "claim":
            return db.write(changes.claim(key, tool_try.epoch, report.claim.rerunnable, tool_try.writes))
        case "outcome":
            return db.write(changes.record_outcome(key, {**outcome_values(report), **noted}))
        case _:
            return db.write(changes.renew(key))
