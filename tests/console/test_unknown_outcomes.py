"""Deciding on a call whose outcome is unknown."""

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call, Reply
from tests.console.deployment import Deployment
from tests.support.stack import outputs

# A pod waits one lease for a late result. A browser on a busy machine can take longer than the default lease.
LONG_LEASE_SECONDS = 120


@pytest.fixture
def long_lease_stack(shared_stack):
    return shared_stack(lease_seconds=LONG_LEASE_SECONDS)


@pytest.fixture
def long_lease_deployment(tmp_path, postgres):
    with Deployment(tmp_path, postgres.create_database(), lease_seconds=LONG_LEASE_SECONDS) as deployment:
        deployment.reset()
        yield deployment


def charge(gate):
    return Call("hurried_charge", {"gate": gate})


def turn_with_lost_calls(stack, *gates):
    """Return a failed turn whose calls never report an outcome, because their tool pod was killed."""
    stack.script(Reply(*map(charge, gates)), "Done.")
    turn = stack.invoke()
    stack.restart("toolpod")
    for gate in gates:
        stack.open_gate(gate)
    return turn


@pytest.mark.parametrize("route", ["executions/{execution_id}", "chat/{session_id}"])
def test_an_unknown_outcome_shows_its_arguments_and_key_and_takes_a_result(tab, stack, route):
    turn = turn_with_lost_calls(stack, "acme-bank")
    tab.open(route.format(**turn))
    if route.startswith("chat"):
        tab.button("Retry").click()
    form = tab.page.get_by_role("form", name="Unknown outcome")
    expect(form).to_contain_text("Nobody knows whether hurried_charge finished")
    expect(form.locator(".value > *")).to_have_text(["gate", "acme-bank"])
    expect(form).to_contain_text(stack.effects("charge")[0]["key"])

    tab.button("Continue the turn").click()
    form.get_by_label("It went through").check()
    form.get_by_label("Its result").fill("Receipt 42")
    assert stack.execution(turn["execution_id"])["status"] == "error"
    tab.button("Continue the turn").click()
    expect(tab.answers).to_have_text(["Done."])
    expect(form).to_have_count(0)
    assert (outputs(stack.requests[-1]), len(stack.effects("charge"))) == (["Receipt 42"], 1)


def test_of_two_calls_with_unknown_outcomes_one_is_marked_as_failed_and_one_runs_again(tab, stack):
    turn = turn_with_lost_calls(stack, "first", "second")
    tab.open(f"executions/{turn['execution_id']}")
    first, second = (tab.page.get_by_role("radiogroup").nth(index) for index in (0, 1))
    first.get_by_role("radio", name="It failed").check()
    first.get_by_label("Why it failed").fill("The bank declined it.")
    second.get_by_label("Run it again").check()
    tab.button("Continue the turn").click()

    expect(tab.answers).to_have_text(["Done."])
    expect(tab.page.locator("[data-kind=tool] .tag")).to_contain_text(["settled by hand", "2 tries"])
    assert outputs(stack.requests[-1]) == ["The bank declined it.", "charged"]
    assert sorted(effect["gate"] for effect in stack.effects("charge")) == ["first", "second", "second"]


@pytest.mark.parametrize("stack", ["long_lease_deployment"], indirect=True)
def test_a_late_result_updates_the_row_and_the_banner_on_the_executions_page(new_tab, stack):
    stack.script(charge("bank"), "Done.")
    turn = stack.invoke()
    admin, invoker = tabs = new_tab(stack.engines[1]), new_tab()
    for tab, holder in zip(tabs, ("admin", "invoke"), strict=True):
        tab.open(f"executions/{turn['execution_id']}")
        tab.sign_in(stack.tokens[holder])
        tab.sees("Nobody knows whether hurried_charge finished")
    invoker.sees("Someone with the admin permission has to say what became of it.")
    row = admin.page.locator("[data-kind=tool]")
    expect(row).to_have_attribute("data-status", "unknown")

    stack.open_gate("bank")
    expect(row).to_have_attribute("data-status", "completed")
    for tab in tabs:
        tab.sees("The call's outcome is now known")
        expect(tab.page.get_by_role("form", name="Unknown outcome")).to_have_count(0)
    admin.button("Retry").click()
    expect(admin.answers).to_have_text(["Done."])
    assert len(stack.effects("charge")) == 1


@pytest.mark.parametrize("stack", ["long_lease_stack"], indirect=True)
def test_a_late_result_updates_the_chat_and_removes_the_unknown_outcome_form(tab, stack):
    stack.script(charge("slow-bank"), "Done.")
    form = tab.page.get_by_role("form", name="Unknown outcome")
    tab.open()
    tab.say("Charge it")
    tab.button("Retry").click()
    expect(form).to_be_visible()
    tab.sees("may have had its effect")

    stack.open_gate("slow-bank")
    for _ in range(2):
        tab.sees("The call's outcome is now known")
        expect(tab.page.locator(".call .badge")).to_have_text("Completed")
        expect(form).to_have_count(0)
        tab.page.reload()
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["Done."])
    expect(tab.page.locator(".notice")).to_have_count(0)


@pytest.mark.parametrize(
    "error",
    ["The tool pod was lost while it ran 'wire', which may have had its effect.", "'lookup' timed out."],
    ids=["a step, which is not listed", "another failure"],
)
def test_a_completed_call_is_not_taken_for_a_late_result(tab, error):
    is_late = """async (execution) => {
      const { lateResultNotice } = await import("/console/parts/unknown-calls.js");
      return Boolean(lateResultNotice(execution));
    }"""
    tab.open()
    calls = [{"name": "lookup", "status": "completed"}]
    assert not tab.page.evaluate(is_late, {"error": error, "completed_tool_calls": calls})
