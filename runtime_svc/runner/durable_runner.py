"""The runner behind every `Runner.run` in the runtime.

It gives each run a `Run` and a scope, and then lets the SDK's own loop do the work. Before each model call,
that loop gets the agent to run from `agent_copies`.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

from agents import Agent, RunConfig, RunResult, RunResultStreaming, RunState
from agents.run import AgentRunner, set_default_agent_runner

from agentengine._internal import items, optimizations
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import mcp_servers, sdk_internals
from agentengine_adapter.errors import UnsupportedDurableOpenAIAgentsError
from runtime_svc import guardrails
from runtime_svc.checks import unsupported
from runtime_svc.models import engine_model
from runtime_svc.runner import agent_copies
from runtime_svc.runner.streamed_runs import StreamedRun
from runtime_svc.scheduling import deterministic_asyncio, scopes, threads
from runtime_svc.state import conversation, sessions
from runtime_svc.state.attempt_context import AttemptContext, current_attempt, fingerprint
from runtime_svc.state.runs import Run, approver_edit, current_run
from runtime_svc.tools import agent_mcp, agent_tools


@functools.cache
def _patch_process() -> None:
    """Patch the SDK, asyncio and logging, once for the whole process."""
    sdk_internals.intercept_runs(
        lambda: current_run.get() is not None,
        agent_copies.copy_for_run,
        guardrails.run_guardrail,
        approver_edit,
    )
    mcp_servers.intercept_listing(agent_mcp.list_tools)
    sdk_internals.ignore_abandoned_steps()
    if optimizations.ARE_ON:
        sdk_internals.shorten_tool_checks()
    agent_tools.allow_sync_extractors()
    deterministic_asyncio.install()
    sessions.intercept_sdk_sessions()
    _forbid_direct_model_calls()
    make_record = logging.getLogRecordFactory()

    def muted_on_replay(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (attempt := current_attempt.get()) and attempt.scheduler.is_replaying:
            # A handler drops a record that is below its level, and -1 is below every level.
            record.levelno = -1
        return record

    logging.setLogRecordFactory(muted_on_replay)


def _forbid_direct_model_calls() -> None:
    """Make the SDK's OpenAI models abort the attempt when workflow code calls them directly.

    They would call a provider from the runtime, with no key and nothing recorded.
    """

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(model: object, *args: Any, **kwargs: Any) -> Any:
            if (attempt := current_attempt.get()) and scopes.current().in_workflow:
                attempt.abort_unsupported(
                    f"{type(model).__name__}.{method.__name__}",
                    "the workflow calls the model itself, in the runtime, which has no secrets or network. "
                    "Give the model to an Agent and use Runner.run, or make the call in a @durable.step.",
                )
            return method(model, *args, **kwargs)

        return call

    for kind in sdk_internals.OPENAI_MODELS.values():
        for name in ("get_response", "stream_response"):
            setattr(kind, name, guarded(getattr(kind, name)))


def install() -> None:
    """Make every `Runner.run` in this process durable. Call this before the app is imported."""
    _patch_process()
    set_default_agent_runner(DurableRunner())


class DurableRunner(AgentRunner):
    """Runs an agent as a part of the current attempt.

    Where the SDK would return a result with interruptions, this waits for the approvals and resumes the run.
    """

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _enter_run(starting_agent, input, options) as run, _marking_run(run):
            run.result = result = await super().run(starting_agent, input, **options)
            while result.interruptions and not run.is_agent_tool:
                state = await _wait_for_approvals(run, result)
                options["context"] = None
                run.result = result = await super().run(starting_agent, state, **options)
            return result

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        start = super().run_streamed

        async def resume(interrupted: RunResultStreaming) -> RunResultStreaming:
            options["context"] = None
            return start(starting_agent, await _wait_for_approvals(run, interrupted), **options)

        with _enter_run(starting_agent, input, options) as run:
            run.result = result = start(starting_agent, input, **options)
            return result if run.is_agent_tool else StreamedRun(result, resume, _marking_run(run))

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        attempt = _current_attempt_for(starting_agent)
        if not threads.can_run_on_loop():
            attempt.abort_unsupported(
                f"Agent {starting_agent.name!r}",
                "Runner.run_sync cannot be recorded in a callback, in async code, or in a thread that "
                "asyncio has not started. Make it async, and use `await Runner.run`.",
            )
        return threads.run_on_loop(self.run(starting_agent, input, **options))


def _current_attempt_for(agent: Agent[Any]) -> AttemptContext:
    if attempt := current_attempt.get():
        return attempt
    raise UnsupportedDurableOpenAIAgentsError(
        f"Agent {agent.name!r}: the app ran it outside a turn, where its calls cannot be recorded. "
        "Use Agent.as_tool(), or `await Runner.run(...)` inside a workflow, a guardrail or a hook. "
        "For a thread, use asyncio.to_thread."
    )


@contextlib.contextmanager
def _enter_run(agent: Agent[Any], input: Any, options: dict[str, Any]) -> Iterator[Run]:
    """Check the run's options, and make its `Run` and scope current for the block.

    `options` is changed in place, so that the run's models call the engine.
    """
    attempt, subject = _current_attempt_for(agent), f"Runner.run for agent {agent.name!r}"
    attempt.check_thread(subject)
    requested = options.get("run_config") or RunConfig()
    config = engine_model.original_config(
        RunConfig(**requested) if isinstance(requested, dict) else requested
    )
    for problem in unsupported.problems_of_run(options, config):
        attempt.abort_unsupported(subject, problem)
    if options.get("session") is not None:
        sessions.check_session(attempt, subject, options["session"])
    run = _find_or_create_run(attempt, agent, input, config)
    if isinstance(input, RunState) and not run.is_agent_tool and input.get_interruptions():
        attempt.abort_unsupported(
            subject,
            "its RunState has calls that wait for approval, and code cannot approve for a person. Give the "
            "run its input: it waits for each answer itself, and durable.session() keeps the conversation.",
        )
    run.scope.hides_content |= config.tracing_disabled or not config.trace_include_sensitive_data
    if run.is_workflow_run:
        run.scope.context = attempt.holder_for_run(options.get("context"))
    if not isinstance(input, RunState):
        run.input_guardrails_left = len(agent.input_guardrails) + len(config.input_guardrails or ())
    if not run.input_guardrails_left:
        run.input_passed.set()
    options["run_config"] = engine_model.config_for_runner(config)
    token = current_run.set(run)
    try:
        with scopes.entered(run.scope), agent_tools.outside_invocation():
            yield run
    finally:
        current_run.reset(token)


def _find_or_create_run(attempt: AttemptContext, agent: Agent[Any], input: Any, config: RunConfig) -> Run:
    """Return the main run, an agent tool's run, or a new run for a workflow or a callback."""
    parent, scope = current_run.get(), scopes.current()
    if parent is None and not scope.is_workflow:
        return Run(attempt, scope, agent, config)
    depth = parent.depth if parent else -1
    if depth >= (limit := attempt.start.max_agent_depth) + (not agent_tools.is_being_invoked(agent)):
        attempt.abort_unsupported(
            f"Agent {agent.name!r}",
            f"it runs more than {limit} levels deep in agent tools and callbacks, which is the limit. "
            "Flatten them, or raise --max-agent-depth.",
        )
    if parent and (nested := agent_tools.nested_run(parent, agent, config)):
        return nested
    input_items = (
        []
        if isinstance(input, RunState)
        else [items.user_message(input)]
        if isinstance(input, str)
        else input
    )
    key = fingerprint([items.fingerprint(conversation.normalize_item(item)) for item in input_items])
    # Outside a callback's scope the name gets a prefix, or its path could clash with an agent tool's.
    name = agent.name if scope.is_callback else f"run:{agent.name}"
    path, key = scope.path_for(name, key, attempt.scheduler.journal)
    # A callback's run is hidden from the stream. A workflow's run is shown, unless the run that called its
    # workflow tool is hidden.
    run = Run(
        attempt, scope.child(path, fingerprint=key), agent, config, depth + 1, hidden=not scope.is_workflow
    )
    run.is_workflow_run = scope.is_workflow
    if parent and scope.is_workflow:
        run.hidden = parent.hidden
        run.withholds_text = parent.withholds_text or scope.path in parent.guarded_scopes
    return run


