"""Chat Completions through the `openai` client: which session a history continues, and what comes back."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from agents import Agent

from agentengine_testing import Call, Citation, Fail, Pause, Reply
from tests.protocols.chats import Chat, answer_open_wait, assistant, said_to_model, user
from tests.protocols.helpers import base_url, openai_client
from tests.support import media
from tests.support.stack import until

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def test_the_models_are_the_apps(stack):
    client = openai_client(stack)
    assert [model.id for model in client.models.list()] == ["shop"]
    assert client.models.retrieve("shop").info["meta"]["capabilities"] == {"builtin_tools": False}
    with pytest.raises(openai.NotFoundError, match=r"no model 'gpt-5'. Use an app's name: shop") as raised:
        Chat(stack, model="gpt-5").say("hi")
    assert (raised.value.code, raised.value.param) == ("model_not_found", "model")


@both_ways
def test_a_history_continues_its_session_with_the_tool_calls_that_the_client_never_saw(stack, stream):
    stack.script(Call("lookup", {"item": "tea"}), Reply("It is ", "green."), "Yes.")
    chat = Chat(stack, stream=stream)
    assert chat.say("What tea?") == "It is green."
    first = chat.session_id
    chat.messages[-1]["content"] += "\n"
    assert chat.say("Sure?") == "Yes."
    assert chat.session_id == first
    assert said_to_model(stack.requests[-1]) == [
        "What tea?",
        "lookup",
        "value of tea",
        "It is green.",
        "Sure?",
    ]


def test_the_agent_that_answered_last_carries_on(stack):
    def graph(kit):
        billing = Agent(name="billing", instructions="Bill.", model=kit.model)
        return Agent(name="desk", instructions="Help.", model=kit.model, handoffs=[billing])

    stack.deploy(graph)
    stack.script(Call("transfer_to_billing"), "Billing here.", "Still here.")
    chat = Chat(stack)
    chat.say("My bill")
    chat.say("And?")
    assert stack.requests[-1].body["instructions"] == "Bill."


@both_ways
def test_a_regeneration_is_a_branch_that_keeps_the_earlier_calls(stack, stream):
    stack.script(Call("lookup", {"item": "tea"}), "Green.", "One.", "Two.", "Three.")
    chat = Chat(stack, stream=stream)
    chat.say("What tea?")
    chat.say("Count.")
    first = chat.session_id
    assert chat.regenerate() == "Two."
    branch = chat.session_id
    assert said_to_model(stack.requests[-1]) == ["What tea?", "lookup", "value of tea", "Green.", "Count."]
    chat.say("More.")
    assert first != branch == chat.session_id
    assert stack.history(first)[-1]["content"] == "One."
    assert len(stack.effects("lookup")) == 1


def test_a_first_answer_can_be_regenerated_again_and_again(stack):
    stack.script(*map(str, range(20)))
    chat = Chat(stack)
    assert [chat.say("Roll."), *(chat.regenerate() for _ in range(19))] == list(map(str, range(20)))


def test_an_unknown_history_is_imported_with_its_system_message_and_calls(stack):
    stack.script("Fine.", "Again.")
    chat = Chat(stack)
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    chat.messages = [
        {"role": "system", "content": "Be brief."},
        user([{"type": "text", "text": "Weather?"}]),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "rain"},
        assistant("Rain."),
    ]
    chat.say("Thanks.")
    first = chat.session_id
    assert said_to_model(stack.requests[0]) == [
        "Be brief.",
        "Weather?",
        "weather",
        "rain",
        "Rain.",
        "Thanks.",
    ]
    assert stack.requests[0].body["input"][0]["role"] == "system"
    chat.say("Once more.")
    assert chat.session_id == first


def test_a_history_with_an_edited_answer_begins_a_new_session(stack):
    stack.script(Call("ping"), "Up.", "So it is.")
    chat = Chat(stack)
    chat.say("Up?")
    first, chat.messages[-1] = chat.session_id, assistant("Down.")
    chat.say("Really?")
    assert chat.session_id != first
    assert said_to_model(stack.requests[-1]) == ["Up?", "Down.", "Really?"]


@pytest.mark.parametrize("other", ["someone else", openai.omit])
def test_a_history_never_matches_another_users_session(stack, other):
    stack.script(Call("lookup", {"item": "secret"}), "Done.", "Nothing.")
    chat = Chat(stack)
    chat.say("Look.")
    chat.say("What was it?", user=other)
    assert said_to_model(stack.requests[-1]) == ["Look.", "Done.", "What was it?"]


def test_open_webui_names_its_user_in_a_header(stack):
    stack.script("Hi.")
    chat = Chat(stack, user=openai.omit, extra_headers={"X-OpenWebUI-User-Id": "u-17"})
    chat.say("Hello")
    assert stack.execution(chat.execution_id)["user_id"] == "u-17"


def test_a_header_names_the_session_whatever_the_history_says(stack):
    stack.script("One.", "Two.", "Three.")
    turn = stack.invoke("First", user_id="named")
    chat = Chat(stack, user="named", extra_headers={"X-Session-ID": turn["session_id"]})
    for _ in range(2):
        chat.messages = [user("unrelated"), assistant("unrelated")]
        chat.say("Yes")
    assert said_to_model(stack.requests[-1]) == ["First", "One.", "Yes", "Two.", "Yes"]
    with pytest.raises(openai.PermissionDeniedError, match="belongs to another user"):
        chat.say("Mine?", user="another")


def test_a_header_that_names_no_session_yet_starts_it_with_the_history(stack):
    stack.script("Two.")
    chat = Chat(stack, extra_headers={"X-Session-ID": "from-the-header"})
    chat.messages = [user("First"), assistant("One.")]
    chat.say("Second")
    assert [each["content"] for each in stack.history("from-the-header")] == [
        "First",
        "One.",
        "Second",
        "Two.",
    ]


def test_the_end_of_a_named_session_is_not_taken_for_a_whole_history(stack):
    stack.script("Noted.", "Hello.", "Nothing.")
    named = Chat(stack, extra_headers={"X-Session-ID": "only-the-end"})
    named.say("My PIN is 7")
    named.messages.clear()
    named.say("Hi")
    other = Chat(stack, user=named.options["user"])
    other.messages += named.messages
    other.say("What do you know?")
    assert said_to_model(stack.requests[-1]) == ["Hi", "Hello.", "What do you know?"]


@pytest.mark.parametrize("start", [[], [{"role": "system", "content": "Be brief."}]], ids=["new", "imported"])
def test_the_whole_history_of_a_named_session_finds_it_without_the_header(stack, start):
    stack.script("One.", "Two.", "Three.")
    chat, name = Chat(stack), f"whole-{len(start)}"
    chat.messages += start
    for text in ("1", "2"):
        chat.say(text, extra_headers={"X-Session-ID": name})
    chat.say("3")
    assert chat.session_id == name


def test_requests_that_start_one_named_session_at_the_same_time_all_run(stack):
    stack.script(*["Ok."] * 6)
    chats = [Chat(stack, user="crowd", extra_headers={"X-Session-ID": "crowd"}) for _ in range(6)]
    for chat in chats:
        chat.messages.append({"role": "system", "content": "Be brief."})
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(Chat.say, chats, "abcdef")) == ["Ok."] * 6


def test_an_imported_message_keeps_its_parts_apart_and_may_have_null_fields(stack):
    stack.script("Ok.")
    chat = Chat(stack)
    parts = [{"type": "text", "text": text} for text in ("Pay 5", "0 is my desk")]
    chat.messages += [user(parts), assistant("Yes?") | {"tool_call_id": None, "tool_calls": None}]
    chat.say("Go")
    assert [part["text"] for part in stack.requests[-1].body["input"][0]["content"]] == [
        "Pay 5",
        "0 is my desk",
    ]


def test_two_messages_after_one_history_do_not_see_each_other(stack):
    stack.script("Hi.", *["Ok."] * 6)
    chat = Chat(stack)
    chat.say("Hello")

    def ask(number):
        return chat.client.chat.completions.create(
            messages=[*chat.messages, user(f"m{number}")], **chat.options
        )

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(ask, range(6)))
    assert sorted(map(said_to_model, stack.requests[1:])) == [["Hello", "Hi.", f"m{n}"] for n in range(6)]


def test_images_and_files_reach_the_model_and_the_history_still_matches(stack):
    stack.script("A square.", "Yes.")
    image, pdf = media.data_url(media.png()), media.data_url(media.PDF, "application/pdf")
    chat = Chat(stack)
    chat.say(
        [
            {"type": "text", "text": "What?"},
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "file", "file": {"file_data": pdf, "filename": "a.pdf"}},
        ]
    )
    first = chat.session_id
    _, seen_image, seen_file = stack.requests[0].body["input"][0]["content"]
    assert (seen_image["image_url"], seen_file["file_data"]) == (image, pdf)
    chat.say("Sure?")
    assert chat.session_id == first


def test_text_is_streamed_as_it_comes_with_a_gap_between_the_models_messages(stack):
    stack.script(Reply("Looking.", pause := Pause(), Call("ping")), "Found.")
    stream = openai_client(stack).chat.completions.create(model="shop", messages=[user("Live?")], stream=True)
    assert next(stream).choices[0].delta.role == "assistant"
    assert next(stream).choices[0].delta.content == "Looking."
    pause.release()
    assert [(each.choices[0].delta.content, each.choices[0].finish_reason) for each in stream] == [
        ("\n\nFound.", None),
        (None, "stop"),
    ]


def test_an_answer_that_no_model_call_gave_is_streamed_too(stack):
    stack.deploy(
        lambda kit: Agent(
            name="desk", model=kit.model, tools=kit.tools(), tool_use_behavior="stop_on_first_tool"
        )
    )
    stack.script(Call("ping"))
    assert Chat(stack, stream=True).say("Ping") == "pong"


def test_a_typed_answer_is_streamed_once(stack):
    stack.deploy(lambda kit: Agent(name="desk", model=kit.model, output_type=list[int]))
    stack.script(*['{"response": [1, 2]}'] * 2)
    assert Chat(stack, stream=True).say("Count") == '{"response": [1, 2]}'
    assert Chat(stack).say("Count") == "[1,2]"


@pytest.mark.parametrize("output_type", [None, list[int]])
def test_a_tools_result_that_is_the_answer_follows_the_text_before_its_call(stack, output_type):
    stack.deploy(
        lambda kit: Agent(
            name="desk",
            model=kit.model,
            tools=kit.tools(),
            tool_use_behavior="stop_on_first_tool",
            output_type=output_type,
        )
    )
    stack.script(Reply("Asking.", Call("ping")))
    assert Chat(stack, stream=True).say("Ping") == "Asking.\n\npong"


def test_a_nested_agents_text_stays_out_of_the_answer(stack):
    def graph(kit):
        return Agent(
            name="desk", model=kit.model, tools=[kit.as_tool(Agent(name="x", model=kit.model), "ask")]
        )

    stack.deploy(graph)
    stack.script(Call("ask", {"input": "q"}), "Inner.", "Outer.")
    assert Chat(stack, stream=True).say("Go") == "Outer."


@both_ways
def test_usage_is_the_whole_turns(stack, stream):
    stack.script(
        Call("ping"), Reply("Ok.", usage={"cached_tokens": 4, "cache_write_tokens": 3, "reasoning_tokens": 2})
    )
    chat = Chat(stack, stream=stream, stream_options={"include_usage": True} if stream else openai.omit)
    chat.say("Go")
    usage = (chat.chunks[-1] if stream else chat.completion).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (20, 10, 30)
    assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens_details.reasoning_tokens) == (
        4,
        2,
    )
    assert usage.prompt_tokens_details.cache_write_tokens == 3
    if stream:
        assert {each.to_dict()["usage"] for each in chat.chunks[:-1]} == {None}


def test_citations_of_web_pages_are_annotations(stack):
    stack.script(Reply("It rains.", Citation("https://example.com/w", title="Weather")))
    chat = Chat(stack)
    chat.say("Weather?")
    (note,) = chat.completion.choices[0].message.annotations
    assert (note.url_citation.url, note.url_citation.title) == ("https://example.com/w", "Weather")


@both_ways
def test_a_turn_that_waits_says_so_and_a_regeneration_gets_its_answer(stack, stream):
    stack.script(Call("pay", {"amount": 5}), "Paid.", "Welcome.")
    chat = Chat(stack, stream=stream)
    notice = chat.say("Pay 5")
    waiting, session = chat.execution_id, chat.session_id
    assert "waits for an approval" in notice
    assert f"{base_url(stack)}/#/executions/{waiting}" in notice
    assert chat.regenerate() == notice
    answer_open_wait(stack, waiting, confirmed=True)
    assert chat.regenerate() == "Paid."
    assert chat.say("Thanks") == "Welcome."
    assert (chat.session_id, len(stack.effects("pay"))) == (session, 1)


@both_ways
def test_a_message_behind_a_wait_is_not_run_and_the_conversation_goes_on_afterwards(stack, stream):
    stack.script(Call("pay", {"amount": 5}), "Paid.", "Yes, it is paid.")
    chat = Chat(stack, stream=stream)
    chat.say("Pay 5")
    waiting = chat.execution_id
    assert chat.say("Hello?").startswith("Your message was not passed on")
    answer_open_wait(stack, waiting, confirmed=True)
    assert chat.say("Done?") == "Yes, it is paid."
    assert said_to_model(stack.requests[-1]) == ["Pay 5", "pay", "paid 5", "Paid.", "Done?"]


def test_a_message_that_was_not_run_runs_when_it_is_sent_again_after_the_running_turn(stack):
    stack.script(Call("pay", {"amount": 5}), Reply(pause := Pause(), "Paid."), "Hello.")
    chat = Chat(stack)
    chat.say("Pay 5")
    waiting = chat.execution_id
    chat.say("Hello?")
    with ThreadPoolExecutor() as threads:
        threads.submit(answer_open_wait, stack, waiting, confirmed=True)
        pause.wait_reached()
        again = threads.submit(chat.regenerate)
        until(lambda: "agentengine_watchers 1" in stack.http.get("/metrics").text)
        pause.release()
    assert again.result() == "Hello."
    assert said_to_model(stack.requests[-1]) == ["Pay 5", "pay", "paid 5", "Paid.", "Hello?"]


def test_the_link_to_a_waiting_turn_uses_the_console_url(shared_stack):
    stack = shared_stack(console_url="https://agents.example.com/")
    stack.script(Call("pay", {"amount": 5}))
    assert "https://agents.example.com/#/executions/exec_" in Chat(stack).say("Pay 5")


@both_ways
def test_a_failed_turn_is_an_error_that_the_client_does_not_retry(stack, stream):
    stack.script(Call("ping"), Fail(400, "No."), "Now it works.")
    chat = Chat(stack, stream=stream)
    with pytest.raises(openai.APIError, match="No\\.") as raised:
        chat.say("Go")
    assert (raised.value.code, len(stack.requests)) == ("llm_invocation_failed", 2)
    failed = stack.execution(raised.value.body["execution_id"])
    assert chat.send() == "Now it works."
    assert chat.session_id == failed["session_id"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tools", [{"type": "function", "function": {"name": "mine"}}]),
        ("tool_choice", "required"),
        ("n", 2),
        ("temperature", 0),
        ("max_tokens", 5),
        ("response_format", {"type": "json_object"}),
        ("stop", ["\n"]),
        ("logprobs", True),
        ("web_search_options", {}),
    ],
)
def test_what_an_app_cannot_honour_is_refused_by_name(stack, name, value):
    with pytest.raises(openai.BadRequestError, match=f"{name} is not supported") as raised:
        Chat(stack).say("Go", **{name: value})
    assert (raised.value.param, raised.value.code, stack.requests) == (name, "unsupported_parameter", [])


def test_neutral_values_pass_and_unknown_fields_are_named(stack):
    stack.script("Ok.")
    chat = Chat(stack, tools=[], n=1, temperature=1.0, presence_penalty=0, extra_body={"chat_id": "c"})
    chat.say("Go", verbosity="medium")
    assert chat.completion.warnings == ["The field 'chat_id' is unknown, and was ignored."]


@pytest.mark.parametrize(
    ("messages", "says"),
    [
        ([], "messages is empty"),
        ([user("")], r"messages\[0\] is empty"),
        ([user("a"), assistant("b")], "has the role assistant"),
        (
            [user("a"), {"role": "tool", "tool_call_id": "c", "content": "r"}],
            "a tool's result, is not supported",
        ),
        ([{"role": "robot", "content": "a"}], r"\$.messages\[0\].role"),
        ([user([{"type": "input_audio"}])], r"content\[0\], of the type 'input_audio', is not supported"),
        (
            [user("a"), assistant("b"), user([{"type": "image_url", "image_url": {"url": "x"}}])],
            "image_url begins",
        ),
    ],
)
def test_bad_messages_are_named_and_leave_no_session(stack, messages, says):
    with pytest.raises(openai.BadRequestError, match=says):
        openai_client(stack).chat.completions.create(model="shop", user="careless", messages=messages)
    assert stack.get("/api/v1/sessions", user_id="careless")["sessions"] == []


def test_every_error_under_v1_has_openais_shape(stack):
    unknown, broken = stack.http.post("/v1/embeddings"), stack.http.post("/v1/chat/completions", content="{")
    assert (unknown.status_code, unknown.json()["error"]["code"]) == (404, "not_found")
    assert (broken.status_code, broken.json()["error"]["type"]) == (400, "invalid_request_error")


def test_deleting_a_user_leaves_none_of_their_exchanges(stack):
    stack.script("One.", "Two.")
    chat = Chat(stack)
    chat.say("Hello")
    first = chat.session_id
    assert stack.http.delete(f"/api/v1/users/{chat.options['user']}").status_code == 200
    assert stack.sql("SELECT id FROM exchanges WHERE session_id = ?", first) == []
    assert chat.say("Still there?") == "Two."
