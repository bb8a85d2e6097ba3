"""An attempt's loop waits on a queue or on its sockets, and another thread must wake it either way."""

import random
import socket
import threading
from types import SimpleNamespace

from runtime_svc.attempt_loop import AttemptLoop


def test_no_wakeup_is_lost_while_sockets_come_and_go():
    loop, chance = AttemptLoop(SimpleNamespace(before_wait=lambda: None)), random.Random(1)
    ours, theirs = socket.socketpair()
    ran = threading.Semaphore(0)
    changes = [lambda: loop.add_reader(ours, print), lambda: loop.remove_reader(ours), lambda: None]

    def change(action):
        # The next callback is on its way while this one changes how the loop waits.
        ran.release()
        action()

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    with ours, theirs:
        for _ in range(5000):
            loop.call_soon_threadsafe(change, chance.choice(changes))
            assert ran.acquire(timeout=30)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
