"""Shows a turn as it runs: the main agent's text on standard output, and the rest on standard error."""

import sys

from agentengine.client import Event
from agentengine_cli.terminal import compact, exact, note, one_line, plain, say

_SHOWN_CHARACTERS = 200


class Transcript:
    def __init__(self) -> None:
        # The call id of the agent tool whose line is unfinished; empty for the main agent.
        self._speaker: str | None = None
        self._answer_streamed = False

    def show(self, event: Event) -> None:
        if event.kind == "text":
            self._text(event.text, event.source, event.tool_call_id)
        elif remark := _remark(event):
            self.end_line()
            # A hook can report progress after the answer, which must not then be printed again.
            self._answer_streamed &= event.kind == "progress"
            note(f"[{exact(remark)}]")
        elif event.execution and event.execution.response and not self._answer_streamed:
            # An agent with output guardrails streams nothing.
            self._text(event.execution.response)

    def end_line(self) -> None:
        if self._speaker:
            note("")
        elif self._speaker is not None:
            say("")
        self._speaker = None

    def _text(self, text: str, source: str = "", call_id: str = "") -> None:
        begins = self._speaker != call_id
        if begins:
            self.end_line()
        self._speaker = call_id
        if call_id:
            label = f"  {one_line(source)}: "
            sys.stderr.write(label * begins + plain(text).replace("\n", f"\n{label}"))
            sys.stderr.flush()
        else:
            self._answer_streamed = True
            say(text, end="")


def _remark(event: Event) -> str | None:
    match event.kind:
        case "tool_call":
            return f"calling {event.name} {_brief(event.args)}"
        case "progress":
            return f"progress: {event.name}" + ("" if event.data is None else f" {_brief(event.data)}")
        case "tool_result":
            return f"{event.name} {event.status}"
        case "handoff":
            return f"{event.from_agent} hands off to {event.name}"
        case "subagent_start":
            return f"consulting {event.name}"
        case "reset" if event.drop:
            return f"{event.source or 'the model'} starts over: disregard its last {event.drop} characters"
    return None


def _brief(value: object) -> str:
    text = compact(value)
    return text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)
