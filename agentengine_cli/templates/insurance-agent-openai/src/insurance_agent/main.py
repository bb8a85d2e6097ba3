"""A front desk hands claims to a claims agent, which consults an assessor. A person approves payments."""

import os
import re
import uuid

from agents import Agent, GuardrailFunctionOutput, input_guardrail

from agent_engine_sdk_openai_agents import App
from insurance_agent.records import POLICIES, transaction

app = App(app_name="{{name}}")


@app.tool()
def look_up_policy(policy_id: str) -> dict:
    """Give what a policy covers, its deductible and its limit."""
    with transaction("look_up_policy"):
        return POLICIES.get(policy_id, {"error": f"There is no policy {policy_id}."})


@app.tool()
def list_claims(policy_id: str) -> list[dict]:
    """List the claims made on a policy."""
    with transaction("list_claims") as records:
        query = "SELECT claim_id, description, loss, paid FROM claims WHERE policy_id = ?"
        return [dict(claim) for claim in records.execute(query, [policy_id])]


@app.tool()
def file_claim(policy_id: str, description: str, loss: float) -> dict:
    """File a claim for a loss in dollars, and give the amount payable after the deductible."""
    # The key is the same if this call is ever run again, so the claim is filed once.
    key = app.get_idempotency_key() or uuid.uuid4().hex
    with transaction("file_claim") as records:
        policy = POLICIES.get(policy_id)
        if policy is None:
            return {"error": f"There is no policy {policy_id}."}
        payable = min(max(loss - policy["deductible"], 0), policy["limit"])
        records.execute(
            "INSERT OR IGNORE INTO claims (request_key, policy_id, description, loss, payable) "
            "VALUES (?, ?, ?, ?, ?)",
            [key, policy_id, description, loss, payable],
        )
        query = "SELECT claim_id, payable FROM claims WHERE request_key = ?"
        return dict(records.execute(query, [key]).fetchone())


@app.tool(needs_approval=True)
def pay_claim(claim_id: int, amount: float) -> dict:
    """Pay a filed claim, up to its payable amount."""
    with transaction("pay_claim") as records:
        update = (
            "UPDATE claims SET paid = :amount WHERE claim_id = :id AND paid IS NULL AND payable >= :amount"
        )
        if amount > 0 and records.execute(update, {"id": claim_id, "amount": amount}).rowcount:
            return {"claim_id": claim_id, "paid": amount}
        return {"error": "The claim is unknown or already paid, or that amount is not payable."}


def has_card_number(text: str) -> bool:
    return re.search(r"\b\d{4}([ -]?\d{4}){3}\b", text) is not None


@input_guardrail
def no_card_numbers(context, agent, conversation) -> GuardrailFunctionOutput:
    newest = conversation if isinstance(conversation, str) else str(conversation[-1]["content"])
    return GuardrailFunctionOutput(output_info=None, tripwire_triggered=has_card_number(newest))


def tools(*names: str) -> list:
    return [tool for tool in app.tools() if tool.name in names]


@app.entrypoint
def build() -> Agent:
    model = app.llm(os.environ.get("OPENAI_MODEL") or "{{model}}")
    assessor = Agent(
        name="assessor",
        instructions="List the policy's claims, then rate this one's risk as low or high, in one sentence.",
        model=model,
        tools=tools("list_claims"),
    )
    claims = Agent(
        name="claims",
        instructions=(
            "You settle claims. If the policy covers the loss, file the claim and have its risk assessed. "
            "If the risk is low, pay the payable amount: a person approves each payment, so do not ask first."
        ),
        model=model,
        tools=[
            *tools("look_up_policy", "file_claim", "pay_claim"),
            assessor.as_tool("assess_risk", "Rate a claim's risk. Give the policy's id and the claim."),
        ],
        # After a handoff this agent takes the next message, so it needs the check too.
        input_guardrails=[no_card_numbers],
    )
    return Agent(
        name="front_desk",
        instructions="Answer questions about policies briefly, after looking them up. Hand off any claim.",
        model=model,
        tools=tools("look_up_policy", "list_claims"),
        handoffs=[claims],
        input_guardrails=[no_card_numbers],
    )
