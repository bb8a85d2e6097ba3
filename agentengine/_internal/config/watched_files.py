"""Files that a service reads again when they change."""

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
# A failure may have a cause other than the files, such as a lack of file descriptors.
_RETRY_SECONDS = 60


class WatchedFiles(Generic[T]):
    """Gives `take` what `read` makes of the files: at once, and then after each change that `follow` sees.

    `read` raises `SetupError` for files that cannot be used. The files are polled, since a mounted Secret
    changes by a swap of links that a watch on a file would miss.
    """

    def __init__(
        self, paths: list[Path], read: Callable[[], T], take: Callable[[T], None], kept: str
    ) -> None:
        """`kept` ends the log's line about a change that cannot be used."""
        self._paths, self._read, self._take, self._kept = paths, read, take, kept
        self._loaded = self._version()
        take(read())

    async def follow(self) -> None:
        seen, refused, retry_at = None, None, 0.0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            earlier, seen = seen, await asyncio.to_thread(self._version)
            # A file that is still changing may be half written.
            if seen != earlier or seen == self._loaded or (seen == refused and time.monotonic() < retry_at):
                continue
            try:
                contents = await asyncio.to_thread(self._read)
            except SetupError as error:
                log.error("%s %s", error, self._kept)
                refused, retry_at = seen, time.monotonic() + _RETRY_SECONDS
                continue
            if await asyncio.to_thread(self._version) == seen:
                self._take(contents)
                self._loaded = seen

    def _version(self) -> list[tuple[int, ...]]:
        try:
            statuses = [path.stat() for path in self._paths]
        except OSError:
            return []
        return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