@contextlib.contextmanager
def _marking_run(run: Run) -> Iterator[None]:
    """Mark the start and the end of a workflow's run on the timeline."""
    name, path = run.agent.name, run.scope.path

    def mark(status: str, error: str = "") -> None:
        if run.is_workflow_run and not run.hidden:
            run_status = wire.RunStatus(status=status, agent=name, error=error)
            run.attempt.scheduler.mark(
                wire.Mark(path=path, scope=path.rpartition(f"run:{name}#")[0][:-1], run=run_status)
            )

    mark("running")
    try:
        yield
    except BaseException as error:
        is_cancel = isinstance(error, asyncio.CancelledError)
        mark(
            "cancelled" if is_cancel else "failed", "" if is_cancel else f"It raised {type(error).__name__}."
        )
        raise
    mark("completed")
    if run.is_workflow_run and not run.withholds_text:
        # The run has completed, so its guardrails have passed.
        run.attempt.withheld_paths -= {
            each for each in run.attempt.withheld_paths if each.startswith(f"{path}/")
        }


async def _wait_for_approvals(run: Run, result: RunResult | RunResultStreaming) -> RunState[Any]:
    """Wait for an answer to each interruption, and return the run's state with the answers applied."""
    calls = [run.calls[each.call_id or ""] for each in result.interruptions]
    answers = await asyncio.gather(*map(run.wait_for_approval, calls))
    state = result.to_state()
    for interruption, answer in zip(result.interruptions, answers, strict=True):
        if answer["confirmed"]:
            state.approve(interruption)
        else:
            state.reject(interruption, rejection_message=answer.get("rejection_message"))
    return state
