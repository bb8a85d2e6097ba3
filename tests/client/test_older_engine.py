"""The client does not send a field to an older engine that would ignore it and do the wrong thing."""

import pytest

from agentengine.client import errors
from tests.client.relay import lose_request
from tests.graphs.parts import pay

EDIT = {"confirmed": True, "args": {"amount": 2}}
CHANGES = ("AnswerInterrupt", "Invoke", "InvokeStream", "RetryExecution")


def test_args_and_resolved_are_not_sent_to_an_older_engine(stack, client, relay, relayed):
    stack.script(pay(1), "Paid.")
    turn = client.invoke("Pay")
    relay.lacks = {"ListInterrupts", "GetSession", "ImportSession"}
    resume = {"session_id": turn.session_id, "resume_map": {turn.interrupts[0].id: EDIT}}
    resolved = {"model:0/call:0": {"output": "Paid."}}

    for field, send in [
        ("args", lambda: relayed.approve(turn, args={"amount": 2})),
        ("args", lambda: relayed.approve(turn, args={})),
        ("args", lambda: relayed.invoke(**resume)),
        ("args", lambda: relayed.invoke(**resume, wait=False)),
        ("resolved", lambda: relayed.retry(turn.execution_id, rerun_unknown=True, resolved=resolved)),
    ]:
        with pytest.raises(
            errors.EngineError, match=f"would ignore {field}, .* Upgrade the engine"
        ) as raised:
            send()
        assert raised.value.code == "UNIMPLEMENTED"
    assert not any(relay.calls[name] for name in CHANGES)
    assert relayed.approve(turn).response == "Paid."


def test_an_engine_is_asked_for_its_features_until_it_has_confirmed_them(stack, relay, relayed):
    stack.script(pay(1), pay(3), "Paid.")
    turn = relayed.invoke("Pay")
    relay.lacks = {"ListInterrupts"}
    with pytest.raises(errors.EngineError, match="older release"):
        relayed.approve(turn, args={"amount": 2})

    relay.lacks, relay.faults["ListInterrupts"] = set(), [lose_request]
    turn = relayed.approve(turn, args={"amount": 2})
    assert relayed.approve(turn, args={"amount": 4}).response == "Paid."
    assert relay.calls["ListInterrupts"] == 2
