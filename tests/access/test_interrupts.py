"""The lists of open and answered interrupts, as each kind of token gets them."""

import uuid
from datetime import datetime, timedelta

import pytest
from agents import function_tool

from agentengine import durable
from agentengine_testing import Call, Fail, Reply
from engine_svc.operations.inspection.briefings import MAX_MESSAGE_LENGTH, MAX_MESSAGES
from tests.access.guarded import bearer
from tests.access.test_permissions import wait_path
from tests.graphs.parts import agent, guarded, pay, verdict
from tests.policies.rules import CARD, DENY, guardrail, put, review


@pytest.fixture
def user():
    return uuid.uuid4().hex


def listed(stack, holder="approve", **query):
    return stack.send_as(holder, "GET", "/api/v1/interrupts", **query).json


def every_page(stack, **query):
    pages = [listed(stack, **query)]
    while token := pages[-1]["next_page_token"]:
        pages.append(listed(stack, **query, page_token=token))
    return pages


def said(interrupt):
    return [(each["role"], each["content"]) for each in interrupt["messages"]]


def asking(kit):
    @function_tool
    @durable.workflow
    async def confirm() -> str:
        return await durable.ask("Sure?", timeout=3600)

    return agent(kit, "desk", confirm)


def test_a_token_that_only_answers_searches_no_more_of_a_message_than_it_is_shown(stack, user):
    stack.script(pay(1))
    stack.invoke(f"first {'x' * 3000} last", user_id=user)

    def found(holder, word):
        return stack.send_as(holder, "GET", "/api/v1/executions", user_id=user, q=word).json["count"]

    assert [found("review", "first"), found("review", "last"), found("audit", "last")] == [1, 0, 1]


def test_an_open_approval_has_the_last_messages_and_the_schema_of_its_arguments(stack, user):
    stack.script(Call("ping"), "Claim 7 is valid. Shall I pay?", Reply("Paying claim 7.", pay(70)))
    first = stack.invoke("Is claim 7 valid?", user_id=user)
    turn = stack.invoke("Yes please", session_id=first["session_id"])
    [interrupt] = listed(stack, user_id=user)["interrupts"]

    assert said(interrupt) == [
        ("user", "Is claim 7 valid?"),
        ("assistant", "Claim 7 is valid. Shall I pay?"),
        ("user", "Yes please"),
        ("assistant", "Paying claim 7."),
    ]
    assert interrupt["args_schema"]["properties"]["amount"]["type"] == "integer"
    assert {name: interrupt[name] for name in ("id", "value")} == turn["interrupts"][0]
    assert (interrupt["kind"], interrupt["agent"], interrupt["user_id"]) == ("approval", "desk", user)
    assert {"deadline", "outcome", "decision"}.isdisjoint(interrupt)
    assert stack.send_as("approve", "GET", wait_path(turn)).json["interrupt"] == interrupt
    assert said(stack.send_as("review", "GET", wait_path(turn)).json["interrupt"]) == []
    over_grpc = stack.call(bearer(stack.tokens["approve"]), "ListInterrupts", {"user_id": user}).json
    assert (over_grpc["total"], said(over_grpc["interrupts"][0])) == (1, said(interrupt))


def test_an_interrupts_messages_are_few_and_short(stack, user):
    stack.script(*"abcd", Reply("x" * 9000, pay(1)))
    session_id = stack.invoke("0", user_id=user)["session_id"]
    for message in ("1", "2", "3", "é" * 9000):
        stack.invoke(message, session_id=session_id)
    texts = [text for _, text in said(listed(stack, user_id=user)["interrupts"][0])]

    assert texts == ["2", "c", "3", "d", *(each * (MAX_MESSAGE_LENGTH - 1) + "…" for each in "éx")]
    assert len(texts) == MAX_MESSAGES


def test_a_nested_agents_approval_ends_with_that_agents_words(stack, user):
    stack.deploy(lambda kit: agent(kit, "desk", kit.as_tool(agent(kit, "payer", "pay"), "payer")))
    stack.script(Reply("I will ask.", Call("payer", {"input": "Pay."})), Reply("It is due.", pay(1)))
    stack.invoke(user_id=user)
    [interrupt] = listed(stack, user_id=user)["interrupts"]

    assert [text for _, text in said(interrupt)] == ["hello", "I will ask.", "It is due."]
    assert interrupt["args_schema"]["required"] == ["amount"]


def test_no_message_has_text_that_a_guardrail_or_a_policy_keeps_from_callers(stack, user):
    put(stack, review(), guardrail("modify", "llm_output"))
    stack.script(Reply(f"Card {CARD}.", Call("ping")), "A risky plan.", Reply("Not checked yet.", pay(1)))
    stack.invoke(user_id=user)
    stack.deploy(lambda kit: guarded(kit, "pay", outputs=[lambda context, agent, answer: verdict(False)]))
    stack.invoke(user_id=user)

    assert list(map(said, listed(stack, "audit", user_id=user)["interrupts"])) == [
        [("user", "hello"), ("assistant", "Card [CARD].")],
        [("user", "hello")],
    ]


