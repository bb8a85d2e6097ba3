"""Turns what a function returned into the text or the parts that the model gets.

The function has already run, so a value that cannot be converted must not fail the call. The model would only
call the tool again.
"""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from itertools import takewhile
from typing import Any, TypeGuard

import msgspec
import pydantic
import pydantic_core
from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText

from agentengine._internal import json_values
from agentengine._internal.errors import FailureCode, over_limit
from agentengine._internal.specs import ResultDetails
from agentengine._internal.text import valid_text
from toolpod_svc.outcomes import CallResult

_Part = ToolOutputText | ToolOutputImage | ToolOutputFileContent
_PARTS = pydantic.TypeAdapter[_Part](_Part)
_ANY_VALUE = pydantic.TypeAdapter[object](object)


def placeholder_for(what: str) -> str:
    """Return the text that stands in for an image, audio or a file where only text can be shown."""
    return f"[The tool also gave {what}, which cannot be shown here.]"


def result_from_parts(raw_parts: Iterable[Mapping[str, str]]) -> CallResult:
    """Build a result from text, image and file parts, in the form that the SDK either takes or sends."""
    parts = [
        {name: valid_text(value) for name, value in part.items()}
        | {"type": part["type"].removeprefix("input_")}
        for part in raw_parts
    ]
    media = {"image": placeholder_for("an image"), "file": placeholder_for("a file")}
    text = "\n".join(media.get(part["type"]) or part["text"] for part in parts)
    return CallResult(text, result=ResultDetails(msgspec.json.encode(parts).decode(), is_parts=True))


def size_failure(value: object, tool: str, max_json_depth: int, max_bytes: int) -> CallResult | None:
    """Return a failure if plain data is sure to exceed the limit, without serializing or copying it."""
    if isinstance(value, str):
        size, what = len(value), f"The {'' if value.isascii() else 'start of the '}result of tool {tool!r}"
    else:
        size, what = (
            json_values.least_size_of(value, max_json_depth, max_bytes),
            f"The start of the result of tool {tool!r}",
        )
    if size <= max_bytes:
        return None
    code = FailureCode.TOO_LARGE
    return CallResult("", over_limit(what, size, max_bytes, "--max-tool-bytes"), code.value, code)


def result_of(value: object, max_json_depth: int, max_bytes: int) -> CallResult:
    """Convert a return value: to parts if it has an image or a file, and otherwise to text."""
    if not _has_media(values := value if isinstance(value, list | tuple) else [value]):
        return CallResult(result_text(value, max_json_depth, max_bytes))
    parts = (
        _as_part(each) or ToolOutputText(text=result_text(each, max_json_depth, max_bytes)) for each in values
    )
    return result_from_parts(part.model_dump(exclude_none=True) for part in parts)


def result_text(result: object, max_json_depth: int, max_bytes: int) -> str:
    """Return a string as it is, another value as JSON if it has that form, and else what the SDK prints."""

    def text_of(value: object) -> str:
        if isinstance(value, ToolOutputText):
            return value.text
        if isinstance(value, str) and not isinstance(value, Enum):
            return value
        if (part := _as_part(value)) and part.type != "text":
            return placeholder_for("an image" if part.type == "image" else "a file")
        # The app's own serializers and `__str__` run here, and may raise anything.
        with suppress(Exception):
            if not isinstance(value, bytes | bytearray):
                return _as_json(value, max_json_depth, max_bytes)
        with suppress(Exception):
            return str(value)
        return f"[The tool ran, and gave a {type(value).__name__} that cannot be written as text.]"

    text = "\n".join(map(text_of, result)) if _has_media(result) else text_of(result)
    return valid_text(text)


def _as_json(result: object, max_depth: int, max_bytes: int) -> str:
    """Return the value as canonical JSON. Raise if it has none, or is better printed as text."""
    converted = False

    def convert(value: object) -> object:
        nonlocal converted
        converted = True
        return _to_plain_python(value)

    value = pydantic_core.to_jsonable_python(result, fallback=convert)
    json_values.check(value, max_depth, exact_as_doubles=False)
    text = json_values.canonical(value)
    # A Pydantic model writes NaN as null wherever a field's type is not float.
    if "null" in text and not _is_finite(_ANY_VALUE.dump_python(result, warnings=False)):
        raise ValueError("JSON has no NaN or infinity.")
    if converted and len(text.encode()) > max_bytes:
        raise ValueError("A large array or data frame prints as a summary, which fits the limit.")
    return text


def _to_plain_python(value: Any) -> object:
    """Convert an array, a data frame or a row, which Pydantic does not know, to plain Python.

    NumPy and pandas are never imported here: if a value comes from one, the app has loaded it.
    """
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        # `tolist` would give some times as a count of nanoseconds.
        return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        is_numbered = value.index.equals(pandas.RangeIndex(len(value))) and value.index.name is None
        if isinstance(value, pandas.DataFrame) and not is_numbered:
            value = value.reset_index()
        plain = value.astype(object).where(value.notna(), None)
        if isinstance(value, pandas.Series):
            return _as_dict(plain.index, plain)
        return [_as_dict(plain.columns, row) for row in plain.itertuples(index=False, name=None)]
    if hasattr(value, "to_dicts"):  # a Polars data frame
        return value.to_dicts()
    if hasattr(value, "_mapping") and hasattr(value, "_fields"):  # a SQLAlchemy row
        return _as_dict(value._fields, value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # a row of sqlite3 or asyncpg
        keys = list(value.keys())
        return _as_dict(keys, [value[key] for key in keys])
    raise TypeError(f"A {type(value).__name__} has no JSON form.")


def _as_dict(keys: Any, values: Any) -> dict[object, object]:
    named = dict(zip(keys, values, strict=True))
    if len(named) != len(keys):
        raise ValueError("A name repeats, so a JSON object would lose a value.")
    return named


def _is_finite(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def _as_part(value: object) -> _Part | None:
    """Return the value as the SDK's text, image or file part, or None. A dict must have no other keys."""
    if isinstance(value, dict) and "type" in value:
        with suppress(pydantic.ValidationError):
            return _PARTS.validate_python(value, extra="forbid")
    return value if isinstance(value, _Part) else None


def _has_media(result: object) -> TypeGuard[Sequence[object]]:
    """Whether this is a list with an image or a file. As in the SDK, dicts count only if all are parts."""
    if not isinstance(result, list | tuple):
        return False
    parts = list(takewhile(bool, map(_as_part, result)))
    items = parts if len(parts) == len(result) else result
    return any(isinstance(each, ToolOutputImage | ToolOutputFileContent) for each in items)
