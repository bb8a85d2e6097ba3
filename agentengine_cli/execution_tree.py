"""One execution for a person to read: what it was asked, how it ended, and its activities as a tree."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.text import Text

from agentengine._internal.executions import APPROVALS, DURABLE_WAITS, OPEN, WAITS
from agentengine.client import Activity, Execution
from agentengine_cli.items import describe
from agentengine_cli.listings import labelled, wrapped
from agentengine_cli.tables import (
    GAP,
    age,
    cell,
    duration,
    fitted,
    say_lines,
    screen_width,
    status_cell,
)
from agentengine_cli.terminal import compact, exact, without_base64
from agentengine_cli.waits import moment

_WHEN_COMPLETED = {"approval": "approved", "review": "approved", "question": "answered"}
_LONGEST_REMARK = 1000
_FIGURES = f"{'STATUS':9}{GAP}{'TIME':>6}{GAP}{'TOKENS':>7}"


@dataclass
class _Node:
    label: Text
    activity: Activity | None = None
    children: list["_Node"] = field(default_factory=list)


def say_execution(turn: Execution, activities: list[Activity] | None) -> None:
    """`activities` is None when the token may not read them."""
    lines = [Text.assemble(cell(turn.execution_id, "bold"), GAP, status_cell(turn.status)), *_summary(turn)]
    if activities is None:
        for each in turn.completed_tool_calls:
            lines += labelled("Ran", cell(f"{each.call.name} {compact(each.call.args)}: {each.status}").plain)
        lines += [Text(), Text("Its model and tool calls are shown only to a token with admin.", "dim")]
    elif activities:
        lines += [Text(), *_table(turn, _tree(activities))]
    say_lines(lines)


def _summary(turn: Execution) -> Iterator[Text]:
    usage = turn.usage
    took = f", took {duration(turn.updated_at - turn.created_at)}" if turn.status not in OPEN else ""
    attempts = f", {turn.attempts} attempts" if turn.attempts > 1 else ""
    parts = {"in": usage.input_tokens, "cached": usage.cached_tokens, "out": usage.output_tokens}
    spent = ", ".join(f"{count:,} {name}" for name, count in parts.items() if count)
    facts = {
        "App": f"{turn.app} {turn.app_version}",
        "Session": turn.session_id,
        "User": turn.user_id,
        "Started": f"{moment(turn.created_at)} ({age(turn.created_at)} ago)" + took + attempts,
        "Tokens": spent and f"{usage.total_tokens:,} ({spent})",
        "Message": turn.message_preview,
        "Answer": turn.response,
        "With": "\n".join(exact(describe(item)) for item in turn.items),
        "Error": turn.error_code and f"{turn.error} ({turn.error_code})",
    }
    for label, text in facts.items():
        if text:
            yield from labelled(label, text, "red" if label == "Error" else "")


def _tree(activities: list[Activity]) -> list[_Node]:
    """An approval or a review goes under its subject, and all else under the scope that it ran in."""
    nodes = {"": _Node(Text())} | {each.path: _Node(_label(each), each) for each in activities}
    for each in activities:
        above = each.path.rpartition("/")[0] if each.kind in APPROVALS else each.scope
        if above not in nodes:
            nodes[above] = _Node(cell(above.replace("guardrail:", "guardrail ", 1)))
            nodes[""].children.append(nodes[above])
        nodes[above].children.append(nodes[each.path])
    return nodes[""].children


def _label(activity: Activity) -> Text:
    if activity.kind in APPROVALS:
        return cell(activity.kind + (f" by {activity.answered_by}" if activity.answered_by else ""))
    if activity.kind in DURABLE_WAITS:
        asked = activity.input or {}
        subject = compact(asked["prompt"]) if "prompt" in asked else activity.name
        until = (
            f" until {moment(datetime.datetime.fromisoformat(asked['until']))}" if "until" in asked else ""
        )
        return Text.assemble(activity.kind, cell(subject and f" {subject}", "bold"), cell(until, "dim"))
    if activity.kind == "model":
        return Text.assemble("model ", cell(activity.name, "bold"), cell(f" for {activity.agent}", "dim"))
    arguments = f" {without_base64(activity.input)}" if activity.input else ""
    return Text.assemble(cell(f"{activity.kind} "), cell(activity.name, "bold"), cell(arguments, "dim"))


def _remarks(activity: Activity) -> Iterator[tuple[str, str]]:
    if activity.tries > 1:
        yield f"tried {activity.tries} times", "yellow"
    for match in activity.policy_matches if activity.kind not in APPROVALS else ():
        yield f"policy {match.name}: {match.action}" + (f" at {match.stage}" if match.stage else ""), "yellow"
    answer = activity.output if activity.kind in WAITS and activity.output else {}
    if "answer" in answer:
        by = f" by {activity.answered_by}" if activity.answered_by else ""
        yield f"answer{by}: {exact(compact(answer['answer']))}", ""
    if activity.kind == "signal" and activity.status == "completed":
        yield f"data: {exact(without_base64(activity.output))}", ""
    for name in ("rejection_message", "reviewer_notes", "note"):
        if said := answer.get(name):
            yield f"note: {said}", ""
    for said in activity.notes:
        yield said, "yellow"
    if activity.error:
        yield activity.error, "red"


def _walk(nodes: list[_Node], indent: str = "") -> Iterator[tuple[Text, _Node, str]]:
    """Each node's first line, and what the lines below it begin with."""
    for node in nodes:
        branch, stem = ("└─ ", "   ") if node is nodes[-1] else ("├─ ", "│  ")
        below = indent + stem + ("│  " if node.children else "   ")
        yield Text.assemble((indent + branch, "dim"), node.label), node, below
        yield from _walk(node.children, indent + stem)


def _table(turn: Execution, nodes: list[_Node]) -> Iterator[Text]:
    rows = list(_walk(nodes))
    room = max(screen_width() - len(GAP + _FIGURES), 20)
    width = min(max(line.cell_len for line, _, _ in rows), room, 100)
    yield Text.assemble(fitted(Text("ACTIVITY"), width), GAP, _FIGURES, style="bold")
    for line, node, below in rows:
        yield Text(GAP).join([fitted(line, width), *(_figures(turn, node.activity) if node.activity else ())])
        for remark, style in _remarks(node.activity) if node.activity else ():
            shown = remark[:_LONGEST_REMARK] + "…" * (len(remark) > _LONGEST_REMARK)
            for part in wrapped(shown, screen_width() - len(below), style):
                yield Text.assemble((below, "dim"), part)


def _figures(turn: Execution, activity: Activity) -> list[Text]:
    status = activity.status
    if status == "pending" and activity.kind in (*APPROVALS, *DURABLE_WAITS):
        status = "waiting"
    elif status == "completed":
        status = _WHEN_COMPLETED.get(activity.kind, status)
    ended = activity.ended_at or (datetime.datetime.now(datetime.UTC) if turn.status in OPEN else None)
    took = duration(ended - activity.started_at) if activity.started_at and ended else ""
    tokens = f"{activity.usage.total_tokens:,}" if activity.usage else ""
    return [fitted(status_cell(status), 9), Text(f"{took:>6}"), Text(f"{tokens:>7}")]
