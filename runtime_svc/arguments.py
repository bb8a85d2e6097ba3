"""Checks a call's arguments against its tool's schema, before anything runs or anyone is asked."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic

from agent_engine_sdk_openai_agents._tools import RegisteredTool, why_unfit
from agentengine._internal.specs import McpTool

# Gives what is wrong with a JSON object, or None.
ArgumentCheck = Callable[[str], str | None]


def function_check(tool: RegisteredTool) -> ArgumentCheck:
    return _pydantic_check(lambda arguments: tool.parse(arguments, exact=tool.needs_approval))


def agent_tool_check(adapter: pydantic.TypeAdapter[Any]) -> ArgumentCheck:
    # The SDK validates an agent tool's input as Python values.
    return _pydantic_check(
        lambda arguments: adapter.validate_python(msgspec.json.decode(arguments), extra="forbid")
    )


def _pydantic_check(validate: Callable[[str], object]) -> ArgumentCheck:
    def check(arguments: str) -> str | None:
        try:
            validate(arguments)
        except Exception as error:  # the app's own validator may raise anything
            return why_unfit(error)
        return None

    return check


def mcp_check(tool: McpTool) -> ArgumentCheck:
    def check(arguments: str) -> str | None:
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

    return check
