"""Parses the `input` of a request for a response into the earlier conversation and what is new."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from agentengine._internal import items
from agentengine._internal.items import Item
from engine_svc.api.protocols.history import history_message
from engine_svc.api.protocols.openai_errors import unsupported_error
from engine_svc.api.protocols.openai_requests import APP_OWNS_TOOLS, convert_json
from engine_svc.api.protocols.responses import ids
from engine_svc.api.protocols.responses.ids import ItemId
from engine_svc.operations.conversations import imported_items, session_import
from engine_svc.validation import invalid

_APPROVAL_RESPONSE = "mcp_approval_response"
_REFERENCE = "item_reference"
# These items cannot be given to a model again. It has no such MCP server, and the reasoning is that of
# another model.
_NOT_IMPORTED = {
    _APPROVAL_RESPONSE,
    _REFERENCE,
    "mcp_approval_request",
    "mcp_call",
    "mcp_list_tools",
    "reasoning",
}
_INSTRUCTION_ROLES = ("system", "developer")
_ROLES = ("user", "assistant", *_INSTRUCTION_ROLES)
_HOW_TO_END = "End it with the user's message, or with an mcp_approval_response."

_MESSAGE_AMONG_APPROVALS = (
    "input has a user's message among its approvals. Send the answers alone, and then the message."
)


class _ItemHeader(Struct):
    type: str | None = None
    role: str | None = None
    id: str | None = None
    approval_request_id: str | None = None


class _Message(Struct):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[dict[str, Any]]


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""


class _ApprovalResponse(Struct):
    approval_request_id: str
    approve: bool
    reason: str | None = None


class _Entry(NamedTuple):
    """One item of the input."""

    where: str
    # A message's role, or any other item's type.
    kind: str
    # This is set if this engine issued the item, or the approval request that the item answers.
    own_id: ItemId | None
    item: Item


@dataclass
class ParsedInput:
    """A request's input: its history, and either a new message (`content`) or `answers` to approvals."""

    # The text of `instructions`, and of the system and developer messages that the input begins with.
    instructions: list[str]
    history: list[Item] = field(default_factory=list)
    # The id of the exchange that the request follows, if it names one.
    previous: str = ""
    # Whether `history` has the whole conversation, so that the request can do without that exchange.
    has_full_history: bool = False
    # Why `history` cannot be imported. This is set if it has only references to some of its answers.
    import_error: str = ""
    content: list[Item] = field(default_factory=list)
    answers: dict[str, object] | None = None
    # For each interrupt that the request answers, the id under which the client knows its approval request.
    approval_ids: dict[str, str] = field(default_factory=dict)


def parse_input(
    raw_input: str | list[Item], instructions: str | None, previous_response_id: str | None
) -> ParsedInput:
    input_items: list[Item] = (
        [{"role": "user", "content": raw_input}] if isinstance(raw_input, str) else raw_input
    )
    session_import.check_count(len(input_items), "input")
    entries = [_entry(f"input[{index}]", item) for index, item in enumerate(input_items)]
    if instructions:
        entries.insert(0, _entry("instructions", {"role": "system", "content": instructions}))
    leading = list(takewhile(lambda each: each.kind in _INSTRUCTION_ROLES, entries))
    parsed = ParsedInput([items.text(items.user_message(_parts(each))) for each in leading])
    if not entries:
        raise invalid(f"input is empty. {_HOW_TO_END}")
    if entries[-1].kind == _APPROVAL_RESPONSE:
        _read_answers(parsed, entries)
    elif entries[-1].kind == "user":
        _read_message(parsed, entries, len(leading), ids.exchange_id_of(previous_response_id or ""))
    elif items.is_result(entries[-1].item):
        raise unsupported_error(f"{entries[-1].where}, a {entries[-1].kind},", APP_OWNS_TOOLS)
    else:
        raise invalid(f"input ends with a {entries[-1].kind[:40]!r} item. {_HOW_TO_END}")
    return parsed


def _entry(where: str, item: Item) -> _Entry:
    header = convert_json(item, _ItemHeader, where)
    kind = header.type or ("message" if header.role or not header.id else _REFERENCE)
    if kind == "message":
        kind = convert_json(item, _Message, where).role
    elif kind in _ROLES:
        raise invalid(f"{where} has the type {kind}. Give that as the role of a message.")
    own_id = ids.parse_item_id(header.approval_request_id if kind == _APPROVAL_RESPONSE else header.id)
    return _Entry(where, kind, own_id, item)


