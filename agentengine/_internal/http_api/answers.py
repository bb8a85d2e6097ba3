"""The answers to interrupts: their JSON Schemas, and their conversion between JSON and gRPC."""

from typing import Any

import msgspec

from agentengine.v1 import agent_service_pb2 as api

# The fields that an answer of any kind may have.
_COMMON_FIELDS: dict[str, Any] = {"note": {"type": "string"}, "on_behalf_of": {"type": "string"}}
# The fields of an answer that hold any JSON value, and the gRPC fields that carry them as text.
_JSON_FIELDS = {"answer": "answer_json", "args": "args_json"}

APPROVAL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "confirmed": {"type": "boolean"},
        "rejection_message": {"type": "string", "minLength": 1},
        "args": {"type": "object"},
        **_COMMON_FIELDS,
    },
    "required": ["confirmed"],
    "additionalProperties": False,
}
REVIEW_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "decision": {"enum": ["approve", "deny"]},
        "reviewer_notes": {"type": "string"},
        **_COMMON_FIELDS,
    },
    "required": ["decision"],
    "additionalProperties": False,
}


def question_schema(value_schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of a question's whole answer, given the schema of its value.

    `$defs` moves to the root, because references are resolved from there.
    """
    inner = {name: part for name, part in value_schema.items() if name != "$defs"}
    return {
        "type": "object",
        "properties": {"answer": inner, **_COMMON_FIELDS},
        "required": ["answer"],
        "additionalProperties": False,
        **({"$defs": value_schema["$defs"]} if "$defs" in value_schema else {}),
    }


def answer_json(answer: api.Answer) -> dict[str, Any]:
    """Convert an answer to JSON. Raise `msgspec.DecodeError` if its value or edited arguments are invalid."""
    fields = {field.name: value for field, value in answer.ListFields()}
    for name, grpc_name in _JSON_FIELDS.items():
        if grpc_name in fields:
            fields[name] = msgspec.json.decode(fields.pop(grpc_name))
    return fields


def answer_message(answer: dict[str, Any]) -> api.Answer:
    fields = dict(answer)
    for name, grpc_name in _JSON_FIELDS.items():
        if name in fields:
            fields[grpc_name] = msgspec.json.encode(fields.pop(name)).decode()
    return api.Answer(**fields)
