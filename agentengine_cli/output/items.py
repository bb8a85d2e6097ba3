"""Describes hosted calls, citations, images and files in one line each, and saves images and files."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from agentengine._internal import media
from agentengine._internal.errors import SetupError
from agentengine.client import Item
from agentengine_cli.output.terminal import json_without_base64, one_line, print_err, short_json

# The fields of a hosted call that would tell a reader nothing.
_HIDDEN_FIELDS = ("type", "id", "status", "call_id", "container_id", "fingerprint", "encrypted_content")
_MAX_STEM_LENGTH = 50


def describe(item: Item, *, whole: bool = False) -> str:
    """Return a description of the item, which the caller must escape for the terminal.

    A hosted call is truncated unless `whole` is true.
    """
    fields = item.item
    if item.kind in ("image", "file"):
        data = item.data
        where = fields.get("image_url") or fields.get("file_url") or fields.get("file_id") or ""
        about = [fields.get("filename"), str(where)[:200] if data is None else f"{len(data):,} bytes"]
        return f"{item.kind}: {', '.join(filter(None, about))}"
    if item.kind == "citation":
        about = [fields.get(name) for name in ("title", "url", "filename")]
        return f"source: {' '.join(filter(None, about)) or fields.get('file_id')}"
    shown = {name: value for name, value in fields.items() if name not in _HIDDEN_FIELDS and value}
    status = "" if fields.get("status") in (None, "completed") else f" {fields['status']}"
    return f"{fields.get('type')}{status} {json_without_base64(shown) if whole else short_json(shown)}"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"--save cannot use {folder}: {error.strerror}. Name a folder.") from None


def save(items: Iterable[Item], folder: Path) -> None:
    """Write each image and file that came with its bytes. A name that is taken gets a number."""
    make_folder(folder)
    for item in items:
        if (data := item.data) is None:
            continue
        name = _safe_name(item, data)
        for number in itertools.count(1):
            path = folder / (name if number == 1 else name.with_stem(f"{name.stem}-{number}"))
            try:
                with path.open("xb") as file:
                    file.write(data)
            except FileExistsError:
                continue
            except OSError as error:
                raise SetupError(f"{path} cannot be written: {error.strerror}. Save it elsewhere.") from None
            print_err(one_line(f"Saved {path}"))
            break


def _safe_name(item: Item, data: bytes) -> Path:
    """Return a file name that is safe to write, although a model chose it.

    The name has no folder, and does not begin with `.` or `-`.
    """
    last = re.split(r"[/\\]", item.item.get("filename") or "")[-1]
    name = Path(re.sub(r"[^\w. -]", "_", last).strip(". -") or item.kind)
    image_format = (media.image_type(data) or "").removeprefix("image/") or item.item.get("output_format")
    suffix = name.suffix or (f".{image_format}" if str(image_format or "").isalnum() else "")
    return Path(name.stem[:_MAX_STEM_LENGTH] + suffix[:10])
