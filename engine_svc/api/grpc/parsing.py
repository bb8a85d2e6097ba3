"""Parses a gRPC request. Its fields are measured first, because parsing can make it 20 times as large."""

import contextlib
import itertools
from collections.abc import Iterator

from google.protobuf.message import DecodeError, Message

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.policy_service_pb2 import PolicySet
from engine_svc.api.grpc.struct_sizes import least_json_size
from engine_svc.api.limits import estimate_parsed_bytes
from engine_svc.operations.admission import Hold
from engine_svc.validation import check_policies_size, check_size, invalid, too_large_unparsed

# Each part of a message and each answer is one field. No valid request comes near this.
MAX_FIELDS = 30_000

_VARINT, _LENGTH_DELIMITED = 0, 2
# The size of a fixed-size value, by its wire type.
_FIXED_BYTES = {1: 8, 5: 4}
# The text fields that `--max-message-bytes` limits, and what an error calls each of them.
_TEXT_FIELD_LABELS: dict[tuple[type[Message], int], str] = {
    (api.InvokeRequest, api.InvokeRequest.MESSAGE_FIELD_NUMBER): "The message",
    (api.InvokeRequest, api.InvokeRequest.INPUT_JSON_FIELD_NUMBER): "input_json",
    (api.SendSignalRequest, api.SendSignalRequest.DATA_JSON_FIELD_NUMBER): "data_json",
}
_CONTEXT_TAG = api.InvokeRequest.CONTEXT_FIELD_NUMBER << 3 | _LENGTH_DELIMITED


def parse_request(
    encoded: object, message_type: type[Message], hold: Hold, settings: EngineSettings
) -> Message:
    """Check the sizes in a request, reserve memory for it with `hold`, and parse it.

    `encoded` is the result of reading the call, which is not `bytes` if the client sent no message.
    """
    if isinstance(encoded, bytes):
        with contextlib.suppress(DecodeError, IndexError):
            _check_sizes(encoded, message_type, settings)
            hold(estimate_parsed_bytes(encoded, settings))
            return message_type.FromString(encoded)
    raise invalid(
        f"The request cannot be read as {message_type.DESCRIPTOR.full_name}. "
        "Send one such message, with its text in UTF-8 and nested at most 100 messages deep."
    )


def _check_sizes(encoded: bytes, message_type: type[Message], settings: EngineSettings) -> None:
    if message_type is PolicySet:
        check_policies_size(len(encoded))
    fields = list(itertools.islice(_top_level_fields(encoded), MAX_FIELDS + 1))
    if len(fields) > MAX_FIELDS:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"The request has more than {MAX_FIELDS:,} fields, parts and answers. Send fewer.",
        )
    for tag, start, end in fields:
        if end - start > settings.max_message_bytes and (
            label := _TEXT_FIELD_LABELS.get((message_type, tag >> 3))
        ):
            check_size(label, end - start, settings)
    if message_type is api.InvokeRequest:
        # Protobuf merges a field that is given several times, so all occurrences are measured together.
        view, limit = memoryview(encoded), settings.max_message_bytes
        context = b"".join(view[start:end] for tag, start, end in fields if tag == _CONTEXT_TAG)
        if context and (size := least_json_size(context, limit)) > limit:
            raise too_large_unparsed("context", size, settings)


def _top_level_fields(encoded: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the tag of each top-level field, and the offsets at which its value starts and ends."""
    position = 0
    while position < len(encoded):
        tag, start = _read_varint(encoded, position)
        if (wire_type := tag & 7) == _LENGTH_DELIMITED:
            length, start = _read_varint(encoded, start)
            position = start + length
        elif wire_type == _VARINT:
            _, position = _read_varint(encoded, start)
        else:
            position = start + _FIXED_BYTES.get(wire_type, 0)
        if position > len(encoded):
            raise DecodeError
        yield tag, start, position


def _read_varint(encoded: bytes, position: int) -> tuple[int, int]:
    """Return the varint at this position, and the position after it."""
    number = 0
    for index in range(10):
        byte = encoded[position + index]
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise DecodeError
