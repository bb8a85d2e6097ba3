"""A turn's events for a client that shows one answer, and that cannot simply take text back."""

import contextlib

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.operations.reader import reasoning_place
from engine_svc.operations.subscriptions import Events
from engine_svc.transcript import GrowingText


class MessageText:
    """The text of one model call, over all of its tries."""

    def __init__(self, message_id: str) -> None:
        self.id = message_id
        # What the client has, and how much of that the present try has yet to say again.
        self._sent: list[str] = []
        self._to_repeat = ""

    @property
    def text(self) -> str:
        return "".join(self._sent)

    def start_over(self) -> None:
        self._to_repeat = self.text

    def add(self, delta: str) -> list[api.Event]:
        repeated, new = delta[: len(self._to_repeat)], delta[len(self._to_repeat) :]
        if not self._to_repeat.startswith(repeated):
            return self.replace(delta)
        self._to_repeat = self._to_repeat[len(repeated) :]
        return self._send(new)

    def end(self) -> list[api.Event]:
        return self.replace("") if self._to_repeat else []

    def replace(self, delta: str) -> list[api.Event]:
        sent = self.text
        whole = sent[: len(sent) - len(self._to_repeat)] + delta
        self._sent, self._to_repeat = [], ""
        return [api.Event(reset=api.ResetEvent(drop=len(sent), message_id=self.id)), *self._send(whole)]

    def _send(self, text: str) -> list[api.Event]:
        if not text:
            return []
        self._sent.append(text)
        return [api.Event(text=api.TextEvent(content=text, message_id=self.id))]


class _Reasoning:
    """The main agent's summary of its reasoning. Of a later try, only what extends it is passed on."""

    def __init__(self) -> None:
        self._call, self._sent, self._is_same = "", GrowingText(), True

    def add(self, event: api.Event) -> list[api.Event]:
        call, start = reasoning_place(event)
        if call != self._call:
            self._call, self._sent = call, GrowingText()
        piece, known = event.reasoning.content, self._sent.since(start)
        self._is_same = (self._is_same or start == 0) and piece[: len(known)] == known[: len(piece)]
        if not (new := piece[len(known) :] * self._is_same):
            return []
        self._sent.append(new)
        return [api.Event(reasoning=api.ReasoningEvent(content=new))]


def unstreamed_answer(turn: api.Execution, last_text: str, is_final: bool) -> str:
    """A workflow's output, or a tool's result that ends the run, which is in no model call's text.

    `is_final` says that no tool call followed `last_text`. A typed answer is then that text, though
    `response` has its JSON in another form.
    """
    return "" if (is_final and turn.output_json) or last_text.endswith(turn.response) else turn.response


async def answer_events(events: Events) -> Events:
    """The events with only the main agent's text, and then any answer that no model call has streamed.

    A model call that starts over is hidden for as long as it says the same again. If it says something else,
    there is a `reset` of its whole message, and then all of the new text.
    """
    message, reasoning = MessageText(""), _Reasoning()
    is_final = False
    async with contextlib.aclosing(events):
        async for event in events:
            kind, shown = event.WhichOneof("kind"), []
            if kind == "text" and not event.text.source:
                if event.text.message_id != message.id:
                    shown, message = message.end(), MessageText(event.text.message_id)
                shown += message.add(event.text.content)
                is_final = True
            elif kind == "reset" and not event.reset.source:
                if event.reset.message_id == message.id:
                    message.start_over()
            elif kind == "reasoning" and not event.reasoning.source:
                shown = reasoning.add(event)
            elif kind == "done":
                shown = message.end() if event.done.status != api.EXECUTION_STATUS_CANCELLED else []
                rest = unstreamed_answer(event.done, message.text, is_final)
                shown += MessageText(f"{event.execution_id}-answer").add(rest)
                shown.append(event)
            elif kind == "tool_call" and not event.tool_call.source:
                shown, is_final = [*message.end(), event], False
            elif kind not in ("text", "reset"):
                shown = [event]
            for each in shown:
                yield each
