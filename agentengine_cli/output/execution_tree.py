"""Prints one execution: what it was asked, how it ended, and its activities as a tree."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.text import Text

from agentengine._internal.executions import APPROVALS, DURABLE_WAITS, INTERRUPT_KINDS, OPEN
from agentengine.client import Activity, Execution
from agentengine_cli.output.items import describe
from agentengine_cli.output.layout import (
    GAP,
    cell,
    fit_to_width,
    format_age,
    format_duration,
    format_time,
    labelled_lines,
    print_lines,
    screen_width,
    status_cell,
    wrap_lines,
)
from agentengine_cli.output.listings import format_answerer, turn_status_cell, usage_cost
from agentengine_cli.output.terminal import compact_json, escape_invisible, json_without_base64

_COMPLETED_LABELS = {"approval": "approved", "review": "approved", "question": "answered"}
_MAX_DETAIL_LENGTH = 1000
_HEADINGS = f"{'STATUS':9}{GAP}{'TIME':>6}{GAP}{'TOKENS':>7}"


@dataclass
class _Node:
    """A line of the tree: an activity or, with no `activity`, a scope such as a guardrail."""

    label: Text
    activity: Activity | None = None
    children: list["_Node"] = field(default_factory=list)


def print_execution(turn: Execution, activities: list[Activity] | None, verbose: bool) -> None:
    """Print a turn's summary and its activities, which are None if the token may not read them.

    `verbose` adds each call's instructions, run context and idempotency key.
    """
    lines = [
        Text.assemble(cell(turn.execution_id, "bold"), GAP, turn_status_cell(turn)),
        *_summary_lines(turn),
    ]
    if activities is None:
        for each in turn.completed_tool_calls:
            lines += labelled_lines(
                "Ran", cell(f"{each.call.name} {compact_json(each.call.args)}: {each.status}").plain
            )
        lines += [
            Text(),
            Text("Its model and tool calls are shown only to a token with admin or audit.", "dim"),
        ]
    elif activities:
        lines += [Text(), *_table_lines(turn, _build_tree(activities), verbose)]
    print_lines(lines)


def _summary_lines(turn: Execution) -> Iterator[Text]:
    usage = turn.usage
    took = f", took {format_duration(turn.updated_at - turn.created_at)}" if turn.status not in OPEN else ""
    attempts = f", {turn.attempts} attempts" if turn.attempts > 1 else ""
    parts = {
        "in": usage.input_tokens,
        "cached": usage.cached_tokens,
        "written to the cache": usage.cache_write_tokens,
        "out": usage.output_tokens,
    }
    breakdown = ", ".join(f"{count:,} {name}" for name, count in parts.items() if count)
    fields = {
        "App": f"{turn.app} {turn.app_version}",
        "Session": turn.session_id,
        "User": turn.user_id,
        "Started": f"{format_time(turn.created_at)} ({format_age(turn.created_at)} ago)" + took + attempts,
        "Tokens": breakdown and f"{usage.total_tokens:,} ({breakdown})",
        "Cost": usage_cost(usage),
        "Message": turn.message_preview,
        "Answer": turn.response,
        "With": "\n".join(escape_invisible(describe(item)) for item in turn.items),
        "Error": turn.error_code and f"{turn.error} ({turn.error_code})",
    }
    for label, text in fields.items():
        if text:
            yield from labelled_lines(label, text, "red" if label == "Error" else "")


def _build_tree(activities: list[Activity]) -> list[_Node]:
    """Return the top-level nodes.

    An approval or a review goes under its subject, and any other activity under the scope that it ran in.
    """
    nodes = {"": _Node(Text())} | {each.path: _Node(_label(each), each) for each in activities}
    for each in activities:
        parent = each.path.rpartition("/")[0] if each.kind in APPROVALS else each.scope
        if parent not in nodes:
            nodes[parent] = _Node(cell(parent.replace("guardrail:", "guardrail ", 1)))
            nodes[""].children.append(nodes[parent])
        nodes[parent].children.append(nodes[each.path])
    return nodes[""].children


def _label(activity: Activity) -> Text:
    if activity.kind in APPROVALS:
        return cell(activity.kind + _answered_by(activity))
    if activity.kind in DURABLE_WAITS:
        request = activity.input or {}
        subject = compact_json(request["prompt"]) if "prompt" in request else activity.name
        until = (
            f" until {format_time(datetime.datetime.fromisoformat(request['until']))}"
            if "until" in request
            else ""
        )
        return Text.assemble(activity.kind, cell(subject and f" {subject}", "bold"), cell(until, "dim"))
    if activity.kind == "model":
        return Text.assemble("model ", cell(activity.name, "bold"), cell(f" for {activity.agent}", "dim"))
    arguments = f" {json_without_base64(activity.input)}" if activity.input else ""
    return Text.assemble(cell(f"{activity.kind} "), cell(activity.name, "bold"), cell(arguments, "dim"))


def _answered_by(activity: Activity) -> str:
    person = (activity.output or {}).get("on_behalf_of", "")
    return activity.answered_by and escape_invisible(f" by {format_answerer(activity.answered_by, person)}")


def _try_lines(activity: Activity) -> Iterator[str]:
    if (count := max(activity.tries, len(activity.earlier_tries) + 1)) > 1:
        yield f"tried {count} times"
    for number, each in enumerate(activity.earlier_tries, 1):
        began = f" at {format_time(each.started_at)}" if each.started_at else ""
        took = (
            f", {format_duration(each.ended_at - each.started_at)}"
            if each.started_at and each.ended_at
            else ""
        )
        tokens = f", {each.usage.total_tokens:,} tokens" if each.usage else ""
        cost = f", cost {amount}" if (amount := usage_cost(each.usage)) else ""
        yield f"try {number}{began}{took}{tokens}{cost}: {each.error}"


def _verbose_details(activity: Activity, last_shown: dict[str, str]) -> Iterator[str]:
    """Yield a call's instructions, run context and idempotency key, where they differ from `last_shown`."""
    context = "" if activity.context is None else escape_invisible(compact_json(activity.context))
    fields = {
        "instructions": activity.instructions,
        "context": context,
        "idempotency key": activity.idempotency_key,
    }
    for name, text in fields.items():
        if text and text != last_shown.get(name):
            last_shown[name] = text
            yield f"{name}: {text}"


