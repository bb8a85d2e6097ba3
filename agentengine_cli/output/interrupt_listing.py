"""A list of waits for a person to read: what was asked and why, who answered, and what followed."""

from collections.abc import Iterator

from rich.text import Text

from agentengine.client import Interrupt
from agentengine_cli.output.listings import answerer, labelled, spoken
from agentengine_cli.output.tables import GAP, age, cell, moment, say_lines, status_cell
from agentengine_cli.output.terminal import compact, exact, one_line


def say_interrupts(waits: list[Interrupt]) -> None:
    say_lines([line for wait in waits for line in (Text(), *_entry(wait))][1:])


def _entry(wait: Interrupt) -> Iterator[Text]:
    status = status_cell(wait.decision or "waiting")
    yield Text(GAP).join([cell(wait.execution_id, "bold"), cell(wait.id, "bold"), status])
    facts = {
        "App": wait.app + (f", agent {wait.agent}" if wait.agent else ""),
        "User": wait.user_id,
        "Asked": wait.asked_at and f"{moment(wait.asked_at)} ({age(wait.asked_at)} ago)",
        "Until": wait.deadline and moment(wait.deadline),
    }
    for label, fact in facts.items():
        yield from labelled(label, one_line(fact)) if fact else ()
    for message in wait.messages:
        yield from spoken(message)
    for label, text in (_subject(wait), *_answer(wait)):
        yield from labelled(label, text)


def _subject(wait: Interrupt) -> tuple[str, str]:
    if call := wait.tool_call:
        return "Call", exact(call.name if call.args is None else f"{call.name} {compact(call.args)}")
    return wait.kind.capitalize(), wait.prompt or wait.reason or "-"


def _answer(wait: Interrupt) -> Iterator[tuple[str, str]]:
    answer = wait.answer or {}
    if wait.answered_at:
        who = answerer(wait.answered_by, answer.get("on_behalf_of", ""))
        yield "By", exact(f"{who}, at {moment(wait.answered_at)}")
    for name, label in (("args", "Edited"), ("answer", "Answer")):
        if name in answer:
            yield label, exact(compact(answer[name]))
    for name, label in (("rejection_message", "Reason"), ("reviewer_notes", "Note"), ("note", "Note")):
        if answer.get(name):
            yield label, answer[name]
    if wait.decision and (outcome := wait.outcome):
        call = f"call {outcome.call_status}, " if outcome.call_status else ""
        yield "Outcome", f"{call}turn {outcome.status}" + (outcome.error_code and f" ({outcome.error_code})")
    elif wait.decision:
        yield "Outcome", "The turn's record has been removed."
