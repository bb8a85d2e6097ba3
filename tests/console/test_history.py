"""The chat and a session's page show every turn as it was, whoever sent it."""

import re

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call, Fail, Pause, RawEvents, Reply
from tests.console.deployment import DEPLOYED
from tests.graphs.parts import lookup, pay
from tests.support.stack import until

# The page draws this many of the latest turns from their events, and older ones from the history.
REPLAYED = 20


def each_view(tab, stack, session_id):
    """Yield the turns in the chat, on the session's page, and in the chat once they come from the history."""
    for view, later_turns in (("chat", 0), ("sessions", 0), ("chat", REPLAYED)):
        stack.script(*["Later."] * later_turns)
        for _ in range(later_turns):
            stack.invoke("More", session_id=session_id)
        tab.page.goto("about:blank")
        tab.open(f"{view}/{session_id}")
        yield tab.page.locator(".turn")


@pytest.mark.parametrize("ending", ["fails", "is stopped"])
def test_a_turn_that_paid_and_did_not_complete_stays_with_its_calls_and_its_text(tab, stack, ending):
    message = "Pay this. " * 80 + "The end."
    last = Fail(400, "No such model.") if ending == "fails" else Reply("It is pai", Pause())
    stack.script(Reply("Paying.", pay(5)), last, "Hello.")
    texts = ["Paying."] if ending == "fails" else ["Paying.", "It is pai"]
    mark = "The turn failed" if ending == "fails" else "Stopped."
    tab.open()
    tab.say(message)
    tab.button("Approve").click()
    if ending == "is stopped":
        expect(tab.answers).to_have_text(texts)
        tab.button("Stop").click()
    tab.sees(mark)
    tab.say("Hello?")
    expect(tab.answers).to_have_text([*texts, "Hello."])

    for turns in each_view(tab, stack, tab.id_in_address):
        expect(turns.first.locator(".said")).to_have_text(message)
        expect(turns.first.locator(".answer")).to_have_text(texts)
        expect(tab.page.locator(".call summary")).to_have_text([re.compile("pay.*5.*Completed")])
        expect(turns.first).to_contain_text(mark)
        expect(turns.nth(1).locator(".answer")).to_have_text(["Hello."])
        expect(tab.button("Retry")).to_have_count(0)


def test_a_retry_replaces_the_text_that_a_failure_cut_off(tab, stack):
    pause = Pause()
    stack.script(
        RawEvents({"type": "response.output_text.delta", "delta": "It is pai"}, pause), "All is paid."
    )
    tab.open()
    tab.say("Is it paid?")
    expect(tab.answers).to_have_text(["It is pai"])
    pause.release()
    tab.sees("The turn failed")
    expect(tab.answers).to_have_text(["It is pai"])

    tab.page.reload()
    expect(tab.answers).to_have_text(["It is pai"])
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["All is paid."])


@DEPLOYED
def test_every_call_keeps_its_status_and_who_answered(tab, stack):
    stack.script(Reply(pay(1), pay(2), lookup("tea")), "One is paid.", "Bye.")
    turn = stack.invoke("Pay both")
    tab.open(f"chat/{turn['session_id']}")
    tab.sign_in(stack.tokens["backend"])
    tab.button("Reject", tab.cards.first).click()
    expect(tab.cards.first).to_contain_text("Rejected by you")
    second = f"/api/v1/executions/{turn['execution_id']}/interrupts/{turn['interrupts'][1]['id']}"
    stack.post(second, confirmed=True, args={"amount": 7}, on_behalf_of="maria")
    tab.say("Thanks")
    expect(tab.answers).to_have_text(["One is paid.", "Bye."])

    def shows_them():
        calls = ["pay.*1.*Rejected", "pay.*7.*Completed", "lookup.*Completed"]
        expect(tab.page.locator(".call summary")).to_have_text([re.compile(each) for each in calls])
        answers = ["Rejected by backend", "Approved by admin for maria, with edited arguments", ""]
        expect(tab.page.locator(".call .decision")).to_have_text(answers)

    shows_them()
    for _ in each_view(tab, stack, turn["session_id"]):
        shows_them()


@DEPLOYED
def test_tabs_on_two_engines_follow_each_others_turns_and_retries(new_tab, stack):
    pause = Pause()
    stack.script("Hello.", Reply("From ", pause, "the first."), Fail(400), "From the second.")
    session_id = stack.invoke("Hi", app="bank")["session_id"]
    first, second, reader = tabs = [new_tab(engine) for engine in (*stack.engines, stack.engines[0])]
    for tab, view in zip(tabs, ("chat", "chat", "sessions"), strict=True):
        tab.open(f"{view}/{session_id}")
        tab.sign_in(stack.tokens["audit" if tab is reader else "invoke"])
        expect(tab.answers).to_have_text(["Hello."])

    first.say("One")
    expect(second.answers).to_have_text(["Hello.", "From "])
    expect(second.button("Stop")).to_be_visible()
    pause.release()
    second.say("Two")
    for tab in tabs:
        tab.sees("The turn failed")
    expect(
        reader.page.locator("main").get_by_role("button", name=re.compile("Retry|Branch|Delete"))
    ).to_have_count(0)
    expect(reader.link("Open in chat")).to_have_count(0)
    first.button("Retry").click()

    for tab in tabs:
        expect(tab.answers).to_have_text(["Hello.", "From the first.", "From the second."])
        expect(tab.page.locator(".said")).to_have_text(["Hi", "One", "Two"])
        expect(tab.page.get_by_role("alert")).to_have_count(0)


@DEPLOYED
def test_a_token_that_only_invokes_sees_a_tools_result_while_the_turn_runs(tab, stack):
    stack.script(lookup("tea"), Reply("We have ", Pause()))
    tab.open()
    tab.sign_in(stack.tokens["invoke"])
    tab.say("Tea?")
    tab.page.locator(".call summary").click()
    tab.sees("value of tea")
    tab.button("Stop").click()
    tab.sees("Stopped.")


def test_a_call_that_outlasts_its_stopped_turn_is_followed_to_its_outcome(tab, stack):
    stack.script(Call("hold", {"gate": "late"}))
    tab.open()
    tab.say("Wait")
    badge = tab.page.locator(".call .badge")
    until(stack.effects)
    tab.button("Stop").click()
    tab.sees("Stopped.")
    expect(badge).to_have_text("Running")
    stack.open_gate("late")
    expect(badge).to_have_text("Completed")


def test_a_chat_says_when_its_session_has_been_deleted(tab, stack):
    tab.tolerate("404")
    stack.script("Hello.")
    session_id = stack.invoke()["session_id"]
    tab.open(f"chat/{session_id}")
    expect(tab.answers).to_have_text(["Hello."])
    stack.http.delete(f"/api/v1/sessions/{session_id}")
    expect(tab.page.get_by_role("alert")).to_contain_text(session_id)
