"""Presents a turn as a response: as one object, or as a stream of events from any point."""

import contextlib
from collections.abc import AsyncGenerator, Callable

import msgspec

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.protocols import openai_errors
from engine_svc.api.protocols.openai_errors import OpenAIError
from engine_svc.api.protocols.responses import ids
from engine_svc.api.protocols.responses.numbering import Numbering, position_of
from engine_svc.api.protocols.responses.output import Json, OutputBuilder, StreamEvents
from engine_svc.operations.protocols.exchange_parts import ExchangePart
from engine_svc.operations.streaming.subscriptions import Events
from engine_svc.store.exchanges import Exchange

ResponseStream = AsyncGenerator[Json, None]

_STATUSES = {
    api.EXECUTION_STATUS_PENDING: "queued",
    api.EXECUTION_STATUS_RUNNING: "in_progress",
    api.EXECUTION_STATUS_SUSPENDED: "completed",
    api.EXECUTION_STATUS_COMPLETED: "completed",
    api.EXECUTION_STATUS_ERROR: "failed",
    api.EXECUTION_STATUS_CANCELLED: "cancelled",
}
# The protocol has no event for a cancelled response.
_EVENT_FOR_STATUS = {"cancelled": "incomplete"}


class ResponseOptions(msgspec.Struct, omit_defaults=True):
    """The parts of a request that are stored with its response's exchange."""

    # The digest of the instructions that the conversation began with. Only a response's exchange has one,
    # which tells it from those of other protocols.
    instructions: str = ""
    previous_response_id: str | None = None
    background: bool = False
    metadata: dict[str, str] = {}
    # For each interrupt that the request answers, the id of its approval request.
    approval_ids: dict[str, str] = {}


def options_of(exchange: Exchange) -> ResponseOptions:
    return msgspec.json.decode(exchange.options, type=ResponseOptions | None) or ResponseOptions()


class ResponseView:
    """Builds a response, and the events that stream it, from one reading of its turn's events.

    `notice` returns the text to show for a turn that waits.
    """

    def __init__(
        self,
        part: ExchangePart,
        notice: Callable[[api.Execution], str],
        numbering: Numbering,
        warnings: list[str],
    ) -> None:
        self._exchange, self._execution = part.exchange, part.started.execution
        self._notice, self._numbering, self._warnings = notice, numbering, warnings
        self._options = options_of(part.exchange)
        answered = self._options.approval_ids
        approval_ids = {call: answered[key] for call, key in part.interrupts.items() if key in answered}
        self._output = OutputBuilder(
            self._exchange.id, self._execution.app, numbering, part.calls, approval_ids
        )
        # Both are set before the last event is yielded. `waits` says that the turn is suspended with no
        # approval for the client to answer.
        self.turn: api.Execution | None = None
        self.waits = False

    @property
    def text(self) -> str:
        return "".join(part["text"] for item in self._output.items for part in item.get("content", ()))

    async def stream(self, events: Events) -> ResponseStream:
        """Yield the response's events.

        The last has the whole response, or is the error that the text restarted.
        """
        yield self._output.event("response.created", response=self.response("in_progress"))
        yield self._output.event("response.in_progress", response=self.response("in_progress"))
        async with contextlib.aclosing(events):
            async for event in events:
                if event.HasField("reset"):
                    yield error_event(
                        openai_errors.answer_restarted(self._execution.id), self._numbering.next()
                    )
                    return
                for each in self._translate(event):
                    yield each

    def _translate(self, event: api.Event) -> StreamEvents:
        if event.HasField("done"):
            return self._end(event.done)
        return self._end(event.error.execution) if event.HasField("error") else self._output.add(event)

    def _end(self, turn: api.Execution) -> StreamEvents:
        output, status = self._output, _STATUSES[turn.status]
        if status == "failed" and not output.items:
            # The Vercel AI SDK sends its request again if a stream fails before it has any item.
            yield from output.add_text("", "")
        yield from output.close("incomplete" if status in ("failed", "cancelled") else "completed")
        if turn.status == api.EXECUTION_STATUS_SUSPENDED:
            approvals = [each for each in turn.interrupts if each.HasField("tool_call")]
            self.waits = not approvals
            if self._options.background and not turn.interrupts:
                # A timer or a signal needs nothing from the client, which goes on polling.
                status = "in_progress"
            elif not approvals or len(approvals) < len(turn.interrupts):
                yield from output.add_text(self._notice(turn), "notice")
                yield from output.close()
            for approval in approvals:
                yield from output.add_approval_request(approval)
        self.turn = turn
        yield output.event(
            f"response.{_EVENT_FOR_STATUS.get(status, status)}", response=self.response(status)
        )

    def response(self, status: str) -> Json:
        options, turn = self._options, self.turn
        is_over = turn and status not in ("queued", "in_progress")
        return {
            "id": ids.response_id(self._exchange.id),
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
            # The protocol requires these fields, and allows null. The app sets them for each model call.
            **dict.fromkeys(("instructions", "temperature", "top_p", "access_programs")),
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "session_id": self._exchange.session_id,
            "execution_id": self._execution.id,
        } | ({"warnings": self._warnings} if self._warnings else {})


def error_event(error: OpenAIError, number: int) -> Json:
    """Return the stream event for an error.

    It has the error's fields twice. OpenAI's types have them in the event itself, but its client raises an
    exception only if they are under `error`.
    """
    fields = {"code": error.code, "message": error.message, "param": None}
    return {"type": "error", "sequence_number": number, **fields, **error.body()}


async def events_after(stream: ResponseStream, after: int, restarted: OpenAIError) -> ResponseStream:
    """Yield the events that follow the one numbered `after`.

    If no event has that number, the client holds text that has been replaced, and gets the error `restarted`.
    """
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
    """Return the `error` of a failed response.

    OpenAI's types allow only its own codes, so the engine's code goes in `type`.
    """
    error = openai_errors.from_failed_turn(turn)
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
