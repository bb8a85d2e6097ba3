"""Checks a call's arguments against its tool's schema, before anything runs or anyone is asked.

Each function gives what is wrong with the JSON object, or None.
"""

from typing import Any

import msgspec

from agentengine_adapter.tools import RegisteredTool, invalid_reason


def of_function(tool: RegisteredTool, arguments: str, *, exact: bool) -> str | None:
    """`exact` refuses an unknown key, so that the call which runs is the one that was approved."""
    try:
        tool.parse(arguments, exact=exact)
    except Exception as error:  # the app's own validator may raise anything
        return invalid_reason(error)
    return None


def unknown_key(schema: dict[str, Any], arguments: str) -> str | None:
    unknown = [key for key in msgspec.json.decode(arguments) if key not in schema.get("properties", ())]
    return f"{unknown[0]}: Extra inputs are not permitted" if unknown else None
