"""Decides whether the engine can accept a request now."""

import contextlib
from collections.abc import Callable, Iterator

from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.capacity import Capacity
from engine_svc.store.database import Database

# A request of this size is always admitted, since it holds no more than its connection's buffers. So reads
# and cancels, which are needed most during an overload, always work.
_ALWAYS_ADMITTED_BYTES = 64 * 1024

# A function that sets how many bytes its request holds, or raises OVERLOADED if they do not fit.
Hold = Callable[[int], None]


class Admission:
    """Rejects requests while the store is unavailable, or while their bodies do not fit in memory.

    Requests share `--max-held-bytes` with the running turns.
    """

    def __init__(self, db: Database, capacity: Capacity) -> None:
        self._db, self._capacity = db, capacity
        # The bytes that all requests hold. They are counted separately from the turns' bytes, so that a
        # request does not block its own turn.
        self._held_bytes = 0

    @contextlib.contextmanager
    def request(self) -> Iterator[Hold]:
        """Admit one request. Enter this before reading it, and leave once it is no longer in memory."""
        # A full disk is not an outage: reads and deletes work, and the store itself rejects any other write
        # at once.
        if self._db.has_outage:
            raise RequestError(RequestCode.OVERLOADED, "The store is unavailable. Try again shortly.")
        request_bytes = 0

        def hold(size: int) -> None:
            nonlocal request_bytes
            if size > max(request_bytes, _ALWAYS_ADMITTED_BYTES):
                self._capacity.check_bytes(
                    size, self._capacity.counted_bytes + self._held_bytes - request_bytes
                )
            self._held_bytes += size - request_bytes
            request_bytes = size

        try:
            yield hold
        finally:
            self._held_bytes -= request_bytes
