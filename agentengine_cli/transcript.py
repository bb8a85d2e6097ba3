"""Shows a turn as it runs: the main agent's text on standard output, and the rest on standard error."""

import sys

from agentengine.v1 import agent_service_pb2 as api
from agentengine_cli.terminal import note, one_line, plain, say

_SHOWN_ARGUMENTS = 200


class Transcript:
    def __init__(self) -> None:
        # The call id of the agent tool whose line is unfinished; empty for the main agent.
        self._speaker: str | None = None
        self._answer_streamed = False

    def show(self, event: api.Event) -> None:
        kind = event.WhichOneof("kind")
        if kind == "text":
            self._text(event.text)
        elif remark := _remark(event):
            self.end_line()
            self._answer_streamed = False
            note(f"[{one_line(remark)}]")
        elif kind == "done" and event.done.response and not self._answer_streamed:
            # An agent with output guardrails streams nothing.
            self._text(api.TextEvent(content=event.done.response))

    def end_line(self) -> None:
        if self._speaker:
            note("")
        elif self._speaker is not None:
            say("")
        self._speaker = None

    def _text(self, text: api.TextEvent) -> None:
        begins = self._speaker != text.tool_call_id
        if begins:
            self.end_line()
        self._speaker = text.tool_call_id
        if text.tool_call_id:
            label = f"  {one_line(text.source)}: "
            sys.stderr.write(label * begins + plain(text.content).replace("\n", f"\n{label}"))
            sys.stderr.flush()
        else:
            self._answer_streamed = True
            say(text.content, end="")


def _remark(event: api.Event) -> str | None:
    match event.WhichOneof("kind"):
        case "tool_call":
            call = event.tool_call.call
            more = "..." * (len(call.args_json) > _SHOWN_ARGUMENTS)
            return f"calling {call.name} {call.args_json[:_SHOWN_ARGUMENTS]}{more}"
        case "tool_result":
            return f"{event.tool_result.tool_name} {event.tool_result.status}"
        case "handoff":
            return f"{event.handoff.from_agent} hands off to {event.handoff.to_agent}"
        case "subagent_start":
            return f"consulting {event.subagent_start.subagent_name}"
        case "reset" if event.reset.drop:
            speaker = event.reset.source or "the model"
            return f"{speaker} starts over: disregard its last {event.reset.drop} characters"
    return None
