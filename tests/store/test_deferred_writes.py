"""A call that is offered again depends on the owner's earlier writes, and on no later ones."""

import pytest

from agentengine._internal.config.settings import EngineSettings
from engine_svc.capacity import Capacity
from engine_svc.execution.journal import Journal
from engine_svc.execution.lease import Lease
from engine_svc.execution.owner_writes import OwnershipLost
from engine_svc.store import changes
from engine_svc.store.database import Conflict
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, Session, WholeExecution
from engine_svc.transcript import Transcript
from tests.store.parts import count

SCHEDULED = b'{"after":1}'


@pytest.fixture
def call():
    return Activity("e", "model:0/call:0", 1, "", "tool", "pay", "desk")


@pytest.fixture
async def journal(db, call):
    execution, settings = WholeExecution("e", "s", "shop", "", "running", "one", 1, 0, 0), EngineSettings()
    await db.write(execution.insert(), call.insert())
    lease, place = Lease(db, settings), Capacity(settings).admit(0)
    session, transcript = Session("s", "shop", "", 0), Transcript({call.path: call})
    return Journal(db, lease, place, execution, session, [], transcript)


async def test_an_owner_that_was_replaced_before_it_scheduled_a_call_is_told(db, journal, call):
    await db.write(*changes.transition(await find(db, Execution, id="e"), "running", "two"))
    journal.change_before_claim(call, {"detail": SCHEDULED})

    with pytest.raises(OwnershipLost):
        await journal.writes.confirm()


async def test_the_failure_of_a_write_that_nothing_waited_for_is_raised(journal, call):
    journal.writes.defer(call.insert())
    journal.writes.begin_deferred()

    with pytest.raises(Conflict):
        await journal.writes.confirm()


async def test_a_call_does_not_wait_for_the_writes_that_other_calls_keep_beginning(db, journal, call):
    later = []

    def write_another(_=None):
        if len(later) < 50:
            later.append(journal.writes.begin(count()).done)
            later[-1].add_done_callback(write_another)

    journal.change_before_claim(call, {"detail": SCHEDULED})
    write_another()
    await journal.writes.confirm()

    assert len(later) < 50
    assert (await journal.reload(call)).detail == SCHEDULED
    await journal.writes.flush()
