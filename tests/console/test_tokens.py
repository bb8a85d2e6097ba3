"""The console on an engine that needs tokens."""

import uuid

import pytest
import yaml
from playwright.sync_api import expect

from agentengine_testing import Fail
from engine_svc.access import token_file
from tests.access.guarded import GuardedStack, bearer
from tests.graphs.parts import lookup, pay
from tests.policies.rules import put, review
from tests.support.stack import until

pytestmark = pytest.mark.parametrize("stack", ["guarded_stack"], indirect=True)

NOT_DONE = "Your last action was not done"


@pytest.fixture
def guarded_stack(shared_stack):
    return shared_stack(GuardedStack)


def issue(stack, name, *permissions):
    token = token_file.add(stack.token_file, name, list(permissions), [])
    until(lambda: stack.send(bearer(token), "GET", "/api/v1/apps").code == "OK")
    return token


def revoke(stack, name, token):
    others = [each for each in yaml.safe_load(stack.token_file.read_text())["tokens"] if each["name"] != name]
    stack.token_file.write_text(yaml.safe_dump({"tokens": others}))
    until(lambda: stack.send(bearer(token), "GET", "/api/v1/apps").code != "OK")


def stop_polling(tab):
    """Stop the page's timers, so that a click is the first to find out about a revoked token."""
    tab.page.add_init_script("window.setTimeout = () => 0")


def sections(tab):
    return tab.page.get_by_role("navigation", name="Sections").get_by_role("link")


def test_a_token_is_asked_for_kept_over_a_reload_and_forgotten_on_signing_out(tab, stack):
    dialog = tab.page.get_by_role("dialog", name="Sign in")
    tab.open("sessions")
    for wrong in ("ae_wrong", "tökén 🔑"):
        tab.sign_in(wrong)
        expect(dialog.get_by_role("alert")).to_contain_text("The engine does not know this token.")
        tab.page.keyboard.press("Escape")
    tab.sign_in(f" Bearer {stack.tokens['admin']} ")
    tab.sees("One for each conversation")

    tab.page.reload()
    stack.script("Hello.")
    tab.link("Chat").first.click()
    tab.say("Hi")
    expect(tab.answers).to_have_text(["Hello."])
    tab.button("Sign out").click()
    expect(dialog).to_be_visible()
    assert tab.page.context.storage_state() == {"cookies": [], "origins": []}
    assert tab.page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize(("holder", "card"), [("approve", "Approve pay"), ("review", "A risky plan.")])
def test_a_token_that_only_answers_gets_the_inbox_and_its_own_kind_of_wait(tab, stack, holder, card):
    put(stack, review())
    stack.script(pay(1), "A risky plan.", "Paid.")
    turns = {"approve": stack.invoke(), "review": stack.invoke()}
    tab.open()
    tab.sign_in(stack.tokens[holder])
    expect(sections(tab)).to_have_text(["Inbox1"])
    expect(tab.cards).to_contain_text(card)
    tab.button("Approve").click()
    tab.sees("All caught up")
    key = turns[holder]["execution_id"]
    assert stack.settled(key)["status"] == "completed"
    assert [each["answered_by"] for each in stack.activities(key) if "answered_by" in each] == [holder]

    tab.open("executions")
    tab.sees(f"It needs the invoke or audit permission, which {holder} lacks.")


def test_an_approver_is_told_when_a_wait_has_ended_though_they_may_not_read_its_turn(tab, stack):
    tab.tolerate("403")
    stack.script(pay(1))
    turn = stack.invoke()
    tab.open()
    tab.sign_in(stack.tokens["approve"])
    expect(tab.button("Approve")).to_be_visible()
    stack.cancel(turn["execution_id"])
    tab.sees("No longer waiting.")


def test_a_change_to_the_tokens_permissions_is_announced_and_the_page_follows(tab, stack):
    def grant(*permissions):
        file = yaml.safe_load(stack.token_file.read_text())
        file["tokens"][-1]["permissions"] = list(permissions)
        stack.token_file.write_text(yaml.safe_dump(file))

    tab.tolerate("403")
    stack.script(pay(1))
    stack.invoke()
    tab.open()
    tab.sign_in(issue(stack, "lead", "approve"))
    tab.cards.get_by_role("textbox").fill("Half a thought")
    banner = tab.page.locator("#permissions")

    grant("audit")
    expect(banner).to_have_text("Your token's permissions have changed. It lost approve. It gained audit.")
    tab.sees("Waiting for someone with the approve permission.")
    expect(sections(tab)).to_have_text(["Inbox", "Executions", "Sessions", "Usage", "Webhooks"])
    grant("approve")
    expect(tab.cards.get_by_role("textbox")).to_have_value("Half a thought")
    tab.button("Dismiss").click()
    expect(banner).to_be_hidden()


