"""The console's list of answered waits, and what a token with only `audit` sees."""

import uuid

from playwright.sync_api import expect

from agentengine_testing import Call, Fail
from tests.console.deployment import DEPLOYED
from tests.graphs.parts import pay
from tests.policies.rules import DENY, put, review

pytestmark = DEPLOYED


def answered(stack, step, answer, **body):
    stack.script(step)
    turn = stack.invoke(**body)
    if "confirmed" in answer:
        stack.script("Done.")
    return stack.resume(turn, {turn["interrupts"][0]["id"]: answer})


def test_an_auditor_filters_the_answers_and_opens_one(tab, stack):
    put(stack, review())
    user = uuid.uuid4().hex
    edit = {"confirmed": True, "args": {"amount": 400}, "note": "Less tax", "on_behalf_of": "finance"}
    edited = answered(stack, pay(650), edit, user_id=user)
    erased = answered(stack, pay(7), {"confirmed": False}, user_id=user, app="bank")
    answered(stack, "A risky plan.", DENY, user_id=user)
    assert stack.http.delete(f"/api/v1/sessions/{erased['session_id']}").status_code == 200
    tab.open()
    tab.sign_in(stack.tokens["audit"])
    tab.link("Answered").click()
    tab.sees("Who answered what")
    tab.page.get_by_label("User").fill(user)
    tab.page.keyboard.press("Enter")
    decisions = tab.page.locator("td.status")
    expect(decisions).to_have_text(["Rejected", "Rejected", "Approvededitednote"])

    tab.page.get_by_label("Kind").select_option("Approval")
    tab.page.get_by_role("combobox", name="App").select_option("bank")
    expect(decisions).to_have_text(["Rejected"])
    tab.page.locator("td.main button").click()
    tab.sees("Erased with its session")

    tab.page.get_by_role("combobox", name="App").select_option("shop")
    tab.page.get_by_role("button", name="amount: 400").click()
    for _ in range(2):
        tab.sees("Approved with changes by admin on behalf of finance. “Less tax”")
        tab.sees("650 → 400")
        tab.sees("The call completed. The turn completed.")
        expect(tab.link(edited["execution_id"])).to_be_visible()
        tab.page.reload()

    tab.open(f"inbox/answered?user_id={user}&until=2020-01-01T00:00:00Z")
    tab.sees("No answers match")


def test_an_auditor_sees_all_but_held_responses_and_no_button_that_changes_anything(tab, stack):
    put(stack, review())
    stack.script(pay(1), "A risky secret.", Fail(400), Call("hurried_charge", {"gate": "never"}), "Hello.")
    waits, held, failed, unknown, done = (stack.invoke() for _ in range(5))
    pages = {
        "inbox": "Waiting for someone with the review permission.",
        "executions/{execution_id}".format(**waits): "Waiting for someone with the approve permission.",
        "executions/{execution_id}?activity=model:0".format(**held): "New input",
        "executions/{execution_id}".format(**failed): "llm_invocation_failed",
        "executions/{execution_id}".format(**unknown): "Idempotency key",
        "sessions/{session_id}".format(**done): "Hello.",
    }
    tab.open()
    tab.sign_in(stack.tokens["audit"])
    sections = tab.page.get_by_role("navigation", name="Sections").get_by_role("link")
    expect(sections).to_have_text(["Inbox", "Executions", "Sessions", "Usage", "Webhooks"])
    for route, text in pages.items():
        tab.open(route)
        tab.sees(text)
        expect(tab.page.locator("main button:not(.copy), main textarea")).to_have_count(0)
        expect(tab.page.locator("main")).not_to_contain_text("secret")
    stack.open_gate("never")
