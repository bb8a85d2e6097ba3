"""Whole turns on the real services. A script stands in for the model, so they need no key."""

import pytest

from agentengine.client.errors import PolicyDenied
from agentengine_testing import Call


@pytest.fixture(scope="session")
def agent_engine_env(tmp_path_factory):
    return {"CLAIMS_DATABASE": tmp_path_factory.mktemp("claims") / "insurance.db"}


@pytest.fixture(autouse=True)
def empty_records(agent_engine_env):
    agent_engine_env["CLAIMS_DATABASE"].unlink(missing_ok=True)


@pytest.fixture
def waiting_claim(agent_engine):
    agent_engine.script("The risk is low.", when="rate this one's risk")
    agent_engine.script(
        Call("transfer_to_claims"),
        Call("file_claim", {"policy_id": "AUTO-1001", "description": "Windshield", "loss": 900}),
        Call("assess_risk", {"input": "AUTO-1001: a windshield, $900"}),
        Call("pay_claim", {"claim_id": 1, "amount": 650}),
    )
    return agent_engine.invoke("My windshield cracked and cost $900. Claim it on AUTO-1001.", user_id="ada")


def test_a_payment_is_made_once_it_is_approved(agent_engine, waiting_claim):
    [wait] = waiting_claim.interrupts
    assert (wait.tool_call.name, wait.tool_call.args["amount"]) == ("pay_claim", 650)
    agent_engine.script("We have paid $650.")
    assert agent_engine.approve(wait).response == "We have paid $650."
    assert agent_engine.requests[-1].tool_outputs[-1] == '{"claim_id":1,"paid":650}'


def test_the_model_is_told_why_a_payment_was_rejected(agent_engine, waiting_claim):
    agent_engine.script("Please send a photo.")
    agent_engine.reject(waiting_claim, "We need a photo.")
    assert agent_engine.requests[-1].tool_outputs[-1] == "We need a photo."


def test_a_card_number_is_rejected_before_any_model_call(agent_engine):
    with pytest.raises(PolicyDenied):
        agent_engine.invoke("Pay it to 4111 1111 1111 1111")
    assert agent_engine.requests == []


def test_a_social_security_number_never_reaches_the_model(agent_engine):
    agent_engine.script("We do not need that.")
    agent_engine.invoke("My number is 078-05-1120.")
    assert agent_engine.requests[0].user_messages == ["My number is [SSN]."]
