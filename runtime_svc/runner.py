"""The runner behind every `Runner.run` in the runtime. It runs the app's own agents, with calls recorded."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any, NoReturn

from agents import Agent, RunConfig, RunResult, RunResultStreaming, RunState
from agents.run import AgentRunner, set_default_agent_runner

from agent_engine_sdk_openai_agents import UnsupportedDurableOpenAIAgentsError, _mcp_servers, _sdk_internals
from agentengine._internal import items
from runtime_svc import (
    agent_copies,
    agent_tools,
    conversation,
    engine_model,
    guardrails,
    mcp_servers,
    scopes,
    support,
)
from runtime_svc.runs import Run, current_run
from runtime_svc.turn import Turn, current_turn, fingerprint


@functools.cache
def _prepare_process() -> None:
    _sdk_internals.intercept_runs(
        lambda: current_run.get() is not None, agent_copies.copy_for_run, guardrails.run_guardrail
    )
    _mcp_servers.intercept_listing(mcp_servers.list_tools)
    _sdk_internals.ignore_abandoned_steps()
    agent_tools.allow_sync_extractors()
    make_record = logging.getLogRecordFactory()

    def muted_on_replay(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (turn := current_turn.get()) and turn.is_replaying():
            # No handler takes a record below its level, and this is below them all.
            record.levelno = -1
        return record

    logging.setLogRecordFactory(muted_on_replay)


def install() -> None:
    _prepare_process()
    set_default_agent_runner(DurableRunner())


class DurableRunner(AgentRunner):
    """Gives each run its place in the turn, and sees it through its approvals."""

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with _entered(starting_agent, input, options) as run:
            run.result = result = await super().run(starting_agent, input, **options)
            while result.interruptions and not run.is_agent_tool:
                state = await _answered(run, result)
                options["context"] = None
                run.result = result = await super().run(starting_agent, state, **options)
            return result

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        with _entered(starting_agent, input, options) as run:
            run.result = result = super().run_streamed(starting_agent, input, **options)
            return result

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> NoReturn:
        _turn_for(starting_agent).refuse(
            f"Agent {starting_agent.name!r}",
            "Runner.run_sync cannot be recorded in a callback. Make it async, and use `await Runner.run`.",
        )


def _turn_for(agent: Agent[Any]) -> Turn:
    if turn := current_turn.get():
        return turn
    raise UnsupportedDurableOpenAIAgentsError(
        f"Agent {agent.name!r}: the app ran it outside a turn, where its calls cannot be recorded. "
        "Use Agent.as_tool(), or `await Runner.run(...)` inside a guardrail or a hook."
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
    run = _run_for(turn, agent, input, config)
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
    if parent is None:
        return Run(turn, scope, agent, config)
    if parent.depth >= (limit := turn.start.max_agent_depth) + (not agent_tools.is_called(agent)):
        turn.refuse(
            f"Agent {agent.name!r}",
            f"it runs more than {limit} levels deep in agent tools and callbacks, which is the limit. "
            "Flatten them, or raise --max-agent-depth.",
        )
    if nested := agent_tools.nested_run(parent, agent, config):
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
    path = scope.path_for(name, key, turn.scheduler.record.fingerprints)
    return Run(turn, scopes.Scope(path), agent, config, parent.depth + 1, hidden=True, fingerprint=key)


async def _answered(run: Run, result: RunResult) -> RunState[Any]:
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
