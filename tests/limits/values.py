"""Values of an exact size, for the rows of `table.py`."""

import json

from google.protobuf import struct_pb2

from agentengine.v1 import agent_service_pb2 as api


def lists(size):
    """JSON of this many bytes, of the kind that grows most when it is parsed."""
    count, rest = divmod(size - len('{"a":[[]]}'), 3)
    return b'{"a%s":[%s[]]}' % (b"a" * rest, b"[]," * count)


def context_of(item, size):
    """An encoded request whose context is a list of this item, and takes this many bytes as JSON."""
    count, rest = divmod(size - len('{"a":[]}') + 1, len(json.dumps(item)) + 1)
    (one := struct_pb2.ListValue()).append(item)
    entry = field(1, b"a" * (rest + 1)) + field(2, field(6, one.SerializeToString() * count))
    return field(api.InvokeRequest.CONTEXT_FIELD_NUMBER, field(1, entry))


def field(number, value):
    length, varint = len(value), b""
    while length > 127:
        length, varint = length >> 7, varint + bytes([length & 127 | 128])
    return bytes([number << 3 | 2]) + varint + bytes([length]) + value


def deep(levels):
    return b'{"a":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"


def file_part(size):
    part = {"type": "input_file", "file_data": ""}
    return part | {"file_data": "A" * (size - len(json.dumps([part], separators=",:")))}


def policies(size):
    guardrail = {"name": "a", "action": "block", "config": {"match_patterns": [{"value": "a"}]}}
    return {"guardrails": [guardrail | {"description": "x" * size}]}


def patterns(count):
    """In guardrails that are each within the limit."""
    values = [{"value": rf"\bsecret{number}\d+"} for number in range(count)]
    return {
        "guardrails": [
            {
                "name": f"g{start}",
                "action": "block",
                "config": {"match_patterns": values[start : start + 500]},
            }
            for start in range(0, count, 500)
        ]
    }
