"""Detects the media types of images and files, and converts them to and from data URLs."""

import base64
import mimetypes
import re
from pathlib import PurePath

IMAGE_TYPES = "PNG, JPEG, WEBP or GIF"

_IMAGE_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "image/gif": re.compile(rb"GIF8[79]a"),
}
# The documents that OpenAI reads by their type. Python's own table lacks some, and differs between versions.
_DOCUMENT_TYPES = {
    ".pdf": "application/pdf",
    ".csv": "text/csv",
    ".tsv": "text/tsv",
    ".rtf": "application/rtf",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
}
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[^;,]{1,100}){0,4}?;base64,", re.IGNORECASE | re.ASCII)
_LINE_BREAKS = str.maketrans("", "", "\r\n")


def image_type(data: bytes) -> str | None:
    """Return the media type of an image from its first bytes, or None if models do not accept its format."""
    return next((kind for kind, signature in _IMAGE_SIGNATURES.items() if signature.match(data)), None)


def file_type(filename: str, data: bytes) -> str:
    """Return the media type under which a provider is most likely to read a file.

    Any text or source code that has no known document type is `text/plain`.
    """
    suffix = PurePath(filename).suffix.lower()
    if known := image_type(data) or _DOCUMENT_TYPES.get(".pdf" if data.startswith(b"%PDF-") else suffix):
        return known
    if b"\0" not in data[:8192]:
        return "text/plain"
    return type_by_name(filename)


def type_by_name(filename: str) -> str:
    """Return the media type that a file's suffix stands for."""
    # Only the suffix is passed, since `guess_type` would take a name such as `data:...` for a URL.
    suffix = PurePath(filename).suffix.lower()
    return mimetypes.guess_type(f"file{suffix}")[0] or _DOCUMENT_TYPES.get(suffix, "application/octet-stream")


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def decode(text: str) -> tuple[str, bytes]:
    """Return a data URL's media type and bytes, or raise `ValueError`. Bare base64 has the type ""."""
    head = _DATA_URL.match(text)
    if is_data_url(text) and not head:
        raise ValueError("it does not begin as in data:image/png;base64,")
    try:
        data = base64.b64decode(text[head.end() if head else 0 :].translate(_LINE_BREAKS), validate=True)
    except ValueError:
        raise ValueError("its base64 is cut short, or has other characters than A-Za-z0-9+/=") from None
    return head[1].lower() if head else "", data
