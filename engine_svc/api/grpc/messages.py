"""Parses a gRPC request. Its fields are measured first, since parsing can make it 20 times as large."""

import contextlib
import itertools
from collections.abc import Iterator

from google.protobuf.message import DecodeError, Message

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.policy_service_pb2 import PolicySet
from engine_svc.api.errors import parsed_bytes
from engine_svc.api.grpc.struct_sizes import least_json_size
from engine_svc.operations.admission import Hold
from engine_svc.validation import check_policies_size, check_size, invalid, too_large_unparsed

# Each part of a message and each answer is one field. No valid request comes near this.
MAX_FIELDS = 30_000

_VARINT, _LENGTH_DELIMITED = 0, 2
# By wire type, the bytes of a value whose size is fixed.
_FIXED_BYTES = {1: 8, 5: 4}
# What the error calls each field of text that `--max-message-bytes` limits.
_TEXTS: dict[tuple[type[Message], int], str] = {
    (api.InvokeRequest, api.InvokeRequest.MESSAGE_FIELD_NUMBER): "The message",
    (api.InvokeRequest, api.InvokeRequest.INPUT_JSON_FIELD_NUMBER): "input_json",
    (api.SendSignalRequest, api.SendSignalRequest.DATA_JSON_FIELD_NUMBER): "data_json",
}
_CONTEXT_TAG = api.InvokeRequest.CONTEXT_FIELD_NUMBER << 3 | _LENGTH_DELIMITED


def parse(encoded: object, kind: type[Message], hold: Hold, settings: EngineSettings) -> Message:
    """`encoded` is what reading the call gave, which is no bytes if the client sent no message."""
    if isinstance(encoded, bytes):
        with contextlib.suppress(DecodeError, IndexError):
            _check_sizes(encoded, kind, settings)
            hold(parsed_bytes(encoded, settings))
            return kind.FromString(encoded)
    raise invalid(
        f"The request cannot be read as {kind.DESCRIPTOR.full_name}. "
        "Send one such message, with its text in UTF-8 and nested at most 100 messages deep."
    )


def _check_sizes(encoded: bytes, kind: type[Message], settings: EngineSettings) -> None:
    if kind is PolicySet:
        check_policies_size(len(encoded))
    fields = list(itertools.islice(_fields(encoded), MAX_FIELDS + 1))
    if len(fields) > MAX_FIELDS:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"The request has more than {MAX_FIELDS:,} fields, parts and answers. Send fewer.",
        )
    for tag, start, end in fields:
        if end - start > settings.max_message_bytes and (what := _TEXTS.get((kind, tag >> 3))):
            check_size(what, end - start, settings)
    if kind is api.InvokeRequest:
        # Protobuf merges a field that is given several times.
        whole, limit = memoryview(encoded), settings.max_message_bytes
        context = b"".join(whole[start:end] for tag, start, end in fields if tag == _CONTEXT_TAG)
        if context and (size := least_json_size(context, limit)) > limit:
            raise too_large_unparsed("context", size, settings)


def _fields(encoded: bytes) -> Iterator[tuple[int, int, int]]:
    """The tag of each top-level field, and where its value starts and ends."""
    position = 0
    while position < len(encoded):
        tag, start = _varint(encoded, position)
        if (wire_type := tag & 7) == _LENGTH_DELIMITED:
            length, start = _varint(encoded, start)
            position = start + length
        elif wire_type == _VARINT:
            _, position = _varint(encoded, start)
        else:
            position = start + _FIXED_BYTES.get(wire_type, 0)
        if position > len(encoded):
            raise DecodeError
        yield tag, start, position


def _varint(encoded: bytes, position: int) -> tuple[int, int]:
    """The number at this position, and the position after it."""
    number = 0
    for index in range(10):
        byte = encoded[position + index]
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise DecodeError
