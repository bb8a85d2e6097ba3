"""Shows a wait, and asks the person at the terminal about it."""

from typing import Any

from agentengine._internal.errors import SetupError
from agentengine.client import Client, Interrupt, WaitingFor
from agentengine_cli.arguments.json_values import parse_json, parse_tool_args
from agentengine_cli.output.items import describe
from agentengine_cli.output.layout import format_time, print_lines
from agentengine_cli.output.listings import message_lines
from agentengine_cli.output.terminal import compact_json, escape_invisible, one_line, print_err, print_out

_BOOLEANS = dict.fromkeys(("y", "yes", "true"), True) | dict.fromkeys(("n", "no", "false"), False)
# How a question's answer is typed, by the type in its schema. Any other is typed as JSON.
_FORMS = {"boolean": "yes|no", "string": "TEXT"}


def print_interrupt(wait: Interrupt) -> None:
    """Whole, since nobody should approve what they could not read."""
    if wait.kind == "question":
        _print_question(wait)
    elif wait.tool_call:
        print_out(
            escape_invisible(f"Approval needed: {wait.tool_call.name} {compact_json(wait.tool_call.args)}")
        )
    else:
        print_out(one_line(f"Review needed: {wait.reason}"))
    calls = [
        escape_invisible(f"[calls {call.name} {compact_json(call.args)}]") for call in wait.held_tool_calls
    ]
    reasoning = [f"[reasoning] {line}" for line in wait.held_reasoning.splitlines()]
    items = [escape_invisible(f"[{describe(item, whole=True)}]") for item in wait.held_items]
    for line in (*reasoning, *wait.held_text.splitlines(), *items, *calls):
        print_out(f"  | {line}")


def _print_question(question: Interrupt) -> None:
    print_out(f"Question, open until {format_time(question.until)}:" if question.until else "Question:")
    for line in question.prompt.splitlines():
        print_out(f"  | {line}")
    if question.response_schema not in ({}, *({"type": name} for name in _FORMS)):
        print_out(
            escape_invisible(
                f"The answer must fit this JSON Schema: {compact_json(question.response_schema)}"
            )
        )


def print_waiting_for(wait: WaitingFor) -> None:
    what = f"the signal {wait.name}" if wait.kind == "signal" else f"a {wait.kind}"
    print_out(
        one_line(f"Waiting for {what}" + (f", until {format_time(wait.until)}." if wait.until else "."))
    )


def answer_format(question: Interrupt) -> str:
    return _FORMS.get(str((question.response_schema or {}).get("type")), "JSON")


def parse_answer(question: Interrupt, typed: str) -> object:
    """The value that a person means by this text. Raises `SetupError` if it has the wrong form."""
    form = answer_format(question)
    if form == "TEXT":
        return typed.encode(errors="replace").decode()
    if form == "JSON":
        return parse_json(typed, "The answer", "Write a JSON value, with double quotes around a string.")
    if (word := typed.strip().lower()) not in _BOOLEANS:
        raise SetupError(f"The answer is {typed!r:.80}. Answer yes or no.")
    return _BOOLEANS[word]


def with_held_response(client: Client, wait: Interrupt) -> Interrupt:
    return client.get_interrupt(wait.execution_id, wait.id) if wait.kind == "review" else wait


def ask(client: Client, wait: Interrupt, *, with_messages: bool = False) -> dict[str, Any]:
    """`with_messages` first shows what was said before the wait, for a person who took no part in it."""
    wait = client.get_interrupt(wait.execution_id, wait.id)
    if with_messages and wait.messages:
        print_lines([line for message in wait.messages for line in message_lines(message)])
    print_interrupt(wait)
    while True:
        try:
            if answer := _ask_once(wait):
                return answer
        except SetupError as error:
            print_err(str(error))


def _ask_once(wait: Interrupt) -> dict[str, Any] | None:
    if wait.kind == "question":
        return wait.reply(parse_answer(wait, input(f"Answer [{answer_format(wait)}]: ")))
    can_edit = wait.args_schema is not None
    reply = input("Approve? [y/n] " + "(or e, to edit) " * can_edit).strip().lower()
    if can_edit and reply in ("e", "edit"):
        typed = input("Approve with these arguments, as JSON: ")
        return wait.approval(args=parse_tool_args(typed, "That")) if typed.strip() else None
    if reply not in ("y", "yes", "n", "no"):
        return None
    answer = wait.approval if reply.startswith("y") else wait.rejection
    if wait.kind == "review":
        return answer(_optional("Notes for the record?"))
    return answer("" if reply.startswith("y") else _optional("What should the agent be told?"))


def _optional(question: str) -> str:
    return input(f"{question} (optional) ").strip().encode(errors="replace").decode()
