"""Reads whose work must not grow with what lies beyond their page."""

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import LOCAL
from engine_svc.operations.inspection import activities
from engine_svc.store import reads
from engine_svc.store.records import Activity, Session, SessionBlob, WholeExecution, now


def execution(key):
    return WholeExecution(key, "ses_1", "shop", "ann", "running", "", 1, now(), now())


async def test_a_page_of_activities_reads_only_the_run_contexts_that_it_has_room_for(db, monkeypatch):
    await db.write(Session("ses_1", "shop", "ann", now()).insert(), execution("exe_1").insert())
    for number in range(12):
        step = Activity("exe_1", f"step#{number}", number, "", "step", "step", "", input=b"{}")
        step.detail = step.detail_with(context=f"key{number}")
        context = SessionBlob("ses_1", f"key{number}", b'"%s"' % (b"x" * 1_000_000), "exe_1")
        await db.write(step.insert(), context.insert())
    keys, read = [], activities.read_session_blob
    monkeypatch.setattr(
        activities, "read_session_blob", lambda *given: keys.append(given[-1]) or read(*given)
    )

    page = await activities.Activities(db).list(api.ListActivitiesRequest(execution_id="exe_1"), LOCAL)

    assert [len(each.context_json) for each in page.activities] == [1_000_002] * 3
    assert (len(keys), bool(page.next_page_token)) == (4, True)


async def test_more_executions_can_be_read_than_one_statement_has_parameters(db):
    """The list of interrupts reads every turn that is due, and after an outage that may be all of them."""
    await db.write(execution("exe_0").insert(), execution("exe_69999").insert())

    found = await reads.execution_outlines(db, [f"exe_{number}" for number in range(70_000)])

    assert sorted(found) == ["exe_0", "exe_69999"]
