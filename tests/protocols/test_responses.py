"""`/v1/responses` through the `openai` client: conversations, approvals, and what is refused."""

import base64
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from agents import Agent, GuardrailFunctionOutput, OpenAIResponsesModel, OutputGuardrail, RunConfig, Runner

from agentengine_testing import Call, Citation, Fail, Hosted, Image, Pause, Reply
from tests.protocols.chats import Chat, answer_open_wait, assistant, said_to_model, user
from tests.protocols.helpers import base_url, openai_client
from tests.protocols.responses import Responder, answers, output_of, types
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


def test_another_user_or_another_protocol_cannot_name_a_response(stack):
    stack.script("Hello.", "Hello.")
    first, chat = Responder(stack).create("Hi"), Chat(stack)
    with pytest.raises(openai.PermissionDeniedError, match="another user"):
        Responder(stack).create("And?", first)
    chat.say("Hi")
    with pytest.raises(openai.NotFoundError, match="another protocol"):
        Responder(stack).api.retrieve(chat.completion.id.replace("chatcmpl-", "resp_"))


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


@both_ways
def test_an_approval_is_an_item_and_its_answer_is_the_next_response(stack, stream):
    stack.script(
        Reply("Paying.", Call("lookup", {"item": "tea"}), Call("pay", {"amount": 5})), "Paid.", "Bye."
    )
    client = Responder(stack, stream)
    first = client.create("Pay")
    assert (first.status, types(first)) == ("completed", ["message", "mcp_call", "mcp_approval_request"])
    request = first.output[-1]
    assert (request.name, request.arguments, stack.effects("pay")) == ("pay", '{"amount": 5}', [])
    with pytest.raises(openai.ConflictError, match="answer it or cancel it"):
        Responder(stack, client=openai_client(stack, max_retries=0)).create("Well?", first, **client.options)

    second = client.answer(first)
    call, _ = second.output
    assert (call.arguments, call.output, call.approval_request_id) == (
        request.arguments,
        "paid 5",
        request.id,
    )
    assert (second.output_text, first.usage.total_tokens, second.usage.total_tokens) == ("Paid.", 15, 15)
    assert client.answer(first).id == second.id
    assert len(stack.effects("pay")) == 1
    with pytest.raises(openai.BadRequestError, match="no suspended turn"):
        client.answer(first, approve=False)
    for response in (first, second):
        stored = client.api.retrieve(response.id)
        assert (output_of(stored), stored.usage) == (output_of(response), response.usage)
    assert client.create("Thanks", second).session_id == first.session_id


def test_a_rejection_tells_the_model_its_reason_and_a_second_approval_follows(stack):
    stack.script(Call("pay", {"amount": 500}), Call("pay", {"amount": 5}), "Paid.")
    client = Responder(stack)
    history = [user("Pay")]
    first = client.create(history)
    history += [*output_of(first), *answers(first, False, reason="Too much.")]
    second = client.create(history)
    assert said_to_model(stack.requests[-1])[-1] == "Too much."
    assert (types(second), second.output[0].status) == (["mcp_call", "mcp_approval_request"], "failed")
    third = client.create([*history, *output_of(second), *answers(second, reason="Fine.")])
    assert third.output_text == "Paid."
    assert [each["amount"] for each in stack.effects("pay")] == [5]
    assert output_of(client.api.retrieve(second.id)) == output_of(second)
    assert [each.usage.total_tokens for each in (first, second, third)] == [15, 15, 15]


def test_a_nested_agents_approval_is_asked_for_and_its_text_is_not_shown(stack):
    def graph(kit):
        payer = Agent(name="payer", model=kit.model, tools=kit.tools("pay"))
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(payer, "billing")])

    stack.deploy(graph)
    stack.script(Call("billing", {"input": "go"}), Call("pay", {"amount": 5}), "Inner.", "Outer.")
    client = Responder(stack, stream=True)
    second = client.answer(client.create("Pay"))
    calls = [(item.name, item.arguments, item.output) for item in second.output[:-1]]
    assert calls == [("pay", '{"amount": 5}', "paid 5"), ("billing", '{"input": "go"}', "Inner.")]
    assert second.output_text == "Outer."


def test_a_response_goes_on_when_its_approval_is_answered_elsewhere(stack):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    client = Responder(stack)
    first = client.create("Pay")
    answer_open_wait(stack, first.execution_id, confirmed=True)
    with pytest.raises(openai.BadRequestError, match=r"answered elsewhere.* Read its result"):
        client.answer(first)
    later = client.api.retrieve(first.id)
    assert (types(later), later.output_text, later.usage.total_tokens) == (
        ["mcp_call", "message"],
        "Paid.",
        30,
    )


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


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("tools", {"tools": [{"type": "function", "name": "f"}]}),
        ("text.format", {"text": {"format": {"type": "json_object"}}}),
        ("reasoning.effort", {"reasoning": {"effort": "high"}}),
        ("conversation", {"conversation": "conv_1"}),
        ("prompt", {"prompt": {"id": "pmpt_1"}}),
        ("max_output_tokens", {"max_output_tokens": 100}),
        ("truncation", {"truncation": "auto"}),
        ("include", {"include": ["message.output_text.logprobs"]}),
        ("input[0]", {"input": [{"type": "function_call_output", "call_id": "a", "output": "b"}]}),
        ("input[0]", {"input": [assistant("I said"), user("Hi")], "previous_response_id": "resp_1"}),
        ("input[0].content[0]", {"input": [user([{"type": "input_audio"}])]}),
    ],
)
def test_what_an_app_cannot_honour_is_refused_by_name(stack, name, fields):
    with pytest.raises(openai.BadRequestError) as raised:
        Responder(stack).create(**{"input": "Hi"} | fields)
    assert (raised.value.code, stack.requests) == ("unsupported_parameter", [])
    assert raised.value.param.startswith(name)


