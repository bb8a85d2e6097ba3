"""Whether the engine can take a request now. Requests share `--max-held-bytes` with the running turns."""

import contextlib
from collections.abc import Callable, Iterator

from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.capacity import Capacity
from engine_svc.store.database import Database

# No more than its connection's buffers. Reads and cancels, which an overload calls for, always get in.
_ALWAYS_FITS = 64 * 1024

# Sets how many bytes one request holds, or raises OVERLOADED.
Hold = Callable[[int], None]


class Admission:
    def __init__(self, db: Database, capacity: Capacity) -> None:
        self._db, self._capacity = db, capacity
        # Apart from the turns' bytes, so that a request does not stand in the way of its own turn.
        self._held = 0

    @contextlib.contextmanager
    def request(self) -> Iterator[Hold]:
        """Lasts from before a request is read until it is no longer in memory."""
        # On a full disk reads and deletes work, and the store itself refuses any other write at once.
        if self._db.has_outage:
            raise RequestError(RequestCode.OVERLOADED, "The store is unavailable. Try again shortly.")
        own = 0

        def hold(size: int) -> None:
            nonlocal own
            if size > max(own, _ALWAYS_FITS):
                self._capacity.check_bytes(size, self._capacity.counted_bytes + self._held - own)
            self._held += size - own
            own = size

        try:
            yield hold
        finally:
            self._held -= own
