"""Turns what a function returned into the text that the model gets."""

import math
from enum import Enum

import pydantic
import pydantic_core
from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText

from agentengine._internal import json_values
from toolpod_svc.outcomes import CallFailed

_MEDIA_KEYS = {"image": {"image_url", "file_id"}, "file": {"file_data", "file_url", "file_id"}}
_ANYTHING = pydantic.TypeAdapter[object](object)


def result_text(result: object, max_json_depth: int) -> str:
    if isinstance(result, ToolOutputText):
        result = result.text
    if isinstance(result, str) and not isinstance(result, Enum):
        return result.encode(errors="replace").decode()
    if any(map(_is_media, result if isinstance(result, list | tuple) else [result])):
        raise CallFailed("The result is an image, a file or bytes, which cannot be recorded. Return text.")
    try:
        value = pydantic_core.to_jsonable_python(result)
        json_values.check(value, max_json_depth)
        text = json_values.canonical(value)
        # A Pydantic model writes NaN as null wherever a field's type is not float.
        if "null" in text and not _is_finite(_ANYTHING.dump_python(result, warnings=False)):
            raise ValueError("it holds NaN or an infinity; use None or a string")
        return text
    except ValueError as error:
        cause = json_values.TooDeepError(max_json_depth) if "depth exceeded" in str(error) else error
        raise CallFailed(f"The result cannot be written as JSON: {cause}.") from None


def _is_finite(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def _is_media(value: object) -> bool:
    if isinstance(value, dict):
        # The SDK takes these dicts as media too.
        return any(value.get("type") == kind and keys & value.keys() for kind, keys in _MEDIA_KEYS.items())
    return isinstance(value, ToolOutputImage | ToolOutputFileContent | bytes | bytearray)
