"""Reads and parses a request's query and JSON body.

Each value of the body is measured first, because parsing can make it 20 times as large.
"""

import functools

import msgspec
from starlette.requests import Request

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.json_values import Text
from engine_svc.api import field_names
from engine_svc.api.http.request_specs import RequestSpec, single_value
from engine_svc.api.limits import estimate_parsed_bytes, max_request_bytes, request_deadline
from engine_svc.operations.admission import Hold
from engine_svc.operations.control import content
from engine_svc.operations.conversations.session_import import check_items_text
from engine_svc.validation import check_least_size, invalid

# A body is parsed as it came if it has at most this many bytes outside the values that were measured.
_MAX_UNMEASURED_BYTES = 4096
# Warnings list the unknown fields of a body only if those take at most this many bytes.
_MAX_LISTED_BYTES = 64 * 1024
_NULL = msgspec.Raw(b"null")


def read_query(request: Request, struct_type: type[msgspec.Struct]) -> msgspec.Struct:
    """Parse the query parameters into a struct. An empty parameter counts as absent."""
    parameters = {
        name: single_value(
            name,
            *(value for each in field_names.spellings(name) for value in request.query_params.getlist(each)),
        )
        for name in struct_type.__struct_fields__
    }
    try:
        return msgspec.convert(
            {name: value for name, value in parameters.items() if value}, struct_type, strict=False
        )
    except msgspec.ValidationError as error:
        raise invalid(f"The query cannot be read: {error}. Correct that parameter.") from None


async def read_body(
    request: Request, spec: RequestSpec, hold: Hold, settings: EngineSettings
) -> tuple[object, list[str]]:
    """Return the parsed body, and the warnings for its unknown fields. An empty body counts as `{}`."""
    warnings: list[str] = []
    body: Text = await _receive(request, hold, settings) or b"{}"
    try:
        if isinstance(spec.body, type) and issubclass(spec.body, msgspec.Struct):
            body, warnings = _known_fields(body, spec.body, settings)
        else:
            spec.check_size(body, settings)
        hold(estimate_parsed_bytes(body, settings))
        return json_values.parse(body, spec.body, settings.max_json_depth), warnings
    except (json_values.TooDeepError, RecursionError):
        problem = json_values.TooDeepError(settings.max_json_depth)
        raise RequestError(RequestCode.TOO_LARGE, f"The body cannot be used: {problem}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid(f"The body cannot be read: {error}. Send a JSON object in UTF-8.") from None


async def _receive(request: Request, hold: Hold, settings: EngineSettings) -> bytearray:
    limit = max_request_bytes(settings)
    body = bytearray()
    size = int(request.headers.get("content-length", 0))
    if size <= limit:
        # Check that the whole body would fit now, but reserve only what has arrived. That way a client that
        # stalls takes no memory from the others.
        hold(size)
        hold(0)
        async with request_deadline(settings):
            async for chunk in request.stream():
                body += chunk
                if (size := max(size, len(body))) > limit:
                    break
                hold(len(body))
    if size > limit:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"The request is {size:,} bytes, and the limit is {settings.max_message_bytes:,}, or "
            f"{settings.max_content_bytes:,} with images and files. "
            "Make it smaller, or raise --max-message-bytes or --max-content-bytes.",
        )
    return body


def _known_fields(
    body: Text, struct_type: type[msgspec.Struct], settings: EngineSettings
) -> tuple[Text, list[str]]:
    """Check the size of each known field. Return the JSON to parse, and the warnings for unknown fields.

    If the body has much besides the measured values, or a camelCase name, it is encoded again from those
    values. A field that is repeated would otherwise be parsed without having been measured.
    """
    try:
        fields, unknown_field_error = (
            msgspec.json.decode(body, type=_raw_struct(struct_type, strict=True)),
            "",
        )
    except msgspec.ValidationError as error:
        fields, unknown_field_error = (
            msgspec.json.decode(body, type=_raw_struct(struct_type, strict=False)),
            str(error)[:200],
        )
    present = {name: value for name, value in msgspec.structs.asdict(fields).items() if value}
    known: dict[str, msgspec.Raw] = {}
    for name in struct_type.__struct_fields__:
        values = [present[spelling] for spelling in field_names.spellings(name) if spelling in present]
        for value in values:
            _check_size(name, memoryview(value), settings)
        if len(values) > 1:
            values = [each for each in values if each != _NULL]
            if values and msgspec.json.decode(values[0]) != msgspec.json.decode(values[-1]):
                raise field_names.conflicting_spellings_error(name)
        if values:
            known[name] = values[0]
    other_bytes = len(body) - sum(map(len, present.values()))
    can_parse_as_is = other_bytes <= _MAX_UNMEASURED_BYTES and present.keys() == known.keys()
    warnings = _warnings(body, struct_type, other_bytes, unknown_field_error) if unknown_field_error else []
    return body if can_parse_as_is else msgspec.json.encode(known), warnings


def _check_size(name: str, value: Text, settings: EngineSettings) -> None:
    if name == "content":
        content.check_text(value, settings)
    elif name == "items":
        check_items_text(value, settings)
    else:
        check_least_size(name, value, settings)


def _warnings(
    body: Text, struct_type: type[msgspec.Struct], unknown_bytes: int, unknown_field_error: str
) -> list[str]:
    """Return the warnings for a body's unknown fields.

    If there may be very many of them, only the first is named. Its name is taken from msgspec's error.
    """
    if unknown_bytes <= _MAX_LISTED_BYTES:
        names = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        return field_names.warnings("field", names, struct_type.__struct_fields__)
    return field_names.warnings(
        "field", [unknown_field_error.partition("`")[2].removesuffix("`")], (), has_more=True
    )


@functools.cache
def _raw_struct(struct_type: type[msgspec.Struct], *, strict: bool) -> type[msgspec.Struct]:
    """Return a struct type that has both spellings of each field, and leaves their values unparsed."""
    names = (spelling for name in struct_type.__struct_fields__ for spelling in field_names.spellings(name))
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in names]
    return msgspec.defstruct(struct_type.__name__, fields, forbid_unknown_fields=strict)
