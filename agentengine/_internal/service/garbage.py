"""Frees ended turns that reference cycles keep alive. Python counts objects for that, and not their sizes."""

import gc

_MIN_BYTES = 1024 * 1024


class Garbage:
    """The bytes of the turns that have ended since the last collection."""

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, ended_bytes: int, *, running_bytes: int) -> None:
        """Collect once the ended turns outweigh the running ones, which a collection has to walk."""
        self._bytes += ended_bytes
        if self._bytes > max(_MIN_BYTES, running_bytes):
            self._bytes = 0
            gc.collect()
