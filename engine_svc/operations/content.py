"""Checks a user's message that comes as parts: text, images and files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from agentengine._internal import items, json_values, media
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from engine_svc.validation import check_label, invalid

Part = dict[str, str]

MAX_PARTS = 2000
# For each type of part, the fields of which it needs exactly one, and the others that it may have.
FIELDS = {
    "input_text": (("text",), ()),
    "input_image": (("image_url", "file_id"), ("detail",)),
    "input_file": (("file_data", "file_url", "file_id"), ("filename", "detail")),
}
_PUNCTUATION_OF_A_PART = 100
_DETAILS = ("auto", "low", "high", "original")
_WEB_ADDRESS = re.compile(r"https?://[^\s/?#\x00-\x1f][^\x00-\x1f]*", re.IGNORECASE)


def check_count(count: int) -> None:
    if count > MAX_PARTS:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"content has {count:,} parts, and the limit is {MAX_PARTS:,}. Send them in several messages.",
        )


def check_text(text: json_values.Text, settings: EngineSettings) -> None:
    """Refuses the JSON of parts that would be costly to parse, and cannot be valid."""
    # Base64 has no punctuation, so nearly all of it is in the message's text or between the fields.
    limit = settings.max_message_bytes + MAX_PARTS * _PUNCTUATION_OF_A_PART
    if len(text) > limit and json_values.punctuation(text, limit) > limit:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"content has more than {MAX_PARTS:,} parts, or more than {settings.max_message_bytes:,} bytes "
            "beside its images and files. Send it in several messages, or raise --max-message-bytes.",
        )


def checked(content: Sequence[Mapping[str, Any]], settings: EngineSettings) -> list[Part]:
    """The parts as they are stored and sent to a model. Raises `RequestError` for one that is invalid."""
    check_count(len(content))
    parts = [_given_fields(f"content[{index}]", part) for index, part in enumerate(content)]
    size, limit = len(msgspec.json.encode(parts)), settings.max_content_bytes
    if parts and size > limit:
        what = "The message, with its images and files in base64,"
        raise RequestError(RequestCode.TOO_LARGE, over_limit(what, size, limit, "--max-content-bytes"))
    for index, part in enumerate(parts):
        _check_values(f"content[{index}]", part)
    # A form sends empty text with an image, and some providers refuse that.
    return [part for part in parts if part != {"type": "input_text"}]


def text(parts: list[Part]) -> str:
    return items.text(items.user_message(list(parts)))


def names(parts: list[Part]) -> str:
    """What stands for a message that has no text."""
    media_parts = (part for part in parts if "text" not in part)
    return " ".join(f"[{part.get('filename', part['type'].removeprefix('input_'))}]" for part in media_parts)


def _given_fields(where: str, part: Mapping[str, Any]) -> Part:
    """Null and empty fields count as absent, as they do on gRPC."""
    kind = part.get("type")
    if not isinstance(kind, str) or kind not in FIELDS:
        has = f"the type {kind[:40]!r}" if kind and isinstance(kind, str) else "no type"
        raise invalid(f"{where} has {has}. Use one of {', '.join(FIELDS)}.")
    sources, others = FIELDS[kind]
    given = {name: value for name, value in part.items() if value not in (None, "")}
    for name, value in given.items():
        if name not in ("type", *sources, *others):
            raise invalid(
                f"{where} has the field {name[:40]!r}. An {kind} takes {', '.join(sources + others)}."
            )
        if not isinstance(value, str):
            raise invalid(f"{where}.{name} is not a string. Give it as one.")
    found = [name for name in sources if name in given]
    if len(found) != 1 and kind != "input_text":
        has = f"both {found[0]} and {found[1]}" if found else "no source"
        raise invalid(f"{where} has {has}. Give one of {', '.join(sources)}.")
    return {name: given[name] for name in ("type", *sources, *others) if name in given}


def _check_values(where: str, part: Part) -> None:
    """Also writes the data in the one form that every provider takes: a data URL on one line."""
    for name in ("filename", "file_id"):
        check_label(f"{where}.{name}", part.get(name, ""))
    if part.get("detail", "auto") not in _DETAILS:
        raise invalid(f"{where}.detail is {part['detail'][:40]!r}. Use one of {', '.join(_DETAILS)}.")
    if media.is_data_url(url := part.get("image_url", "")):
        part["image_url"] = _image(f"{where}.image_url", url)
    elif url and not _WEB_ADDRESS.fullmatch(url):
        raise invalid(
            f"{where}.image_url begins {url[:40]!r}. "
            "Give an http or https address, or a data URL as in data:image/png;base64,..."
        )
    if (url := part.get("file_url", "")) and not _WEB_ADDRESS.fullmatch(url):
        raise invalid(
            f"{where}.file_url begins {url[:40]!r}. Give an http or https address, or the file in file_data."
        )
    if "file_data" in part:
        media_type, data = _decoded(f"{where}.file_data", part["file_data"])
        part["file_data"] = media.data_url(
            media_type or media.file_type(part.get("filename", ""), data), data
        )


def _image(where: str, url: str) -> str:
    declared, data = _decoded(where, url)
    actual = media.image_type(data)
    if actual is None:
        raise invalid(
            f"{where} is given as {declared[:60]}, and its bytes are no {media.IMAGE_TYPES}. "
            "Convert it to one of those, or send a document as an input_file."
        )
    if declared.replace("image/jpg", "image/jpeg") != actual:
        raise invalid(f"{where} is given as {declared[:60]}, and its bytes are {actual}. Give that type.")
    return media.data_url(actual, data)


def _decoded(where: str, encoded: str) -> tuple[str, bytes]:
    try:
        media_type, data = media.decode(encoded)
    except ValueError as error:
        raise invalid(f"{where} cannot be read: {error}. Give the whole file as a base64 data URL.") from None
    if not data:
        raise invalid(f"{where} is an empty file. Give one that has content.")
    return media_type, data
