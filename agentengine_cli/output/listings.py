"""Lists of executions, sessions, memories and messages, for a person to read."""

import itertools

from rich.console import Console
from rich.text import Text

from agentengine._internal.memory_requests import name_in
from agentengine.client import Execution, Memory, Message, Session, ToolCall, TurnState, Usage, WholeSession
from agentengine_cli.output.items import describe
from agentengine_cli.output.tables import (
    age,
    cell,
    dollars,
    fitted,
    moment,
    say_lines,
    say_table,
    screen_width,
    status_cell,
)
from agentengine_cli.output.terminal import compact, exact, one_line, plain

# Room for a UUID or an email address.
_LONGEST_USER = 64


def say_executions(executions: list[Execution]) -> None:
    rows = [
        {
            "EXECUTION": cell(each.execution_id),
            "STATUS": turn_status(each),
            "WAITS FOR": cell(_waits_for(each) or "-", limit=40),
            "AGE": cell(age(each.created_at)),
            "APP": cell(each.app),
            "USER": _user(each.user_id),
            "SESSION": cell(each.session_id),
            "TOKENS": cell(f"{each.usage.total_tokens:,}"),
            "COST": cell(cost_of(each.usage) or "-"),
            "ERROR": cell(each.error_code or "-"),
            "FAILED CALLS": cell(f"{each.failed_calls:,}", "red") if each.failed_calls else cell("-"),
            "MESSAGE": cell(each.message_preview),
        }
        for each in executions
    ]
    unused = [
        name for name in ("WAITS FOR", "ERROR", "FAILED CALLS") if all(row[name].plain == "-" for row in rows)
    ]
    rows = [{name: row[name] for name in row if name not in unused} for row in rows]
    optional = ("SESSION", "TOKENS", "COST", "APP", "WAITS FOR", "ERROR", "USER", "FAILED CALLS")
    present = [name for name in optional if name in rows[0]]
    say_table(rows, optional=present, text="MESSAGE", right=["TOKENS", "COST"])


def cost_of(usage: Usage | None) -> str:
    """The cost of a turn or a call. It is empty if no model was called."""
    return dollars(usage.cost_usd) if usage and (usage.total_tokens or usage.cost_usd) else ""


def turn_status(turn: Execution | TurnState) -> Text:
    return status_cell("queued" if turn.queued else turn.status)


def _waits_for(turn: Execution) -> str:
    others = [f"{each.kind} {each.name}".strip() for each in turn.waiting_for]
    return ", ".join(dict.fromkeys([*(each.kind for each in turn.interrupts), *others]))


def say_sessions(sessions: list[Session]) -> None:
    rows = [
        {
            "SESSION": cell(each.session_id),
            "TURNS": cell(f"{each.turns:>5,}"),
            "STATE": cell("busy", "yellow") if each.open_execution_id else cell("idle", "dim"),
            "AGE": cell(age(each.created_at)),
            "APP": cell(each.app),
            "USER": _user(each.user_id),
            "OPEN EXECUTION": cell(each.open_execution_id or "-"),
        }
        for each in sessions
    ]
    say_table(rows, optional=["OPEN EXECUTION", "APP"], text="USER")


def say_session(session: WholeSession) -> None:
    facts = {
        "App": session.app,
        "User": one_line(session.user_id),
        "Started": f"{moment(session.created_at)} ({age(session.created_at)} ago)",
        "Turns": f"{session.turns:,}",
        "Agent": one_line(session.agent),
        "Context": exact(compact(session.context)) if session.context else "",
        "Open": session.open_execution_id,
        "Last": "" if session.open_execution_id else session.last_execution_id,
        "Queued": "\n".join(session.queued_execution_ids),
    }
    lines = [line for label, text in facts.items() if text for line in labelled(label, text)]
    say_lines([cell(session.session_id, "bold"), *lines])


def say_memories(memories: list[Memory]) -> None:
    rows = [
        {
            "MEMORY": cell(each.id),
            "KIND": cell(each.kind),
            "VISIBILITY": cell(each.visibility),
            "USER": _user(each.user_id),
            "CONTENT": cell(f"{name_in(each.details)}: {each.content}"),
        }
        for each in memories
    ]
    say_table(rows, optional=["VISIBILITY", "KIND", "USER"], text="CONTENT")


def say_history(messages: list[Message]) -> None:
    """People's and agents' words are shown whole, and tools' on one line."""
    lines: list[Text] = []
    for number, (execution_id, group) in enumerate(itertools.groupby(messages, lambda m: m.execution_id), 1):
        turn = list(group)
        began = f"{turn[0].timestamp.astimezone():%Y-%m-%d %H:%M %Z}"
        heading = Text.assemble((f"Turn {number}", "bold"), cell(f"  {began}  {execution_id}", "dim"))
        state = turn[0].turn
        if state:
            heading = Text.assemble(heading, "  ", turn_status(state))
            heading.append("" if state.has_execution else "  no record", "dim")
        lines += [Text(), heading]
        for each in turn:
            lines += [_aside("hosted", describe(item)) for item in each.items if item.kind == "hosted_call"]
            if each.role == "tool":
                lines.append(_aside("result", f"{each.name}: {each.content}"))
            else:
                lines += spoken(each)
            lines += [_aside("", describe(item)) for item in each.items if item.kind != "hosted_call"]
            lines += [line for call in each.tool_calls for line in _call_lines(call)]
        if state and state.error_code:
            lines += labelled("error", f"{state.error} ({state.error_code})", "red")
    say_lines(lines[1:])


def spoken(message: Message) -> list[Text]:
    """What a person or an agent said, if anything."""
    speaker = "agent" if message.role == "assistant" else message.role
    return labelled(speaker, message.content) if message.content else []


def _call_lines(call: ToolCall) -> list[Text]:
    lines = [_aside("call", f"{call.name} {compact(call.args)}")]
    if (state := call.state) and state.edited_args is not None:
        lines.append(_aside("edited", compact(state.edited_args)))
    if state and (state.status != "completed" or state.answered_by):
        by = state.answered_by and f", answered by {answerer(state.answered_by, state.on_behalf_of)}"
        lines.append(_aside("status", state.status + by))
    return lines


def answerer(token: str, on_behalf_of: str) -> str:
    return f"{token} for {on_behalf_of}" if on_behalf_of else token


def labelled(label: str, text: str, style: str = "") -> list[Text]:
    """Text in a column of its own, where no line of it can pass for one of ours."""
    lines = wrapped(text, screen_width() - 9, style)
    return [Text.assemble((f"{'' if n else label:9}", "bold"), line) for n, line in enumerate(lines)]


def wrapped(text: str, width: int, style: str = "") -> list[Text]:
    return list(Text(plain(text).rstrip("\n"), style).wrap(Console(), max(width, 20)))


def _aside(label: str, text: str) -> Text:
    line = Text.assemble(f"{label:9}", cell(text), style="dim")
    return fitted(line, min(line.cell_len, screen_width()))


def _user(user_id: str) -> Text:
    return cell(user_id or "-", limit=_LONGEST_USER)
