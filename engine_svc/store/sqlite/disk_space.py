"""Reserves enough of a SQLite store's disk that a delete can always be written, and writes can follow it.

A delete overwrites its rows, and every page that it changes goes through the write-ahead log. So it needs as
much disk as it erases, which is held in the reserve: a file of zeros beside the store. A delete makes the
main file no shorter, so later writes still need room for the log. When disk is scarce, that room is held as
zeros at the end of the log, which SQLite ignores. Neither can be taken by the main file or another program.
"""

import contextlib
import math
import os
import shutil
from pathlib import Path

MIB = 1024 * 1024
# A longer log is checkpointed, and SQLite cuts it back to this size when it next resets it.
MAX_LOG_BYTES = 4 * MIB
_MAX_DELETE_BYTES = 60 * MIB
_SCARCE_BYTES = 128 * MIB


class DiskSpace:
    """Measures the store's files and the free disk, and manages the reserved space."""

    def __init__(self, store: Path) -> None:
        self._store, self._log, self._reserve = store, Path(f"{store}-wal"), Path(f"{store}-reserve")

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self._store).free

    @property
    def log_bytes(self) -> int:
        return _size(self._log)

    def max_store_bytes(self) -> int:
        """Return how large the main file may get.

        A new page takes space twice: in the log, and then there.
        """
        return _size(self._store) + self.free_bytes // 2

    def needs_reserving(self, store_bytes: int) -> bool:
        """Return whether `reserve_space` has anything to do."""
        wanted = self._target_sizes(store_bytes)
        return any(_size(file) < size for file, size in wanted.items()) and self.free_bytes > 0

    def reserve_space(self, store_bytes: int) -> None:
        """Pad the files to their target sizes, as far as the disk allows. The caller holds the write lock."""
        for file, size in self._target_sizes(store_bytes).items():
            # SQLite keeps no lock on the log, so closing it here releases none.
            with contextlib.suppress(OSError), file.open("ab", buffering=0) as zeros:
                while (lacking := size - _size(file)) > 0:
                    zeros.write(bytes(min(lacking, MIB)))

    def _target_sizes(self, store_bytes: int) -> dict[Path, int]:
        """Return the size that each file should have.

        A small store reserves less, since no delete exceeds it.
        """
        size = math.ceil(store_bytes / MIB) * MIB
        log_room = min(size, MAX_LOG_BYTES)
        # A delete begins with a checkpoint, which has to fit the new pages that are only in the log so far.
        for_deletes = min(size, _MAX_DELETE_BYTES) + max(0, size - _size(self._store))
        if self.free_bytes < _SCARCE_BYTES:
            return {self._log: log_room, self._reserve: for_deletes}
        # The log is cut short after each delete, so until it has to hold its room, the reserve does.
        return {self._reserve: log_room + for_deletes}

    def release_reserve(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.truncate(self._reserve, 0)


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
