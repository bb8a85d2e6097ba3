"""Prints a turn's waits, and prompts the person at the terminal to answer an interrupt."""

import contextlib
from typing import Any

from agentengine._internal.errors import SetupError
from agentengine._internal.text import valid_text
from agentengine.client import Client, Interrupt, WaitingFor
from agentengine_cli.arguments.json_values import parse_json, parse_tool_args
from agentengine_cli.output.items import describe
from agentengine_cli.output.layout import format_time, print_lines
from agentengine_cli.output.listings import message_lines
from agentengine_cli.output.terminal import compact_json, escape_invisible, one_line, print_err, print_out

_BOOLEANS = dict.fromkeys(("y", "yes", "true"), True) | dict.fromkeys(("n", "no", "false"), False)
# The format in which an answer is entered, by the type in the question's schema. Any other type is JSON.
_ANSWER_FORMATS = {"boolean": "yes|no", "string": "TEXT", "integer": "NUMBER", "number": "NUMBER"}


def print_interrupt(interrupt: Interrupt) -> None:
    """Print an approval, a review or a question in full, so that nobody approves what they cannot read."""
    if interrupt.kind == "question":
        _print_question(interrupt)
    elif interrupt.tool_call:
        print_out(
            escape_invisible(
                f"Approval needed: {interrupt.tool_call.name} {compact_json(interrupt.tool_call.args)}"
            )
        )
    else:
        print_out(one_line(f"Review needed: {interrupt.reason}"))
    calls = [
        escape_invisible(f"[calls {call.name} {compact_json(call.args)}]")
        for call in interrupt.held_tool_calls
    ]
    reasoning = [f"[reasoning] {line}" for line in interrupt.held_reasoning.splitlines()]
    items = [escape_invisible(f"[{describe(item, whole=True)}]") for item in interrupt.held_items]
    for line in (*reasoning, *interrupt.held_text.splitlines(), *items, *calls):
        print_out(f"  | {line}")


def _print_question(question: Interrupt) -> None:
    print_out(f"Question, open until {format_time(question.until)}:" if question.until else "Question:")
    for line in question.prompt.splitlines():
        print_out(f"  | {line}")
    if question.response_schema not in ({}, *({"type": name} for name in _ANSWER_FORMATS)):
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
    """Return the format of the answer. An optional type, such as `str | None`, has that of the plain type."""
    types = _types(question) - {"null"}
    return _ANSWER_FORMATS.get(types.pop(), "JSON") if len(types) == 1 else "JSON"


def _types(question: Interrupt) -> set[str]:
    schema = question.response_schema or {}
    return {str(each.get("type")) for each in schema.get("anyOf", [schema])}


def parse_answer(question: Interrupt, text: str) -> object:
    """Convert the text to the type that the question asks for. Raise `SetupError` if it cannot be."""
    form = answer_format(question)
    if "null" in _types(question) and text.strip() in ("", "null"):
        return None
    if form == "TEXT":
        return valid_text(text)
    if form == "NUMBER":
        with contextlib.suppress(SetupError):
            if type(number := parse_json(text, "", "")) in (int, float):
                return number
        raise SetupError(f"The answer is {text!r:.80}. Write a number in digits alone, as in 1200 or 0.5.")
    if form == "JSON":
        return parse_json(text, "The answer", "Write a JSON value, with double quotes around a string.")
    if (word := text.strip().lower()) not in _BOOLEANS:
        raise SetupError(f"The answer is {text!r:.80}. Answer yes or no.")
    return _BOOLEANS[word]


def with_held_response(client: Client, interrupt: Interrupt) -> Interrupt:
    """Return the interrupt with the response that it holds, which a review has only when read by itself."""
    return (
        client.get_interrupt(interrupt.execution_id, interrupt.id)
        if interrupt.kind == "review"
        else interrupt
    )


def ask(client: Client, interrupt: Interrupt, *, with_messages: bool = False) -> dict[str, Any]:
    """Print the interrupt, and prompt until the person gives a valid answer.

    `with_messages` first prints the messages before it, for a person who was not in the conversation.
    """
    interrupt = client.get_interrupt(interrupt.execution_id, interrupt.id)
    if with_messages and interrupt.messages:
        print_lines([line for message in interrupt.messages for line in message_lines(message)])
    print_interrupt(interrupt)
    while True:
        try:
            if answer := _ask_once(interrupt):
                return answer
        except SetupError as error:
            print_err(str(error))


def _ask_once(interrupt: Interrupt) -> dict[str, Any] | None:
    """Prompt once, and return the answer, or None to ask again."""
    if interrupt.kind == "question":
        return interrupt.reply(parse_answer(interrupt, input(f"Answer [{answer_format(interrupt)}]: ")))
    can_edit = interrupt.args_schema is not None
    reply = input("Approve? [y/n] " + "(or e, to edit) " * can_edit).strip().lower()
    if can_edit and reply in ("e", "edit"):
        text = input("Approve with these arguments, as JSON: ")
        return interrupt.approval(args=parse_tool_args(text, "That")) if text.strip() else None
    if reply not in ("y", "yes", "n", "no"):
        return None
    answer = interrupt.approval if reply.startswith("y") else interrupt.rejection
    if interrupt.kind == "review":
        return answer(_ask_optional("Notes for the record?"))
    return answer("" if reply.startswith("y") else _ask_optional("What should the agent be told?"))


def _ask_optional(question: str) -> str:
    return valid_text(input(f"{question} (optional) ").strip())
