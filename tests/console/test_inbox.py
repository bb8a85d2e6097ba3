"""Answering approvals and reviews."""

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call, Reply
from tests.console.deployment import DEPLOYED
from tests.graphs.parts import lookup, pay
from tests.policies.rules import put, review
from tests.support.stack import outputs
from tests.support.tools import UNPAYABLE


def waiting(stack, step, message="Pay, please"):
    stack.script(step)
    return stack.invoke(message)


def answer_of(stack, turn):
    path = f"/api/v1/executions/{turn['execution_id']}/interrupts/{turn['interrupts'][0]['id']}"
    return stack.get(path)["interrupt"]["answer"]


def test_an_approval_appears_with_no_reload_and_approving_runs_the_call(tab, stack):
    tab.open("inbox")
    tab.sees("Nothing is waiting")
    turn = waiting(stack, pay(650))
    expect(tab.cards.locator("dl > *")).to_have_text(["amount", "650"])
    tab.sees("Pay, please")
    expect(tab.link("Inbox")).to_have_text("Inbox1")

    tab.cards.get_by_role("textbox").fill("Fine by me")
    tab.button("Approve").click()
    tab.sees("Approved by you. “Fine by me”")
    assert answer_of(stack, turn) == {"confirmed": True, "note": "Fine by me"}
    tab.sees("All caught up")
    stack.settled(turn["execution_id"])
    assert [effect["amount"] for effect in stack.effects("pay")] == [650]


def test_a_rejection_gives_its_note_to_the_model(tab, stack):
    turn = waiting(stack, pay(650))
    stack.script("Sorry.")
    tab.open("inbox")
    tab.cards.get_by_role("textbox").fill("Over the limit")
    tab.button("Reject").click()
    tab.sees("Rejected by you. “Over the limit”")
    stack.settled(turn["execution_id"])
    assert (outputs(stack.requests[-1]), stack.effects()) == (["Over the limit"], [])


def test_a_review_shows_what_is_held_and_takes_a_note_with_either_decision(tab, stack):
    put(stack, review())
    kept, denied = waiting(stack, "A risky plan."), waiting(stack, Reply("A risky call.", lookup("dynamite")))
    tab.open("inbox")
    expect(tab.page.locator(".held")).to_have_text(["A risky plan.", "A risky call."])
    expect(tab.cards.last).to_contain_text("dynamite")
    for card, choice in ((tab.cards.first, "Approve"), (tab.cards.last, "Reject")):
        card.get_by_role("textbox").fill(f"I {choice}")
        tab.button(choice, card).click()
        expect(card).to_contain_text("by you.")

    assert answer_of(stack, kept) == {"decision": "approve", "reviewer_notes": "I Approve"}
    assert answer_of(stack, denied) == {"decision": "deny", "reviewer_notes": "I Reject"}
    assert stack.settled(kept["execution_id"])["response"] == "A risky plan."
    assert stack.settled(denied["execution_id"])["error_code"] == "policy_denied"


def test_a_note_survives_while_other_waits_come_and_go(tab, stack):
    first, second = waiting(stack, pay(1)), waiting(stack, pay(2))
    tab.open("inbox")
    note = tab.cards.nth(1).get_by_role("textbox")
    note.fill("Half a thou")
    place = note.bounding_box()

    waiting(stack, pay(3))
    stack.cancel(first["execution_id"])
    expect(tab.cards).to_have_count(3)
    expect(tab.cards.first).to_contain_text("No longer waiting. Its turn was cancelled.")
    assert note.bounding_box() == place
    tab.page.keyboard.type("ght")
    expect(note).to_have_value("Half a thought")

    stack.resume(second)
    expect(tab.cards.nth(1)).to_contain_text("Approved by someone else.")
    tab.sees("Your note was not sent: “Half a thought”")


def test_an_answer_that_comes_second_shows_the_one_that_won(tab, stack):
    tab.tolerate("409")
    turn = waiting(stack, pay(5))
    tab.open("inbox")

    def answer_first(route):
        answer = {"confirmed": False, "rejection_message": "No.", "note": "<b>Twice</b> today."}
        stack.resume(turn, {turn["interrupts"][0]["id"]: answer})
        route.continue_()

    tab.page.route("**/interrupts/*", answer_first, times=1)
    tab.button("Approve").click()
    tab.sees("Rejected by someone else. “No.” “<b>Twice</b> today.”")
    assert stack.effects() == []


