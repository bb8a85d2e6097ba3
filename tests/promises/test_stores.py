"""What a release stored opens whole in every later one, and its waiting turns go on."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentengine._internal.errors import SetupError
from agentengine._internal.rpc.service_tokens import issue
from agentengine_testing import Call
from engine_svc.store import open_database, schema
from tests.promises.fill import FIRST_REQUEST
from tests.promises.stores import (
    KINDS,
    copy_of,
    last_turn,
    run,
    said,
    shown_by_its_release,
    stores_of,
    without_new_fields,
)
from tests.store.parts import sql

APP = "app"


async def open_and_close(url):
    await (await open_database(url)).aclose()


def found(order_id):
    return f'{{"order_id":"{order_id}","total":12.5}}'


@pytest.mark.parametrize(
    ("release", "name"),
    [("0.1.0", "app"), ("0.2.0", "app"), ("0.2.0", "plain_app"), ("0.2.0", "workflow_app")],
)
def test_a_releases_stores_are_kept(release, name):
    assert f"{release}/stores/{name}/sqlite" in stores_of(name)


@pytest.mark.parametrize("kind", KINDS)
def test_two_engines_migrate_the_first_store_once_and_lock_its_release_out(
    kind, request, tmp_path, monkeypatch, caplog
):
    def start(_):
        together.wait()
        run(open_and_close(url))

    url, together = copy_of(f"0.1.0/stores/app/{kind}", request, tmp_path), threading.Barrier(2)
    conversations = "SELECT items FROM turns ORDER BY session_id, number"
    before = sql(url, conversations)
    assert before and sql(url, "SELECT version FROM migrations") == [(1,)]
    caplog.set_level("INFO", schema.log.name)
    with ThreadPoolExecutor(2) as engines:
        list(engines.map(start, range(2)))

    known = len(schema.MIGRATIONS)
    assert sql(url, "SELECT version FROM migrations ORDER BY 1") == [(n + 1,) for n in range(known)]
    assert sql(url, conversations) == before
    assert f"from schema version 1 to {known}" in caplog.text
    caplog.clear()
    run(open_and_close(url))
    assert "Migrating" not in caplog.text
    # The first release would take a reference to a large text for the text.
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
    refusal = rf"schema version {known}, which needs a release that knows version 8\. .* up to 1\. Upgrade"
    with pytest.raises(SetupError, match=refusal):
        run(open_and_close(url))


def test_it_shows_all_that_its_release_showed(store, opened):
    then = shown_by_its_release(store)
    assert without_new_fields(opened[1], then) == then


def test_its_waits_and_its_open_turns_are_in_the_later_lists(app, client):
    waits = {each["session_id"]: each for each in app.get("/api/v1/interrupts")["interrupts"]}
    assert [each["content"] for each in waits["approval"]["messages"]] == [
        "Hello.",
        "Hello, Ada.",
        "Refund A1.",
    ]
    assert "order_id" in waits["nested"]["args_schema"]["properties"]
    assert "I promise." not in json.dumps(waits["review"])

    def statuses(session_id):
        messages = app.get(f"/api/v1/sessions/{session_id}/messages?all_turns=true")["messages"]
        assert "I promise." not in json.dumps(messages)
        return [each["turn"]["status"] for each in messages if "turn" in each]

    assert [statuses(each) for each in ("approval", "review", "failed", "completed")] == [
        ["completed", "suspended"],
        ["suspended"],
        ["error"],
        ["completed"],
    ]


def test_a_conversation_goes_on_with_its_agent_its_memory_and_the_policies(app, client):
    app.provider.script(Call("recall", {"question": "drinking"}), "Tea, on card 4111111111111111.")
    turn = client.invoke("What do I drink?", session_id="completed")

    assert turn.response == "Tea, on card [BLOCKED]."
    request = app.provider.requests[-1]
    assert request.instructions == "Deal with bills."
    assert request.user_messages == [FIRST_REQUEST["message"], "What do I drink?"]
    assert request.tool_outputs == ["true", '{"assistant": "billing"}', '["Never drinks coffee."]']


def test_an_idempotency_key_still_gives_its_turn(client):
    assert client.invoke(**FIRST_REQUEST).response == "Noted."


def test_an_approval_resumes(app, client):
    app.provider.script("It is refunded.")
    assert client.approve(last_turn(client, "approval")).status == "completed"

    outputs = [found("A1"), "Refunded A1 to ada at Linz."]
    assert app.ledger.read_text() == "refund A1\n"
    assert app.provider.requests[0].tool_outputs == outputs
    assert said(client, "approval") == ["Hello.", "Hello, Ada.", "Refund A1.", *outputs, "It is refunded."]


def test_a_nested_approval_resumes(app, client):
    app.provider.script("B2 is settled.", "It is refunded.")
    assert client.approve(last_turn(client, "nested")).status == "completed"

    assert app.ledger.read_text() == "refund B2\n"
    assert app.provider.requests[0].tool_outputs == [found("B2"), "Refunded B2 to ada at Linz."]
    assert said(client, "nested") == ["Refund B2.", "B2 is settled.", "It is refunded."]


def test_a_held_response_is_released_with_its_call(app, client):
    app.provider.script("Both are.")
    assert client.approve(last_turn(client, "review")).status == "completed"

    assert app.ledger.read_text() == "find_order C4\n"
    assert said(client, "review") == ["Is C3 on time?", found("C3"), "I promise.", found("C4"), "Both are."]


def test_a_failed_turn_is_retried_from_its_journal(app, client):
    app.provider.script("On its way.")
    assert client.retry(last_turn(client, "failed").execution_id).status == "completed"

    assert app.ledger.read_text() == ""
    assert said(client, "failed") == ["Where is D5?", found("D5"), "On its way."]


def test_a_key_still_makes_the_token_that_deployed_services_hold():
    assert issue("k" * 32, "runtime", "returns") == (
        "runtime:returns:4feb89a988dc9bd5c59177f671bc3e0d5553d9f904cebc7c142b1df24c631a00"
        ":d85dabec1873d439da5331f22dad0498040c5c3508e3605f2b13e51aa2994c4a"
    )