def test_open_interrupts_come_oldest_first_in_pages_with_a_true_total(stack, user):
    stack.script(*[Reply(pay(1), pay(2))] * 4)
    turns = [stack.invoke(user_id=user) for _ in range(4)]
    stack.cancel(turns.pop(1)["execution_id"])
    ids = [each["id"] for turn in turns for each in turn["interrupts"]]
    stack.post(wait_path(turns[1], ids.pop(2)), confirmed=True)
    pages = every_page(stack, user_id=user, limit=2)
    last = pages[-1]["interrupts"][0]

    assert [each["id"] for page in pages for each in page["interrupts"]] == ids
    assert [(page["count"], page["total"]) for page in pages] == [(2, 5), (2, 5), (1, 5)]
    assert listed(stack, execution_id=turns[0]["execution_id"])["total"] == 2
    assert listed(stack, user_id=user, since=last["asked_at"])["interrupts"][-1] == last
    assert listed(stack, user_id=user, until=pages[0]["interrupts"][0]["asked_at"])["total"] == 0


def test_a_token_lists_the_kinds_that_it_may_answer(stack, user):
    put(stack, review())
    stack.script(pay(1), "A risky plan.", Call("confirm"))
    stack.invoke(user_id=user)
    stack.invoke(user_id=user)
    stack.deploy(asking)
    stack.invoke(user_id=user)
    pages = {each: listed(stack, each, user_id=user) for each in ("approve", "review", "invoke", "audit")}
    question = pages["invoke"]["interrupts"][0]
    time_left = datetime.fromisoformat(question["deadline"]) - datetime.fromisoformat(question["asked_at"])

    assert {holder: [each["kind"] for each in page["interrupts"]] for holder, page in pages.items()} == {
        "approve": ["approval", "question"],
        "review": ["review"],
        "invoke": ["question"],
        "audit": ["approval", "review", "question"],
    }
    assert [page["total"] for page in pages.values()] == [2, 1, 1, 3]
    assert "risky" not in str(pages)
    assert listed(stack, "approve", user_id=user, kind="review")["total"] == 0
    assert listed(stack, "bank-admin", user_id=user)["total"] == 0
    assert timedelta(minutes=59) < time_left < timedelta(minutes=61)


def test_an_approver_learns_who_answered_and_what_followed_and_no_more(stack, user):
    stack.script(pay(1), "A private answer.", pay(2), Fail(400), pay(3))
    paid = stack.invoke(user_id=user)
    stack.send_as("backend", "POST", wait_path(paid), {"confirmed": True, "note": "Checked."})
    refused = stack.invoke(user_id=user)
    stack.send_as("approve", "POST", wait_path(refused), {"confirmed": False})
    dropped = stack.invoke(user_id=user)
    stack.cancel(dropped["execution_id"])
    pages = every_page(stack, status="answered", user_id=user, limit=1)
    answered = [each for page in pages for each in page["interrupts"]]
    unanswered = stack.send_as("approve", "GET", wait_path(dropped)).json["interrupt"]

    assert [
        (each["answered_by"], each["decision"], each["answer"], each["outcome"]) for each in answered
    ] == [
        (
            "approve",
            "rejected",
            {"confirmed": False},
            {"status": "error", "error_code": "llm_invocation_failed", "call_status": "rejected"},
        ),
        (
            "backend",
            "approved",
            {"confirmed": True, "note": "Checked."},
            {"status": "completed", "call_status": "completed"},
        ),
    ]
    assert [
        stack.send_as("approve", "GET", wait_path(each)).json["interrupt"] for each in (refused, paid)
    ] == answered
    assert "private" not in str(answered)
    assert ("decision" in unanswered, unanswered["outcome"]["status"]) == (False, "cancelled")
    assert stack.send_as("review", "GET", wait_path(paid)).code == "PERMISSION_DENIED"


def test_a_reviewer_does_not_read_a_denied_response_once_the_turn_is_over(stack, user):
    put(stack, review())
    stack.script("A risky plan.")
    turn = stack.invoke(user_id=user)
    stack.send_as("review", "POST", wait_path(turn), DENY)
    interrupt = stack.send_as("review", "GET", wait_path(turn)).json["interrupt"]

    assert (interrupt["decision"], "risky" in str(interrupt)) == ("rejected", False)
    assert listed(stack, "review", status="answered", user_id=user)["interrupts"] == [interrupt]


def test_who_answered_outlasts_the_session(stack, user):
    stack.script(pay(41), "Paid.")
    turn = stack.invoke(user_id=user)
    stack.post(wait_path(turn), confirmed=True, note="Private.")
    stack.http.delete(f"/api/v1/sessions/{turn['session_id']}")
    [interrupt] = listed(stack, "audit", status="answered", user_id=user)["interrupts"]

    assert interrupt["value"]["tool_call"] == {"name": "pay", "args": None, "call_id": ""}
    assert (interrupt["id"], interrupt["answered_by"]) == (turn["interrupts"][0]["id"], "admin")
    assert {"answer", "outcome"}.isdisjoint(interrupt)
    assert stack.send_as("approve", "GET", wait_path(turn)).json["interrupt"] == interrupt
    for holder, query in [("review", {}), ("bank-admin", {}), ("approve", {"user_id": "another"})]:
        assert stack.send_as(holder, "GET", wait_path(turn), **query).code == "PERMISSION_DENIED"


@pytest.mark.parametrize("field", ["status", "kind", "since", "until", "page_token"])
def test_a_filter_that_cannot_be_read_is_named(stack, field):
    for refused in (
        stack.send_as("approve", "GET", "/api/v1/interrupts", **{field: "soon"}),
        stack.call(bearer(stack.tokens["approve"]), "ListInterrupts", {field: "soon"}),
    ):
        assert (refused.code, field in refused.text) == ("INVALID_REQUEST", True)