def test_an_approver_sees_invisible_characters_and_every_digit(tab, stack):
    put(stack, review())
    memo = "a\u202eb\u200bc\x1b\u00a0\U000e0041\ufe0f é日"
    odd = {"amount": 9007199254740991, "memo": memo, "li\u2066st": ["\u200f", "5", 5]}
    waiting(stack, Reply("risky", Call("pay", odd)))
    waiting(stack, Reply("risky", Call("pay", {"amount": 1, "memo": "x" * 10_000 + "the end"})))
    waiting(stack, Reply("risky", Call("pay", '{"amount": 1.0, "rate": 0.1234567890123456}')))
    tab.open("inbox")
    expect(tab.cards.first.locator("dl > *")).to_have_text(
        [
            *("amount", "9007199254740991"),
            *("memo", "aU+202EbU+200BcU+001BU+00A0U+E0041U+FE0F é日"),
            *("liU+2066st", '[ "U+200F", "5", 5 ]'),
        ]
    )
    expect(tab.cards.last.locator("dd")).to_have_text(["1.0", "0.1234567890123456"])
    tab.button("Show more (7 characters left)").click()
    tab.sees("xthe end")


def test_a_note_survives_a_visit_to_the_execution_and_a_reload(tab, stack):
    waiting(stack, pay(1))
    tab.open("inbox")
    tab.cards.get_by_role("textbox").fill("Checked the invoice")
    tab.page.get_by_role("link", name="Execution", exact=True).click()
    tab.sees("Timeline")
    tab.page.go_back()
    for _ in range(2):
        tab.sees("1 request to answer")
        expect(tab.cards.get_by_role("textbox")).to_have_value("Checked the invoice")
        tab.page.reload()


@DEPLOYED
def test_an_approver_reads_the_last_messages_and_the_models_words_beside_the_call(tab, stack):
    stack.script("The repair is covered. Shall I pay $650?", Reply("Paying claim 7 now.", pay(650)))
    first = stack.invoke("A stone cracked my windshield.")
    stack.invoke("Yes please", session_id=first["session_id"])
    tab.open()
    tab.sign_in(stack.tokens["approve"])
    expect(tab.page.get_by_role("list", name="Last messages").get_by_role("listitem")).to_contain_text(
        ["A stone cracked my windshield.", "Shall I pay $650?", "Yes please", "Paying claim 7 now."]
    )


def test_a_crowded_inbox_is_oldest_first_paged_filtered_and_counted_across_pages(tab, stack):
    put(stack, review())
    stack.script(*map(pay, range(150)), "A risky plan.")
    for number in range(151):
        stack.invoke(user_id=f"user-{number}")
    amounts = tab.cards.locator("dd")
    tab.open("inbox")
    tab.sees("151 requests to answer, oldest first")
    expect(tab.link("Inbox")).to_have_text("Inbox151")
    expect(amounts).to_have_text([str(amount) for amount in range(25)])

    tab.button("Reject").first.click()
    tab.sees("150 requests to answer")
    expect(amounts).to_have_text([str(amount) for amount in range(26)])
    tab.link("Newer").click()
    expect(amounts).to_have_text([str(amount) for amount in range(26, 51)])
    tab.page.reload()
    expect(amounts).to_have_text([str(amount) for amount in range(26, 51)])

    tab.page.get_by_label("Kind").select_option("Review")
    expect(tab.cards).to_contain_text(["A risky plan."])
    tab.sees("1 request to answer with these filters")
    expect(tab.link("Inbox")).to_have_text("Inbox150")
    tab.page.get_by_label("User").fill("user-149")
    tab.page.keyboard.press("Enter")
    tab.sees("No requests match")
    tab.page.get_by_label("Kind").select_option("All")
    expect(amounts).to_have_text(["149"])


@DEPLOYED
def test_a_reviewer_finds_their_one_review_behind_more_than_a_page_of_approvals(new_tab, stack):
    put(stack, review())
    stack.script(Reply(*map(pay, range(30))), "A risky plan.", pay(99))
    for app in ("shop", "shop", "bank"):
        stack.invoke(app=app)
    for holder, card in (("review", "A risky plan."), ("bank-approver", "99")):
        tab = new_tab()
        tab.open()
        tab.sign_in(stack.tokens[holder])
        expect(tab.cards).to_contain_text(card)
        tab.sees("1 request to answer")


@DEPLOYED
def test_an_approver_who_loses_a_race_on_another_engine_sees_who_answered_what(new_tab, stack):
    turn = waiting(stack, pay(5))
    stack.script("Paid.")
    tab = new_tab(stack.engines[1])
    tab.tolerate("409")
    tab.open()
    tab.sign_in(stack.tokens["approve"])

    def answer_first(route):
        answer = {"confirmed": True, "args": {"amount": 4}, "note": "Less.", "on_behalf_of": "finance"}
        stack.resume(turn, {turn["interrupts"][0]["id"]: answer})
        route.continue_()

    tab.page.route("**/interrupts/*", answer_first, times=1)
    tab.button("Reject").click()
    tab.sees("Approved with changes by admin on behalf of finance. “Less.”")
    tab.sees("5 → 4")
    tab.sees("The call completed. The turn completed.")


