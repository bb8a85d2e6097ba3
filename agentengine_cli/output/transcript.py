"""Shows a turn as it runs: the main agent's text on standard output, and the rest on standard error."""

import re
import sys

from agentengine.client import Event, Item
from agentengine_cli.output.items import describe
from agentengine_cli.output.terminal import (
    escape_controls,
    escape_invisible,
    one_line,
    print_err,
    print_out,
    short_json,
)

# The events that can come after the answer's text without making it out of date, so that it is not printed a
# second time.
_SIDE_EVENTS = ("progress", "status", "item")
# A workflow's run has its path in place of a call id.
_RUN_PATH = re.compile("(^|/)run:")


class Transcript:
    """Prints the events of one turn. With `with_results`, it also shows the start of each tool's result."""

    def __init__(self, with_results: bool) -> None:
        self._with_results = with_results
        # The source of the unfinished line, if there is one: an agent tool's call id and a label. Both are
        # empty for the main agent's answer.
        self._open_line: tuple[str, str] | None = None
        self._answer_streamed = False
        self._shown_items: list[Item] = []

    def show(self, event: Event) -> None:
        if event.kind == "text":
            self._print_text(
                event.text, f"  {event.source}: " if event.tool_call_id else "", event.tool_call_id
            )
        elif event.kind == "reasoning":
            self._print_text(
                event.text,
                f"  {event.source} reasoning: " if event.source else "  reasoning: ",
                event.tool_call_id,
            )
        elif remark := _describe_event(event):
            self._answer_streamed &= event.kind in _SIDE_EVENTS
            self._shown_items += [event.item] if event.item else []
            has_result = self._with_results and event.output is not None
            self._print_remark(f"{remark}: {short_json(event.output)}" if has_result else remark)
        elif event.execution:
            # An agent with output guardrails streams nothing.
            if event.execution.response and not self._answer_streamed:
                self._print_text(event.execution.response)
            for item in event.execution.items:
                if item not in self._shown_items:
                    self._print_remark(describe(item))

    def _print_remark(self, remark: str) -> None:
        self.end_line()
        print_err(f"[{escape_invisible(remark)}]")

    def end_line(self) -> None:
        """End any unfinished line, on the stream that it was written to."""
        if self._open_line and any(self._open_line):
            print_err("")
        elif self._open_line is not None:
            print_out("")
        self._open_line = None

    def _print_text(self, text: str, label: str = "", call_id: str = "") -> None:
        is_new_line = self._open_line != (call_id, label)
        if is_new_line:
            self.end_line()
        self._open_line = (call_id, label)
        if label:
            label = one_line(label)
            sys.stderr.write(label * is_new_line + escape_controls(text).replace("\n", f"\n{label}"))
            sys.stderr.flush()
        else:
            self._answer_streamed = True
            print_out(text, end="")


def _describe_event(event: Event) -> str | None:
    """Return one line about an event that is not text, or None if it is not shown."""
    match event.kind:
        case "tool_call":
            return f"calling {event.name} {short_json(event.args)}"
        case "progress":
            return f"progress: {event.name}" + ("" if event.data is None else f" {short_json(event.data)}")
        case "status":
            return event.message or event.reason
        case "item" if event.item:
            return describe(event.item)
        case "tool_result":
            return f"{event.name} {event.status}"
        case "handoff":
            return f"{event.from_agent} hands off to {event.name}"
        case "subagent_start":
            return (
                f"running {event.source}"
                if _RUN_PATH.search(event.tool_call_id)
                else f"consulting {event.name}"
            )
        case "reset" if event.drop:
            return f"{event.source or 'the model'} starts over: disregard its last {event.drop} characters"
    return None