def _read_answers(parsed: ParsedInput, entries: list[_Entry]) -> None:
    """Add the answers to the last response's approval requests to `parsed`.

    Answers to earlier responses are skipped, because earlier requests have already sent them.
    """
    if not entries[-1].own_id:
        raise invalid(f"{entries[-1].where} answers no request of this engine's. Check approval_request_id.")
    parsed.previous, parsed.answers = entries[-1].own_id.exchange_id, {}
    last = _trailing_entries(entries, from_user=False)
    if any(each.own_id and each.own_id.exchange_id == parsed.previous for each in entries[: -len(last)]):
        raise invalid(_MESSAGE_AMONG_APPROVALS)
    for entry in last:
        if entry.kind == _APPROVAL_RESPONSE and entry.own_id and entry.own_id.exchange_id == parsed.previous:
            answer, key = convert_json(entry.item, _ApprovalResponse, entry.where), entry.own_id.interrupt_id
            if key in parsed.answers:
                raise invalid(f"input answers {answer.approval_request_id} twice. Answer each request once.")
            # The model is told why a call was rejected. The reason for an approval is only for people.
            reason = {"note" if answer.approve else "rejection_message": answer.reason}
            parsed.answers[key] = {
                "confirmed": answer.approve,
                **(reason if (answer.reason or "").strip() else {}),
            }
            parsed.approval_ids[key] = answer.approval_request_id


def _read_message(parsed: ParsedInput, entries: list[_Entry], leading: int, named_exchange: str) -> None:
    """Add the user's new message, and the history before it, to `parsed`.

    `leading` is the number of instructions at the start of `entries`. `named_exchange` comes from
    `previous_response_id`.
    """
    new = _trailing_entries(entries[leading:], from_user=True)
    before = entries[leading : -len(new)]
    answer = _trailing_entries(before, from_user=False)
    echoed_exchange = next((each.own_id.exchange_id for each in reversed(answer) if each.own_id), "")
    parsed.previous = named_exchange or echoed_exchange
    if parsed.previous:
        # The engine has this conversation, so whatever else the client adds to it would be lost.
        for entry in answer if echoed_exchange else before:
            if (
                entry.kind == _APPROVAL_RESPONSE
                and entry.own_id
                and entry.own_id.exchange_id == named_exchange
            ):
                raise invalid(_MESSAGE_AMONG_APPROVALS)
            is_echo = entry.own_id or (echoed_exchange and entry.kind in ("assistant", _REFERENCE))
            if not is_echo:
                reason = "only a user's message can be added to the conversation of an earlier response"
                raise unsupported_error(f"{entry.where}, a {entry.kind[:40]!r} item,", reason)
    else:
        new = new[-1:]
        references = [each for each in before if each.kind == _REFERENCE]
        if unknown := next((each for each in references if not each.own_id), None):
            raise invalid(f"{unknown.where} refers to an item that this engine lacks. Give the item itself.")
        if references:
            parsed.import_error = (
                f"{references[0].where} is a reference, and the conversation after it is not one that this "
                "engine has. Give the item itself, as the Vercel AI SDK does with store: false."
            )
    earlier = entries[: -len(new)]
    parsed.history = [item for each in earlier for item in _history_items(each)]
    parsed.has_full_history = not named_exchange and all(each.kind != _REFERENCE for each in earlier)
    for parts in map(_parts, new):
        # Consecutive user messages become one message. A workflow and the history get its text in one piece,
        # so a blank line separates them.
        if parsed.content and parts and parts[0]["type"] == "input_text":
            parts[0]["text"] = f"\n\n{parts[0]['text']}"
        parsed.content += parts
    if not parsed.content:
        raise invalid(f"{new[-1].where} is empty. Give the user's message.")


def _trailing_entries(entries: list[_Entry], *, from_user: bool) -> list[_Entry]:
    """Return the consecutive entries at the end that are user messages, or else that are not."""
    return list(takewhile(lambda each: (each.kind == "user") == from_user, reversed(entries)))[::-1]


def _history_items(entry: _Entry) -> list[Item]:
    """Return the item to import for an entry.

    There is none for an empty message, or for an item that cannot be given to a model again.
    """
    if entry.kind in _ROLES:
        parts = _parts(entry)
        return [history_message(entry.kind, parts)] if parts else []
    if entry.own_id or entry.kind in _NOT_IMPORTED:
        return []
    imported_items.check(entry.where, entry.item)
    return [entry.item]


def _parts(message: _Entry) -> list[Item]:
    """Return a message's content parts.

    Empty text is left out, because a chat form sends it with an image.
    """
    content = message.item["content"]
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    converted = (_part(f"{message.where}.content[{index}]", each) for index, each in enumerate(parts))
    return [part for part in converted if part.get("text") != ""]


def _part(where: str, raw_part: Item) -> Item:
    part = convert_json(raw_part, _Part, where)
    if part.type in ("input_text", "output_text", "refusal"):
        return {"type": "input_text", "text": part.text or part.refusal}
    if part.type in ("input_image", "input_file"):
        return {name: value for name, value in raw_part.items() if value is not None}
    raise unsupported_error(
        f"{where}, of the type {part.type[:40]!r},", "an app takes text, images and files"
    )
