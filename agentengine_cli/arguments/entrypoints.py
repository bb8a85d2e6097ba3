"""Parses an entrypoint from the command line, where people write paths as often as module names."""

import os
import re
from pathlib import Path

from agentengine._internal.config.manifest import ENTRYPOINT_VARIABLE, GIVEN_ENTRYPOINT, MANIFEST_FILE
from agentengine._internal.errors import SetupError


def use_entrypoint(argument: str | None, directory: Path) -> Path:
    """Make this process and its children load the entrypoint in `argument`, and return the app's folder.

    The entrypoint is passed on in an environment variable. An argument that names an app's folder, or its
    agent.yaml, is treated as --dir.
    """
    if argument is None:
        return directory
    try:
        if argument and (folder := _app_folder(directory / argument)):
            return folder
        entrypoint = _normalize(argument, directory)
    except OSError as error:
        raise SetupError(f"Cannot look for {argument!r:.200}: {error.strerror}. Check the name.") from None
    if not GIVEN_ENTRYPOINT.fullmatch(entrypoint):
        raise SetupError(
            f"{argument!r:.200} is not an entrypoint. Write module:agent or module:function, "
            "as in support:triage."
        )
    os.environ[ENTRYPOINT_VARIABLE] = entrypoint
    return directory


def _app_folder(path: Path) -> Path | None:
    """Return the app's folder if the path is one, or is its agent.yaml. A plain package is not one."""
    if path.name == MANIFEST_FILE:
        return path.parent
    is_package = (path / "__init__.py").exists() and not (path / MANIFEST_FILE).exists()
    return path if path.is_dir() and not is_package else None


def _normalize(argument: str, directory: Path) -> str:
    """Turn a file path, `module::name` or `module.name` into the form `module:name`."""
    module, _, attribute = argument.strip().replace("::", ":").partition(":")
    if module.endswith(".py") or "/" in module:
        module = _module_name(Path(module), directory)
    elif not attribute:
        # A module that is one file has no modules inside it, so `support.triage` means `support:triage`.
        head, _, last = module.rpartition(".")
        file = f"{head.replace('.', '/')}.py"
        if (directory / file).is_file() or (directory / "src" / file).is_file():
            module, attribute = head, last
    return f"{module}:{attribute}" if attribute else module


def _module_name(path: Path, directory: Path) -> str:
    """Return the name by which the services import this file. They search the app's folder and its src/."""
    # The path is also tried as it is, because a shell completes it from the current folder even after --dir.
    locations = [directory / path, directory / "src" / path, path]
    files = [
        each
        for location in locations
        for each in (location, Path(f"{location}.py"), location / "__init__.py")
    ]
    found = next((each for each in files if each.is_file() and each.suffix == ".py"), None)
    root = directory.resolve()
    if found is None:
        raise SetupError(f"There is no Python file {path} in {root}. Correct the path, or --dir.")
    file = found.parent.resolve() / found.name
    if not file.is_relative_to(root):
        raise SetupError(f"{file} is outside the app's folder, {root}. Name its folder with --dir.")
    parts = (
        file.relative_to(root / "src" if file.is_relative_to(root / "src") else root).with_suffix("").parts
    )
    for part in parts:
        if not re.fullmatch(r"[\w-]+", part):
            raise SetupError(
                f"{file} cannot be imported, because of the name {part!r}. Rename that with letters, digits "
                "and _ alone" + ("." if part == file.stem else ", or name that folder with --dir.")
            )
    return ".".join(parts).removesuffix(".__init__")
