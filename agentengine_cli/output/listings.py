"""Prints lists of executions, sessions, memories, messages, interrupts, usage and webhook deliveries."""

import itertools
from collections.abc import Iterator

from rich.text import Text

from agentengine._internal.memory_requests import name_in
from agentengine.client import (
    Execution,
    Interrupt,
    Memory,
    Message,
    Session,
    ToolCall,
    TurnState,
    Usage,
    UsageGroup,
    WebhookDelivery,
    WholeSession,
)
from agentengine_cli.output.items import describe
from agentengine_cli.output.layout import (
    GAP,
    cell,
    fit_to_width,
    format_age,
    format_cost,
    format_time,
    labelled_lines,
    print_lines,
    print_table,
    screen_width,
    status_cell,
)
from agentengine_cli.output.terminal import (
    compact_json,
    escape_invisible,
    one_line,
    print_err,
)

# This is long enough for a UUID or an email address.
_MAX_USER_LENGTH = 64
_USAGE_GROUP_FIELDS = {"user": "user_id", "model": "model", "app": "app", "day": "day"}
_USAGE_COLUMNS = {
    "CALLS": "calls",
    "INPUT": "input_tokens",
    "CACHED": "cached_tokens",
    "CACHE WRITE": "cache_write_tokens",
    "OUTPUT": "output_tokens",
    "REASONING": "reasoning_tokens",
    "TOKENS": "total_tokens",
}
# These are parts of the input or the output. They are shown only if some call had any.
_USAGE_SUBTOTALS = ("REASONING", "CACHE WRITE", "CACHED")


