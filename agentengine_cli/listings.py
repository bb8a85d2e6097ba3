"""Lists of executions, sessions, memories and messages, for a person to read."""

import itertools

from rich.console import Console
from rich.text import Text

from agentengine._internal.memory_requests import name_in
from agentengine.client import Execution, Memory, Message, Session
from agentengine_cli.items import describe
from agentengine_cli.tables import age, cell, fitted, say_lines, say_table, screen_width, status_cell
from agentengine_cli.terminal import compact, plain

# Room for a UUID or an email address.
_LONGEST_USER = 64


def say_executions(executions: list[Execution]) -> None:
    rows = [
        {
            "EXECUTION": cell(each.execution_id),
            "STATUS": status_cell(each.status),
            "WAITS FOR": cell(_waits_for(each) or "-", limit=40),
            "AGE": cell(age(each.created_at)),
            "APP": cell(each.app),
            "USER": _user(each.user_id),
            "SESSION": cell(each.session_id),
            "TOKENS": cell(f"{each.usage.total_tokens:>6,}"),
            "ERROR": cell(each.error_code or "-"),
            "MESSAGE": cell(each.message_preview),
        }
        for each in executions
    ]
    unused = [name for name in ("WAITS FOR", "ERROR") if all(row[name].plain == "-" for row in rows)]
    rows = [{name: row[name] for name in row if name not in unused} for row in rows]
    optional = [
        name for name in ("SESSION", "TOKENS", "APP", "WAITS FOR", "ERROR", "USER") if name in rows[0]
    ]
    say_table(rows, optional=optional, text="MESSAGE")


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
        lines += [
            Text(),
            Text.assemble((f"Turn {number}", "bold"), cell(f"  {began}  {execution_id}", "dim")),
        ]
        for each in turn:
            lines += [_aside("hosted", describe(item)) for item in each.items if item.kind == "hosted_call"]
            if each.role == "tool":
                lines.append(_aside("result", f"{each.name}: {each.content}"))
            elif each.content:
                lines += labelled("agent" if each.role == "assistant" else each.role, each.content)
            lines += [_aside("", describe(item)) for item in each.items if item.kind != "hosted_call"]
            lines += [_aside("call", f"{call.name} {compact(call.args)}") for call in each.tool_calls]
    say_lines(lines[1:])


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
