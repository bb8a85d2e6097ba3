"""Random programs of runs, steps, timers, races and caught errors, with random latencies and random cuts."""

import itertools
import json
import math
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from agentengine_testing import Fail, Reply
from tests.apps.turns import failure
from tests.workflows.apps.programs import asked
from tests.workflows.stack import output

MODULE = "programs"
BATCHES, PROGRAMS_IN_A_BATCH = 4, 8


def program(seed):
    draw, numbers = random.Random(seed), itertools.count()

    def leaf(kinds=("run", "stream", "step", "sleep", "timer"), may_fail=True):
        seconds = draw.choice([0.001, 0.01, 0.03, 0.08])
        return [draw.choice(kinds), f"p{seed}-{next(numbers)}", seconds, may_fail and draw.random() < 0.12]

    def node(depth):
        kind = draw.choice(["then", "gather", "as_completed", "race", "catch", "timeout"])
        if depth == 0 or (depth < 3 and draw.random() < 0.3):
            return leaf()
        if kind == "catch":
            return [kind, node(depth - 1), node(depth - 1)]
        if kind == "timeout":
            # The step is in the record exactly if the time ran out.
            return [kind, draw.choice([0.02, 0.1, 0.5, 60]), node(depth - 1), leaf(["step"], may_fail=False)]
        return [kind, *(node(depth - 1) for _ in range(draw.randint(2, 3)))]

    return ["then", ["catch", node(3), leaf(may_fail=False)], node(1)]


def model(request):
    label, digest, seconds, fails = request.user_messages[-1].split()
    time.sleep(float(seconds))
    return Fail(400) if fails == "True" else Reply("did ", f"{label} {digest}")


class Ending(NamedTuple):
    # The place of the outcome that ended it. Infinite if the record has none.
    at: float
    value: object = None
    failed: bool = False


def recorded_calls(stack, turn):
    """By label, each model call and step that the record has: what it asked, and its activity."""
    recording = stack.get(f"/api/v1/executions/{turn['execution_id']}/recording")
    calls = {}
    for each in recording["activities"]:
        if each["kind"] in ("model", "step") and each["status"] != "cancelled":
            given = json.loads(each["input"])
            label, digest, *_ = (given["text"] if each["kind"] == "step" else given[0]["content"]).split()
            assert label not in calls
            calls[label] = f"{label} {digest}", each
    return calls


def as_recorded(node, value, calls):
    """How a node ends, worked out from the record's order of completion alone."""
    match node:
        case ["then", *parts]:
            for part in parts:
                ending = as_recorded(part, value, calls)
                if ending.failed or ending.at == math.inf:
                    break
                value = ending.value
            return ending
        case ["gather" | "as_completed" | "race" as kind, *parts]:
            endings = [as_recorded(part, value, calls) for part in parts]
            in_order = sorted(endings, key=lambda each: each.at)
            if first := next((each for each in in_order if each.failed or kind == "race"), None):
                return first
            return Ending(
                in_order[-1].at, [each.value for each in (endings if kind == "gather" else in_order)]
            )
        case ["catch", part, instead]:
            ending = as_recorded(part, value, calls)
            return as_recorded(instead, value, calls) if ending.failed else ending
        case ["timeout", _, part, instead]:
            return as_recorded(instead if instead[1] in calls else part, value, calls)
    text, activity = calls.get(node[1], ("", {}))
    if not activity.get("sequence"):
        return Ending(math.inf)
    assert text == asked(node[1], value)
    return Ending(activity["sequence"], f"did {text}", activity["status"] == "failed")


def until_asked(stack, seed):
    turn = stack.start(input=program(seed), session_id=f"p{seed}")
    turn = stack.when(turn, lambda latest: latest["status"] == "error" or latest.get("interrupts"))
    return stack.suspended(turn)


def calls_made(stack):
    texts = [*stack.inputs(), *(each["text"] for each in stack.effects("work"))]
    return Counter(text.split()[0] for text in texts)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_a_program_that_is_cut_repeats_no_call_and_ends_as_its_record_says(stack, batch):
    stack.script(*[model] * 400)
    cuts, share = random.Random(batch), [1, 0.5, 0.2, 0][batch % 4]
    stack.cutter.cut_at = lambda number: cuts.random() < share

    def check(seed):
        turn = stack.answer(until_asked(stack, seed), "yes")
        ending = as_recorded(program(seed), "start", recorded_calls(stack, turn))
        assert ending.at < math.inf, seed
        assert output(turn) == ("failed" if ending.failed else ending.value), seed

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(check, range(batch * PROGRAMS_IN_A_BATCH, (batch + 1) * PROGRAMS_IN_A_BATCH)))

    assert set(calls_made(stack).values()) == {1}
    assert bool(stack.cutter.cuts) == bool(share)


@pytest.mark.parametrize("how", ["change", "drop"])
def test_a_program_that_is_made_to_diverge_fails_before_any_new_effect(stack, how):
    stack.script(*[model] * 400)
    first = 10_000 + PROGRAMS_IN_A_BATCH * (how == "drop")
    seeds = range(first, first + PROGRAMS_IN_A_BATCH)
    with ThreadPoolExecutor(4) as callers:
        turns = list(callers.map(lambda seed: until_asked(stack, seed), seeds))
    before = calls_made(stack)

    for seed, turn in zip(seeds, turns, strict=True):
        calls = recorded_calls(stack, turn)
        stack.open_gate(f"{how}-{random.Random(seed).choice(sorted(calls))}")

        failure(stack.answer(turn, "yes"), "nondeterministic")
        assert recorded_calls(stack, turn).keys() == calls.keys()

    assert calls_made(stack) == before
