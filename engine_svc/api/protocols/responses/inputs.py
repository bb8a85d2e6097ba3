"""Reads the `input` of a request for a response: the conversation so far, and then what is new."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from agentengine._internal import items
from agentengine._internal.items import Item
from engine_svc.api.protocols.history import history_message
from engine_svc.api.protocols.openai_errors import refused
from engine_svc.api.protocols.openai_requests import APPS_TOOLS
from engine_svc.api.protocols.replies import converted
from engine_svc.api.protocols.responses import ids
from engine_svc.api.protocols.responses.ids import ItemId
from engine_svc.operations import imported_items, session_import
from engine_svc.validation import invalid

_ANSWER = "mcp_approval_response"
_REFERENCE = "item_reference"
# No model can be given these again: it has no such server, or the reasoning is another model's.
_NOT_IMPORTED = {_ANSWER, _REFERENCE, "mcp_approval_request", "mcp_call", "mcp_list_tools", "reasoning"}
_INSTRUCTIONS = ("system", "developer")
_ROLES = ("user", "assistant", *_INSTRUCTIONS)
_ENDING = "End it with the user's message, or with an mcp_approval_response."

_MIXED = "input has a user's message among its approvals. Send the answers alone, and then the message."


class _Head(Struct):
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


class _Answer(Struct):
    approval_request_id: str
    approve: bool
    reason: str | None = None


class _Entry(NamedTuple):
    """One item of the input."""

    where: str
    # A message's role, or any other item's type.
    kind: str
    # Set if this engine gave out the item, or the request for approval that it answers.
    own: ItemId | None
    given: Item


@dataclass
class Input:
    # The text of `instructions`, and of the system and developer messages that the input begins with.
    instructions: list[str]
    history: list[Item] = field(default_factory=list)
    # The exchange that it follows, if it names one.
    previous: str = ""
    # Whether `history` has the whole conversation, so that it can do without that exchange.
    is_whole: bool = False
    # Why `history` cannot be imported, if it has only references to some answers.
    import_error: str = ""
    content: list[Item] = field(default_factory=list)
    answers: dict[str, object] | None = None
    # By interrupt, the id under which the client knows each request that it answers.
    approval_ids: dict[str, str] = field(default_factory=dict)


def read(given: str | list[Item], instructions: str | None, previous_response_id: str | None) -> Input:
    listed: list[Item] = [{"role": "user", "content": given}] if isinstance(given, str) else given
    session_import.check_count(len(listed), "input")
    entries = [_entry(f"input[{index}]", item) for index, item in enumerate(listed)]
    if instructions:
        entries.insert(0, _entry("instructions", {"role": "system", "content": instructions}))
    leading = list(takewhile(lambda each: each.kind in _INSTRUCTIONS, entries))
    found = Input([items.text(items.user_message(_parts(each))) for each in leading])
    if not entries:
        raise invalid(f"input is empty. {_ENDING}")
    if entries[-1].kind == _ANSWER:
        _read_answers(found, entries)
    elif entries[-1].kind == "user":
        _read_message(found, entries, len(leading), ids.exchange_of(previous_response_id or ""))
    elif items.is_result(entries[-1].given):
        raise refused(f"{entries[-1].where}, a {entries[-1].kind},", APPS_TOOLS)
    else:
        raise invalid(f"input ends with a {entries[-1].kind[:40]!r} item. {_ENDING}")
    return found


def _entry(where: str, item: Item) -> _Entry:
    head = converted(item, _Head, where)
    kind = head.type or ("message" if head.role or not head.id else _REFERENCE)
    if kind == "message":
        kind = converted(item, _Message, where).role
    elif kind in _ROLES:
        raise invalid(f"{where} has the type {kind}. Give that as the role of a message.")
    own = ids.parse_item(head.approval_request_id if kind == _ANSWER else head.id)
    return _Entry(where, kind, own, item)


def _read_answers(found: Input, entries: list[_Entry]) -> None:
    """Those to the last response's requests. Any before them were sent in earlier requests too."""
    if not entries[-1].own:
        raise invalid(f"{entries[-1].where} answers no request of this engine's. Check approval_request_id.")
    found.previous, found.answers = entries[-1].own.exchange_id, {}
    last = _run_at_end(entries, is_users=False)
    if any(each.own and each.own.exchange_id == found.previous for each in entries[: -len(last)]):
        raise invalid(_MIXED)
    for entry in last:
        if entry.kind == _ANSWER and entry.own and entry.own.exchange_id == found.previous:
            answer, key = converted(entry.given, _Answer, entry.where), entry.own.interrupt_id
            if key in found.answers:
                raise invalid(f"input answers {answer.approval_request_id} twice. Answer each request once.")
            # The model is told why a call was rejected. The reason for an approval is only for people.
            reason = {"note" if answer.approve else "rejection_message": answer.reason}
            found.answers[key] = {
                "confirmed": answer.approve,
                **(reason if (answer.reason or "").strip() else {}),
            }
            found.approval_ids[key] = answer.approval_request_id


