"""One checker for each guarantee. Each reads a run's report, and yields its violations."""

from tests.faults.checkers import (
    conversations,
    endings,
    isolation,
    losses,
    queues,
    repeats,
    safeguards,
    streams,
    ticks,
    waits,
    webhooks,
)

CHECKERS = {
    "durable": losses.durable,
    "atomic": conversations.atomic,
    "no-repeat": repeats.no_repeat,
    "ordered": queues.ordered,
    "approved": safeguards.approved,
    "withheld": safeguards.withheld,
    "gapless": streams.gapless,
    "signals": waits.signals,
    "timers": waits.timers,
    "ticks": ticks.ticks,
    "notified": webhooks.notified,
    "live": endings.live,
    "isolated": isolation.isolated,
    "contained": safeguards.contained,
}


def violations(report):
    return {name: list(dict.fromkeys(checker(report))) for name, checker in CHECKERS.items()}
