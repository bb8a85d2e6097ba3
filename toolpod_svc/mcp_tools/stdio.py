"""Starts an MCP server's program under a supervisor, so that it never outlives the process that uses it."""

import json
import os
import shutil
import sys
from pathlib import Path

from mcp.client.stdio import StdioServerParameters, get_default_environment

from toolpod_svc.mcp_tools import supervisor


def supervised(parameters: StdioServerParameters) -> StdioServerParameters:
    """Return parameters that start the same server under `supervisor`.

    Raises `FileNotFoundError` if its folder or its program is missing.
    """
    environment = get_default_environment() | (parameters.env or {})
    folder = Path(parameters.cwd or "")
    if not folder.is_dir():
        raise FileNotFoundError(f"its cwd, {str(folder)!r}, is not a folder")
    program = str(folder.absolute() / parameters.command) if "/" in parameters.command else parameters.command
    if not shutil.which(program, path=environment.get("PATH")):
        hint = ", and its arguments belong under args" if " " in parameters.command else ""
        raise FileNotFoundError(
            f"its command, {parameters.command!r}, is no program that the tool pod has{hint}"
        )
    arguments = ["-I", "-S", supervisor.__file__, str(os.getpid()), parameters.command, *parameters.args]
    return parameters.model_copy(
        update={
            "command": sys.executable,
            "args": arguments,
            "env": {supervisor.ENVIRONMENT: json.dumps(environment)},
        }
    )
