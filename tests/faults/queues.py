"""Several messages that are sent to one session at once, and wait there behind each other."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.faults.plans import SCREENED, UNKNOWN, kinds_of

# The shares of messages that are sent twice at once, and that are cancelled as soon as they are acknowledged.
_DOUBLED, _CANCELLED = 0.4, 0.15
# There are enough for the four turns of a queue, and for four requests beside them.
_THREADS = 8


class Style(NamedTuple):
    """The kind of a queue's first turn, whether that is left waiting, and whether a message interrupts."""

    first: str
    waits: bool
    interrupts: bool


def styles_of(app):
    """The styles of an app's queues. They are used in rotation, so that a short run has each."""
    running, waiting = ("busy-approval", "questions") if app == "flow" else ("late-failure", "approval")
    return itertools.cycle(
        [
            Style(running, waits=False, interrupts=False),
            Style(waiting, waits=True, interrupts=True),
            Style(running, waits=False, interrupts=True),
            Style(waiting, waits=True, interrupts=False),
        ]
    )


def kinds_to_queue(app):
    """The kinds that can be queued. The others need a retry, or the policies of when they were sent."""
    return [kind for kind in kinds_of(app) if kind not in (*SCREENED, UNKNOWN)]


def run_queue(turns, style, clients, chance, finish):
    """Send four turns, of which two race. `finish` follows one to its end, and `clients` send the repeats."""
    first, *others = turns
    groups = chance.choice([[others[:1], others[1:]], [others[:2], others[2:]], [[each] for each in others]])
    # A waiting turn is interrupted by the last message, so that this always meets a queue.
    interrupter = chance.choice(others[-1:] if style.waits else others) if style.interrupts else None
    with ThreadPoolExecutor(_THREADS) as pool:
        _send(pool, [first], None, clients, chance)
        if style.waits:
            first.wait_until_idle()
        else:
            pool.submit(finish, first)
        for group in groups:
            _send(pool, group, interrupter, clients, chance)
            status = first.status()
            for turn in group:
                turn.record["first_was"] = status
                if chance.random() < _CANCELLED:
                    turn.cancel()
                pool.submit(finish, turn)
        if style.waits:
            pool.submit(finish, first)
        # A late repeat must neither move its message nor, if it interrupts, cancel another turn.
        (interrupter or chance.choice(turns)).send(chance.choice(clients))
    chance.choice(turns).send(chance.choice(clients))


def _send(pool, group, interrupter, clients, chance):
    """The turns of a group are sent at the same moment, so either may be the first."""
    for turn in group:
        turn.prepare_to_queue("interrupt" if turn is interrupter else "queue")
        turn.record["began"] = group[0].record["began"]
    requests = [pool.submit(turn.send) for turn in group]
    requests += [
        pool.submit(turn.send, chance.choice(clients)) for turn in group if chance.random() < _DOUBLED
    ]
    for each in requests:
        each.result()
