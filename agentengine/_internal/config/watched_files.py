"""Reloads a service's files when they change."""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from agentengine._internal.errors import SetupError

log = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 0.5
# Files that failed to load are read again this often, because the cause may be something else, such as a lack
# of file descriptors.
_RETRY_SECONDS = 60


class WatchedFiles(Generic[T]):
    """Loads files with `read` and passes the result to `apply`, at once and then after each change.

    `read` raises `SetupError` if the files are invalid. The files are polled, because a mounted Secret
    changes by a swap of links, which a watch on a file would miss.
    """

    def __init__(
        self, paths: list[Path], read: Callable[[], T], apply: Callable[[T], None], error_suffix: str
    ) -> None:
        """Load the files. `error_suffix` is appended to the log line about a later change that is invalid."""
        self._paths, self._read, self._apply, self._error_suffix = paths, read, apply, error_suffix
        self._loaded = self._version()
        apply(read())

    async def watch(self) -> None:
        """Poll the files until cancelled, and apply each valid change."""
        seen, rejected, retry_at = None, None, 0.0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            previous, seen = seen, await asyncio.to_thread(self._version)
            # Wait until two polls agree, because a file that is still changing may be half written.
            if seen != previous or seen == self._loaded or (seen == rejected and time.monotonic() < retry_at):
                continue
            try:
                contents = await asyncio.to_thread(self._read)
            except SetupError as error:
                log.error("%s %s", error, self._error_suffix)
                rejected, retry_at = seen, time.monotonic() + _RETRY_SECONDS
                continue
            if await asyncio.to_thread(self._version) == seen:
                self._apply(contents)
                self._loaded = seen

    def _version(self) -> list[tuple[int, ...]]:
        try:
            statuses = [path.stat() for path in self._paths]
        except OSError:
            return []
        return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
