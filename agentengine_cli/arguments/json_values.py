"""Parses JSON that was typed as an argument, or at a prompt."""

import json
from typing import Any

from agentengine._internal.errors import SetupError


def parse_json(text: str, subject: str, advice: str) -> object:
    """Parse the text, or raise a `SetupError` that begins with `subject` and ends with `advice`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{subject} is not JSON: {error}. {advice}") from None


def parse_json_object(text: str, subject: str, advice: str) -> dict[str, Any]:
    if not isinstance(value := parse_json(text, subject, advice), dict):
        raise SetupError(f"{subject} is not a JSON object. {advice}")
    return value


def parse_tool_args(text: str, subject: str) -> dict[str, Any]:
    """Parse the arguments that an approver gives in place of a tool call's own."""
    return parse_json_object(text, subject, """Give all of the call's arguments, as in {"amount": 40}.""")
