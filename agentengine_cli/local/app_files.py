"""Tells an app's own Python files from those of the libraries that are installed in its folder."""

import os
from collections.abc import Iterator
from pathlib import Path


def is_hidden_or_library(name: str) -> bool:
    """Return whether a file or a folder with this name is hidden, or holds libraries."""
    return name.startswith(".") or name in ("site-packages", "node_modules")


def python_files(directory: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(directory):
        subfolders[:] = sorted(name for name in subfolders if not is_hidden_or_library(name))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))
