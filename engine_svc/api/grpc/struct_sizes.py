"""Measures an encoded `google.protobuf.Struct` as JSON, in a tenth of the time that converting it takes.

Protobuf parses concatenated messages as one message. So all the values at one depth are parsed together, as a
type that has a repeated field for each kind of value, and Python never loops over them.
"""

import io
from collections.abc import Iterable
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _message_types(**types: dict[str, Any]) -> list[Any]:
    """Build protobuf message classes from the names and types of their fields.

    Fields are numbered from 1. A scalar field is repeated. A field that names a message type is singular, so
    protobuf merges its occurrences.
    """
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto")
    for name, fields in types.items():
        add = file.message_type.add(name=name).field.add
        for number, (field, kind) in enumerate(fields.items(), 1):
            if isinstance(kind, str):
                add(name=field, number=number, type_name=kind, label=_Field.LABEL_OPTIONAL)
            else:
                add(name=field, number=number, type=kind, label=_Field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in types]


_Objects, _Lists, *_ = _message_types(
    Objects={"entries": "Entries"},
    Lists={"items": "Values"},
    Entries={"keys": _Field.TYPE_BYTES, "values": "Values"},
    Values={
        "nulls": _Field.TYPE_INT32,
        "numbers": _Field.TYPE_DOUBLE,
        "strings": _Field.TYPE_BYTES,
        "booleans": _Field.TYPE_BOOL,
        "objects": _Field.TYPE_BYTES,
        "lists": _Field.TYPE_BYTES,
    },
)
# Protobuf itself rejects a Struct that is nested more deeply.
_MAX_DEPTH = 50


def least_json_size(struct: bytes, limit: int) -> int:
    """Return a lower bound for the Struct's size as JSON, without counting escapes.

    Measuring ends as soon as the size is over `limit`. A malformed Struct raises `DecodeError`.
    """
    # Try two cheap bounds first. Every item and key begins with the byte 0x0A, and JSON needs at least two
    # bytes wherever that byte occurs. And nothing shrinks more than a digit with its comma, which goes from
    # 11 bytes to 2.
    if (size := max(2 * struct.count(b"\x0a"), len(struct) * 2 // 11)) > limit:
        return size
    size, objects, lists = 2, [struct], list[bytes]()
    for _ in range(_MAX_DEPTH):
        if size > limit or not (objects or lists):
            break
        entries, values = (
            _Objects.FromString(_joined(objects)).entries,
            _Lists.FromString(_joined(lists)).items,
        )
        values.MergeFrom(entries.values)
        members = sum(len(column) for _, column in values.ListFields())
        commas = members - sum(1 for each in (objects, lists) for _ in filter(None, each))
        objects, lists = values.objects, values.lists
        size += commas + 3 * len(entries.keys) + len(_joined(entries.keys)) + _scalars_size(values)
        size += 2 * (len(objects) + len(lists))
    return size


def _joined(column: Iterable[bytes]) -> bytes:
    """Concatenate the pieces. `bytes.join` would take 80 bytes of memory for each of them."""
    joined = io.BytesIO()
    joined.writelines(column)
    return joined.getvalue()


def _scalars_size(values: Any) -> int:
    numbers = msgspec.json.encode(list(values.numbers))[1:-1] + b"," if values.numbers else b""
    # A whole number is written without its ".0".
    digits = len(numbers) - len(values.numbers) - 2 * numbers.count(b".0,")
    strings = 2 * len(values.strings) + len(_joined(values.strings))
    words: int = 4 * (len(values.nulls) + len(values.booleans)) + values.booleans[:].count(False)
    return digits + strings + words
