"""What a release stored for a plain `Agent` opens whole in every later one, and its conversations go on."""

import base64
import json

import pytest

from agentengine_testing import Call
from tests.promises.fill import LONG_ANSWER, LONG_MESSAGE
from tests.promises.stores import kept_by_callers, last_turn, said, shown_by_its_release, without_new_fields
from tests.support.stack import until

APP = "plain_app"


@pytest.fixture
def kept(store):
    return kept_by_callers(store)


def next_request(app, client, session_id):
    """Run one more turn in the session, and return what the model was sent."""
    app.provider.script("Goodbye.")
    assert client.invoke("Thanks.", session_id=session_id).response == "Goodbye."
    return app.provider.requests[-1]


def test_it_shows_all_that_its_release_showed(store, opened):
    then = shown_by_its_release(store)
    assert without_new_fields(opened[1], then) == then


def test_a_conversation_goes_on_with_its_context_image_long_texts_and_reasoning(app, client, kept):
    request = next_request(app, client, "content")

    assert request.instructions == "Help Ada, who has borrowed ['Emma']."
    assert request.user_messages == ["This one.", LONG_MESSAGE, "Thanks."]
    assert request.images == [base64.b64decode(kept["image"].partition(",")[2])]
    (reasoning,) = (each for each in request.body["input"] if each.get("type") == "reasoning")
    assert "The cover says Emma." in json.dumps(reasoning)
    assert LONG_ANSWER in json.dumps(request.body["input"])


def test_failed_turns_are_remembered(app, client):
    request = next_request(app, client, "failed")

    assert request.instructions == "Help Ada, who has borrowed ['Ulysses', 'Beloved']."
    assert request.user_messages == ["Lend me Ulysses.", "Did that work?", "Lend me Beloved.", "Thanks."]
    assert request.tool_outputs == ["Lent Ulysses.", "Lent Beloved."]
    assert app.ledger.read_text() == ""


def test_a_summary_still_replaces_its_turns(app, client):
    sent = json.dumps(next_request(app, client, "summary").body["input"])

    assert "The member likes the sea." in sent and "Try Moby-Dick." in sent
    assert "I like sea stories." not in sent
    assert said(client, "summary")[0] == "I like sea stories."


def test_an_approval_resumes_and_then_the_queued_message_runs(app, client):
    session = client.get_session("queue")
    app.provider.script("Both are done.", "You have Dune.")
    assert client.approve(client.get_execution(session.open_execution_id)).response == "Both are done."
    assert client.wait(*session.queued_execution_ids).response == "You have Dune."

    assert app.ledger.read_text() == "waive_fine 3\n"
    request = app.provider.requests[-1]
    assert request.instructions == "Help Ada, who has borrowed ['Dune']."
    assert request.user_messages == ["Lend me Dune, and waive 3.", "What do I have?"]
    assert request.tool_outputs == ["Lent Dune.", "Waived 3 for Ada."]


def test_an_edited_call_runs_with_the_arguments_of_its_answer(app, client):
    app.provider.script("I waived 6.")
    assert client.approve(last_turn(client, "edited")).response == "I waived 6."

    assert sorted(app.ledger.read_text().splitlines()) == ["waive_fine 1", "waive_fine 5"]
    earlier, edited, unedited = app.provider.requests[0].tool_outputs
    assert '{"amount":4}' in earlier and earlier.endswith("Waived 4 for Ada.")
    assert '{"amount":5}' in edited and edited.endswith("Waived 5 for Ada.")
    assert unedited == "Waived 1 for Ada."


def test_a_chats_history_still_finds_its_session(app, client, kept):
    app.provider.script("In a month.")
    texts = [("user", "Lend me Kim."), ("assistant", "Kim is yours."), ("user", "When is it due?")]
    messages = [{"role": role, "content": text} for role, text in texts]
    chat = app.post("/v1/chat/completions", model="library", messages=messages, user="bo")

    assert chat.json()["choices"][0]["message"]["content"] == "In a month."
    assert chat.headers["X-Session-ID"] == kept["chat session"]
    assert app.provider.requests[0].tool_outputs == ["Lent Kim."]


def test_a_response_is_retrieved_and_its_approval_request_is_answered(app, client, kept):
    then = kept["response"]
    assert without_new_fields(app.get(f"/v1/responses/{then['id']}"), then) == then

    app.provider.script("It is waived.")
    answer = {
        "type": "mcp_approval_response",
        "approval_request_id": then["output"][-1]["id"],
        "approve": True,
    }
    response = app.post("/v1/responses", model="library", input=[answer], previous_response_id=then["id"])

    assert response.json()["output"][-1]["content"][0]["text"] == "It is waived."
    assert app.ledger.read_text() == "waive_fine 2\n"


def test_an_ag_ui_thread_goes_on_with_its_state(app, client):
    app.provider.script(Call("lend", {"title": "Rebecca"}), "Rebecca is yours.")
    events = app.run_thread("second", "And Rebecca.")

    assert events[-1]["type"] == "RUN_FINISHED"
    states = [each["snapshot"] for each in events if each["type"] == "STATE_SNAPSHOT"]
    assert states[-1] == {"name": "Di", "loans": ["Ivanhoe", "Rebecca"]}
    assert app.provider.requests[0].user_messages == ["Lend me Ivanhoe.", "And Rebecca."]


def test_a_new_call_adds_to_the_usage_totals_at_the_stored_price(app, client):
    before = app.get("/api/v1/usage")["total"]
    next_request(app, client, "new")
    after = app.get("/api/v1/usage")["total"]

    assert before["input_tokens"] > 20_000
    assert after["calls"] == before["calls"] + 1
    assert after["cost_usd"] == pytest.approx(before["cost_usd"] + (10 * 2 + 5 * 8) / 1e6)


def test_a_webhook_gets_the_events_that_it_had_not_taken(app, client, kept):
    def pending():
        return {each.id for each in client.list_webhook_deliveries(status="pending")}

    then = kept["events"]
    assert then and pending() >= set(then)
    app.receiver.reset()
    for delivery_id in then:
        client.resend_webhook_delivery(delivery_id)
    until(lambda: pending().isdisjoint(then))

    assert without_new_fields(app.events_by_id(), then) == then
