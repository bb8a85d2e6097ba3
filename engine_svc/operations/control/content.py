"""Validates a user's message that comes as parts: text, images and files."""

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
# For each type of part: its source fields, of which it needs exactly one, and its optional fields.
FIELDS = {
    "input_text": (("text",), ()),
    "input_image": (("image_url", "file_id"), ("detail",)),
    "input_file": (("file_data", "file_url", "file_id"), ("filename", "detail")),
}
_PUNCTUATION_PER_PART = 100
_DETAILS = ("auto", "low", "high", "original")
WEB_ADDRESS = re.compile(r"https?://[^\s/?#\x00-\x1f][^\x00-\x1f]*", re.IGNORECASE)


def check_count(count: int) -> None:
    if count > MAX_PARTS:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"content has {count:,} parts, and the limit is {MAX_PARTS:,}. Send them in several messages.",
        )


def check_text(text: json_values.Text, settings: EngineSettings) -> None:
    """Reject, before it is parsed, JSON that has too much punctuation to be valid parts.

    Such JSON would be costly to parse.
    """
    # Base64 has no punctuation, so nearly all of it is in the message's text or between the fields. Both have
    # limits.
    limit = settings.max_message_bytes + MAX_PARTS * _PUNCTUATION_PER_PART
    if len(text) > limit and json_values.punctuation(text, limit) > limit:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"content has more than {MAX_PARTS:,} parts, or more than {settings.max_message_bytes:,} bytes "
            "beside its images and files. Send it in several messages, or raise --max-message-bytes.",
        )


def validate_parts(content: Sequence[Mapping[str, Any]], settings: EngineSettings) -> list[Part]:
    """Return the parts as they are stored and sent to a model. Raise `RequestError` for an invalid one."""
    check_count(len(content))
    parts = [_present_fields(f"content[{index}]", part) for index, part in enumerate(content)]
    size, limit = len(msgspec.json.encode(parts)), settings.max_content_bytes
    if parts and size > limit:
        what = "The message, with its images and files in base64,"
        raise RequestError(RequestCode.TOO_LARGE, over_limit(what, size, limit, "--max-content-bytes"))
    for index, part in enumerate(parts):
        _normalize_values(f"content[{index}]", part)
    # Drop empty text parts. A form sends one with an image, and some providers reject that.
    return [part for part in parts if part != {"type": "input_text"}]


def text(parts: list[Part]) -> str:
    return items.text(items.user_message(list(parts)))


def attachment_names(parts: list[Part]) -> str:
    """Return a preview for a message that has no text: each part's file name or type, in brackets."""
    media_parts = (part for part in parts if "text" not in part)
    return " ".join(f"[{part.get('filename', part['type'].removeprefix('input_'))}]" for part in media_parts)


def _present_fields(where: str, part: Mapping[str, Any]) -> Part:
    """Check a part's type and field names, and return the fields that have a value.

    Null and empty fields count as absent, as they do on gRPC.
    """
    kind = part.get("type")
    if not isinstance(kind, str) or kind not in FIELDS:
        has = f"the type {kind[:40]!r}" if kind and isinstance(kind, str) else "no type"
        raise invalid(f"{where} has {has}. Use one of {', '.join(FIELDS)}.")
    sources, others = FIELDS[kind]
    present = {name: value for name, value in part.items() if value not in (None, "")}
    for name, value in present.items():
        if name not in ("type", *sources, *others):
            raise invalid(
                f"{where} has the field {name[:40]!r}. An {kind} takes {', '.join(sources + others)}."
            )
        if not isinstance(value, str):
            raise invalid(f"{where}.{name} is not a string. Give it as one.")
    found = [name for name in sources if name in present]
    if len(found) != 1 and kind != "input_text":
        has = f"both {found[0]} and {found[1]}" if found else "no source"
        raise invalid(f"{where} has {has}. Give one of {', '.join(sources)}.")
    return {name: present[name] for name in ("type", *sources, *others) if name in present}


def _normalize_values(where: str, part: Part) -> None:
    """Check a part's values, and rewrite its data in place as a data URL on one line.

    That is the one form that every provider accepts.
    """
    for name in ("filename", "file_id"):
        check_label(f"{where}.{name}", part.get(name, ""))
    if part.get("detail", "auto") not in _DETAILS:
        raise invalid(f"{where}.detail is {part['detail'][:40]!r}. Use one of {', '.join(_DETAILS)}.")
    if media.is_data_url(url := part.get("image_url", "")):
        part["image_url"] = _normalize_image(f"{where}.image_url", url)
    elif url and not WEB_ADDRESS.fullmatch(url):
        raise invalid(
            f"{where}.image_url begins {url[:40]!r}. "
            "Give an http or https address, or a data URL as in data:image/png;base64,..."
        )
    if (url := part.get("file_url", "")) and not WEB_ADDRESS.fullmatch(url):
        raise invalid(
            f"{where}.file_url begins {url[:40]!r}. Give an http or https address, or the file in file_data."
        )
    if "file_data" in part:
        media_type, data = _decode_file(f"{where}.file_data", part["file_data"])
        part["file_data"] = media.data_url(
            media_type or media.file_type(part.get("filename", ""), data), data
        )


def _normalize_image(where: str, url: str) -> str:
    """Check that an image's bytes match its declared type, and return its normalized data URL."""
    declared, data = _decode_file(where, url)
    actual = media.image_type(data)
    if actual is None:
        raise invalid(
            f"{where} is given as {declared[:60]}, and its bytes are no {media.IMAGE_TYPES}. "
            "Convert it to one of those, or send a document as an input_file."
        )
    if declared.replace("image/jpg", "image/jpeg") != actual:
        raise invalid(f"{where} is given as {declared[:60]}, and its bytes are {actual}. Give that type.")
    return media.data_url(actual, data)


def _decode_file(where: str, encoded: str) -> tuple[str, bytes]:
    """Return the media type and the bytes of base64 data."""
    try:
        media_type, data = media.decode(encoded)
    except ValueError as error:
        raise invalid(f"{where} cannot be read: {error}. Give the whole file as a base64 data URL.") from None
    if not data:
        raise invalid(f"{where} is an empty file. Give one that has content.")
    return media_type, data
