"""Whole turns of a plain agent: what they store is stored once, and is deleted with its session."""

import json
from pathlib import Path

import pytest

from agentengine_testing import Call, Pause, Reply
from tests.store.clinic import planted
from tests.support.engine_probe import probe_engine
from tests.support.stack import outputs, until

MANIFEST = {"entrypoint": "tests.store.clinic:agent", "context": "tests.store.clinic:Visit"}
MB = 1_000_000
PLACES = ["instructions", "output-info", "step-argument", "step-result", "result", "arguments", "progress"]
PLACES += ["change", "request-context", "resume-context"]


@pytest.fixture
def clinic(shared_stack):
    return shared_stack(manifest=MANIFEST, max_export_bytes=5 * MB)


def row_bytes(stack):
    rows = [row for table in stack.tables() for row in stack.sql(f"SELECT * FROM {table}")]
    return sum(len(value) for row in rows for value in row if isinstance(value, (bytes, str)))


def visit_with_everything(stack, patient, size, *last_steps):
    note = Call("take_note", {"text": planted("arguments", patient, size)})
    stack.script(Call("read_chart"), note, Call("examine"), *last_steps or ["Done."])
    context = {"patient": patient, "size": size, "notes": [planted("request-context", patient, size)]}
    waiting = stack.invoke("Check me.", user_id=patient, context=context)
    assert waiting["status"] == "suspended", waiting
    return waiting, {"notes": [planted("resume-context", patient, size)]}


def places_in_store(stack, patient):
    stored = stack.stored_bytes()
    return [place for place in PLACES if f"<{place}:{patient}>".encode() in stored]


def test_a_large_result_is_stored_once_and_read_whole(clinic):
    before, result = row_bytes(clinic), planted("result", "ann", MB)
    clinic.script(Call("read_chart"), Call("examine"), "Done.", Call("read_chart"), "Done again.")
    waiting = clinic.invoke(context={"patient": "ann", "size": MB, "instructions_size": 1})
    first = clinic.resume(waiting, context={"size": 1})
    second = clinic.invoke(session_id=first["session_id"], context={"size": MB})

    assert (first["response"], second["response"]) == ("Done.", "Done again.")
    assert MB < row_bytes(clinic) - before < 1.05 * MB
    assert outputs(clinic.requests[-1]) == [result, "Examined.", result]
    shown = [each["content"] for each in clinic.history(first["session_id"]) if each["role"] == "tool"]
    assert shown == [result, "Examined.", result]
    listed = [each for each in clinic.activities(first["execution_id"]) if each["name"] == "read_chart"]
    assert [each["output"] for each in listed] == [result]


def test_large_dynamic_instructions_are_stored_once_over_calls_and_turns(clinic):
    before = row_bytes(clinic)
    clinic.script(*[Call("read_notes"), Call("read_notes"), "Done."] * 3)
    for _ in range(3):
        turn = clinic.invoke(session_id="instructed", context={"patient": "ann", "instructions_size": MB})
        assert turn["response"] == "Done."

    assert MB < row_bytes(clinic) - before < 1.05 * MB
    assert [each.instructions for each in clinic.requests] == [planted("instructions", "ann", MB)] * 9


def test_large_arguments_that_a_tool_keeps_in_the_context_are_stored_once(clinic):
    before, note = row_bytes(clinic), planted("arguments", "ann", MB)
    arguments = json.dumps({"text": note}, ensure_ascii=False)
    clinic.script(Call("take_note", arguments), "Done.", Call("read_notes"), "Read.")
    clinic.invoke(session_id="noted")
    assert clinic.invoke(session_id="noted", context={"patient": "changed"})["response"] == "Read."

    assert MB < row_bytes(clinic) - before < 1.05 * MB
    assert outputs(clinic.requests[-1]) == ["Noted.", note]


