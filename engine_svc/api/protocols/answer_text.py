"""Adapts a turn's events for a client that shows one answer, and cannot easily take text back."""

import contextlib

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.operations.streaming.event_reader import reasoning_position
from engine_svc.operations.streaming.subscriptions import Events
from engine_svc.transcript import GrowingText


class MessageText:
    """The text that a client has of one model call, over all of the call's tries.

    When a new try repeats what the client already has, that part is not sent again. The methods return the
    events to send.
    """

    def __init__(self, message_id: str) -> None:
        self.id = message_id
        # The text that the client has, and the end of it that the current try has yet to repeat.
        self._sent: list[str] = []
        self._to_repeat = ""

    @property
    def text(self) -> str:
        return "".join(self._sent)

    def restart(self) -> None:
        """Begin a new try, which is expected to repeat the text that has been sent."""
        self._to_repeat = self.text

    def add(self, delta: str) -> list[api.Event]:
        repeated, new = delta[: len(self._to_repeat)], delta[len(self._to_repeat) :]
        if not self._to_repeat.startswith(repeated):
            return self.replace(delta)
        self._to_repeat = self._to_repeat[len(repeated) :]
        return self._send(new)

    def end(self) -> list[api.Event]:
        """End the message. It is replaced if the last try was shorter than what the client has."""
        return self.replace("") if self._to_repeat else []

    def replace(self, delta: str) -> list[api.Event]:
        """Reset the whole message, and send the current try's text, which ends with `delta`."""
        sent = self.text
        new_text = sent[: len(sent) - len(self._to_repeat)] + delta
        self._sent, self._to_repeat = [], ""
        return [api.Event(reset=api.ResetEvent(drop=len(sent), message_id=self.id)), *self._send(new_text)]

    def _send(self, text: str) -> list[api.Event]:
        if not text:
            return []
        self._sent.append(text)
        return [api.Event(text=api.TextEvent(content=text, message_id=self.id))]


class _ReasoningText:
    """The summary of the main agent's reasoning that a client has.

    Of a later try, only text that extends that summary is passed on.
    """

    def __init__(self) -> None:
        self._call, self._sent, self._matches_sent = "", GrowingText(), True

    def add(self, event: api.Event) -> list[api.Event]:
        call, start = reasoning_position(event)
        if call != self._call:
            self._call, self._sent = call, GrowingText()
        piece, known = event.reasoning.content, self._sent.since(start)
        self._matches_sent = (self._matches_sent or start == 0) and piece[: len(known)] == known[: len(piece)]
        if not (new := piece[len(known) :] * self._matches_sent):
            return []
        self._sent.append(new)
        return [api.Event(reasoning=api.ReasoningEvent(content=new))]


def unstreamed_answer(turn: api.Execution, last_text: str, is_final: bool) -> str:
    """Return the turn's answer if no model call has streamed it, and otherwise "".

    Such an answer is a workflow's output, or a tool's result that ends the run. `is_final` says that no tool
    call followed `last_text`. A structured answer is then that text, although `turn.response` has the same
    JSON in another form.
    """
    return "" if (is_final and turn.output_json) or last_text.endswith(turn.response) else turn.response


async def answer_events(events: Events) -> Events:
    """Yield the events with only the main agent's text, and then any answer that was not streamed.

    A new try of a model call is hidden for as long as it repeats the earlier text. If it differs, the stream
    has a `reset` of the whole message, and then all of the new text.
    """
    message, reasoning = MessageText(""), _ReasoningText()
    is_final = False
    async with contextlib.aclosing(events):
        async for event in events:
            kind, outgoing = event.WhichOneof("kind"), []
            if kind == "text" and not event.text.source:
                if event.text.message_id != message.id:
                    outgoing, message = message.end(), MessageText(event.text.message_id)
                outgoing += message.add(event.text.content)
                is_final = True
            elif kind == "reset" and not event.reset.source:
                if event.reset.message_id == message.id:
                    message.restart()
            elif kind == "reasoning" and not event.reasoning.source:
                outgoing = reasoning.add(event)
            elif kind == "done":
                outgoing = message.end() if event.done.status != api.EXECUTION_STATUS_CANCELLED else []
                rest = unstreamed_answer(event.done, message.text, is_final)
                outgoing += MessageText(f"{event.execution_id}-answer").add(rest)
                outgoing.append(event)
            elif kind == "tool_call" and not event.tool_call.source:
                outgoing, is_final = [*message.end(), event], False
            elif kind not in ("text", "reset"):
                outgoing = [event]
            for each in outgoing:
                yield each