@DEPLOYED
def test_an_approver_whose_reply_is_lost_is_told_that_the_answer_was_theirs(tab, stack):
    tab.tolerate("net::ERR_")
    waiting(stack, pay(5))
    stack.script("Paid.")
    tab.open()
    tab.sign_in(stack.tokens["approve"])

    tab.page.route("**/interrupts/*", lambda route: route.abort(), times=1)
    tab.button("Approve").click()
    tab.sees("your answer may have been recorded")
    tab.page.route("**/interrupts/*", lambda route: (route.fetch(), route.abort()), times=1)
    tab.button("Approve").click()
    tab.sees("Approved by you.")
    tab.sees("The call completed. The turn completed.")
    assert len(stack.effects("pay")) == 1


@DEPLOYED
def test_an_approver_sees_that_the_approved_call_failed(tab, stack):
    waiting(stack, pay(UNPAYABLE))
    stack.script("Sorry.")
    tab.open()
    tab.sign_in(stack.tokens["approve"])
    tab.button("Approve").click()
    tab.sees("The call failed. The turn completed.")
    expect(tab.cards).to_have_attribute("data-outcome", "bad")


def test_the_cards_of_a_turn_are_grouped_with_their_deadline(new_tab, own_stack):
    stack = own_stack(manifest={"durability": {"wait_timeout_seconds": 7200}})
    turn = waiting(stack, Reply(pay(1), pay(2)))
    waiting(stack, pay(3))
    tab = new_tab(stack)
    tab.open("inbox")
    groups = tab.page.locator(".waiting-turn")
    expect(groups.first.locator("dd")).to_have_text(["1", "2"])
    expect(groups.first).to_contain_text("2 requests")
    expect(groups.last.locator("dd")).to_have_text(["3"])
    deadline = stack.get("/api/v1/interrupts")["interrupts"][0]["deadline"]
    expect(tab.cards.first.locator(".deadline time")).to_have_attribute("datetime", deadline)

    tab.button("Approve").first.click()
    tab.sees("The call has not run yet. The turn is waiting.")
    tab.open(f"executions/{turn['execution_id']}")
    expect(tab.cards.locator(".deadline time")).to_have_attribute("datetime", deadline)


@pytest.mark.parametrize("route", ["inbox", "executions/{execution_id}"])
def test_edited_arguments_are_shown_as_changes_and_are_what_runs(tab, stack, route):
    tab.tolerate("409")
    turn = waiting(stack, pay(650))
    stack.script("Paid.")
    tab.open(route.format(**turn))
    amount = tab.page.get_by_label("amount", exact=True)
    tab.button("Edit").click()
    amount.fill("1")
    tab.button("Discard changes").click()
    expect(tab.button("Approve")).to_be_visible()
    tab.button("Edit").click()
    expect(amount).to_have_value("650")
    amount.fill("1.5")
    tab.button("Approve with changes").click()
    tab.sees("args do not fit tool 'pay'")

    amount.fill("400")
    expect(tab.page.locator(".changes > *")).to_have_text(["amount", "650 → 400"])
    tab.page.get_by_label("Note").fill("Less the deductible")
    tab.button("Approve with changes").click()
    tab.sees("Approved with changes by you. “Less the deductible”")
    stack.settled(turn["execution_id"])
    assert [effect["amount"] for effect in stack.effects("pay")] == [400]

    tab.page.goto("about:blank")
    tab.open(f"executions/{turn['execution_id']}?activity=model:0/call:0")
    expect(tab.page.locator("[data-kind=tool] .tag")).to_have_text(["edited"])
    expect(tab.page.locator(".detail .changes dd")).to_have_text(["650 → 400"])


def test_a_banner_reports_a_frozen_engine_until_it_answers(tab, stack):
    tab.open("inbox")
    tab.sees("Nothing is waiting")
    banner = tab.page.locator("#offline")
    with stack.frozen("engine"):
        expect(banner).to_have_text("The engine is not answering. What you see may be out of date.")
    expect(banner).to_be_hidden()


def test_on_a_phone_the_inbox_shows_a_waits_time_and_the_numbers_of_a_models_list(tab, stack):
    waiting(stack, Reply("1. Check\n2. Pay", pay(1)))
    tab.page.set_viewport_size({"width": 360, "height": 640})
    tab.open("inbox")
    expect(tab.page.locator(".byline time")).to_be_visible()
    step = tab.page.locator(".answer li").first
    expect(step).to_have_css("list-style-type", "decimal")
    expect(step).to_have_css("border-left-width", "0px")