def test_the_limit_on_an_export_counts_a_text_each_time_that_it_is_carried(clinic):
    def export(calls):
        clinic.script(*[Call("read_chart")] * calls, "Done.")
        turn = clinic.invoke(context={"patient": "ann", "size": MB, "instructions_size": 1})
        return clinic.http.get(f"/api/v1/executions/{turn['execution_id']}/recording")

    allowed, refused = export(1), export(2)
    recorded = [each["output"] for each in allowed.json()["activities"] if each["kind"] == "tool"]
    assert recorded == [planted("result", "ann", MB)]
    assert (refused.json()["code"], "--max-export-bytes" in refused.json()["error"]) == ("TOO_LARGE", True)


@pytest.mark.parametrize("size", [1, 50_000], ids=["small", "large"])
def test_a_branch_has_the_run_context_of_its_turn_and_outlives_its_source(clinic, size):
    early, late = planted("early", f"b{size}", size), planted("late", f"b{size}", size)
    clinic.script(Call("take_note", {"text": early}), "One.", Call("take_note", {"text": late}), "Two.")
    first = clinic.invoke()
    source, size_of = first["session_id"], "SELECT size FROM sessions WHERE id = ?"
    size_then = clinic.sql(size_of, source)
    clinic.invoke(session_id=source)
    branch = clinic.branch(source, execution_id=first["execution_id"])
    assert clinic.http.delete(f"/api/v1/sessions/{source}").status_code == 200

    assert clinic.sql(size_of, branch) == size_then
    assert f"<late:b{size}>" not in repr([clinic.sql(f"SELECT * FROM {table}") for table in clinic.tables()])
    clinic.script(Call("read_notes"), "Three.")
    assert clinic.invoke(session_id=branch)["response"] == "Three."
    assert outputs(clinic.requests[-1]) == ["Noted.", early]


@pytest.mark.parametrize("size", [1, 50_000], ids=["small", "large"])
def test_a_users_data_in_dynamic_instructions_or_the_run_context_is_gone_after_delete_user(clinic, size):
    leaver, stayer = f"leaver{size}", f"stayer{size}"
    for patient in (leaver, stayer):
        waiting, update = visit_with_everything(clinic, patient, size, "Done.", "Branched.")
        assert clinic.resume(waiting, context=update)["response"] == "Done."
        assert clinic.invoke(session_id=clinic.branch(waiting["session_id"]))["response"] == "Branched."
        assert places_in_store(clinic, patient) == PLACES

    assert clinic.http.delete(f"/api/v1/users/{leaver}").json()["deleted_sessions"] == 2
    assert leaver.encode() not in clinic.stored_bytes()
    assert places_in_store(clinic, stayer) == PLACES


@pytest.mark.parametrize("size", [1, 50_000], ids=["small", "large"])
def test_a_deleted_session_leaves_no_row_with_its_data(clinic, size):
    waiting, update = visit_with_everything(clinic, patient := f"gone{size}", size)
    clinic.resume(waiting, context=update)
    assert places_in_store(clinic, patient) == PLACES

    assert clinic.http.delete(f"/api/v1/sessions/{waiting['session_id']}").status_code == 200
    rows = {table: repr(clinic.sql(f"SELECT * FROM {table}")) for table in clinic.tables()}
    assert f":{patient}>" not in repr(rows)
    assert {table for table in rows if patient in rows[table]} == {"answers", "usage_totals"}


def test_the_engine_holds_none_of_a_users_data_once_their_turn_has_ended(own_stack):
    stack, pause = own_stack(manifest=MANIFEST), Pause()
    held = probe_engine(stack, Path(__file__).with_name("heap"), "name the patient")
    waiting, update = visit_with_everything(stack, "remembered"[::-1], 50_000, Reply(pause, "Done."))
    stack.resume(waiting, context=update, wait=False)
    pause.wait_reached()
    assert held() > 0

    pause.release()
    assert stack.settled(waiting["execution_id"])["response"] == "Done."
    stack.history(stack.branch(waiting["session_id"]))
    stack.get(f"/api/v1/executions/{waiting['execution_id']}/recording")
    assert stack.http.delete(f"/api/v1/users/{waiting['user_id']}").json()["deleted_sessions"] == 2
    until(lambda: held() == 0)
