"""A call id goes back unchanged to the model that made it, and in a plain form to any other."""

import re

import pytest

from agentengine._internal.items import decode, function_output, user_message
from agentengine_testing import Call, Reply
from tests.models.calling import ask, calls

IDS = ["functions.pay:0", "functions.pay:1", "long_" * 20, "call_1"]


def ids_in(request):
    """The ids of the calls, and then those of their outputs."""
    if "input" in request.body:
        return [item["call_id"] for item in request.body["input"] if "call_id" in item]
    _, _, asked, *told = request.body["messages"]
    return [call["id"] for call in asked["tool_calls"]] + [each["tool_call_id"] for each in told]


@pytest.mark.parametrize("keep", [True, False])
async def test_only_the_maker_gets_its_own_ids(provider, register, model, api, client, keep):
    provider.script(Reply(*(Call("pay", id=id) for id in IDS), reasoning="Hmm."), "a", "b", "c")
    output = await ask(register(model, keep=True))
    conversation = [user_message("Hello"), *decode(output.items), *(function_output(id, "ok") for id in IDS)]

    for each in (model, api("other", client), api("third", client)):
        await ask(register(each, keep=keep), items=conversation)

    own, other, third = map(ids_in, provider.requests[1:])
    assert [id for id, *_ in calls(output)] * 2 == own == IDS * 2
    assert other == third == other[:4] * 2
    assert (len(set(other)), other[3]) == (4, "call_1")
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", id) for id in other)
    assert "made_by" not in str([each.body for each in provider.requests])
