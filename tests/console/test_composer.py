"""Writing, sending and queueing messages in the chat."""

import re

from playwright.sync_api import expect

from agentengine_testing import Pause, Reply
from tests.console.deployment import DEPLOYED
from tests.graphs.parts import pay


def statuses(tab, stack):
    turns = stack.get("/api/v1/executions", session_id=tab.id_in_address)["executions"]
    return [turn["status"] for turn in reversed(turns)]


def test_a_double_click_on_send_starts_one_turn_and_does_not_stop_it(tab, stack):
    pause = Pause()
    stack.script(Reply("One ", pause, "turn."))
    tab.open()
    tab.page.get_by_label("Message").fill("Hi")
    tab.slow_double_click("Send", lambda: expect(tab.answers).to_have_text(["One "]))

    pause.release()
    expect(tab.button("Send")).to_be_visible()
    assert statuses(tab, stack) == ["completed"]


def test_each_chat_keeps_its_draft_over_other_views_and_a_reload(tab, stack):
    stack.script("Hello.")
    box = tab.page.get_by_label("Message")
    tab.open()
    tab.say("Hi")
    expect(tab.answers).to_have_text(["Hello."])
    box.fill("A long\nthought")
    tab.page.get_by_label("Attach").set_input_files(
        {"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"}
    )

    tab.link("Timeline").click()
    tab.page.locator(".bar").first.wait_for()
    tab.link("Chat").first.click()
    expect(box).to_have_value("A long\nthought")
    expect(tab.button("Remove a.txt")).to_be_visible()
    tab.link("New chat").click()
    tab.sees("Start a conversation")
    expect(box).to_have_value("")
    tab.page.go_back()
    tab.page.reload()
    expect(box).to_have_value("A long\nthought")


@DEPLOYED
def test_a_draft_is_not_shown_to_whoever_signs_in_next(tab, stack):
    box = tab.page.get_by_label("Message")
    tab.open()
    tab.sign_in(stack.tokens["invoke"])
    box.fill("Private")

    for holder, draft in (("backend", ""), ("invoke", "Private")):
        tab.page.evaluate("sessionStorage.removeItem('token')")
        tab.page.reload()
        tab.sign_in(stack.tokens[holder])
        expect(box).to_have_value(draft)


def test_a_message_whose_reply_was_lost_runs_once_though_the_page_is_reloaded(tab, stack):
    tab.tolerate("net::ERR_")
    stack.script("Once.")
    tab.open()
    tab.page.route("**/invoke/stream", lambda route: route.fetch() and route.abort(), times=1)
    tab.say("Order tea")
    tab.sees("The engine cannot be reached.")

    tab.page.reload()
    tab.button("Send").click()
    expect(tab.answers).to_have_text(["Once."])
    assert len(stack.requests) == 1


def test_messages_are_queued_behind_an_open_turn_and_one_can_be_removed(tab, stack):
    # Seven is more than the six connections that a browser opens to one host.
    queued = [f"Then {number}" for number in range(7)]
    stack.script(pay(1), "Paid.", *[lambda request: f"re: {request.user_messages[-1]}"] * 6)
    box = tab.page.get_by_label("Message")
    tab.open()
    tab.say("Pay")
    tab.sees("Waiting for an answer")
    for message in queued:
        box.fill(message)
        tab.button("Queue").click()
        expect(box).to_have_value("")

    tab.button("Remove").nth(1).click()
    tab.sees("Stopped.")
    tab.page.reload()
    expect(tab.page.locator(".said")).to_have_text(["Pay", *queued])
    expect(tab.page.locator(".turn > footer", has_text=re.compile("^Queued"))).to_have_count(6)
    tab.button("Approve").click()
    expect(tab.answers).to_have_text(["Paid.", *(f"re: {each}" for each in queued if each != "Then 1")])
    expect(tab.button("Send")).to_be_visible()


def test_a_message_to_a_session_that_has_just_become_busy_can_be_queued(tab, stack):
    tab.tolerate("409")
    stack.script("Hello.", pay(1), "Paid.", "Mine.")
    session_id = stack.invoke()["session_id"]
    others = []

    def overtake(route):
        others.append(stack.invoke("Pay", session_id=session_id))
        route.continue_()

    tab.open(f"chat/{session_id}")
    tab.page.route("**/invoke/stream", overtake, times=1)
    tab.say("Me too")
    tab.sees("Another turn has just begun")
    tab.button("Queue").click()
    tab.sees("Queued")
    stack.resume(others[0])
    expect(tab.answers).to_have_text(["Hello.", "Paid.", "Mine."])


def test_a_message_whose_reply_was_lost_runs_once_though_it_is_then_queued(tab, stack):
    tab.tolerate("net::ERR_")
    stack.script("Hello.", pay(1))
    tab.open(f"chat/{stack.invoke()['session_id']}")
    tab.page.route("**/invoke/stream", lambda route: route.fetch() and route.abort(), times=1)
    tab.say("Pay")
    tab.button("Queue").click()
    expect(tab.page.get_by_label("Message")).to_have_value("")
    assert statuses(tab, stack) == ["completed", "suspended"]
