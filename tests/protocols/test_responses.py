"""`/v1/responses` through the `openai` client: conversations, output items, cancels and retries."""

import base64
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from agents import Agent, GuardrailFunctionOutput, OpenAIResponsesModel, OutputGuardrail, RunConfig, Runner

from agentengine_testing import Call, Citation, Fail, Hosted, Image, Pause, Reply
from tests.protocols.chats import assistant, said_to_model, user
from tests.protocols.helpers import base_url
from tests.protocols.responses import Responder, output_of, types
from tests.support import media
from tests.support.stack import until

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
TEA = ["What tea?", "lookup", "value of tea", "Green."]


@both_ways
def test_a_conversation_with_a_tool_goes_on_and_branches(stack, stream):
    stack.script(Call("lookup", {"item": "tea"}), Reply("Gre", "en."), "One.", "Two.")
    client = Responder(stack, stream)
    first = client.create("What tea?", metadata={"ticket": "7"})
    call, _ = first.output
    assert (call.type, call.server_label, call.name, call.output) == (
        "mcp_call",
        "shop",
        "lookup",
        "value of tea",
    )
    assert call.arguments == '{"item": "tea"}'
    assert (first.status, first.output_text, first.model) == ("completed", "Green.", "shop")
    assert (first.usage.input_tokens, first.usage.output_tokens, first.usage.total_tokens) == (20, 10, 30)

    second = client.create("Sure?", first)
    assert (second.session_id, second.previous_response_id) == (first.session_id, first.id)
    again = client.create("Sure?", first)
    assert (second.output_text, again.output_text) == ("One.", "Two.")
    assert again.session_id != first.session_id
    assert said_to_model(stack.requests[-1]) == [*TEA, "Sure?"]
    assert len(stack.effects("lookup")) == 1

    stored = client.api.retrieve(first.id)
    assert (output_of(stored), stored.usage, stored.metadata) == (
        output_of(first),
        first.usage,
        {"ticket": "7"},
    )


@pytest.mark.parametrize(
    "sent_back",
    [
        output_of,
        lambda response: [{"type": "item_reference", "id": item.id} for item in response.output],
        lambda response: [assistant(response.output_text)],
    ],
    ids=["items", "references", "text"],
)
def test_a_client_that_sends_the_history_continues_its_session(stack, sent_back):
    stack.script(Call("lookup", {"item": "tea"}), "Green.", "Yes.")
    client = Responder(stack)
    first = client.create("What tea?", store=False)
    second = client.create([user("What tea?"), *sent_back(first), user("Sure?")], store=False)
    assert second.session_id == first.session_id
    assert said_to_model(stack.requests[-1]) == [*TEA, "Sure?"]


