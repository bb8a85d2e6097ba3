"""Reads and parses a JSON body. Each value is measured first, since parsing can make it 20 times as large."""

import functools

import msgspec
from starlette.requests import Request

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.json_values import Text
from engine_svc.api import field_names
from engine_svc.api.errors import arriving_in_time, max_request_bytes, parsed_bytes
from engine_svc.api.http.requests import Reading
from engine_svc.operations import content
from engine_svc.operations.admission import Hold
from engine_svc.operations.session_import import check_items_text
from engine_svc.validation import check_least_size, invalid

_MAX_UNMEASURED_BYTES = 4096
_MAX_NAMED_BYTES = 64 * 1024
_NULL = msgspec.Raw(b"null")


async def read_body(
    request: Request, reading: Reading, hold: Hold, settings: EngineSettings
) -> tuple[object, list[str]]:
    """The body, and the warnings for its unknown fields. An empty one counts as `{}`."""
    warnings: list[str] = []
    body: Text = await _receive(request, hold, settings) or b"{}"
    try:
        if isinstance(reading.body, type) and issubclass(reading.body, msgspec.Struct):
            body, warnings = _known_fields(body, reading.body, settings)
        else:
            reading.check_size(body, settings)
        hold(parsed_bytes(body, settings))
        return json_values.parse(body, reading.body, settings.max_json_depth), warnings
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
        # It must fit now, but it holds only what has arrived. So a client that stalls keeps nobody out.
        hold(size)
        hold(0)
        async with arriving_in_time(settings):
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
    body: Text, shape: type[msgspec.Struct], settings: EngineSettings
) -> tuple[Text, list[str]]:
    """Measures each field. Gives a body that has little else, since a repeated field would be parsed too,
    and the warnings for the rest."""
    try:
        fields, fault = msgspec.json.decode(body, type=_unparsed(shape, strict=True)), ""
    except msgspec.ValidationError as error:
        fields, fault = msgspec.json.decode(body, type=_unparsed(shape, strict=False)), str(error)[:200]
    given = {name: value for name, value in msgspec.structs.asdict(fields).items() if value}
    known: dict[str, msgspec.Raw] = {}
    for name in shape.__struct_fields__:
        values = [given[spelling] for spelling in field_names.spellings(name) if spelling in given]
        for value in values:
            _check_size(name, memoryview(value), settings)
        if len(values) > 1:
            values = [each for each in values if each != _NULL]
            if values and msgspec.json.decode(values[0]) != msgspec.json.decode(values[-1]):
                raise field_names.given_twice(name)
        if values:
            known[name] = values[0]
    rest = len(body) - sum(map(len, given.values()))
    is_usable = rest <= _MAX_UNMEASURED_BYTES and given.keys() == known.keys()
    return body if is_usable else msgspec.json.encode(known), _warnings(
        body, shape, rest, fault
    ) if fault else []


def _check_size(name: str, value: Text, settings: EngineSettings) -> None:
    if name == "content":
        content.check_text(value, settings)
    elif name == "items":
        check_items_text(value, settings)
    else:
        check_least_size(name, value, settings)


def _warnings(body: Text, shape: type[msgspec.Struct], unknown_bytes: int, fault: str) -> list[str]:
    """If there may be very many unknown fields, only the first is named, which is the one in `fault`."""
    if unknown_bytes <= _MAX_NAMED_BYTES:
        names = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        return field_names.warnings("field", names, shape.__struct_fields__)
    return field_names.warnings("field", [fault.partition("`")[2].removesuffix("`")], (), has_more=True)


@functools.cache
def _unparsed(shape: type[msgspec.Struct], *, strict: bool) -> type[msgspec.Struct]:
    names = (spelling for name in shape.__struct_fields__ for spelling in field_names.spellings(name))
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in names]
    return msgspec.defstruct(shape.__name__, fields, forbid_unknown_fields=strict)
