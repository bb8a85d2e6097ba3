"""An attempt's start holds the outcomes that an earlier attempt acted on, as far as there is room."""

import pytest

from agentengine._internal import optimizations
from agentengine_testing import Call
from tests.apps.graphs import agent
from tests.apps.turns import answer
from tests.support.stack import outputs


def paying(kit):
    return agent(kit, tools=kit.tools("lookup", "pay"))


@pytest.mark.parametrize(("size", "at_start"), [(10, 7), (200_000, 5)])
def test_a_resume_asks_only_for_the_outcomes_that_its_start_had_no_room_for(cut_stack, size, at_start):
    words = [letter * size for letter in "abc"]
    recorded = [path for number in range(3) for path in (f"model:{number}", f"model:{number}/call:0")]
    cut_stack.reset()
    cut_stack.deploy(paying)
    cut_stack.script(*(Call("lookup", {"item": word}) for word in words), Call("pay", {"amount": 5}), "Done.")
    turn = cut_stack.invoke()
    assert cut_stack.cutter.outcomes == [*recorded, "model:3"]
    cut_stack.cutter.reset()

    assert answer(cut_stack.resume(turn)) == "Done."
    asked_again = [*recorded, "model:3"][at_start if optimizations.ARE_ON else 0 :]
    assert cut_stack.cutter.outcomes == [*asked_again, "model:3/call:0/approval", "model:3/call:0", "model:4"]
    assert outputs(cut_stack.requests[-1])[:3] == [f"value of {word}" for word in words]
    assert len(cut_stack.effects()) == 4
