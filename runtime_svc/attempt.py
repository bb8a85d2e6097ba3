"""One run of the SDK's Runner, from the start of a turn."""

import asyncio
import contextlib
import logging
from typing import Any

import agents
import msgspec
import pydantic_core
from agents import Agent, Runner, RunResult

from agent_engine_sdk_openai_agents import DurableOpenAIAgentsStateError, UnsupportedDurableOpenAIAgentsError
from agent_engine_sdk_openai_agents._loader import LoadedApp, explain
from agentengine._internal import items
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import McpTool
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire import runtime_pb2 as wire
from runtime_svc import conversation
from runtime_svc.graph import check_graph, reachable
from runtime_svc.judges import RUN_CONFIG, Court, current_court
from runtime_svc.link import AttemptEnded, Link
from runtime_svc.shadow import shadow_graph
from runtime_svc.turn import AppCodeFailed, Turn, failure_message

log = logging.getLogger(__name__)


class Pinned(msgspec.Struct):
    """What a deploy may change, and a turn that has begun must still see as it was."""

    history_turns: int | None
    mcp_tools: list[McpTool]
    tool_failure_text: str


def pin(app: LoadedApp, mcp_tools: list[McpTool]) -> bytes:
    failure_text = agents.default_tool_error_function(agents.RunContextWrapper(None), Exception())
    return msgspec.json.encode(Pinned(app.manifest.durability.history_turns, mcp_tools, failure_text))


class Attempt:
    def __init__(self, app: LoadedApp, link: Link, start: wire.Start, pinned_today: bytes) -> None:
        self._app = app
        self._link = link
        self._start = start
        self._pinned = start.pinned or pinned_today
        self._durability = app.manifest.durability

    def acceptance(self) -> wire.FromRuntime:
        accepted = wire.Accepted(
            app_version=self._app.version,
            pinned=self._pinned,
            continue_on_changed_agent=self._durability.on_changed_agent == "continue",
        )
        return wire.FromRuntime(accepted=accepted)

    async def run(self) -> None:
        span = tracing.Span("invoke_agent", self._start.execution_id, self._start.trace)
        span.describe({"gen_ai.operation.name": "invoke_agent"})
        with span, contextlib.suppress(AttemptEnded):
            self._link.send(await self._ending())

    async def _ending(self) -> wire.FromRuntime:
        try:
            return wire.FromRuntime(commit=await self._run_turn())
        except AttemptEnded:
            raise
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            failure = self._as_turn_error(error)
            cause = failure.__cause__ if failure is error else error
            from_app = cause if failure.code == FailureCode.AGENT_ERROR else None
            log.warning("Execution %s: %s", self._start.execution_id, failure, exc_info=from_app)
            tracing.current().fail(failure.code.value)
            return failure_message(failure)

    async def _run_turn(self) -> wire.Commit:
        pinned = msgspec.json.decode(self._pinned, type=Pinned)
        graph = self._app.build(pinned.mcp_tools)
        checked = check_graph(graph, self._app.app, self._start.max_agent_depth)
        history = conversation.read_history(self._start, self._app.name, pinned.history_turns)
        first = history.agent or graph.first_agent.name
        if first not in reachable(checked, graph.first_agent.name, "handoff"):
            raise DurableOpenAIAgentsStateError(
                f"it continues with agent {first!r}, which the app no longer has"
            )

        tracing.current().describe_agent(first, self._start.session_id)
        turn = Turn(self._link, history, pinned.tool_failure_text)
        current_court.set(Court(turn, graph, self._app.app))
        with turn.cleanup:
            # Without the earlier turns, which the Runner would only copy for each model call.
            given = [items.user_message(self._start.message)]
            shadow = shadow_graph(turn, checked, first, self._start.may_review)
            result = await self._run_through_waits(turn, shadow, given)
        new_items = turn.without_stops(result.to_input_list())
        added = [conversation.canonical_item(item) for item in new_items]
        conversation.check_blocks(added)
        answer = result.final_output
        return wire.Commit(
            items=msgspec.json.encode(added),
            agent=result.last_agent.name,
            answer=answer if type(answer) is str else pydantic_core.to_json(answer).decode(),
        )

    async def _run_through_waits(self, turn: Turn, agent: Agent[Any], given: Any) -> RunResult:
        while True:
            result = await Runner.run(
                agent, given, max_turns=self._durability.max_turns, run_config=RUN_CONFIG
            )
            if not result.interruptions:
                return result
            calls = [turn.calls[interruption.call_id or ""] for interruption in result.interruptions]
            answers = await turn.answers(calls, self._durability.wait_timeout_seconds)
            given = result.to_state()
            for interruption, answer in zip(result.interruptions, answers, strict=True):
                if answer["confirmed"]:
                    given.approve(interruption)
                else:
                    given.reject(interruption, rejection_message=answer.get("rejection_message"))

    def _as_turn_error(self, error: BaseException) -> TurnError:
        # The Runner wraps what is raised under a tool.
        while isinstance(error, agents.UserError) and error.__cause__:
            error = error.__cause__
        match error:
            case TurnError():
                return error
            case AppCodeFailed(__cause__=BaseException() as cause):
                detail = (
                    f"{type(cause).__name__}; the runtime's log has its message. Correct the app's code."
                    if error.saw_withheld_text
                    else explain(cause, self._app.directory)
                )
                return TurnError(FailureCode.AGENT_ERROR, f"{error.owner} raised {detail}")
            case UnsupportedDurableOpenAIAgentsError():
                return TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, str(error))
            case DurableOpenAIAgentsStateError():
                return TurnError(
                    FailureCode.INVALID_STATE,
                    f"The conversation of session {self._start.session_id} cannot be continued: {error}. "
                    "Restore what it needs, branch from an earlier turn, or start a new session.",
                )
            case agents.MaxTurnsExceeded():
                return TurnError(
                    FailureCode.MAX_TURNS_EXCEEDED,
                    f"{error}: an agent kept calling tools without answering. If it needs more model calls, "
                    "raise durability.max_turns in agent.yaml, or max_turns on its agent tool.",
                )
            case agents.ModelBehaviorError():
                # Its message may quote text that a guardrail has yet to see.
                return TurnError(
                    FailureCode.AGENT_ERROR,
                    "The model's answer does not fit the agent's output_type; the turn's activities show it. "
                    "Send the message again, or make the instructions clearer.",
                )
        return TurnError(FailureCode.AGENT_ERROR, f"The run raised {explain(error, self._app.directory)}")