def test_a_token_that_only_invokes_is_offered_nothing_that_it_may_not_do(tab, stack):
    stack.script(pay(1), lookup("tea"), Fail(400))
    tab.open()
    tab.sign_in(stack.tokens["invoke"])
    expect(sections(tab)).to_have_text(["Chat", "Executions", "Sessions", "Usage"])
    tab.say("Pay")
    tab.sees("Waiting for someone with the approve permission.")
    stack.resume(stack.get("/api/v1/executions", status="suspended")["executions"][0])
    tab.sees("Approved by admin.")

    tab.link("Timeline").click()
    tab.sees("The timeline needs the admin or audit permission")
    expect(tab.page.locator(".call code")).to_have_text(["pay", "lookup"])
    tab.page.get_by_role("link", name="Session", exact=True).click()
    expect(tab.page.get_by_role("article", name="Turn 1")).to_contain_text("The turn failed")
    expect(tab.button("Delete")).to_have_count(0)


def test_an_expired_token_is_reported_as_expired_when_it_is_in_use_and_when_it_is_typed(tab, stack):
    token = issue(stack, "eve", "invoke")
    tab.open()
    tab.sign_in(token)
    tab.page.get_by_label("Message").fill("Too late")
    file = yaml.safe_load(stack.token_file.read_text())
    file["tokens"][-1]["expires_at"] = "2020-01-01"
    stack.token_file.write_text(yaml.safe_dump(file))
    until(lambda: stack.send(bearer(token), "GET", "/api/v1/apps").code != "OK")
    dialog = tab.page.get_by_role("dialog")
    expired = "Token 'eve' expired on 2020-01-01 at 00:00:00 UTC. Ask the engine's operator for a new one"

    tab.button("Send").click()
    expect(dialog).to_contain_text(expired)
    expect(dialog).to_contain_text(NOT_DONE)
    tab.sign_in(token)
    expect(dialog).not_to_contain_text(NOT_DONE)
    expect(dialog.get_by_role("alert")).to_contain_text(expired)


def test_a_revoked_token_is_replaced_without_losing_what_was_typed_or_sending_it(tab, stack):
    token = issue(stack, "ada", "invoke")
    stack.script("Still here.")
    tab.open()
    tab.sign_in(token)
    tab.page.get_by_label("Message").fill("A long thought")
    revoke(stack, "ada", token)
    token = issue(stack, "ada", "invoke")

    tab.button("Send").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text("The engine no longer accepts your token.")
    tab.sign_in(token)
    expect(tab.page.get_by_role("dialog")).to_have_count(0)
    tab.sees(NOT_DONE)
    expect(tab.page.get_by_label("Message")).to_have_value("A long thought")
    assert stack.get("/api/v1/executions", user_id="ada")["executions"] == []

    tab.button("Send").click()
    expect(tab.answers).to_have_text(["Still here."])
    expect(tab.page.locator(".said")).to_have_text(["A long thought"])


@pytest.mark.parametrize(
    ("step", "route", "buttons"),
    [
        (pay(1), "inbox", ["Approve"]),
        (pay(1), "inbox", ["Reject"]),
        (pay(1), "chat/{session_id}", ["Stop"]),
        (pay(1), "executions/{execution_id}", ["Cancel", "Cancel the turn"]),
        (Fail(400), "executions/{execution_id}", ["Retry"]),
        ("Hello.", "sessions/{session_id}", ["Branch"]),
        ("Hello.", "sessions/{session_id}", ["Delete", "Delete session"]),
    ],
    ids=["approve", "reject", "stop", "cancel", "retry", "branch", "delete"],
)
def test_a_click_with_a_revoked_token_is_not_done_for_whoever_signs_in_next(tab, stack, step, route, buttons):
    name = f"ann-{uuid.uuid4().hex}"
    token = issue(stack, name, "admin")
    stack.script(step)
    turn = stack.invoke()
    before = stack.execution(turn["execution_id"])
    changes = []
    tab.page.on("request", lambda request: request.method != "GET" and changes.append(request.headers))
    stop_polling(tab)
    tab.open(route.format(**turn))
    tab.sign_in(token)
    expect(tab.button(buttons[0])).to_be_visible()
    revoke(stack, name, token)

    for button in buttons:
        tab.button(button).dispatch_event("click")
    expect(tab.page.get_by_role("dialog", name="Sign in")).to_contain_text(NOT_DONE)
    tab.sign_in(stack.tokens["admin"])
    expect(tab.page.locator(".caller strong")).to_have_text("admin")
    expect(tab.button(buttons[0])).to_be_visible()

    assert {headers["authorization"] for headers in changes} <= {f"Bearer {token}"}
    assert stack.execution(turn["execution_id"]) == before
    assert stack.effects("pay") == []
