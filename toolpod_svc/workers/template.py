"""The process that starts a pod's workers, and kills them when the pod is gone.

It is forked from the pod before the app is imported and before gRPC, an event loop or a signal handler
exists. A fork of it is therefore plain Python with the SDK already loaded, and starts in milliseconds.
"""

import asyncio
import contextlib
import gc
import os
import selectors
import signal
import socket
import sys
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from toolpod_svc.workers import main

_POLL_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# The system libraries of macOS crash in a fork, so there each worker is a new interpreter.
_FORK_IS_SAFE = sys.platform != "darwin"


class WorkerSockets(NamedTuple):
    """The sockets of one worker.

    Each direction has its own socket, so that a write to a dead worker cannot lose what the worker had sent.
    """

    to_worker: socket.socket
    from_worker: socket.socket
    # When the pod shuts this one down, the template kills the worker. When the worker has ended, the template
    # writes here how it ended.
    lifeline: socket.socket


class Template:
    """The pod's end of the template process. The constructor forks that process."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        pod = os.getpid()
        sys.stdout.flush()
        sys.stderr.flush()
        # Freeze the heap. The collector would otherwise write to every object, and each fork would copy its
        # memory.
        gc.freeze()
        self._pid = os.fork()
        if not self._pid:
            self._control.close()
            _become_worker(_fork_workers(theirs, pod))
        theirs.close()

    def start_worker(self) -> WorkerSockets:
        """Have the template fork a worker, and return the pod's ends of its sockets. Raises `OSError`."""
        ours, theirs = zip(*(socket.socketpair() for _ in WorkerSockets._fields), strict=True)
        try:
            socket.send_fds(self._control, [b"+"], [each.fileno() for each in theirs])
        finally:
            for each in theirs:
                each.close()
        return WorkerSockets(*ours)

    def on_lost(self, callback: Callable[[], None]) -> None:
        """Have the running loop call `callback` if the template process ends before `close`."""
        loop = asyncio.get_running_loop()

        def lost() -> None:
            loop.remove_reader(self._control)
            callback()

        # The template never writes, so only its end makes the socket readable.
        loop.add_reader(self._control, lost)

    def close(self) -> None:
        """End the template, and any worker that is left."""
        asyncio.get_running_loop().remove_reader(self._control)
        with self._control, contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
            os.waitpid(self._pid, 0)


def _fork_workers(control: socket.socket, pod: int) -> list[int]:
    """Fork and reap workers until the pod is gone.

    Only a new worker returns, with its sockets' descriptors.
    """
    # The template ignores signals to the whole process group, because it must clean up after the pod.
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOP_SIGNALS}
    lifelines: dict[int, socket.socket] = {}
    selector = selectors.PollSelector()
    selector.register(control, selectors.EVENT_READ)
    while True:
        # A process that the app forked in the pod may hold `control` open, so the parent is checked too.
        if os.getppid() != pod:
            _kill_workers_and_exit(lifelines)
        for key, _ in selector.select(_POLL_SECONDS):
            if key.fileobj is not control:
                selector.unregister(key.fileobj)
                os.kill(key.data, signal.SIGKILL)
                continue
            _, descriptors, _, _ = socket.recv_fds(control, 1, len(WorkerSockets._fields))
            if not descriptors:
                _kill_workers_and_exit(lifelines)
            lifeline = socket.socket(fileno=descriptors.pop())
            try:
                worker = os.fork()
            except OSError as error:
                with lifeline:
                    _report_exit(lifeline, f"could not be forked ({error.strerror})")
            else:
                if not worker:
                    for each in (control, lifeline, *lifelines.values()):
                        each.close()
                    for number, handler in handlers.items():
                        signal.signal(number, handler)
                    return descriptors
                lifelines[worker] = lifeline
                selector.register(lifeline, selectors.EVENT_READ, worker)
            for descriptor in descriptors:
                os.close(descriptor)
        while lifelines and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with lifelines.pop(ended[0]) as lifeline:
                with contextlib.suppress(KeyError):
                    selector.unregister(lifeline)
                _report_exit(lifeline, _describe_exit(os.waitstatus_to_exitcode(ended[1])))


def _report_exit(lifeline: socket.socket, exit_reason: str) -> None:
    with contextlib.suppress(OSError):
        lifeline.sendall(exit_reason.encode())


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _kill_workers_and_exit(workers: dict[int, socket.socket]) -> NoReturn:
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
    for worker in workers:
        os.waitpid(worker, 0)
    os._exit(0)


def _become_worker(descriptors: list[int]) -> NoReturn:
    if not _FORK_IS_SAFE:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        os.execv(sys.executable, [sys.executable, "-P", "-m", main.__name__, *map(str, descriptors)])
    main.serve(*descriptors)
    # The worker exits normally, so that the app's `atexit` functions run and its files are flushed.
    sys.exit()
