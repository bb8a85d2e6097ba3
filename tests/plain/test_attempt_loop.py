"""An attempt's loop waits on a queue or on its sockets, and another thread must wake it either way."""

import asyncio
import contextlib
import random
import socket
import threading
from types import SimpleNamespace

from runtime_svc.scheduling.event_loop import AttemptLoop
from runtime_svc.scheduling.threads import AttemptEnded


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


def test_an_interrupt_that_lands_in_the_loops_own_wait_does_not_keep_it_open(monkeypatch):
    async def slow_to_end():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    def interrupt():
        if interrupts:
            raise interrupts.pop()

    loop, interrupts = AttemptLoop(SimpleNamespace(before_wait=lambda: None)), [AttemptEnded]
    task = loop.create_task(slow_to_end())
    loop.run_until_complete(asyncio.sleep(0))
    monkeypatch.setattr(loop._idle_selector, "before_wait", interrupt)
    loop.shut_down()

    assert (interrupts, task.done(), loop.is_closed()) == ([], True, True)
