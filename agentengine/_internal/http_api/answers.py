"""The answers to interrupts: their JSON Schemas, and their conversion between JSON and gRPC."""

from typing import Any

import msgspec

from agentengine.v1 import agent_service_pb2 as api

# The fields that an answer of any kind may have.
_FOR_PEOPLE: dict[str, Any] = {"note": {"type": "string"}, "on_behalf_of": {"type": "string"}}
# The fields of an answer that hold any JSON, and so are text on gRPC.
_JSON_FIELDS = {"answer": "answer_json", "args": "args_json"}

APPROVAL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "confirmed": {"type": "boolean"},
        "rejection_message": {"type": "string", "minLength": 1},
        "args": {"type": "object"},
        **_FOR_PEOPLE,
    },
    "required": ["confirmed"],
    "additionalProperties": False,
}
REVIEW_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "decision": {"enum": ["approve", "deny"]},
        "reviewer_notes": {"type": "string"},
        **_FOR_PEOPLE,
    },
    "required": ["decision"],
    "additionalProperties": False,
}


def question_schema(of_value: dict[str, Any]) -> dict[str, Any]:
    """The schema of a question's whole answer. Definitions stay at its root, where references look."""
    inner = {name: part for name, part in of_value.items() if name != "$defs"}
    return {
        "type": "object",
        "properties": {"answer": inner, **_FOR_PEOPLE},
        "required": ["answer"],
        "additionalProperties": False,
        **({"$defs": of_value["$defs"]} if "$defs" in of_value else {}),
    }


def answer_json(answer: api.Answer) -> dict[str, Any]:
    """Raises `msgspec.DecodeError` if a question's answer or edited arguments are not JSON."""
    fields = {field.name: value for field, value in answer.ListFields()}
    for name, as_text in _JSON_FIELDS.items():
        if as_text in fields:
            fields[name] = msgspec.json.decode(fields.pop(as_text))
    return fields


def answer_message(answer: dict[str, Any]) -> api.Answer:
    fields = dict(answer)
    for name, as_text in _JSON_FIELDS.items():
        if name in fields:
            fields[as_text] = msgspec.json.encode(fields.pop(name)).decode()
    return api.Answer(**fields)
