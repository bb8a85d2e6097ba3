"""Talking to an app from the console."""

import re

import pytest
from playwright.sync_api import expect

from agentengine._internal.errors import SetupError
from agentengine_testing import Call, Fail, Pause, Reply
from tests.console.tabs import SHORT_LEASES
from tests.graphs.parts import agent, ask, lookup, nested, pay, transfer
from tests.support.stack import until


def test_a_chat_streams_text_and_goes_on_in_the_same_session(tab, stack):
    pause = Pause()
    stack.script(lookup("tea"), Reply("Tea is ", pause, "in stock."), "You are welcome.")
    tab.open()
    tab.page.get_by_label("User").fill(" ada ")
    tab.say("Any tea?")
    expect(tab.answers).to_have_text(["Tea is "])
    expect(tab.page.locator(".call summary")).to_have_text(re.compile("lookup.*tea.*Completed"))

    pause.release()
    tab.say("Thanks")
    expect(tab.answers).to_have_text(["Tea is in stock.", "You are welcome."])
    turns = stack.get("/api/v1/executions", session_id=tab.id_in_address)["executions"]
    assert [(turn["app"], turn["user_id"]) for turn in turns] == [("shop", "ada")] * 2

    tab.link("Sessions").click()
    tab.link("Chat").click()
    expect(tab.answers).to_have_text(["Tea is in stock.", "You are welcome."])
    tab.link("New chat").click()
    tab.sees("Start a conversation")
    expect(tab.page.get_by_label("User")).to_have_value("ada")


def test_a_new_chat_says_that_its_user_differs_from_the_invoke_commands_user(tab, stack):
    tab.open()
    expect(tab.page.get_by_label("User")).to_have_value("local")
    tab.sees("memories belong to the user named above. agentengine invoke uses your login name.")


def test_a_chat_keeps_its_sessions_user_as_written_and_spells_out_direction_marks_in_calls(tab, stack):
    stack.script("Hello.", lookup("a\u202eb"), "There is none.")
    session_id = stack.invoke(user_id=" ada ")["session_id"]
    tab.open(f"chat/{session_id}")
    expect(tab.answers).to_have_text(["Hello."])
    tab.say("Any?")
    expect(tab.answers).to_have_text(["Hello.", "There is none."])
    expect(tab.page.locator(".call .gist")).to_have_text("item: aU+202Eb")


def test_handoffs_and_nested_agents_are_shown_where_they_happen(tab, stack):
    stack.deploy(
        lambda kit: agent(kit, "desk", handoffs=[agent(kit, "sales", nested(kit, "research", "lookup"))])
    )
    stack.script(transfer("sales"), ask("research", "price"), lookup("tea"), "It is 3.", "Three euros.")
    tab.open()
    tab.say("What does tea cost?")
    expect(tab.answers).to_have_text(["It is 3.", "Three euros."])
    tab.sees("desk handed off to sales")
    research = tab.page.get_by_role("group", name="Agent research")
    expect(research).to_have_text(re.compile(r"lookup.*It is 3\.$"))
    research.locator("summary").click()
    expect(research.locator(".value").last).to_have_text("value of tea")


def test_a_reload_in_mid_answer_loses_and_repeats_nothing(tab, stack):
    pause = Pause()
    stack.script("Hello.", Reply("Once upon ", pause, "a time."))
    tab.open()
    tab.say("Hi")
    expect(tab.answers).to_have_text(["Hello."])
    tab.say("A story")
    expect(tab.answers).to_have_text(["Hello.", "Once upon "])

    tab.page.reload()
    expect(tab.answers).to_have_text(["Hello.", "Once upon "])
    pause.release()
    expect(tab.answers).to_have_text(["Hello.", "Once upon a time."])
    expect(tab.page.locator(".said")).to_have_text(["Hi", "A story"])
    assert len(stack.requests) == 2


@pytest.mark.parametrize("stack", [SHORT_LEASES], indirect=True)
def test_a_lost_engine_is_reported_and_its_restarted_answer_replaces_the_first(tab, stack):
    tab.tolerate("net::ERR_")
    stack.script(Reply("Looking 🔎.", lookup("tea")), Reply("🍵🍵 Hel", Pause()), "Hi 🍵")
    tab.open()
    tab.say("Tea?")
    expect(tab.answers).to_have_text(["Looking 🔎.", "🍵🍵 Hel"])

    stack.services.kill("engine")
    expect(tab.page.locator("#offline")).to_be_visible()
    stack.services.start()
    expect(tab.answers).to_have_text(["Looking 🔎.", "Hi 🍵"])
    expect(tab.page.locator(".call")).to_have_count(1)
    expect(tab.page.locator("#offline")).to_be_hidden()


