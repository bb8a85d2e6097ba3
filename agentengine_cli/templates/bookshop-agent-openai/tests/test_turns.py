"""Whole turns on the real services. A script stands in for the model, so they need no key."""

import pytest

from agentengine_testing import Call


@pytest.fixture(scope="session")
def agent_engine_env(tmp_path_factory):
    return {"SHOP_LEDGER": tmp_path_factory.mktemp("shop") / "ledger.jsonl"}


def test_a_refund_waits_for_a_person(agent_engine):
    refund = {"order_id": "B-1001", "amount": 24}
    agent_engine.script(Call("look_up_order", {"order_id": "B-1001"}), Call("refund_order", refund), "Done.")

    turn = agent_engine.invoke("Order B-1001 came with a torn cover.")
    assert turn.status == "suspended"
    assert turn.interrupts[0].tool_call.args == refund

    assert agent_engine.approve(turn).response == "Done."
    assert agent_engine.requests[-1].tool_outputs[-1] == "Refunded $24.00."


def test_the_session_keeps_its_run_context(agent_engine):
    agent_engine.script("Hola.", "De nada.")
    first = agent_engine.invoke("Hello.", context={"language": "Spanish"})
    agent_engine.invoke("Thank you.", session_id=first.session_id)
    assert "in Spanish" in agent_engine.requests[-1].instructions
