"""The record of answers and the usage totals: what they hold, and what each kind of removal does to them."""

import json
import re
from datetime import UTC, datetime

import pytest

from agentengine_testing import Call, Fail, Reply
from engine_svc.store import retention
from engine_svc.store.records import now
from tests.policies.rules import put, review
from tests.retention.parts import ANY_AGE, expire, invoke_once, on_store, url_of
from tests.support.manual import manual_page

WHO = "user_id, kind, agent, tool, decision, answered_by"
TOTALS = "SELECT user_id, model, SUM(calls), SUM(input_tokens), SUM(output_tokens) FROM usage_totals"


def spend(tokens, *parts):
    return Reply(*parts, usage={"input_tokens": tokens, "output_tokens": 1})


def totals(stack):
    return stack.sql(f"{TOTALS} GROUP BY user_id, model ORDER BY user_id")


def answer(stack, turn, **given):
    return stack.resume(turn, {turn["interrupts"][0]["id"]: given})


def pay(stack, user, key="", **request):
    stack.script(spend(100, Call("pay", {"amount": 7})), spend(20, f"Paid for {user}."))
    waiting = invoke_once(stack, key or f"key of {user}", message=f"I am {user}.", user_id=user, **request)
    return answer(stack, waiting, confirmed=True, note=f"I know {user}.")


def test_who_approved_what_and_the_totals_outlast_the_execution_and_the_session(shop):
    began, turn = now(), pay(shop, "ann")
    shop.script(Call("pay", {"amount": 9000}), "Not paid.")
    answer(shop, shop.invoke(user_id="bob"), confirmed=False, rejection_message="Too much.")
    used = totals(shop)
    expire(shop, executions=ANY_AGE)
    expire(shop, sessions=ANY_AGE)

    assert shop.sql(f"SELECT {WHO}, note FROM answers ORDER BY answered_at") == [
        ("ann", "approval", "desk", "pay", "approved", "local", "I know ann."),
        ("bob", "approval", "desk", "pay", "rejected", "local", None),
    ]
    assert shop.sql("SELECT request, answer FROM answers ORDER BY answered_at") == [
        ('{"amount": 7}', '{"confirmed":true}'),
        ('{"amount": 9000}', '{"confirmed":false,"rejection_message":"Too much."}'),
    ]
    ((asked, answered),) = shop.sql(
        "SELECT asked_at, answered_at FROM answers WHERE execution_id = ? AND session_id = ? AND app = ?",
        *(turn["execution_id"], turn["session_id"], "shop"),
    )
    assert began < asked < answered < now()
    assert (totals(shop), used[0]) == (used, ("ann", "scripted", 2, 120, 2))
    days = {f"{datetime.fromtimestamp(each / 1e6, UTC):%Y-%m-%d}" for each in (began, now())}
    assert {day for (day,) in shop.sql("SELECT day FROM usage_totals WHERE app = 'shop'")} <= days
    queries = re.findall(r"```sql\n(SELECT .*?);\n```", manual_page("store.md"), re.S)
    assert [bool(shop.sql(each)) for each in queries] == [True] * 2


def test_a_review_is_recorded_without_the_response_that_it_held(shop, request):
    put(shop, review())
    request.addfinalizer(lambda: put(shop))
    shop.script("This is risky.")
    answer(shop, shop.invoke(user_id="ann"), decision="deny", reviewer_notes="No.")

    ((*who, asked, given),) = shop.sql(f"SELECT {WHO}, request, answer FROM answers")
    assert who == ["ann", "review", "desk", "", "rejected", "local"]
    assert (json.loads(asked), json.loads(given)["reviewer_notes"]) == ({"guardrails": ["risk"]}, "No.")


def test_a_call_is_counted_once_through_a_restart_and_a_retry(shop):
    shop.script(spend(100, Call("pay", {"amount": 7})), Fail(400), spend(20, "Paid."))
    waiting = shop.invoke(user_id="ann")
    shop.restart("engine")
    assert shop.resume(waiting)["status"] == "error"
    assert shop.retry(waiting["execution_id"])["usage"]["input_tokens"] == 120

    assert totals(shop) == [("ann", "scripted", 2, 120, 2)]
    assert shop.sql("SELECT COUNT(*) FROM answers") == [(1,)]


def test_deleting_a_session_keeps_who_decided_and_clears_what_was_said(shop):
    pay(shop, "ann", session_id="gone")
    expire(shop, executions=ANY_AGE)
    pay(shop, "ann", "another key", session_id="other")
    assert shop.http.delete("/api/v1/sessions/gone").status_code == 200

    assert shop.sql(
        "SELECT tool, decision, answered_by, request, answer, note FROM answers ORDER BY session_id"
    ) == [
        ("pay", "approved", "local", None, None, None),
        ("pay", "approved", "local", '{"amount": 7}', '{"confirmed":true}', "I know ann."),
    ]
    assert totals(shop) == [("ann", "scripted", 4, 240, 4)]


async def begin_on_the_session(db):
    ((session, _),) = await retention.old_sessions(db, now(), 9)
    await db.write(*retention.expire_session(session, now()).statements)


async def begin_on_the_execution_and_the_session(db):
    (ended,) = await retention.old_executions(db, now(), 9)
    await db.write(*retention.expire_execution(ended).statements)
    await begin_on_the_session(db)


@pytest.mark.parametrize(
    "before",
    [
        lambda stack: None,
        lambda stack: expire(stack, sessions=ANY_AGE),
        lambda stack: on_store(url_of(stack), begin_on_the_session),
        lambda stack: on_store(url_of(stack), begin_on_the_execution_and_the_session),
    ],
    ids=["whole", "removed", "half removed", "half removed twice"],
)
def test_deleting_a_user_leaves_no_byte_that_names_them(shop, before):
    pay(shop, "quillon")
    before(shop)
    pay(shop, "stayer")
    assert b"I know quillon" in shop.stored_bytes()

    assert shop.http.delete("/api/v1/users/quillon").status_code == 200
    assert b"quillon" not in shop.stored_bytes()
    assert totals(shop) == [(user, "scripted", 2, 120, 2) for user in ("", "stayer")]
    assert shop.sql("SELECT note FROM answers") == [("I know stayer.",)]


def test_the_id_and_the_key_of_a_half_removed_session_can_be_used_at_once(shop):
    for session_id in ("same", "another"):
        expire(shop, sessions=ANY_AGE)
        first = pay(shop, "ann", session_id="same")
        on_store(url_of(shop), begin_on_the_session)
        second = pay(shop, "ann", session_id=session_id)

        assert {each["execution_id"] for each in shop.history(session_id)} == {second["execution_id"]}
        assert first["execution_id"] != second["execution_id"]
        assert shop.sql("SELECT id FROM executions") == [(second["execution_id"],)]
