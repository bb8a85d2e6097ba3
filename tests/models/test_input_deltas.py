"""A pod is sent only what a model call adds, and still has the whole input."""

import random

import pytest

from agentengine._internal import optimizations
from agentengine._internal.input_deltas import CachedInput, EncodedItems, InputParts, set_input
from agentengine._internal.items import json_array
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest
from agentengine_testing import Call
from tests.engine.tap import TappedStack
from tests.support.stack import outputs


@pytest.mark.parametrize("seed", range(20))
def test_the_pod_has_the_whole_input_however_it_has_changed(seed):
    chance, room = random.Random(seed), FairShare(150)
    pod, kept, history = CachedInput(room), InputParts(), []
    versions = [(EncodedItems(), [])]

    def some():
        return [bytes(chance.choices(b"abc", k=chance.randint(1, 9))) for _ in range(chance.randint(0, 3))]

    for _ in range(200):
        items, plain = versions[-1] if chance.random() < 0.8 else chance.choice(versions)
        count, added = len(plain) if chance.random() < 0.8 else chance.randint(0, len(plain)), some()
        versions.append((items.extend_prefix(count, added), plain[:count] + added))
        history = history if chance.random() < 0.8 else history[: chance.randint(0, 3)] + some()
        items, plain = versions[-1] if chance.random() < 0.8 else chance.choice(versions)
        set_input(request := RunModelRequest(), input := InputParts(history, items), kept)

        whole, expected = pod.take_input(request), json_array(history + plain)
        assert whole.data == expected
        assert input.size == len(expected) or expected == b"[]"
        for text in chance.sample([b"abc", b"a,b", b"cccc", b"b]", b"[a"], 3):
            assert (text in whole) == (text in expected)
        kept = input if pod.store(whole) else InputParts()
        assert room.total <= 150
    pod.close()
    assert room.total == 0


def test_what_the_engine_sends_does_not_grow_with_the_turn(shared_stack):
    stack, sizes = shared_stack(TappedStack), []
    stack.tap.to_pod = lambda message: message.HasField("model") and sizes.append(len(message.model.input))
    words = [letter * 5000 for letter in "abcde"]
    stack.script(*(Call("lookup", {"item": word}) for word in words), "Done.")

    assert stack.invoke()["response"] == "Done."
    assert outputs(stack.requests[-1]) == [f"value of {word}" for word in words]
    assert (len(sizes), max(sizes) < 11_000) == (6, optimizations.ARE_ON)
