"""One response as a client reads it: whole, or as a stream of events from any point."""

import contextlib
from collections.abc import AsyncGenerator, Callable

import msgspec

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.protocols import openai_errors
from engine_svc.api.protocols.openai_errors import OpenAIError
from engine_svc.api.protocols.responses import ids
from engine_svc.api.protocols.responses.numbering import Numbering, position_of
from engine_svc.api.protocols.responses.output import Json, Output, StreamEvents
from engine_svc.operations.exchange_parts import ExchangePart
from engine_svc.operations.subscriptions import Events
from engine_svc.store.exchanges import Exchange

Stream = AsyncGenerator[Json, None]

_STATUSES = {
    api.EXECUTION_STATUS_PENDING: "queued",
    api.EXECUTION_STATUS_RUNNING: "in_progress",
    api.EXECUTION_STATUS_SUSPENDED: "completed",
    api.EXECUTION_STATUS_COMPLETED: "completed",
    api.EXECUTION_STATUS_ERROR: "failed",
    api.EXECUTION_STATUS_CANCELLED: "cancelled",
}
# The protocol has no event for a cancelled response.
_EVENTS = {"cancelled": "incomplete"}


class Options(msgspec.Struct, omit_defaults=True):
    """What a response's exchange keeps of its request."""

    # The digest of the instructions that its conversation began with. No other protocol's exchange has it.
    instructions: str = ""
    previous_response_id: str | None = None
    background: bool = False
    metadata: dict[str, str] = {}
    # By interrupt, the ids of the requests for approval that it answers.
    approval_ids: dict[str, str] = {}


def options_of(exchange: Exchange) -> Options:
    return msgspec.json.decode(exchange.options, type=Options | None) or Options()


class ResponseView:
    """One reading of a response. `notice` gives the words for a turn that waits."""

    def __init__(
        self,
        part: ExchangePart,
        notice: Callable[[api.Execution], str],
        numbering: Numbering,
        warnings: list[str],
    ) -> None:
        self._exchange, self._execution = part.exchange, part.begun.execution
        self._notice, self._numbering, self._warnings = notice, numbering, warnings
        self._options = options_of(part.exchange)
        answered = self._options.approval_ids
        approval_ids = {call: answered[key] for call, key in part.interrupts.items() if key in answered}
        self._output = Output(self._exchange.id, self._execution.app, numbering, part.calls, approval_ids)
        # Both are set before the last event is given. `waits` says that the client can only wait.
        self.turn: api.Execution | None = None
        self.waits = False

    @property
    def text(self) -> str:
        return "".join(part["text"] for item in self._output.items for part in item.get("content", ()))

    async def stream(self, events: Events) -> Stream:
        """Its last event has the whole response, or says that the text has started over."""
        yield self._output.event("response.created", response=self.response("in_progress"))
        yield self._output.event("response.in_progress", response=self.response("in_progress"))
        async with contextlib.aclosing(events):
            async for event in events:
                if event.HasField("reset"):
                    yield error_event(
                        openai_errors.answer_restarted(self._execution.id), self._numbering.next()
                    )
                    return
                for each in self._translated(event):
                    yield each

    def _translated(self, event: api.Event) -> StreamEvents:
        if event.HasField("done"):
            return self._end(event.done)
        return self._end(event.error.execution) if event.HasField("error") else self._output.add(event)

    def _end(self, turn: api.Execution) -> StreamEvents:
        output, status = self._output, _STATUSES[turn.status]
        if status == "failed" and not output.items:
            # The Vercel AI SDK sends its request again if a stream fails before it has any item.
            yield from output.say("", "")
        yield from output.close("incomplete" if status in ("failed", "cancelled") else "completed")
        if turn.status == api.EXECUTION_STATUS_SUSPENDED:
            approvals = [each for each in turn.interrupts if each.HasField("tool_call")]
            self.waits = not approvals
            if self._options.background and not turn.interrupts:
                # A timer or a signal needs nothing from the client, which goes on polling.
                status = "in_progress"
            elif not approvals or len(approvals) < len(turn.interrupts):
                yield from output.say(self._notice(turn), "notice")
                yield from output.close()
            for approval in approvals:
                yield from output.ask(approval)
        self.turn = turn
        yield output.event(f"response.{_EVENTS.get(status, status)}", response=self.response(status))

    def response(self, status: str) -> Json:
        options, turn = self._options, self.turn
        is_over = turn and status not in ("queued", "in_progress")
        return {
            "id": ids.of_response(self._exchange.id),
            "object": "response",
            "created_at": self._exchange.created_at // 1_000_000,
            "model": self._execution.app,
            "status": status,
            "background": options.background,
            "previous_response_id": options.previous_response_id,
            "metadata": options.metadata,
            "user": self._execution.user_id or None,
            "output": list(self._output.items),
            "error": _failure(turn) if turn and status == "failed" else None,
            "incomplete_details": None,
            "usage": _usage(turn.usage) if turn and is_over else None,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "session_id": self._exchange.session_id,
            "execution_id": self._execution.id,
        } | ({"warnings": self._warnings} if self._warnings else {})


def error_event(error: OpenAIError, number: int) -> Json:
    """OpenAI's types have the error's fields in the event, but its client raises only for `error`."""
    fields = {"code": error.code, "message": error.message, "param": None}
    return {"type": "error", "sequence_number": number, **fields, **error.body()}


async def resumed(stream: Stream, after: int, restarted: OpenAIError) -> Stream:
    """The events after that number. If no event has it, the client holds text that has been replaced."""
    is_found = False
    async with contextlib.aclosing(stream):
        async for event in stream:
            number = event["sequence_number"]
            if is_found:
                yield event
            elif number == after or position_of(after) == 0:
                is_found = True
            elif event["type"] in ("error", "response.failed", "response.incomplete"):
                # A model call that broke off left no text in the store, and the client needs to know why.
                yield event | {"sequence_number": max(number, after + 1)}
                return
            elif position_of(number) >= position_of(after) or event["type"] == "response.completed":
                yield error_event(restarted, after + 1)
                return


def _failure(turn: api.Execution) -> Json:
    """OpenAI's types allow only its own codes, so the engine's goes in `type`."""
    error = openai_errors.of_turn(turn)
    code = "invalid_prompt" if error.status in (400, 403) else "server_error"
    return {"code": code, "type": error.code, "message": error.message}


def _usage(usage: api.Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
