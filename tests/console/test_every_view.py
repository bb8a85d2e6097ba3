"""What holds for all of the console: text stays text, a phone fits, and the keyboard is enough."""

import pytest
from playwright.sync_api import Error, expect

from agentengine_testing import Call, Reply
from tests.graphs.parts import lookup, pay
from tests.policies.rules import put, review

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"


def visit_every_view(tab, stack, text):
    """Yield each route once it shows `text` from a user, a model and a tool, with every part opened."""
    put(stack, review())
    stack.script(Reply(text, lookup(text)), text, Call("pay", {"amount": 1, text: [text]}), f"risky {text}")
    done = stack.invoke(text, user_id=text[:100])
    waiting = stack.invoke(text, session_id=done["session_id"])
    stack.invoke(text)
    stack.script(pay(1), text)
    asked = stack.invoke(text, user_id=text[:100])
    answer = {"confirmed": False, "note": text, "on_behalf_of": text[:100]}
    stack.resume(asked, {asked["interrupts"][0]["id"]: answer})
    session = done["session_id"]
    turns = [f"executions/{turn['execution_id']}" for turn in (done, waiting)]
    views = {
        "inbox": ".held",
        "inbox/answered": "td",
        f"chat/{session}": ".wait",
        "executions": "td",
        "sessions": "td",
    }
    for route, last_part in (views | dict.fromkeys(turns, ".bar") | {f"sessions/{session}": ".card"}).items():
        tab.page.goto("about:blank")
        tab.open(route)
        tab.page.locator(last_part).first.wait_for()
        for summary in tab.page.locator("summary, tr:first-child td.main button").all():
            summary.click()
        expect(tab.page.locator(".rows .detail .facts")).to_have_count(tab.page.locator(".rows > *").count())
        tab.sees(text[:100])
        yield route


def test_markup_from_a_user_a_model_or_a_tool_is_shown_as_text(tab, stack):
    for route in visit_every_view(tab, stack, MARKUP):
        assert tab.page.locator("main :is(img, script, b)").count() == 0, route


def test_no_view_scrolls_sideways_on_a_phone(tab, stack):
    tab.page.set_viewport_size({"width": 320, "height": 640})
    for route in visit_every_view(tab, stack, "unbroken" * 30):
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= 320, route


def test_the_keyboard_is_enough_to_chat_approve_and_read_the_timeline(tab, stack):
    keyboard = tab.page.keyboard

    def press(control):
        expect(control).to_be_visible()
        for _ in range(30):
            if control.evaluate("element => element === document.activeElement"):
                return keyboard.press("Enter")
            keyboard.press("Tab")
        pytest.fail(f"Tab never reached {control}")

    stack.script(pay(7), "Paid.")
    tab.open()
    expect(tab.page.get_by_label("Message")).to_be_focused()
    keyboard.type("Pay")
    keyboard.press("Shift+Enter")
    keyboard.type("seven\n")
    tab.sees("Waiting for an answer")
    press(tab.link("Inbox"))
    tab.sees("1 request to answer")
    press(tab.button("Approve"))
    press(tab.page.get_by_role("link", name="Execution", exact=True))
    press(tab.page.locator("[data-kind=tool] > summary"))
    tab.sees("paid 7")
    assert stack.requests[0].body["input"][-1]["content"] == "Pay\nseven"


def test_a_view_says_that_it_is_loading_has_failed_or_does_not_exist(tab):
    tab.tolerate("net::ERR_", "400")
    held = []
    tab.page.route("**/api/v1/sessions?*", lambda route: held.append(route), times=1)
    with tab.page.expect_request("**/api/v1/sessions?*"):
        tab.open("sessions?user_id=nobody")
    expect(tab.page.get_by_role("status", name="Loading")).to_be_visible()
    held[0].abort()
    tab.sees("This could not be loaded")
    tab.button("Try again").click()
    tab.sees("No sessions match")

    tab.open("executions?page=junk")
    tab.sees("This page_token did not come from here.")
    for route in ("nowhere", "sessions/..%2Fusers%2Fada"):
        tab.page.goto("about:blank")
        tab.open(route)
        expect(tab.page.get_by_role("heading", level=1)).to_have_text("There is no such page")


def test_the_content_policy_forbids_markup_inline_code_and_frames(tab, stack):
    tab.open()
    with pytest.raises(Error, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    assert tab.faults()
    tab.tolerate("TrustedHTML")
    policy = stack.http.get("/").headers["Content-Security-Policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy


def test_a_static_file_is_sent_again_only_if_it_has_changed(stack):
    tag = stack.http.get("/console/main.js").headers["ETag"]
    assert stack.http.get("/console/main.js", headers={"If-None-Match": tag}).status_code == 304
    assert stack.http.get("/console/lib/api.js", headers={"If-None-Match": tag}).status_code == 200
    assert stack.http.get("/console/__init__.py").status_code == 404