def _read_message(found: Input, entries: list[_Entry], leading: int, named: str) -> None:
    new = _run_at_end(entries[leading:], is_users=True)
    before = entries[leading : -len(new)]
    answer = _run_at_end(before, is_users=False)
    last_own = next((each.own.exchange_id for each in reversed(answer) if each.own), "")
    found.previous = named or last_own
    if found.previous:
        # The engine has this conversation, so whatever else the client adds to it would be lost.
        for entry in answer if last_own else before:
            if entry.kind == _ANSWER and entry.own and entry.own.exchange_id == named:
                raise invalid(_MIXED)
            is_echo = entry.own or (last_own and entry.kind in ("assistant", _REFERENCE))
            if not is_echo:
                reason = "only a user's message can be added to the conversation of an earlier response"
                raise refused(f"{entry.where}, a {entry.kind[:40]!r} item,", reason)
    else:
        new = new[-1:]
        references = [each for each in before if each.kind == _REFERENCE]
        if unknown := next((each for each in references if not each.own), None):
            raise invalid(f"{unknown.where} refers to an item that this engine lacks. Give the item itself.")
        if references:
            found.import_error = (
                f"{references[0].where} is a reference, and the conversation after it is not one that this "
                "engine has. Give the item itself, as the Vercel AI SDK does with store: false."
            )
    earlier = entries[: -len(new)]
    found.history = [item for each in earlier for item in _imported(each)]
    found.is_whole = not named and all(each.kind != _REFERENCE for each in earlier)
    for parts in map(_parts, new):
        # They become one message, whose text a workflow and the history get in one piece.
        if found.content and parts and parts[0]["type"] == "input_text":
            parts[0]["text"] = f"\n\n{parts[0]['text']}"
        found.content += parts
    if not found.content:
        raise invalid(f"{new[-1].where} is empty. Give the user's message.")


def _run_at_end(entries: list[_Entry], *, is_users: bool) -> list[_Entry]:
    """The last entries that are all the user's messages, or none of which is."""
    return list(takewhile(lambda each: (each.kind == "user") == is_users, reversed(entries)))[::-1]


def _imported(entry: _Entry) -> list[Item]:
    """Nothing for an empty message, or for an item that no model can be given again."""
    if entry.kind in _ROLES:
        parts = _parts(entry)
        return [history_message(entry.kind, parts)] if parts else []
    if entry.own or entry.kind in _NOT_IMPORTED:
        return []
    imported_items.check(entry.where, entry.given)
    return [entry.given]


def _parts(message: _Entry) -> list[Item]:
    """Empty text is left out, since a form sends that with an image."""
    content = message.given["content"]
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    read_parts = (_part(f"{message.where}.content[{index}]", each) for index, each in enumerate(parts))
    return [part for part in read_parts if part.get("text") != ""]


def _part(where: str, given: Item) -> Item:
    part = converted(given, _Part, where)
    if part.type in ("input_text", "output_text", "refusal"):
        return {"type": "input_text", "text": part.text or part.refusal}
    if part.type in ("input_image", "input_file"):
        return {name: value for name, value in given.items() if value is not None}
    raise refused(f"{where}, of the type {part.type[:40]!r},", "an app takes text, images and files")
