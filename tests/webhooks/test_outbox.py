"""Which changes of status leave a delivery, and how long one is tried."""

import itertools

import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.config.webhooks import EVENTS
from engine_svc.operations import views
from engine_svc.operations.background.webhook_sender import pause_after
from engine_svc.store import changes, webhooks
from engine_svc.store.mapping import select
from engine_svc.store.records import Activity, WholeExecution, now
from engine_svc.store.webhooks import WebhookDelivery


@pytest.fixture
async def running(db):
    execution = WholeExecution("exe_1", "ses_1", "shop", "ann", "running", "", 1, now(), now(), received=1)
    await db.write(execution.insert())
    await webhooks.subscribe(db, "shop", {"all": set(EVENTS.values())})
    await webhooks.subscribe(db, "bank", {"other": set(EVENTS.values())})
    return execution


@pytest.mark.parametrize(("seen", "expected"), [(0, []), (1, ["all"]), (None, ["all"])])
async def test_a_suspension_that_is_undone_is_no_event(db, running, seen, expected):
    await db.write(*changes.transition(running, "suspended", seen=seen))

    assert [each.webhook for each in await select(db, WebhookDelivery, "")] == expected


async def test_a_change_that_loses_a_race_is_no_event(db, running):
    assert await db.try_write(*changes.transition(running, "cancelled"))
    assert not await db.try_write(*changes.transition(running, "completed"))

    assert [each.event for each in await select(db, WebhookDelivery, "")] == ["execution.cancelled"]


async def test_only_one_engine_gets_the_claim_on_a_delivery(db, running):
    await db.write(*changes.transition(running, "completed"))
    [ours], [theirs] = await select(db, WebhookDelivery, ""), await select(db, WebhookDelivery, "")

    assert await webhooks.update_delivery(db, ours, next_try_at=now() + 10**9)
    assert not await webhooks.update_delivery(db, theirs, next_try_at=now() + 10**9)
    assert await webhooks.receivers(db) == {("shop", "all"): False, ("bank", "other"): False}


async def test_an_event_keeps_a_question_whose_time_has_run_out_since(db, running):
    question = Activity(running.id, "question#0", 0, "", "question", "", "", input=b'{"prompt": "Go?"}')
    suspension = changes.transition(running, "suspended")
    question.detail = question.detail_with(
        until=changes.updated_execution(running, suspension[0]).updated_at + 1
    )
    await db.write(question.insert(), *suspension)
    [delivery] = await select(db, WebhookDelivery, "")

    record, shown = await webhooks.read_event(db, delivery)

    assert not (await views.execution(db, record)).interrupts
    assert views.execution_at(record, shown, delivery.created_at).interrupts[0].question.prompt == "Go?"


def test_the_pauses_double_up_to_an_hour_and_last_two_days():
    each_pause = (pause_after(tries, EngineSettings.webhook_retry_seconds) for tries in itertools.count(1))
    pauses = list(itertools.takewhile(bool, each_pause))

    assert pauses == [2**power for power in range(12)] + [3600] * 47
    assert 48 * 3600 <= sum(pauses) < 49 * 3600