def print_executions(executions: list[Execution]) -> None:
    rows = [
        {
            "EXECUTION": cell(each.execution_id),
            "STATUS": turn_status_cell(each),
            "WAITS FOR": cell(_waits_for(each) or "-", limit=40),
            "AGE": cell(format_age(each.created_at)),
            "APP": cell(each.app),
            "USER": _user_cell(each.user_id),
            "SESSION": cell(each.session_id),
            "TOKENS": cell(f"{each.usage.total_tokens:,}"),
            "COST": cell(usage_cost(each.usage) or "-"),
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
    print_table(rows, optional=present, text="MESSAGE", right=["TOKENS", "COST"])


def usage_cost(usage: Usage | None) -> str:
    """Format the cost of a turn or a call. The text is empty if no model was called."""
    return format_cost(usage.cost_usd) if usage and (usage.total_tokens or usage.cost_usd) else ""


def turn_status_cell(turn: Execution | TurnState) -> Text:
    return status_cell("queued" if turn.queued else turn.status)


def _waits_for(turn: Execution) -> str:
    others = [f"{each.kind} {each.name}".strip() for each in turn.waiting_for]
    return ", ".join(dict.fromkeys([*(each.kind for each in turn.interrupts), *others]))


def print_sessions(sessions: list[Session]) -> None:
    rows = [
        {
            "SESSION": cell(each.session_id),
            "TURNS": cell(f"{each.turns:>5,}"),
            "STATE": cell("busy", "yellow") if each.open_execution_id else cell("idle", "dim"),
            "AGE": cell(format_age(each.created_at)),
            "APP": cell(each.app),
            "USER": _user_cell(each.user_id),
            "OPEN EXECUTION": cell(each.open_execution_id or "-"),
        }
        for each in sessions
    ]
    print_table(rows, optional=["OPEN EXECUTION", "APP"], text="USER")


def print_session(session: WholeSession) -> None:
    fields = {
        "App": session.app,
        "User": one_line(session.user_id),
        "Started": f"{format_time(session.created_at)} ({format_age(session.created_at)} ago)",
        "Turns": f"{session.turns:,}",
        "Agent": one_line(session.agent),
        "Context": escape_invisible(compact_json(session.context)) if session.context else "",
        "Open": session.open_execution_id,
        "Last": "" if session.open_execution_id else session.last_execution_id,
        "Queued": "\n".join(session.queued_execution_ids),
    }
    lines = [line for label, text in fields.items() if text for line in labelled_lines(label, text)]
    print_lines([cell(session.session_id, "bold"), *lines])


def print_memories(memories: list[Memory]) -> None:
    rows = [
        {
            "MEMORY": cell(each.id),
            "KIND": cell(each.kind),
            "VISIBILITY": cell(each.visibility),
            "USER": _user_cell(each.user_id),
            "CONTENT": cell(f"{name_in(each.details)}: {each.content}"),
        }
        for each in memories
    ]
    print_table(rows, optional=["VISIBILITY", "KIND", "USER"], text="CONTENT")


def print_history(messages: list[Message]) -> None:
    """Print the messages by turn: those of people and agents in full, and each call or result on one line."""
    lines: list[Text] = []
    for number, (execution_id, group) in enumerate(itertools.groupby(messages, lambda m: m.execution_id), 1):
        turn = list(group)
        began = f"{turn[0].timestamp.astimezone():%Y-%m-%d %H:%M %Z}"
        heading = Text.assemble((f"Turn {number}", "bold"), cell(f"  {began}  {execution_id}", "dim"))
        state = turn[0].turn
        if state:
            heading = Text.assemble(heading, "  ", turn_status_cell(state))
            heading.append("" if state.has_execution else "  no record", "dim")
        lines += [Text(), heading]
        for each in turn:
            lines += [
                _dim_line("hosted", describe(item)) for item in each.items if item.kind == "hosted_call"
            ]
            if each.role == "tool":
                lines.append(_dim_line("result", f"{each.name}: {each.content}"))
            else:
                lines += message_lines(each)
            lines += [_dim_line("", describe(item)) for item in each.items if item.kind != "hosted_call"]
            lines += [line for call in each.tool_calls for line in _call_lines(call)]
        if state and state.error_code:
            lines += labelled_lines("error", f"{state.error} ({state.error_code})", "red")
    print_lines(lines[1:])


def message_lines(message: Message) -> list[Text]:
    """Return the lines of a person's or an agent's message, or none if it has no text."""
    speaker = "agent" if message.role == "assistant" else message.role
    return labelled_lines(speaker, message.content) if message.content else []


def _call_lines(call: ToolCall) -> list[Text]:
    lines = [_dim_line("call", f"{call.name} {compact_json(call.args)}")]
    if (state := call.state) and state.edited_args is not None:
        lines.append(_dim_line("edited", compact_json(state.edited_args)))
    if state and (state.status != "completed" or state.answered_by):
        by = state.answered_by and f", answered by {format_answerer(state.answered_by, state.on_behalf_of)}"
        lines.append(_dim_line("status", state.status + by))
    return lines


def format_answerer(token: str, on_behalf_of: str) -> str:
    """Name who answered: the token, and the person that it answered for."""
    return f"{token} for {on_behalf_of}" if on_behalf_of else token


def _dim_line(label: str, text: str) -> Text:
    line = Text.assemble(f"{label:9}", cell(text), style="dim")
    return fit_to_width(line, min(line.cell_len, screen_width()))


def _user_cell(user_id: str) -> Text:
    return cell(user_id or "-", limit=_MAX_USER_LENGTH)


def print_interrupts(interrupts: list[Interrupt]) -> None:
    """Print each interrupt: what was asked and why, who answered, and what followed."""
    print_lines([line for interrupt in interrupts for line in (Text(), *_interrupt_lines(interrupt))][1:])


def _interrupt_lines(interrupt: Interrupt) -> Iterator[Text]:
    status = status_cell(interrupt.decision or "waiting")
    yield Text(GAP).join([cell(interrupt.execution_id, "bold"), cell(interrupt.id, "bold"), status])
    fields = {
        "App": interrupt.app + (f", agent {interrupt.agent}" if interrupt.agent else ""),
        "User": interrupt.user_id,
        "Asked": interrupt.asked_at
        and f"{format_time(interrupt.asked_at)} ({format_age(interrupt.asked_at)} ago)",
        "Until": interrupt.deadline and format_time(interrupt.deadline),
    }
    for label, value in fields.items():
        yield from labelled_lines(label, one_line(value)) if value else ()
    for message in interrupt.messages:
        yield from message_lines(message)
    for label, text in (_interrupt_subject(interrupt), *_answer_fields(interrupt)):
        yield from labelled_lines(label, text)


def _interrupt_subject(interrupt: Interrupt) -> tuple[str, str]:
    if call := interrupt.tool_call:
        return "Call", escape_invisible(
            call.name if call.args is None else f"{call.name} {compact_json(call.args)}"
        )
    return interrupt.kind.capitalize(), interrupt.prompt or interrupt.reason or "-"


def _answer_fields(interrupt: Interrupt) -> Iterator[tuple[str, str]]:
    answer = interrupt.answer or {}
    if interrupt.answered_at:
        who = format_answerer(interrupt.answered_by, answer.get("on_behalf_of", ""))
        yield "By", escape_invisible(f"{who}, at {format_time(interrupt.answered_at)}")
    for name, label in (("args", "Edited"), ("answer", "Answer")):
        if name in answer:
            yield label, escape_invisible(compact_json(answer[name]))
    for name, label in (("rejection_message", "Reason"), ("reviewer_notes", "Note"), ("note", "Note")):
        if answer.get(name):
            yield label, answer[name]
    if interrupt.decision and (outcome := interrupt.outcome):
        call = f"call {outcome.call_status}, " if outcome.call_status else ""
        yield "Outcome", f"{call}turn {outcome.status}" + (outcome.error_code and f" ({outcome.error_code})")
    elif interrupt.decision:
        yield "Outcome", "The turn's record has been removed."


def print_usage(names: list[str], groups: list[UsageGroup], total: UsageGroup, *, is_only_page: bool) -> None:
    """Print a row for each group, and the total. `names` are the fields that the calls are grouped by."""
    counts = {
        heading: field
        for heading, field in _USAGE_COLUMNS.items()
        if heading not in _USAGE_SUBTOTALS or getattr(total, field)
    }

    def row(group: UsageGroup, labels: list[str], style: str = "") -> dict[str, Text]:
        texts = {name.upper(): label for name, label in zip(names, labels, strict=False)}
        texts |= {heading: f"{getattr(group, field):,}" for heading, field in counts.items()}
        return {
            heading: cell(text, style) for heading, text in (texts | {"COST": _group_cost(group)}).items()
        }

    rows = [
        row(each, [str(getattr(each, _USAGE_GROUP_FIELDS[name]) or "-") for name in names]) for each in groups
    ]
    if names:
        rows.append(row(total, ["Total" if is_only_page else "All pages", *[""] * len(names)], "bold"))
    optional = [heading for heading in (*_USAGE_SUBTOTALS, "INPUT", "OUTPUT", "CALLS") if heading in counts]
    longest = max(
        (name.upper() for name in names), key=lambda n: max(r[n].cell_len for r in rows), default=""
    )
    print_table(rows, optional=optional, text=longest, right=[*counts, "COST"])
    if total.unpriced_calls:
        print_err(
            f"No price is known for {total.unpriced_calls:,} of {total.calls:,} calls. "
            "To price later calls, list their model under `prices` in policies.yaml."
        )


def _group_cost(group: UsageGroup) -> str:
    if group.cost_usd is None and group.priced_cost_usd:
        return f"at least {format_cost(group.priced_cost_usd)}"
    return format_cost(group.cost_usd)


def print_deliveries(deliveries: list[WebhookDelivery]) -> None:
    rows = [
        {
            "DELIVERY": cell(each.id),
            "STATUS": status_cell(each.status),
            "AGE": cell(format_age(each.created_at)),
            "TRIES": cell(str(each.tries)),
            "APP": cell(each.app),
            "WEBHOOK": cell(each.webhook),
            "EVENT": cell(each.event),
            "EXECUTION": cell(each.execution_id),
            "ERROR": cell(each.error or "-"),
        }
        for each in deliveries
    ]
    print_table(rows, optional=["EXECUTION", "APP", "TRIES", "EVENT", "WEBHOOK"], text="ERROR")
