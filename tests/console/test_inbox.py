"""Answering approvals and reviews."""

from playwright.sync_api import expect

from agentengine_testing import Call, Reply
from tests.graphs.parts import lookup, pay
from tests.policies.rules import put, review
from tests.support.stack import outputs


def waiting(stack, step, message="Pay, please"):
    stack.script(step)
    return stack.invoke(message)


def answer_of(stack, turn):
    path = f"/api/v1/executions/{turn['execution_id']}/interrupts/{turn['interrupts'][0]['id']}"
    return stack.get(path)["interrupt"]["answer"]


def test_an_approval_arrives_by_itself_and_approving_runs_the_call(tab, stack):
    tab.open("inbox")
    tab.sees("Nothing is waiting")
    turn = waiting(stack, pay(650))
    expect(tab.cards.locator("dl > *")).to_have_text(["amount", "650"])
    expect(tab.cards).to_contain_text("Pay, please")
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


def test_a_review_shows_what_is_held_and_takes_a_note_either_way(tab, stack):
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
    expect(tab.cards.first).to_contain_text("No longer waiting.")
    tab.page.keyboard.type("ght")
    expect(note).to_have_value("Half a thought")
    assert note.bounding_box() == place

    stack.resume(second)
    tab.sees("Approved by someone else. Your note was not sent: “Half a thought”")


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


def test_older_waits_are_a_click_away_in_a_crowded_inbox(tab, stack):
    for amount in range(101):
        waiting(stack, pay(amount))
    tab.open("inbox")
    tab.sees("100 requests to answer, among the newest 100 waiting turns")
    tab.button("Show older ones").click()
    expect(tab.button("Approve")).to_have_count(101)
    expect(tab.cards.last.locator("dd")).to_have_text("0")
