"""The event loop of a service: uvloop, with one correction to how grpc.aio wakes it."""

import contextlib
import socket
from collections.abc import Callable
from typing import Any

import uvloop

# More than the socket holds.
_MOST_BYTES = 65_536


class ServiceLoop(uvloop.Loop):
    """grpc.aio's thread writes a byte to a socket for each event, and its reader takes one byte in a round.

    On a busy loop that socket fills. The thread then blocks until it is nearly empty, so no message moves
    for some 200 rounds, heartbeats included. The reader handles all events at once, so one byte is enough.
    """

    def add_reader(self, fd: Any, callback: Callable[..., Any], *args: Any) -> None:  # type: ignore[override]
        if getattr(getattr(callback, "func", None), "__name__", "") == "_handle_events":
            super().add_reader(fd, _on_grpc_events, fd, callback)
        else:
            super().add_reader(fd, callback, *args)


def _on_grpc_events(wakeups: socket.socket, handle: Callable[[], None]) -> None:
    # An app's own loop may share the socket, and have read it first.
    with contextlib.suppress(BlockingIOError):
        if spare := len(wakeups.recv(_MOST_BYTES, socket.MSG_PEEK)[1:]):
            wakeups.recv(spare)
        handle()