def test_a_response_has_the_fields_that_are_required_and_may_be_null(stack):
    stack.script("Hello.")
    response = Responder(stack).create("Hi").to_dict()
    assert response.keys() >= {"access_programs", "instructions", "temperature", "top_p"}


def test_a_previous_response_that_is_not_found_has_the_code_that_clients_recover_from(stack):
    with pytest.raises(openai.NotFoundError) as raised:
        Responder(stack).create("Hi", previous_response_id="resp_1")
    assert (raised.value.code, raised.value.param) == ("previous_response_not_found", "previous_response_id")


def test_neutral_values_pass_and_an_unknown_field_is_named(stack):
    stack.script("Hello.")
    neutral = {
        "tools": [],
        "temperature": 1,
        "truncation": "disabled",
        "image": {"context_compression": "auto"},
        "include": ["reasoning.encrypted_content"],
    }
    text = {"format": {"type": "text"}, "verbosity": "medium"}
    response = Responder(stack).create(
        "Hi", **neutral, text=text, reasoning={"context": "auto"}, extra_body={"colour": 1}
    )
    assert response.warnings == ["The field 'colour' is unknown, and was ignored."]


@pytest.mark.parametrize(
    ("input", "problem"),
    [
        ([], "input is empty"),
        ("", r"input\[0\] is empty"),
        (7, r"\$.input"),
        ([{}], r"input\[0\] cannot be read"),
        ([{"type": "user"}], "role of a message"),
        ([user("Hi"), assistant("Hello")], "ends with a 'assistant' item"),
        ([user([{"type": "input_text", "text": 7}])], r"content\[0\] cannot be read"),
        ([user([{"type": "input_image", "text": 7}]), user("Hi")], r"content\[0\] cannot be read"),
        ([{"type": "item_reference", "id": "msg_1"}, user("Hi")], "an item that this engine lacks"),
        ([{"type": "function_call_output", "call_id": "a", "output": [7]}, user("Hi")], "cannot be read"),
        (
            [{"type": "function_call_output", "call_id": "a", "output": {"a": 1}}, user("Hi")],
            "cannot be read",
        ),
        (
            [{"type": "shell_call_output", "call_id": "a", "output": [{"stdout": 7}]}, user("Hi")],
            "wrong type",
        ),
        (
            [{"type": "mcp_approval_response", "approval_request_id": "a", "approve": True}],
            "answers no request",
        ),
        ([{"type": "mcp_approval_response", "approval_request_id": "mcpr_a-b"}], "approve"),
    ],
)
def test_input_that_cannot_be_used_is_explained(stack, input, problem):
    with pytest.raises(openai.BadRequestError, match=problem):
        Responder(stack).create(input)


def test_deleting_and_listing_input_name_the_route_to_use(stack):
    stack.script("Hello.")
    client = Responder(stack)
    response = client.create("Hi")
    for request in (client.api.delete, client.api.input_items.list):
        with pytest.raises(openai.BadRequestError, match="/api/v1/sessions/"):
            request(response.id)


def test_an_answer_that_comes_with_a_message_is_not_passed_over(stack):
    stack.script(Call("pay", {"amount": 5}))
    client = Responder(stack)
    asked = client.create("Pay 5")
    with pytest.raises(openai.BadRequestError, match="Send the answers alone"):
        client.create([*answers(asked), user("And then?")], asked)


def test_several_approvals_are_answered_together(stack):
    stack.script(Reply(Call("pay", {"amount": 1}), Call("pay", {"amount": 2})), "Paid one.")
    client = Responder(stack)
    first = client.create("Pay")
    one, two = answers(first)
    for input, problem in (
        ([one], "leaves out"),
        ([one, one, two], "twice"),
        ([one, user("Hurry"), two], "among its approvals"),
    ):
        with pytest.raises(openai.BadRequestError, match=problem):
            client.create(input)
    second = client.create([one, two | {"approve": False}])
    calls = {item.approval_request_id: item.status for item in second.output[:-1]}
    assert calls == {first.output[0].id: "completed", first.output[1].id: "failed"}
    assert output_of(client.api.retrieve(first.id)) == output_of(first)
    assert client.api.cancel(first.id).status == "completed"


def test_cancelling_a_response_that_asks_for_approval_frees_its_session(stack):
    stack.script(Call("pay", {"amount": 5}), "Fine.")
    client = Responder(stack)
    first = client.create("Pay")
    assert client.api.cancel(first.id).status == "cancelled"
    assert (client.create("Never mind", first).session_id, stack.effects()) == (first.session_id, [])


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
