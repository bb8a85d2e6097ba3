"""The turn of an app whose entrypoint is a function. The function is run as `asyncio.run` would run it.

Its `Runner.run` calls continue in `runner.durable_runner`, and its `durable` calls in `durable_host`.
"""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from agentengine._internal.errors import TurnError
from agentengine._internal.executions import as_text
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.workflow import Workflow
from runtime_svc import turn_errors
from runtime_svc.scheduling import scopes
from runtime_svc.state.attempt_context import AttemptContext, awaited
from runtime_svc.state.sessions import EngineSession


async def run_turn(attempt: AttemptContext, workflow: Workflow, session: EngineSession) -> wire.Commit:
    """Call the workflow with the request's input, and return what the turn commits.

    If it raises before it has replayed the whole journal, the turn fails as nondeterministic.
    """
    start = attempt.start
    tracing.current().describe_agent(workflow.name, start.session_id)
    attempt.init_run_context([])
    call = workflow.bind(start.input, start.message, start.content)
    try:
        value = await _run_workflow(attempt, call, inspect.iscoroutinefunction(workflow.function))
    except (Exception, SystemExit) as error:
        turn_errors.attribute_to(error, f"The workflow {workflow.name!r}")
        if attempt.scheduler.journal.unrequested and not isinstance(error, TurnError):
            diverged = attempt.scheduler.divergence_error(f"raises {type(error).__name__}")
            cause = turn_errors.as_turn_error(error, attempt)
            raise TurnError(diverged.code, f"{diverged} The error was: {cause}") from error
        raise
    output = workflow.encode_output(value)
    attempt.check_no_placeholder(f"The workflow {workflow.name!r}", "its output", output)
    return wire.Commit(
        is_workflow=True,
        items=session.encode_added_items(),
        answer=as_text(output),
        output=output,
        context=attempt.context.snapshot(),
        summary=session.encode_edits(),
        after=attempt.scheduler.last_sequence,
    )


async def _run_workflow(attempt: AttemptContext, call: Callable[[], Any], is_async: bool) -> Any:
    """Call the function, and then cancel and await the tasks that it has left running.

    A `SystemExit` in any task ends the workflow. It is raised again only if its code means failure.
    """

    async def run() -> Any:
        # A sync function gets a thread, so that the loop is free for its `Runner.run_sync`.
        return await awaited(call() if is_async else await asyncio.to_thread(call))

    with scopes.entered(scopes.Scope(is_workflow=True, in_workflow=True)):
        main = asyncio.create_task(run())
    await asyncio.wait([main, attempt.exited], return_when=asyncio.FIRST_COMPLETED)
    leftover = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftover:
        task.cancel()
    await asyncio.gather(*leftover, return_exceptions=True)
    if not attempt.exited.done():
        return main.result()
    if (exit := attempt.exited.result()).code:
        raise exit
    return None
