"""Starts an MCP server's program under a supervisor, so that it never outlives the process that uses it."""

import json
import os
import shutil
import sys
from pathlib import Path

from mcp.client.stdio import StdioServerParameters, get_default_environment

from toolpod_svc.mcp_tools import supervisor


def supervised(given: StdioServerParameters) -> StdioServerParameters:
    """The parameters that start the same server. Raises `FileNotFoundError` if it cannot be started."""
    environment = get_default_environment() | (given.env or {})
    folder = Path(given.cwd or "")
    if not folder.is_dir():
        raise FileNotFoundError(f"its cwd, {str(folder)!r}, is not a folder")
    program = str(folder.absolute() / given.command) if "/" in given.command else given.command
    if not shutil.which(program, path=environment.get("PATH")):
        hint = ", and its arguments belong under args" if " " in given.command else ""
        raise FileNotFoundError(f"its command, {given.command!r}, is no program that the tool pod has{hint}")
    arguments = ["-I", "-S", supervisor.__file__, str(os.getpid()), given.command, *given.args]
    return given.model_copy(
        update={
            "command": sys.executable,
            "args": arguments,
            "env": {supervisor.ENVIRONMENT: json.dumps(environment)},
        }
    )
