"""Converts a caller's `content` into the parts of a request, and reads the files that it names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentengine._internal import media
from agentengine._internal.config.settings import MIB
from agentengine.client import errors
from agentengine.v1 import agent_service_pb2 as api

# A part is text, the path of a file to attach, or a content part of the Responses API.
Part = str | os.PathLike[str] | Mapping[str, Any]
Content = Sequence[Part]

# The client does not know the engine's limit. This one only stops a wrong file from filling the memory.
_MAX_FILE_BYTES = 128 * MIB
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".heic", ".avif")


def content_parts(content: Content) -> list[api.ContentPart]:
    parts = [content] if isinstance(content, str | os.PathLike | Mapping) else content
    return [_part(f"content[{index}]", each) for index, each in enumerate(parts)]


def _part(where: str, part: Part) -> api.ContentPart:
    if isinstance(part, str):
        part = {"type": "input_text", "text": part}
    elif isinstance(part, os.PathLike):
        part = _attachment(Path(part))
    elif not isinstance(part, Mapping):
        raise errors.InvalidRequest(f"{where} is of type {type(part).__name__}. Give text, a Path or a dict.")
    try:
        return api.ContentPart(**{name: value for name, value in part.items() if value is not None})
    except UnicodeError:
        raise errors.InvalidRequest(f"{where} is not UTF-8 text. Convert it to UTF-8.") from None
    except (TypeError, ValueError):
        fields = ", ".join(api.ContentPart.DESCRIPTOR.fields_by_name)
        raise errors.InvalidRequest(
            f"{where} has an unknown field, or a value that is no string. A part takes the strings {fields}."
        ) from None


def _attachment(path: Path) -> dict[str, str]:
    """Read a file, and return it as an image part or a file part, according to its bytes."""
    prefix = f"{str(path)!r} cannot be attached"
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise errors.InvalidRequest(f"{prefix}: {error.strerror}. Name a file that you can read.") from None
    if not data:
        raise errors.InvalidRequest(f"{prefix}: it is empty. Name a file that has content.")
    if len(data) > _MAX_FILE_BYTES:
        raise errors.TooLarge(
            f"{prefix}: it is over {_MAX_FILE_BYTES // MIB} MiB. Make it smaller, or give its file_id or URL."
        )
    media_type = media.file_type(path.name, data)
    if media.image_type(data):
        return {"type": "input_image", "image_url": media.data_url(media_type, data)}
    if media_type.startswith("image/") or path.suffix.lower() in _IMAGE_SUFFIXES:
        raise errors.InvalidRequest(f"{prefix}: it is no {media.IMAGE_TYPES}. Convert it to one of those.")
    name = "".join(each if each.isprintable() else " " for each in path.name)
    return {"type": "input_file", "filename": name, "file_data": media.data_url(media_type, data)}
