"""The event loop of a service: uvloop, with a fix for how grpc.aio wakes it."""

import contextlib
import socket
from collections.abc import Callable
from typing import Any

import uvloop

# This is more than the wakeup socket can hold.
_MAX_WAKEUP_BYTES = 65_536


class ServiceLoop(uvloop.Loop):
    """A uvloop loop that drains grpc.aio's wakeup socket each time that it is readable.

    grpc.aio's thread writes one byte to that socket for each event, and its reader takes one byte in each
    iteration of the loop. On a busy loop the socket fills. The thread then blocks until it is nearly empty,
    so no message moves for some 200 iterations, heartbeats included. The reader handles all pending events at
    once, so one byte is enough.
    """

    def add_reader(self, fd: Any, callback: Callable[..., Any], *args: Any) -> None:  # type: ignore[override]
        if getattr(getattr(callback, "func", None), "__name__", "") == "_handle_events":
            super().add_reader(fd, _on_grpc_events, fd, callback)
        else:
            super().add_reader(fd, callback, *args)


def _on_grpc_events(wakeups: socket.socket, handle: Callable[[], None]) -> None:
    """Discard all of the wakeup bytes but one, and call grpc.aio's reader, which takes that one."""
    # An app's own loop may share the socket, and have read it first.
    with contextlib.suppress(BlockingIOError):
        if extra := len(wakeups.recv(_MAX_WAKEUP_BYTES, socket.MSG_PEEK)[1:]):
            wakeups.recv(extra)
        handle()