def test_approvals_are_answered_inline_or_from_elsewhere(tab, stack):
    stack.script(Reply(pay(1), pay(2)), pay(3), "All paid.")
    tab.open()
    tab.say("Pay")
    tab.button("Approve", tab.cards.first).click()
    tab.sees("Approved by you.")
    [turn] = stack.get("/api/v1/executions", status="suspended")["executions"]
    stack.resume(turn)
    expect(tab.cards.nth(1)).to_contain_text("Approved by someone else.")

    tab.button("Approve", tab.cards.nth(2)).click()
    expect(tab.answers).to_have_text(["All paid."])
    assert sorted(effect["amount"] for effect in stack.effects("pay")) == [1, 2, 3]


def test_stop_cancels_the_turn_and_frees_the_session(tab, stack):
    stack.script(Call("hold_async", {"gate": "never"}))
    tab.open()
    tab.say("Wait")
    tab.sees("hold_async")
    tab.button("Stop").click()
    tab.sees("Stopped.")
    stack.script("Here.")
    tab.say("Hello?")
    expect(tab.answers).to_have_text(["Here."])


def test_a_failed_turn_says_why_and_can_be_retried(tab, stack):
    stack.script(lookup("tea"), Fail(400, "No such model."), "Found it.")
    tab.open()
    tab.say("Tea?")
    tab.sees("llm_invocation_failed")
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["Found it."])
    expect(tab.page.get_by_role("alert")).to_have_count(0)
    assert len(stack.effects("lookup")) == 1


def test_a_turn_that_someone_else_retried_shows_its_answer(tab, stack):
    stack.script(Fail(400, "No such model."), "Found it.")
    tab.open()
    tab.say("Tea?")
    tab.sees("llm_invocation_failed")
    # Block the page's polling, so that it does not learn of the retry before the click.
    tab.tolerate("net::ERR_")
    tab.page.route("**/api/v1/sessions/*", lambda route: route.abort())
    tab.page.locator("#offline").wait_for()
    stack.retry(stack.get("/api/v1/executions", limit=1)["executions"][0]["execution_id"])
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["Found it."])


def test_a_message_whose_reply_was_lost_stays_in_the_box_and_runs_once(tab, stack):
    tab.tolerate("net::ERR_")
    stack.script("Once.")
    tab.open()
    tab.page.route("**/invoke/stream", lambda route: route.fetch() and route.abort(), times=1)
    tab.say("Order tea")
    tab.sees("The engine cannot be reached.")
    expect(tab.page.get_by_label("Message")).to_have_value("Order tea")

    tab.button("Send").click()
    expect(tab.answers).to_have_text(["Once."])
    assert len(stack.requests) == 1


def test_a_long_call_is_one_line_on_a_phone_and_opens_to_its_whole_width(tab, stack):
    stack.script(lookup("a long name\n" * 40), "None.")
    tab.page.set_viewport_size({"width": 360, "height": 640})
    tab.open()
    tab.say("Any?")
    expect(tab.answers).to_have_text(["None."])
    line = tab.page.locator(".call summary")
    assert line.bounding_box()["height"] < 45

    line.click()
    argument = tab.page.locator(".call dd")
    expect(argument).to_have_text("a long name\n" * 40)
    assert argument.bounding_box()["width"] > 250


def test_the_chat_shows_an_apps_syntax_error_until_it_is_fixed(tab, stack):
    stack.script("Back.")
    tab.open()
    expect(tab.button("Send")).to_be_visible()
    (stack.folder / "broken.py").write_text("def app(:\n")
    stack.write_manifest({"entrypoint": "broken:app"})
    try:
        with pytest.raises(SetupError, match="SyntaxError"):
            stack.restart("runtime")
    finally:
        stack.write_manifest({})
    tab.say("Hi")
    tab.sees("The app shop is not running.")
    tab.sees("SyntaxError: invalid syntax (broken.py, line 1)")
    tab.sees("The engine waits for a runtime at")
    expect(tab.page.locator(".turn").get_by_role("status")).to_contain_text("the app, which is not running")

    stack.services.start()
    expect(tab.answers).to_have_text(["Back."])
    expect(tab.page.locator("main")).not_to_contain_text(re.compile("not running|SyntaxError"))


def test_the_chat_says_how_long_a_provider_asked_it_to_wait(tab, stack):
    stack.script(Fail(429, headers={"Retry-After": "20"}))
    tab.open()
    tab.say("Hi")
    for _ in range(2):
        state = tab.page.locator(".turn").get_by_role("status")
        expect(state).to_have_text(re.compile(r"limiting the rate of calls. The next try is in 2\d\.\d s.$"))
        tab.page.reload()


def test_a_reload_keeps_the_scroll_position_in_a_long_chat(tab, stack):
    stack.script("A line.\n\n" * 200)
    tab.open(f"chat/{stack.invoke()['session_id']}")
    expect(tab.button("Copy the answer")).to_be_in_viewport()
    tab.page.evaluate("scrollTo(0, 1500)")
    until(lambda: tab.page.evaluate("history.state?.scroll") == 1500)

    tab.page.reload()
    expect(tab.button("Copy the answer")).to_be_visible()
    assert tab.page.evaluate("new Promise(requestAnimationFrame).then(() => scrollY)") == 1500