def test_a_history_from_elsewhere_is_imported(stack):
    stack.script("Yes.")
    history = [
        user("What tea?"),
        {"type": "reasoning", "id": "rs_1", "summary": []},
        assistant(""),
        {"type": "function_call", "call_id": "call_1", "name": "lookup", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": "value of tea"},
        {"id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "Green."}]},
    ]
    Responder(stack).create([*history, user("Sure?")])
    assert said_to_model(stack.requests[-1]) == [*TEA, "Sure?"]


def test_a_deleted_response_is_not_found_but_its_items_still_make_a_history(stack):
    stack.script("Green.", "Yes.")
    client = Responder(stack)
    first = client.create("What tea?")
    assert stack.http.delete(f"/api/v1/sessions/{first.session_id}").status_code == 200
    reference = {"type": "item_reference", "id": first.output[0].id}
    for request in (
        lambda: client.api.retrieve(first.id),
        lambda: client.create("Sure?", first),
        lambda: client.create("Sure?", previous_response_id="resp_"),
        lambda: client.create([user("What tea?"), reference, user("Sure?")]),
    ):
        with pytest.raises(openai.NotFoundError, match="There is no response"):
            request()
    client.create([user("What tea?"), *output_of(first), user("Sure?")])
    assert said_to_model(stack.requests[-1]) == ["What tea?", "Green.", "Sure?"]


def test_the_end_of_a_conversation_is_not_taken_for_a_whole_one(stack):
    stack.script("Noted.", "Fine.", "Well.")
    client = Responder(stack)
    client.create("How are you?", client.create("My PIN is 1234."))
    client.create([user("How are you?"), assistant("Fine."), user("And?")])
    assert said_to_model(stack.requests[-1]) == ["How are you?", "Fine.", "And?"]


def test_a_request_without_a_user_gives_no_history_that_leads_to_a_users_session(stack):
    stack.script("Noted.", "Hello there.", "Nothing.")
    first = Responder(stack).create("My PIN is 7")
    nobody = Responder(stack)
    del nobody.options["user"]
    nobody.create([*output_of(first), user("Hi")])
    history = [assistant("Noted."), user("Hi"), assistant("Hello there."), user("What do you know?")]
    assert nobody.create(history).session_id != first.session_id


def test_a_history_is_not_imported_without_the_answers_that_it_only_refers_to(stack):
    stack.script("One.", "Two.", "Three.")
    client = Responder(stack)
    first = client.create("1")
    history = [user("1"), {"type": "item_reference", "id": first.output[0].id}, user("2")]
    client.create(history)
    with pytest.raises(openai.BadRequestError, match=r"input\[1\] .* Give the item itself"):
        client.create([*history, assistant("Edited."), user("3")])
    assert client.create([*history, assistant("Two."), user("3")]).session_id == first.session_id


def test_several_new_messages_do_not_run_together(stack):
    stack.script("Yes?", "Ok.")
    client = Responder(stack)
    client.create([user("Pay 5"), user("0 is my desk")], client.create("Hi"))
    assert said_to_model(stack.requests[-1])[-1] == "Pay 5\n\n0 is my desk"


def test_a_message_to_a_busy_session_does_not_get_an_earlier_answer_by_the_clients_retry(stack):
    stack.script(Call("pay", {"amount": 5}))
    client, headers = Responder(stack), {"X-Session-ID": "asked-twice"}
    client.create("Yes", extra_headers=headers)
    with pytest.raises(openai.ConflictError):
        client.create("Yes", extra_headers=headers)


@both_ways
def test_a_typed_answer_is_the_output_once(stack, stream):
    stack.deploy(lambda kit: Agent(name="desk", model=kit.model, output_type=list[int]))
    stack.script('{"response": [1, 2]}')
    assert Responder(stack, stream).create("Count").output_text == '{"response": [1, 2]}'


def test_instructions_begin_a_conversation_and_cannot_change_in_it(stack):
    stack.script("One.", "Two.", "Three.")
    client = Responder(stack)
    first = client.create("Hi", instructions="Be brief.")
    second = client.create("And?", first)
    third = client.create("More?", second, instructions="Be brief.")
    assert said_to_model(stack.requests[-1]).count("Be brief.") == 1
    assert stack.requests[-1].body["instructions"] == "Help."
    with pytest.raises(openai.BadRequestError, match="began with other instructions") as raised:
        client.create("More?", third, instructions="Be long.")
    assert raised.value.param == "instructions"


def test_attachments_reach_the_model(stack):
    stack.script("Seen.")
    content = [media.text_part("See"), media.image_part(media.png(), detail="low"), media.file_part()]
    Responder(stack).create([user(content)])
    assert stack.requests[-1].body["input"][-1]["content"] == content


@both_ways
def test_citations_and_images_are_passed_on(stack, stream):
    picture = media.png()
    stack.script(
        Reply(Hosted("web_search_call"), Image(picture), "See here.", Citation("https://example.com/a"))
    )
    client = Responder(stack, stream)
    response = client.create("Draw")
    message, image = response.output
    assert [note.url for note in message.content[0].annotations] == ["https://example.com/a"]
    assert base64.b64decode(image.result) == picture
    assert output_of(client.api.retrieve(response.id)) == output_of(response)


def test_a_background_response_is_polled(stack):
    stack.script(Call("lookup", {"item": "tea"}), Call("hold", {"gate": "a"}), "Done.")
    client = Responder(stack)
    started = client.create("Go", background=True)
    assert (started.status, started.background, started.output) == ("queued", True, [])
    until(lambda: stack.effects("hold"))
    running = client.api.retrieve(started.id)
    assert (running.status, types(running), running.usage) == ("in_progress", ["mcp_call"], None)
    stack.open_gate("a")
    until(lambda: client.api.retrieve(started.id).status == "completed")
    assert client.api.retrieve(started.id).output_text == "Done."


def test_a_cancel_stops_the_turn_and_leaves_a_finished_response_alone(stack):
    stack.script(Reply("Wait", pause := Pause()), "Done.")
    client = Responder(stack)
    with client.start("Go", background=True) as stream:
        started = next(stream).response
        pause.wait_reached()
        assert [client.api.cancel(started.id).status for _ in range(2)] == ["cancelled", "cancelled"]
        *_, last = stream
    assert (last.type, last.response.status) == ("response.incomplete", "cancelled")
    pause.wait_abandoned()
    assert client.api.cancel(client.create("Again", started).id).status == "completed"


def test_a_failed_turn_is_an_error_that_is_not_retried(stack):
    stack.script(Fail(400), Fail(400))
    client = Responder(stack)
    with pytest.raises(openai.APIStatusError) as raised:
        client.create("Go")
    assert (raised.value.status_code, len(stack.requests)) == (424, 1)
    *_, last = client.start("Go again")
    assert (last.type, last.response.error.type) == ("response.failed", raised.value.code)
    stored = client.api.retrieve(last.response.id)
    assert (stored.status, stored.error) == ("failed", last.response.error)


def test_the_clients_retry_after_a_timeout_joins_the_turn(stack):
    stack.script(Call("charge", {"gate": "a"}), "Charged.")
    client = Responder(stack)
    with pytest.raises(openai.APITimeoutError):
        client.create("Go", timeout=0.3)
    stack.open_gate("a")
    assert client.create("Go", extra_headers={"x-stainless-retry-count": "3"}).output_text == "Charged."
    assert len(stack.effects("charge")) == 1


@both_ways
def test_a_response_gets_through_a_killed_runtime(stack, stream):
    stack.script(Reply("Charging.", Call("charge", {"gate": "a"})), "Charged.")
    with ThreadPoolExecutor() as pool:
        response = pool.submit(Responder(stack, stream).create, "Go")
        until(lambda: stack.effects("charge"))
        stack.restart("runtime")
        stack.open_gate("a")
        assert response.result().output_text == "Charging.Charged."
    assert (len(stack.effects("charge")), len(stack.requests)) == (1, 2)


@both_ways
async def test_the_agents_sdk_can_use_an_app_as_its_model(stack, stream):
    stack.script(Call("lookup", {"item": "tea"}), "Green.", "Yes.")

    async def run(agent, input):
        config = RunConfig(tracing_disabled=True)
        if not stream:
            return await Runner.run(agent, input, run_config=config)
        result = Runner.run_streamed(agent, input, run_config=config)
        assert [event async for event in result.stream_events()]
        return result

    async with openai.AsyncOpenAI(base_url=f"{base_url(stack)}/v1", api_key="none") as client:
        agent = Agent(name="front", instructions="Be brief.", model=OpenAIResponsesModel("shop", client))
        first = await run(agent, "What tea?")
        second = await run(agent, [*first.to_input_list(), user("Sure?")])
    assert (first.final_output, second.final_output) == ("Green.", "Yes.")
    assert said_to_model(stack.requests[-1]) == ["Be brief.", *TEA, "Sure?"]


def test_a_response_has_the_fields_that_are_required_and_may_be_null(stack):
    stack.script("Hello.")
    response = Responder(stack).create("Hi").to_dict()
    assert response.keys() >= {"access_programs", "instructions", "temperature", "top_p"}


def test_an_agent_with_an_output_guardrail_shows_only_its_text(stack):
    def graph(kit):
        check = OutputGuardrail(lambda *_: GuardrailFunctionOutput(None, tripwire_triggered=False))
        return Agent(name="desk", model=kit.model, tools=kit.tools("lookup"), output_guardrails=[check])

    stack.deploy(graph)
    stack.script(Call("lookup", {"item": "tea"}), Reply("Green.", Citation()))
    client = Responder(stack, stream=True)
    response = client.create("What tea?")
    call, message = response.output
    assert (call.output, response.output_text, message.content[0].annotations) == (None, "Green.", [])
    assert output_of(client.api.retrieve(response.id)) == output_of(response)
