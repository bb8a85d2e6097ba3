"""Checks a call's arguments against its tool's schema, before anything runs or anyone is asked.

Each function gives what is wrong with the JSON object, or None.
"""

import re
from typing import Any

import msgspec

from agent_engine_sdk_openai_agents._tools import RegisteredTool, why_unfit
from agentengine._internal.specs import McpTool


def of_function(tool: RegisteredTool, arguments: str, *, exact: bool) -> str | None:
    """`exact` refuses an unknown key, so that the call which runs is the one that was approved."""
    try:
        tool.parse(arguments, exact=exact)
    except Exception as error:  # the app's own validator may raise anything
        return why_unfit(error)
    return None


def of_mcp_tool(tool: McpTool, arguments: str) -> str | None:
    # Slow to import, and only MCP tools need them.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    dialect = validators.validator_for(tool.parameters, default=Draft202012Validator)
    # An empty registry, so that a `$ref` is never fetched.
    faults = dialect(tool.parameters, registry=Registry()).iter_errors(msgspec.json.decode(arguments))
    try:
        fault = next(faults, None)
    except (Unresolvable, re.error, RecursionError):
        return None  # a schema that we cannot follow is left for its server to judge
    return f"{fault.json_path}: {fault.message}" if fault else None


def unknown_key(schema: dict[str, Any], arguments: str) -> str | None:
    unknown = [key for key in msgspec.json.decode(arguments) if key not in schema.get("properties", ())]
    return f"{unknown[0]}: Extra inputs are not permitted" if unknown else None
