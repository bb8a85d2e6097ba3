"""What retention removes and what it leaves, as the clients of a running engine see it."""

import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from tests.policies.rules import policy, put
from tests.retention.parts import (
    ANY_AGE,
    OF_EXECUTIONS,
    OF_SESSIONS,
    TOMBSTONES,
    backdate,
    expire,
    filled,
    invoke_once,
    status_of,
)
from tests.store.clinic import planted
from tests.store.test_sessions_own_their_data import PLACES, visit_with_everything
from tests.support.stack import approve_all, outputs, until

LARGE = 50_000


def places_in_rows(stack, patient):
    rows = repr([stack.sql(f"SELECT * FROM {table}") for table in stack.tables()])
    return [place for place in PLACES if f"<{place}:{patient}>" in rows]


def test_a_session_goes_on_without_its_old_executions(clinic):
    waiting, update = visit_with_everything(clinic, "ann", LARGE, "Done.", "Again.", "Branched.")
    session = waiting["session_id"]
    old = invoke_once(clinic, "key", session_id=session, resume_map=approve_all(waiting), context=update)
    history, listed = clinic.history(session), clinic.get("/api/v1/sessions")
    assert places_in_rows(clinic, "ann") == PLACES
    expire(clinic, executions=ANY_AGE)

    assert filled(clinic, *OF_EXECUTIONS, *TOMBSTONES) == []
    # These are in the conversation, or in the run context that it left.
    assert places_in_rows(clinic, "ann") == ["result", "arguments", "change", "resume-context"]
    assert (clinic.history(session), clinic.get("/api/v1/sessions")) == (history, listed)
    assert listed["sessions"][0]["message_preview"] == "Check me."
    routes = [("GET", each) for each in ("", "/activities", "/events", "/recording")]
    for method, route in (*routes, ("POST", "/retry"), ("POST", "/cancel")):
        refusal = clinic.http.request(method, f"/api/v1/executions/{old['execution_id']}{route}").json()
        assert (refusal["code"], "removed for its age" in refusal["error"]) == ("NOT_FOUND", True)

    later = clinic.invoke("More.", session_id=session)
    recording = clinic.get(f"/api/v1/executions/{later['execution_id']}/recording")
    assert (later["response"], len(recording["turns"])) == ("Again.", 1)
    branch = clinic.branch(session, execution_id=old["execution_id"])
    assert clinic.invoke(session_id=branch)["response"] == "Branched."
    expire(clinic, executions=ANY_AGE)
    assert clinic.history(branch)[: len(history)] == history
    assert outputs(clinic.requests[-1]) == [planted("result", "ann", LARGE), "Noted.", "Examined."]


def test_a_text_stays_until_the_last_execution_that_uses_it_goes(clinic):
    clinic.script("One.", "Two.")
    old = clinic.invoke(session_id="s", context={"patient": "ann", "instructions_size": LARGE})
    backdate(clinic, "s", days=2)
    young = clinic.invoke(session_id="s")
    path = f"/api/v1/executions/{young['execution_id']}/recording"
    recording = clinic.get(path)
    expire(clinic, executions=1)

    assert [status_of(clinic, each) for each in (old, young)] == ["NOT_FOUND", "completed"]
    assert (clinic.get(path), places_in_rows(clinic, "ann")) == (recording, ["instructions"])
    expire(clinic, executions=ANY_AGE)
    assert places_in_rows(clinic, "ann") == []


def test_open_turns_stay_however_old_they_are(clinic):
    waiting, update = visit_with_everything(clinic, "ann", LARGE, Reply(pause := Pause(), "Ran."), "Done.")
    running = clinic.invoke(wait=False)
    pause.wait_reached()
    for turn in (waiting, running):
        backdate(clinic, turn["session_id"], days=400)
    expire(clinic, executions=ANY_AGE, sessions=1)

    pause.release()
    assert clinic.settled(running["execution_id"])["response"] == "Ran."
    assert clinic.resume(waiting, context=update)["response"] == "Done."
    # Their age counts from their end.
    expire(clinic, executions=1, sessions=1)
    assert (status_of(clinic, running), places_in_rows(clinic, "ann")) == ("completed", PLACES)


@pytest.mark.parametrize("executions", [0, ANY_AGE], ids=["with executions", "without them"])
def test_a_sessions_age_counts_from_its_last_turn(shop, executions):
    shop.script(*["Hi."] * 3)
    for session in ("idle", "used"):
        invoke_once(shop, session, message="Hi.", session_id=session)
        backdate(shop, session, days=40)
    shop.invoke(session_id="used")
    branch = shop.branch("idle")
    expire(shop, executions=executions)
    expire(shop, sessions=30)

    assert {each["session_id"] for each in shop.get("/api/v1/sessions")["sessions"]} == {"used", branch}
    assert len(shop.history(branch)) == 2
    expire(shop, sessions=ANY_AGE)
    assert filled(shop, *OF_EXECUTIONS, *OF_SESSIONS, *TOMBSTONES) == []
    shop.script("Hello.")
    assert invoke_once(shop, "idle", message="Hi.", session_id="idle")["response"] == "Hello."


def test_a_failed_turn_whose_tool_ran_stays_until_a_later_turn_has_been_told(shop):
    shop.script(Fail(400), Call("lookup", {"item": "tea"}), Fail(400), Fail(400), "Done.")
    failed = [shop.invoke(session_id="s") for _ in range(3)]
    expire(shop, executions=ANY_AGE)
    assert [status_of(shop, each) for each in failed] == ["NOT_FOUND", "error", "error"]

    assert shop.invoke(session_id="s")["response"] == "Done."
    assert outputs(shop.requests[-1]) == ["value of tea"]
    expire(shop, executions=ANY_AGE)
    assert filled(shop, *OF_EXECUTIONS) == []


def test_a_message_that_was_cancelled_in_the_queue_is_not_kept_for_a_later_turn(shop):
    shop.script(Call("lookup", {"item": "tea"}), Call("pay", {"amount": 5}))
    waiting = shop.invoke(session_id="s")
    queued = shop.invoke(session_id="s", on_busy="queue", wait=False)
    shop.cancel(queued["execution_id"])
    expire(shop, executions=ANY_AGE)

    assert [status_of(shop, each) for each in (waiting, queued)] == ["suspended", "NOT_FOUND"]


def test_a_budget_counts_the_tokens_of_removed_executions(shop, request):
    put(shop, policy("MAX_TOKENS_PER_SESSION", 100))
    request.addfinalizer(lambda: put(shop))
    shop.script(*[Reply("Hi.", usage={"input_tokens": 50, "output_tokens": 10})] * 2)
    for _ in range(2):
        assert shop.invoke(session_id="s")["response"] == "Hi."
        expire(shop, executions=ANY_AGE)

    assert "with 120 spent" in shop.invoke(session_id="s")["error"]


def test_the_late_result_of_a_removed_turn_is_dropped(shop):
    shop.script(Call("hold", {"gate": "late"}), "Next.", "Last.")
    cancelled = shop.invoke(session_id="s", wait=False)
    until(lambda: shop.effects("hold"))
    shop.cancel(cancelled["execution_id"])
    shop.invoke(session_id="s")
    expire(shop, executions=ANY_AGE)
    assert status_of(shop, cancelled) == "NOT_FOUND"

    shop.open_gate("late")
    shop.services.stop("toolpod")  # It stops only once an engine has answered its report.
    assert filled(shop, *OF_EXECUTIONS) == []
    shop.services.start()
    assert shop.invoke(session_id="s")["response"] == "Last."
