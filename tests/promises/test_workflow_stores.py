"""What a release stored for a workflow opens whole in every later one, and its waiting turns go on."""

import pytest

from engine_svc.store.records import now
from tests.promises.stores import last_turn, shown_by_its_release, without_new_fields
from tests.store.parts import sql
from tests.support.stack import until

APP = "workflow_app"


@pytest.fixture(scope="module")
def copy_url(copy_url):
    """The copy, with a schedule that is due even if this machine's clock is behind the release's."""
    sql(copy_url, f"UPDATE schedules SET handled_until = {now()} WHERE handled_until > {now()}")
    return copy_url


def waits(turn):
    return [each.kind for each in (*turn.interrupts, *turn.waiting_for)]


def finish(app, client, turn):
    """Skip the turn's timer, and check that only the work after it runs, with all the earlier results."""
    assert waits(turn) == ["timer"]
    app.provider.script("Come and get it.")
    turn = client.skip_timer(turn.execution_id)

    assert turn.output == {"draft": "Tea is served.", "notice": "Come and get it."}
    assert app.ledger.read_text() == "deliver\n"
    (request,) = app.provider.requests
    assert request.user_messages == ["Cheap. Bitter.", "Announce 40 in red."]


def signal(client, turn):
    assert waits(turn) == ["signal"]
    client.signal(turn.execution_id, "printed", 40)
    until(lambda: waits(client.get_execution(turn.execution_id)) != ["signal"])
    return client.wait(turn.execution_id)


def test_it_shows_all_that_its_release_showed(store, opened):
    then = shown_by_its_release(store)
    assert without_new_fields(opened[1], then) == then


def test_a_question_is_answered(app, client):
    turn = client.reply(last_turn(client, "question").interrupts[0], "red")
    finish(app, client, signal(client, turn))


def test_a_signal_is_received(app, client):
    finish(app, client, signal(client, last_turn(client, "signal")))


def test_a_signal_that_came_early_is_kept(app, client):
    finish(app, client, client.reply(last_turn(client, "early-signal").interrupts[0], "red"))


def test_a_timer_is_skipped(app, client):
    finish(app, client, last_turn(client, "timer"))


def test_a_schedule_skips_its_ticks_until_its_open_turn_ends(client, copy_url):
    def turns():
        return list(client.list_executions(user_id="ops"))

    progress = "SELECT handled_until FROM schedules"
    before = sql(copy_url, progress)
    until(lambda: sql(copy_url, progress) != before)
    (turn,) = turns()

    assert client.reply(turn.interrupts[0], 7).output == {"reams": 7}
    until(lambda: len(turns()) == 2)
