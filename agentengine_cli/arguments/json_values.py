"""Parses JSON that was typed as an argument, or at a prompt."""

import json
import math
from typing import Any

from agentengine._internal.config.user_files import CURLY_QUOTES
from agentengine._internal.errors import SetupError


def parse_json(text: str, subject: str, advice: str) -> object:
    """Parse the text, or raise a `SetupError` that begins with `subject` and ends with `advice`."""
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        at = text[error.pos : error.pos + 1] if isinstance(error, json.JSONDecodeError) else ""
        quotes = " JSON takes only straight double quotes." if at in ("'", *CURLY_QUOTES) else ""
        raise SetupError(f"{subject} is not JSON: {error}.{quotes} {advice}") from None


def _finite(text: str) -> float:
    """Parse a number. Python's parser would also accept NaN and infinity, which JSON cannot carry."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


def parse_json_object(text: str, subject: str, advice: str) -> dict[str, Any]:
    if not isinstance(value := parse_json(text, subject, advice), dict):
        raise SetupError(f"{subject} is not a JSON object. {advice}")
    return value


def parse_tool_args(text: str, subject: str) -> dict[str, Any]:
    """Parse the arguments that an approver gives in place of a tool call's own."""
    return parse_json_object(text, subject, """Give all of the call's arguments, as in {"amount": 40}.""")
