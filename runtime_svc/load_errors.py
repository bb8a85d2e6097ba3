"""Tells the engine why the app does not load, so that the engine can tell its clients.

Only a runtime does this. A tool pod has the secrets, and its error could contain one.
"""

import ast
import asyncio
import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.rpc.protocol import MAX_LOAD_ERROR_LENGTH
from agentengine._internal.text import valid_text
from agentengine._internal.wire.engine_pb2 import ReportLoadErrorRequest

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

_REPORT_SECONDS = 1
_CHECK_SECONDS = 2


async def report(engines: "EngineServiceAsyncStub", manifest: Manifest, error: str) -> None:
    """Send the error to an engine. An empty error withdraws the last one.

    There is one short try, which gives up at once if no engine is available.
    """
    text = valid_text(error[:MAX_LOAD_ERROR_LENGTH])
    request = ReportLoadErrorRequest(app=manifest.name or "", error=text)
    with contextlib.suppress(grpc.aio.AioRpcError):
        await engines.ReportLoadError(request, timeout=_REPORT_SECONDS)


@contextlib.contextmanager
def reporting_syntax(
    engines: "EngineServiceAsyncStub", directory: Path, manifest: Manifest
) -> Iterator[None]:
    """Report the app's syntax error, or that it has none, every few seconds while the block lasts.

    A runtime imports the app only once a pod is up, and a syntax error keeps every pod from starting.
    """

    async def run_report_loop() -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await report(engines, manifest, syntax_error(directory, manifest))

    task = asyncio.create_task(run_report_loop())
    try:
        yield
    finally:
        task.cancel()


def syntax_error(directory: Path, manifest: Manifest) -> str:
    """Describe the first syntax error in the app's modules, or return an empty string.

    It follows the imports of the entrypoint and of the context class, and runs no code.
    """
    modules = [name.partition(":")[0] for name in (manifest.entrypoint, manifest.context) if name]
    seen: set[Path] = set()
    for module in modules:  # The list grows as imports are found.
        for file, package in _files_of(module, directory):
            if file in seen:
                continue
            seen.add(file)
            try:
                modules += _imports(file, package)
            except SyntaxError as error:
                place = f"{file.relative_to(directory)}, line {error.lineno or 1}"
                return f"{type(error).__name__}: {error.msg} ({place}). Correct the app's code."
            except (OSError, ValueError, RecursionError, MemoryError):
                continue  # The real import reports these.
    return ""


def _files_of(module: str, directory: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield the app's files that importing this module would run, each with its package's name parts."""
    parts = module.split(".")
    for count in range(1, len(parts) + 1):
        *package, name = parts[:count]
        candidates = [
            (root.joinpath(*package, file), inside)
            for root in (directory, directory / "src")
            for file, inside in ((f"{name}/__init__.py", [*package, name]), (f"{name}.py", package))
        ]
        # Unlike `Path.is_file`, this does not raise for a folder that cannot be read.
        yield from [each for each in candidates if os.path.isfile(each[0])][:1]  # noqa: PTH113


def _imports(file: Path, package: list[str]) -> list[str]:
    """Compile a file, and return every name that it imports, since any of them may be a module."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(file.read_bytes())
        # Only the compiler finds some errors, such as an `await` outside a function.
        compile(tree, file, "exec", dont_inherit=True)
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            names += [".".join(filter(None, (*base, node.module, each.name))) for each in node.names]
    return names
