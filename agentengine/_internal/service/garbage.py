"""Runs the garbage collector by the size of ended turns, to free those that reference cycles keep alive.

Python's own trigger counts objects, and ignores their sizes.
"""

import gc

_MIN_BYTES = 1024 * 1024


class GcTrigger:
    """Counts the bytes of the turns that have ended since the last collection, and triggers the next one."""

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, ended_bytes: int, *, running_bytes: int) -> None:
        """Count an ended turn, and collect once the ended turns are larger than the running ones.

        A collection has to walk the running turns, so this keeps its cost in proportion to what it may free.
        """
        self._bytes += ended_bytes
        if self._bytes > max(_MIN_BYTES, running_bytes):
            self._bytes = 0
            gc.collect()