def _details(activity: Activity) -> Iterator[tuple[str, str]]:
    """Yield the text and the style of each line that goes below an activity."""
    yield from ((line, "yellow") for line in _try_lines(activity))
    if activity.original_input is not None:
        yield (
            f"edited by the approver, from {escape_invisible(json_without_base64(activity.original_input))}",
            "yellow",
        )
    if activity.resolved_by:
        result = (
            f": {escape_invisible(json_without_base64(activity.output))}"
            if activity.status == "completed"
            else ""
        )
        yield f"settled by hand by {activity.resolved_by}{result}", "yellow"
    for match in activity.policy_matches if activity.kind not in APPROVALS else ():
        yield f"policy {match.name}: {match.action}" + (f" at {match.stage}" if match.stage else ""), "yellow"
    answer = activity.output if activity.kind in INTERRUPT_KINDS and activity.output else {}
    if "answer" in answer:
        yield f"answer{_answered_by(activity)}: {escape_invisible(compact_json(answer['answer']))}", ""
    if activity.kind == "signal" and activity.status == "completed":
        yield f"data: {escape_invisible(json_without_base64(activity.output))}", ""
    for name in ("rejection_message", "reviewer_notes", "note"):
        if text := answer.get(name):
            yield f"note: {text}", ""
    # A model call's notes repeat the errors of its earlier tries, which are shown above.
    try_errors = tuple(each.error for each in activity.earlier_tries)
    yield from ((text, "yellow") for text in activity.notes if not text.endswith(try_errors))
    if activity.error:
        yield activity.error, "red"


def _walk(nodes: list[_Node], indent: str = "") -> Iterator[tuple[Text, _Node, str]]:
    """Yield each node depth first, with its line and the prefix for the lines of its details."""
    for node in nodes:
        branch, stem = ("└─ ", "   ") if node is nodes[-1] else ("├─ ", "│  ")
        continuation = indent + stem + ("│  " if node.children else "   ")
        yield Text.assemble((indent + branch, "dim"), node.label), node, continuation
        yield from _walk(node.children, indent + stem)


def _table_lines(turn: Execution, nodes: list[_Node], verbose: bool) -> Iterator[Text]:
    rows = list(_walk(nodes))
    # The cost column is left out if no call has a price. The summary already says that the cost is unknown.
    usages = [node.activity.usage for _, node, _ in rows if node.activity]
    is_priced = any(usage and usage.cost_usd is not None for usage in usages)
    cost_width = max(len(usage_cost(usage)) for usage in usages) if is_priced else 0
    headings = _HEADINGS + f"{GAP}{'COST':>{cost_width}}" * is_priced
    available_width = max(screen_width() - len(GAP + headings), 20)
    width = min(max(line.cell_len for line, _, _ in rows), available_width, 100)
    yield Text.assemble(fit_to_width(Text("ACTIVITY"), width), GAP, headings, style="bold")
    last_shown: dict[str, str] = {}
    for line, node, continuation in rows:
        columns = _columns(turn, node.activity, cost_width) if node.activity else []
        yield Text(GAP).join([fit_to_width(line, width), *columns])
        if node.activity is None:
            continue
        details = [(_truncate(detail), style) for detail, style in _details(node.activity)]
        details += [(text, "dim") for text in _verbose_details(node.activity, last_shown)] if verbose else []
        for detail, style in details:
            for part in wrap_lines(detail, screen_width() - len(continuation), style):
                yield Text.assemble((continuation, "dim"), part)


def _truncate(detail: str) -> str:
    return detail[:_MAX_DETAIL_LENGTH] + "…" * (len(detail) > _MAX_DETAIL_LENGTH)


def _columns(turn: Execution, activity: Activity, cost_width: int) -> list[Text]:
    """Return an activity's cells for status, time, tokens and cost."""
    status = activity.status
    if status == "pending" and activity.kind in (*APPROVALS, *DURABLE_WAITS):
        status = "waiting"
    elif status == "completed":
        status = _COMPLETED_LABELS.get(activity.kind, status)
    ended = activity.ended_at or (datetime.datetime.now(datetime.UTC) if turn.status in OPEN else None)
    took = format_duration(ended - activity.started_at) if activity.started_at and ended else ""
    tokens = f"{activity.usage.total_tokens:,}" if activity.usage else ""
    cost = usage_cost(activity.usage).rjust(cost_width) if cost_width else ""
    return [fit_to_width(status_cell(status), 9), Text(f"{took:>6}"), Text(f"{tokens:>7}"), Text(cost)]
