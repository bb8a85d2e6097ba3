"""Reads and parses a JSON body. Each value is measured first, since parsing can make it 20 times as large."""

import functools

import msgspec
from starlette.requests import Request

from agentengine._internal import json_values
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.json_values import Text
from agentengine._internal.settings import EngineSettings
from engine_svc.checks import check_least_size, invalid
from engine_svc.fronts.http_requests import Reading
from engine_svc.fronts.turned_away import arriving_in_time, max_request_bytes, parsed_bytes
from engine_svc.operations import content
from engine_svc.operations.intake import Hold

_MAX_UNMEASURED_BYTES = 4096


async def read_body(request: Request, reading: Reading, hold: Hold, settings: EngineSettings) -> object:
    """An empty body counts as `{}`."""
    body: Text = await _receive(request, hold, settings) or b"{}"
    try:
        if isinstance(reading.body, type) and issubclass(reading.body, msgspec.Struct):
            body = _known_fields(body, reading.body, settings)
        else:
            reading.check_size(body, settings)
        hold(parsed_bytes(body, settings))
        return json_values.parse(body, reading.body, settings.max_json_depth)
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


def _known_fields(body: Text, shape: type[msgspec.Struct], settings: EngineSettings) -> Text:
    """Measures each field. Gives a body that has little else, since a repeated field would be parsed too."""
    fields = msgspec.json.decode(body, type=_unparsed(shape))
    given = {name: memoryview(value) for name, value in msgspec.structs.asdict(fields).items() if value}
    for name, value in given.items():
        if name == "content":
            content.check_text(value, settings)
        else:
            check_least_size(name, value, settings)
    rest = len(body) - sum(map(len, given.values()))
    return body if rest <= _MAX_UNMEASURED_BYTES else msgspec.json.encode(fields)


@functools.cache
def _unparsed(shape: type[msgspec.Struct]) -> type[msgspec.Struct]:
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in shape.__struct_fields__]
    return msgspec.defstruct(shape.__name__, fields, omit_defaults=True)
