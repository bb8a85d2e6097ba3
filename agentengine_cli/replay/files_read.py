"""Notes the files that replayed code reads, since an edit of a prompt or a lazy import is no divergence."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_NOT_FILES = ("/dev/", "/proc/", "/sys/")


class FilesRead:
    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._is_watching = False
        sys.addaudithook(self._on_event)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Forget the last replay's files, except for modules, which are read once and then kept."""
        self._paths = {each for each in self._paths if each.endswith(".py")}

        # Asking whether a file exists raises no audit event.
        def noting_stat(path: Any, **options: Any) -> os.stat_result:
            self._note(path)
            return stat(path, **options)

        stat, os.stat, self._is_watching = os.stat, noting_stat, True
        try:
            yield
        finally:
            os.stat, self._is_watching = stat, False

    def changed_since(self, time: float) -> Path | None:
        """One of the files that has been written, made or deleted after this time."""
        for path in map(Path, sorted(self._paths)):
            with contextlib.suppress(OSError, ValueError):
                # Deleting a file changes its folder.
                if not path.is_dir() and (path if path.exists() else path.parent).stat().st_ctime > time:
                    return path
        return None

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._is_watching and not arguments[2] & os.O_WRONLY:
            self._note(arguments[0])

    def _note(self, path: object) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        name = os.fsdecode(path)
        with contextlib.suppress(ValueError):
            name = importlib.util.source_from_cache(name)
        if not name.startswith(_NOT_FILES):
            self._paths.add(name)
