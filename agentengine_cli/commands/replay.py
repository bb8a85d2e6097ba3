"""`agentengine replay`: replays executions on an app's code, and reports those that it would break."""

import asyncio
import contextlib
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.user_files import read_text
from agentengine._internal.errors import SetupError
from agentengine._internal.executions import ID_PATTERN
from agentengine._internal.recordings import Recording, parse_recording
from agentengine.client import errors
from agentengine_cli.local.environments import enter_runtime_environment
from agentengine_cli.output.terminal import one_line, print_err, print_json, print_out
from agentengine_cli.remote.engine import RemoteEngine
from agentengine_cli.replay.verdicts import Verdict, judge
from runtime_svc.local_runtime import LocalRuntime

_ID = re.compile(ID_PATTERN)
# This is eight times the largest recording that an engine exports by default.
_MAX_RECORDING_BYTES = 2**30

# An execution's id, or a recording's file.
Source = str | Path


def replay_command(
    engine: RemoteEngine, arguments: list[str], directory: Path, save: Path | None, as_json: bool
) -> int:
    sources = list(dict.fromkeys(source for name in arguments for source in _expand_argument(name)))
    # Make the paths absolute first, because loading the app changes to its folder.
    save = save and save.resolve()
    if engine.tls_ca.strip() not in ("", "system"):
        engine.tls_ca = str(Path(engine.tls_ca.strip()).resolve())
    # What the app prints must not end up in the report.
    with contextlib.redirect_stdout(sys.stderr):
        runtime = load_runtime(directory.resolve())
        results = list(
            _replay_each(
                engine, sources or _suspended_executions(engine, runtime), runtime, save, bool(arguments)
            )
        )
    counts = Counter(result["verdict"] for result in results)
    passed = counts["ok"] == len(results)
    if as_json:
        totals = {name: counts[name] for name in ("broken", "unchecked")}
        print_json({"success": passed, "count": len(results), **totals, "executions": results})
    else:
        _print_report(results, counts, runtime.app_name)
    if save and results:
        print_err(one_line(f"The recordings are in {save}. They hold whole conversations."))
    return 0 if passed else 1


def _expand_argument(name: str) -> list[Source]:
    """Return what an argument names: the recordings in a folder, one recording, or an execution's id."""
    path = Path(name).resolve()
    if name and os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        # Skip the hidden files that macOS and editors create.
        files = sorted(file for file in path.rglob("*.json") if not file.name.startswith("."))
        if not files:
            raise SetupError(f"{path} holds no .json file. Save recordings there with --save.")
        return list(files)
    if os.path.exists(path) and name:  # noqa: PTH110
        return [path]
    if not _ID.fullmatch(name):
        raise SetupError(f"{name[:200]!r} is not a file, a folder or an execution's id. Check it.")
    return [name]


def load_runtime(directory: Path) -> LocalRuntime:
    """Import the app into this process, with the folder and the variables that a runtime has."""
    manifest = load_manifest(directory)
    for warning in manifest.warnings:
        print_err(f"Warning: {warning}")
    enter_runtime_environment(directory, manifest)
    # The runtime's own log would only repeat the failures that the report shows.
    logging.getLogger("runtime_svc").setLevel(logging.ERROR)
    return LocalRuntime(directory, manifest)


def _suspended_executions(engine: RemoteEngine, runtime: LocalRuntime) -> list[Source]:
    app = engine.app or runtime.app_name
    served = [each.name for each in engine.client.list_apps().apps]
    if served and app not in served:
        # This is an error, because finding no turn to replay would look like a safe deploy.
        raise SetupError(
            f"The engine serves no app {app!r}, only {', '.join(served)}. Check --dir and --address. "
            "If the app has been renamed, give its earlier name with --app."
        )
    engine.app = app
    with engine.open() as app_client:
        return [turn.execution_id for turn in app_client.list_executions(status="suspended")]


def _replay_each(
    engine: RemoteEngine, sources: list[Source], runtime: LocalRuntime, save: Path | None, must_exist: bool
) -> Iterator[dict[str, Any]]:
    """Replay each source, and yield its entry of the report."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty())
    with bar, asyncio.Runner() as loop:
        for source in bar.track(sources, description="Replaying"):
            identity = {"execution_id": source, "session_id": "", "status": "", "file": ""}
            try:
                recording = (
                    _read_recording(source) if isinstance(source, Path) else _export_recording(engine, source)
                )
            except errors.TooLarge as error:
                yield identity | asdict(Verdict("unchecked", "too_large", str(error)))
                continue
            except errors.NotFound:
                if must_exist:
                    raise
                continue  # It was deleted after it was listed.
            if save:
                _save_recording(recording, save)
            identity = {name: getattr(recording, name) for name in ("execution_id", "session_id", "status")}
            identity["file"] = str(source) if isinstance(source, Path) else ""
            yield identity | asdict(loop.run(judge(recording, runtime)))


def _export_recording(engine: RemoteEngine, execution_id: str) -> Recording:
    try:
        return parse_recording(engine.client.export_execution(execution_id))
    except ValueError as error:
        raise SetupError(
            f"The engine's record of {execution_id} cannot be read: {error}. Use the engine's release."
        ) from None


def _read_recording(path: Path) -> Recording:
    text = read_text(path, _MAX_RECORDING_BYTES).encode()
    try:
        return parse_recording(text)
    except ValueError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = text.count(b"\n", 0, int(byte[1])) + 1 if byte else None
        where = f"{path}, line {line}: this" if line else path
        raise SetupError(f"{where} is not a recording: {error}. Save it again with --save.") from None


def _save_recording(recording: Recording, folder: Path) -> None:
    if not _ID.fullmatch(recording.execution_id):
        raise SetupError(
            f"{recording.execution_id[:200]!r} is not an execution's id, so it cannot name a file."
        )
    path = folder / f"{recording.execution_id}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(recording)) + b"\n")
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Give --save another folder.") from None


def _print_report(results: list[dict[str, Any]], counts: Counter[str], app: str) -> None:
    # Executions are grouped by reason, because one edit often breaks many in the same way.
    by_reason: dict[tuple[str, str, str], list[str]] = {}
    for result in results:
        if result["reason"]:
            name = result["file"] or f"{result['execution_id']} {result['session_id']}".strip()
            by_reason.setdefault((result["verdict"], result["code"], result["reason"]), []).append(name)
    for (verdict, code, reason), names in sorted(by_reason.items()):
        heading = {"ok": "Note", "broken": f"Would break ({code})", "unchecked": "Not checked"}[verdict]
        print_out("\n  ".join(map(one_line, [f"{heading}: {reason}", *names])) + "\n")
    if not results:
        print_out(one_line(f"No execution of {app} is waiting."))
        return
    unchecked = f", and {counts['unchecked']} could not be checked" if counts["unchecked"] else ""
    total = f"{len(results)} execution{'s' * (len(results) > 1)}"
    print_out(f"Replayed {total}: {counts['broken'] or 'none'} would break{unchecked}.")
