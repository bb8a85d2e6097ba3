"""The turn of an app whose entrypoint is a function: one call of it, run as `asyncio.run` would."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from agentengine._internal.errors import TurnError
from agentengine._internal.executions import as_text
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.workflow import Workflow
from runtime_svc import scopes, turn_errors
from runtime_svc.sessions import EngineSession
from runtime_svc.turn import Turn, awaited


async def run_turn(turn: Turn, workflow: Workflow, session: EngineSession) -> wire.Commit:
    start = turn.start
    tracing.current().describe_agent(workflow.name, start.session_id)
    turn.begin_context([])
    call = workflow.bind(start.input, start.message, start.content)
    try:
        value = await _until_all_has_ended(turn, call, inspect.iscoroutinefunction(workflow.function))
    except (Exception, SystemExit) as error:
        turn_errors.blame(error, f"The workflow {workflow.name!r}")
        if turn.scheduler.record.unasked and not isinstance(error, TurnError):
            diverged = turn.scheduler.divergence(f"raises {type(error).__name__}")
            cause = turn_errors.as_turn_error(error, turn)
            raise TurnError(diverged.code, f"{diverged} The error was: {cause}") from error
        raise
    output = workflow.encode_output(value)
    turn.refuse_placeholder(f"The workflow {workflow.name!r}", "its output", output)
    return wire.Commit(
        is_workflow=True,
        items=session.added(),
        answer=as_text(output),
        output=output,
        context=turn.context.snapshot(),
        summary=session.edits(),
        after=turn.scheduler.last_sequence,
    )


async def _until_all_has_ended(turn: Turn, call: Callable[[], Any], is_async: bool) -> Any:
    """Call the function, and then cancel and await the tasks that it has left."""

    async def run() -> Any:
        # A sync function gets a thread, so that the loop is free for its `Runner.run_sync`.
        return await awaited(call() if is_async else await asyncio.to_thread(call))

    with scopes.entered(scopes.Scope(is_workflow=True, in_workflow=True)):
        main = asyncio.create_task(run())
    await asyncio.wait([main, turn.exited], return_when=asyncio.FIRST_COMPLETED)
    left = asyncio.all_tasks() - {asyncio.current_task()}
    for task in left:
        task.cancel()
    await asyncio.gather(*left, return_exceptions=True)
    if not turn.exited.done():
        return main.result()
    if (exit := turn.exited.result()).code:
        raise exit
    return None
