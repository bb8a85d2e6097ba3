"""The built-in workflow of an `Agent` or an `App`: read the conversation, run the agent, and commit.

Its `Runner.run` continues in `runner.durable_runner`.
"""

from typing import Any

import msgspec
import pydantic_core
from agents import Agent, RunConfig, Runner, RunResult

from agentengine._internal import items
from agentengine._internal.executions import SUMMARY_SCOPE
from agentengine._internal.specs import FailedTurn
from agentengine._internal.telemetry import tracing
from agentengine._internal.text import valid_text
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.errors import DurableOpenAIAgentsStateError
from runtime_svc.checks import agent_graph
from runtime_svc.models import engine_model, summaries
from runtime_svc.scheduling.scopes import Scope
from runtime_svc.state import conversation
from runtime_svc.state.attempt_context import AttemptContext, RecordingRules, stores_context
from runtime_svc.state.runs import Run

_FAILED_TURNS = RecordingRules[list[Any]]([])


async def run_turn(attempt: AttemptContext) -> wire.Commit:
    """Run the agent on the history and the user's message, and return what the turn commits."""
    by_name = agent_graph.answering_agents(attempt.graph)
    agent = _first_agent(attempt, by_name)
    tracing.current().describe_agent(agent.name, attempt.start.session_id)
    failed_turns = await _failed_turns(attempt)
    attempt.init_run_context(failed_turns)
    limit = attempt.summarize_after_tokens
    if limit and (count := summaries.turns_to_replace(attempt.history, limit)):
        request_summary = engine_model.EngineModel(agent.model).summary_requester(
            Run(attempt, Scope(f"{SUMMARY_SCOPE}0"), agent, RunConfig())
        )
        attempt.history = await summaries.summarize(attempt.history, count, limit, request_summary)
    message = items.user_message(
        items.decode(attempt.start.content) if attempt.start.content else attempt.start.message
    )
    new_items = [*conversation.failed_turn_items(failed_turns), message]
    result = await Runner.run(
        agent,
        # The Runner gets a copy, since the app's code may change it. The copy shares the strings, which may
        # be large.
        msgspec.to_builtins([*attempt.history.input, *new_items]),
        context=attempt.context.value,
        max_turns=attempt.app.manifest.durability.max_turns,
        run_config=RunConfig(tool_not_found_behavior="return_error_to_model") if attempt.is_app else None,
    )
    added = [*new_items, *conversation.items_to_commit(result.new_items)]
    conversation.check_calls_have_outputs(added)
    last, answer = result.last_agent, result.final_output
    text = _as_text(answer)
    as_json = msgspec.json.encode(text) if type(answer) is str else text.encode()
    return wire.Commit(
        items=msgspec.json.encode(added),
        agent=next((name for name, each in by_name.items() if each is last), last.name),
        answer=text,
        output=b"" if last.output_type in (None, str) else as_json,
        context=attempt.context.snapshot() if stores_context(attempt.app) else b"",
        summary=_encode_summary(attempt, result) if limit else b"",
        after=attempt.scheduler.last_sequence,
    )


def _encode_summary(attempt: AttemptContext, result: RunResult) -> bytes:
    """Encode the summary to store, with the provider's token count for the last model call."""
    tokens = result.raw_responses[-1].usage.total_tokens if result.raw_responses else 0
    return msgspec.json.encode(msgspec.structs.replace(attempt.history_to_send.summary, tokens=tokens))


def _first_agent(attempt: AttemptContext, by_name: dict[str, Agent[Any]]) -> Agent[Any]:
    """Return the agent that ended the last turn, or else the entrypoint's agent."""
    name = attempt.history.agent
    if name and name not in by_name and attempt.is_app:
        raise DurableOpenAIAgentsStateError(f"it continues with agent {name!r}, which the app no longer has")
    assert attempt.graph.first_agent
    return by_name.get(name or "", attempt.graph.first_agent)


async def _failed_turns(attempt: AttemptContext) -> list[FailedTurn]:
    """Return the failed turns since the last commit that the model should be told about.

    The first attempt records them as a value. A tool of a failed turn may still be running, so a later
    attempt could otherwise get a different list.
    """
    journal, encoded = attempt.scheduler.journal, attempt.start.failed_turns
    remembers = attempt.app.manifest.durability.remembers_failed_turns(attempt.is_app)
    should_record = bool(encoded) and remembers and not journal.entries
    found = await attempt.run_callback(
        "failed_turns", lambda: msgspec.json.decode(encoded), _FAILED_TURNS, not should_record
    )
    return msgspec.convert(found, list[FailedTurn])


def _as_text(answer: object) -> str:
    """Return the answer as text, or as JSON if it is not a string.

    It may be of any type, since a tool's result can be the answer.
    """
    if type(answer) is str:
        return valid_text(answer)
    return pydantic_core.to_json(answer, serialize_unknown=True).decode()
