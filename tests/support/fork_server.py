"""`python -m tests.support.fork_server LISTENER MODULE...` imports the modules, and then forks on request.

tests/support/forking.py is its client. On each connection:

1. The client sends three file descriptors, for the standard streams, and then a `Request`.
2. The fork sends its process id, once it has a process group of its own.
3. The server sends the fork's exit status when it ends.

The server ends when its standard input closes.
"""

import atexit
import gc
import importlib
import io
import os
import runpy
import select
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from tests.support import forking


def serve(listener):
    """Fork for each connection. This returns only in a fork, with its connection."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    clients = {}
    while 0 not in (ready := select.select([0, listener, woken], [], [])[0]):
        if woken in ready:
            woken.recv(4096)
            report_exits(clients)
        if listener in ready:
            client, _ = listener.accept()
            if pid := os.fork():
                clients[pid] = Connection(client.detach())
                continue
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (listener, woken, wake, *clients.values()):
                inherited.close()
            return client
    shutil.rmtree(Path(listener.getsockname()).parent)
    os._exit(0)


def report_exits(clients):
    while clients and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with clients.pop(ended[0]) as client, suppress(OSError):
            client.send(os.waitstatus_to_exitcode(ended[1]))


def become(client):
    """Give this fork the streams, folder, variables and arguments that the client asks for."""
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if os.isatty(0):
        os.login_tty(os.dup(0))
    else:
        os.setsid()
    with Connection(client.detach()) as connection:
        request = connection.recv()
        connection.send(os.getpid())
    os.chdir(request.cwd)
    os.environ.clear()
    os.environ.update(request.environ)
    time.tzset()
    # A suite that a script started in the background would pass on that Ctrl-C is to be ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Python set up its own streams for the server's files.
    sys.stdin = sys.__stdin__ = reopen(sys.stdin)
    sys.stdout = sys.__stdout__ = reopen(sys.stdout)
    sys.stderr = sys.__stderr__ = reopen(sys.stderr)
    sys.argv = request.arguments
    forking.fork_own_children(request.servers)


def reopen(stream):
    """Return a standard stream with the buffering that a new interpreter would give it."""
    number = stream.fileno()
    unbuffered = number > 0 and bool(os.environ.get("PYTHONUNBUFFERED"))
    binary = os.fdopen(number, "wb" if number else "rb", 0 if unbuffered else -1, closefd=False)
    by_line = number == 2 or binary.isatty()
    return io.TextIOWrapper(binary, stream.encoding, stream.errors, "\n", by_line, unbuffered)


def main():
    status = 1

    # Registered first, this runs last. It skips freeing each module, which is most of what an exit costs.
    @atexit.register
    def exit_quickly():
        for output in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                output.flush()
        os._exit(status)

    for module in sys.argv[2:]:
        importlib.import_module(module)
    # The garbage collector of each fork then skips all that it inherited.
    gc.freeze()
    become(serve(socket.socket(fileno=int(sys.argv[1]))))
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        status = 0
    except SystemExit as ending:
        status = 1 if isinstance(ending.code, str) else int(ending.code or 0)
        raise


if __name__ == "__main__":
    main()
