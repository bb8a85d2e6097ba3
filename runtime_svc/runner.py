"""The runner behind every `Runner.run` in the runtime. It runs the app's own agents, with calls recorded."""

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
from agentengine_adapter import mcp_servers as server_objects
from agentengine_adapter import sdk_internals
from agentengine_adapter.errors import UnsupportedDurableOpenAIAgentsError
from runtime_svc import (
    agent_copies,
    agent_tools,
    attempt_threads,
    conversation,
    engine_model,
    guardrails,
    mcp_servers,
    repeatable_asyncio,
    scopes,
    sessions,
    support,
)
from runtime_svc.runs import Run, current_run, edit_of
from runtime_svc.streamed_runs import StreamedRun
from runtime_svc.turn import Turn, current_turn, fingerprint


@functools.cache
def _prepare_process() -> None:
    sdk_internals.intercept_runs(
        lambda: current_run.get() is not None, agent_copies.copy_for_run, guardrails.run_guardrail, edit_of
    )
    server_objects.intercept_listing(mcp_servers.list_tools)
    sdk_internals.ignore_abandoned_steps()
    if optimizations.ARE_ON:
        sdk_internals.shorten_tool_checks()
    agent_tools.allow_sync_extractors()
    repeatable_asyncio.install()
    sessions.watch_the_sdks_sessions()
    _refuse_direct_model_calls()
    make_record = logging.getLogRecordFactory()

    def muted_on_replay(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (turn := current_turn.get()) and turn.scheduler.is_replaying:
            # No handler takes a record below its level, and this is below them all.
            record.levelno = -1
        return record

    logging.setLogRecordFactory(muted_on_replay)


def _refuse_direct_model_calls() -> None:
    """The SDK's models would call a provider from here, with no key and nothing recorded."""

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(model: object, *args: Any, **kwargs: Any) -> Any:
            if (turn := current_turn.get()) and scopes.current().in_workflow:
                turn.refuse(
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
    _prepare_process()
    set_default_agent_runner(DurableRunner())


class DurableRunner(AgentRunner):
    """Gives each run its place in the turn, and sees it through its approvals."""

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _entered(starting_agent, input, options) as run, _on_the_timeline(run):
            run.result = result = await super().run(starting_agent, input, **options)
            while result.interruptions and not run.is_agent_tool:
                state = await _answered(run, result)
                options["context"] = None
                run.result = result = await super().run(starting_agent, state, **options)
            return result

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        start = super().run_streamed

        async def resume(interrupted: RunResultStreaming) -> RunResultStreaming:
            options["context"] = None
            return start(starting_agent, await _answered(run, interrupted), **options)

        with _entered(starting_agent, input, options) as run:
            run.result = result = start(starting_agent, input, **options)
            return result if run.is_agent_tool else StreamedRun(result, resume, _on_the_timeline(run))

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        turn = _turn_for(starting_agent)
        if not attempt_threads.can_wait_for_the_loop():
            turn.refuse(
                f"Agent {starting_agent.name!r}",
                "Runner.run_sync cannot be recorded in a callback, in async code, or in a thread that "
                "asyncio has not started. Make it async, and use `await Runner.run`.",
            )
        return attempt_threads.wait_for_the_loop(self.run(starting_agent, input, **options))


def _turn_for(agent: Agent[Any]) -> Turn:
    if turn := current_turn.get():
        return turn
    raise UnsupportedDurableOpenAIAgentsError(
        f"Agent {agent.name!r}: the app ran it outside a turn, where its calls cannot be recorded. "
        "Use Agent.as_tool(), or `await Runner.run(...)` inside a workflow, a guardrail or a hook. "
        "For a thread, use asyncio.to_thread."
    )


@contextlib.contextmanager
def _entered(agent: Agent[Any], input: Any, options: dict[str, Any]) -> Iterator[Run]:
    """Find or begin the run, and change `options` so that its models are the engine's."""
    turn, owner = _turn_for(agent), f"Runner.run for agent {agent.name!r}"
    turn.check_thread(owner)
    given = options.get("run_config") or RunConfig()
    config = engine_model.own_config(RunConfig(**given) if isinstance(given, dict) else given)
    for problem in support.problems_of_run(options, config):
        turn.refuse(owner, problem)
    if options.get("session") is not None:
        sessions.check(turn, owner, options["session"])
    run = _run_for(turn, agent, input, config)
    if isinstance(input, RunState) and not run.is_agent_tool and input.get_interruptions():
        turn.refuse(
            owner,
            "its RunState has calls that wait for approval, and code cannot approve for a person. Give the "
            "run its input: it waits for each answer itself, and durable.session() keeps the conversation.",
        )
    run.scope.hides_content |= config.tracing_disabled or not config.trace_include_sensitive_data
    if run.is_a_workflows:
        run.scope.context = turn.context_for(options.get("context"))
    if not isinstance(input, RunState):
        run.input_checks = len(agent.input_guardrails) + len(config.input_guardrails or ())
    if not run.input_checks:
        run.input_passed.set()
    options["run_config"] = engine_model.config_for_runner(config)
    token = current_run.set(run)
    try:
        with scopes.entered(run.scope), agent_tools.outside_any_call():
            yield run
    finally:
        current_run.reset(token)


def _run_for(turn: Turn, agent: Agent[Any], input: Any, config: RunConfig) -> Run:
    parent, scope = current_run.get(), scopes.current()
    if parent is None and not scope.is_workflow:
        return Run(turn, scope, agent, config)
    depth = parent.depth if parent else -1
    if depth >= (limit := turn.start.max_agent_depth) + (not agent_tools.is_called(agent)):
        turn.refuse(
            f"Agent {agent.name!r}",
            f"it runs more than {limit} levels deep in agent tools and callbacks, which is the limit. "
            "Flatten them, or raise --max-agent-depth.",
        )
    if parent and (nested := agent_tools.nested_run(parent, agent, config)):
        return nested
    given = (
        []
        if isinstance(input, RunState)
        else [items.user_message(input)]
        if isinstance(input, str)
        else input
    )
    key = fingerprint([items.fingerprint(conversation.stored(item)) for item in given])
    # Outside a callback's own scope, a bare name could be an agent tool's too.
    name = agent.name if scope.is_callback else f"run:{agent.name}"
    path, key = scope.path_for(name, key, turn.scheduler.record)
    # A judge's run is in no stream. A workflow's is, as far as the run that called its tool allows.
    run = Run(
        turn, scope.child(path, fingerprint=key), agent, config, depth + 1, hidden=not scope.is_workflow
    )
    run.is_a_workflows = scope.is_workflow
    if parent and scope.is_workflow:
        run.hidden = parent.hidden
        run.withholds_text = parent.withholds_text or scope.path in parent.guarded_scopes
    return run


@contextlib.contextmanager
def _on_the_timeline(run: Run) -> Iterator[None]:
    """Mark the start and the end of a workflow's run."""
    name, path = run.agent.name, run.scope.path

    def mark(status: str, error: str = "") -> None:
        if run.is_a_workflows and not run.hidden:
            given = wire.RunStatus(status=status, agent=name, error=error)
            run.turn.scheduler.mark(
                wire.Mark(path=path, scope=path.rpartition(f"run:{name}#")[0][:-1], run=given)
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
    if run.is_a_workflows and not run.withholds_text:
        # Its guardrails have passed.
        run.turn.withheld -= {each for each in run.turn.withheld if each.startswith(f"{path}/")}


async def _answered(run: Run, result: RunResult | RunResultStreaming) -> RunState[Any]:
    """The run's state with every answer applied."""
    calls = [run.calls[each.call_id or ""] for each in result.interruptions]
    answers = await asyncio.gather(*map(run.answer_to, calls))
    state = result.to_state()
    for interruption, answer in zip(result.interruptions, answers, strict=True):
        if answer["confirmed"]:
            state.approve(interruption)
        else:
            state.reject(interruption, rejection_message=answer.get("rejection_message"))
    return state
