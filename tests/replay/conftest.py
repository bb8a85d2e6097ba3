"""Stacks for each value of `on_changed_agent`, each with a process that replays its turns."""

import contextlib

import pytest

from tests.policies.rules import put
from tests.replay.replayer import replayer


@pytest.fixture(scope="module")
def replayers(shared_stack):
    started = {}
    with contextlib.ExitStack() as running:

        def of(stack):
            if stack not in started:
                started[stack] = running.enter_context(replayer(stack))
            return started[stack]

        yield of


@pytest.fixture
def in_mode(shared_stack, replayers):
    """Gives the stack that has this `on_changed_agent`, and its replayer."""
    used = []

    def get(mode):
        durability = {"on_changed_agent": "continue", "history_turns": 2}
        used.append(shared_stack() if mode == "fail" else shared_stack(manifest={"durability": durability}))
        return used[-1], replayers(used[-1])

    yield get
    for stack in used:
        put(stack)
