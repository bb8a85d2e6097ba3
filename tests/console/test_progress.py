"""Progress events in the chat, and steps and notes on the timeline."""

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call, Reply
from tests.support import kitchen


@pytest.fixture
def stack(shared_stack):
    return shared_stack(manifest=kitchen.MANIFEST)


def test_progress_is_shown_as_text_and_the_answer_once(tab, stack):
    stack.script(Call("bake", {"label": "<b>pie</b>\u202e"}), "Ready.")
    tab.open("chat")
    tab.say("Bake.")
    expect(tab.page.locator(".progress")).to_have_text(
        ["bakinglabel: <b>pie</b>U+202E, percent: 50", "served"]
    )
    expect(tab.button("Send")).to_be_visible()
    expect(tab.answers).to_have_text(["Ready."])

    stack.script("Bye.")
    stack.invoke(session_id=tab.id_in_address)
    tab.page.reload()
    expect(tab.answers).to_have_text(["Ready.", "Bye."])
    tab.page.locator(".progress").first.click()
    expect(tab.page.locator(".emitted dd")).to_have_text(["<b>pie</b>U+202E", "50"])


def test_a_step_has_a_bar_and_a_note_is_in_its_calls_details(tab, stack):
    stack.script(Reply(Call("choose", {"dish": "soup"}), Call("choose", {"dish": "pie"})), "Ready.")
    turn = stack.invoke(context={"guests": 3})
    tab.open(f"executions/{turn['execution_id']}")

    step = tab.page.locator("details[data-kind=step]").first
    expect(step.locator(".title")).to_have_text("count_plates")
    expect(step.locator(".bar")).to_be_visible()
    step.locator("summary").click()
    expect(step.locator("dl.value")).to_have_text(["guests3", "plates6", "guests3dish"])

    [note] = [note for each in stack.activities(turn["execution_id"]) for note in each["notes"]]
    noted = tab.page.locator("details", has=tab.page.locator(".tag", has_text="note"))
    noted.locator("summary").click()
    expect(noted.locator(".notice")).to_have_text(note)
