"""The built-in workflow of an `Agent` or an `App`: read the conversation, run the agent, and commit."""

from typing import Any

import msgspec
import pydantic_core
from agents import Agent, RunConfig, Runner, RunResult

from agentengine._internal import items
from agentengine._internal.executions import SUMMARY_SCOPE
from agentengine._internal.specs import FailedTurn
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.errors import DurableOpenAIAgentsStateError
from runtime_svc import conversation, engine_model, graph, summaries
from runtime_svc.runs import Run
from runtime_svc.scopes import Scope
from runtime_svc.turn import Decision, Turn, keeps_context

_FAILED_TURNS = Decision[list[Any]]([])


async def run_turn(turn: Turn) -> wire.Commit:
    by_name = graph.answering_agents(turn.graph)
    agent = _first_agent(turn, by_name)
    tracing.current().describe_agent(agent.name, turn.start.session_id)
    failed_turns = await _failed_turns(turn)
    turn.begin_context(failed_turns)
    limit = turn.summarize_after_tokens
    if limit and (count := summaries.turns_to_replace(turn.history, limit)):
        ask = engine_model.EngineModel(agent.model).asking(
            Run(turn, Scope(f"{SUMMARY_SCOPE}0"), agent, RunConfig())
        )
        turn.history = await summaries.shortened(turn.history, count, limit, ask)
    message = items.user_message(
        items.decode(turn.start.content) if turn.start.content else turn.start.message
    )
    new = [*conversation.remembered(failed_turns), message]
    result = await Runner.run(
        agent,
        # A copy, since the app's code may change it. The two share their texts, which may be large.
        msgspec.to_builtins([*turn.history.input, *new]),
        context=turn.context.value,
        max_turns=turn.app.manifest.durability.max_turns,
        run_config=RunConfig(tool_not_found_behavior="return_error_to_model") if turn.is_app else None,
    )
    added = [*new, *conversation.added_by(result.new_items)]
    conversation.check_blocks(added)
    last, answer = result.last_agent, result.final_output
    text = _as_text(answer)
    as_json = msgspec.json.encode(text) if type(answer) is str else text.encode()
    return wire.Commit(
        items=msgspec.json.encode(added),
        agent=next((name for name, each in by_name.items() if each is last), last.name),
        answer=text,
        output=b"" if last.output_type in (None, str) else as_json,
        context=turn.context.snapshot() if keeps_context(turn.app) else b"",
        summary=_summary(turn, result) if limit else b"",
        after=turn.scheduler.last_sequence,
    )


def _summary(turn: Turn, result: RunResult) -> bytes:
    tokens = result.raw_responses[-1].usage.total_tokens if result.raw_responses else 0
    return msgspec.json.encode(msgspec.structs.replace(turn.history_to_send.summary, tokens=tokens))


def _first_agent(turn: Turn, by_name: dict[str, Agent[Any]]) -> Agent[Any]:
    name = turn.history.agent
    if name and name not in by_name and turn.is_app:
        raise DurableOpenAIAgentsStateError(f"it continues with agent {name!r}, which the app no longer has")
    assert turn.graph.first_agent
    return by_name.get(name or "", turn.graph.first_agent)


async def _failed_turns(turn: Turn) -> list[FailedTurn]:
    """They are recorded, since a tool that was still running may have ended by the next attempt."""
    record, given = turn.scheduler.record, turn.start.failed_turns
    remembers = turn.app.manifest.durability.remembers_failed_turns(turn.is_app)
    is_wanted = bool(given) and remembers and not record.entries
    found = await turn.decide(
        "failed_turns", lambda: msgspec.json.decode(given), _FAILED_TURNS, not is_wanted
    )
    return msgspec.convert(found, list[FailedTurn])


def _as_text(answer: object) -> str:
    """A tool's result can be the answer, and may be of any type."""
    if type(answer) is str:
        return answer.encode(errors="replace").decode()
    return pydantic_core.to_json(answer, serialize_unknown=True).decode()
