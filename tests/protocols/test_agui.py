"""AG-UI through `HttpAgent`: what a run shows, and which session it belongs to."""

import base64
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import Agent

from agentengine_testing import Call, Citation, Fail, Pause, Reply
from tests.protocols.chats import said_to_model
from tests.protocols.helpers import node_output, recipes, start_node
from tests.protocols.threads import user
from tests.support import media


def test_a_conversation_with_a_tool_is_one_session_named_after_its_thread(stack, thread):
    stack.script(
        Reply("Looking.", Call("lookup", {"item": "tea"}, id="c1")), Reply("It is ", "green."), "Yes."
    )

    assert thread.run("What tea?", runId="run-1") == "It is green."

    started, finished = thread.events[0], thread.end
    assert (started["threadId"], started["runId"], started["protocolVersion"]) == (thread.id, "run-1", "1.0")
    assert (finished["runId"], finished["outcome"]) == ("run-1", {"type": "success"})
    [usage] = finished["usage"]
    assert (usage["model"], usage["inputTokens"], usage["totalTokens"]) == ("scripted", 20, 30)
    _, asked, result, _ = thread.messages
    assert asked["content"] == "Looking."
    assert asked["toolCalls"][0]["function"] == {"name": "lookup", "arguments": '{"item": "tea"}'}
    assert (result["role"], result["toolCallId"], result["content"]) == ("tool", "c1", "value of tea")

    assert thread.run("Sure?") == "Yes."
    assert thread.session_id == thread.id
    assert said_to_model(stack.requests[-1]) == thread.shown[:-1]


def test_a_typed_answer_shows_once(stack, thread):
    stack.deploy(lambda kit: Agent(name="desk", model=kit.model, output_type=list[int]))
    stack.script('{"response": [1, 2]}')

    thread.run("Count")

    assert (thread.shown, thread.result) == (["Count", '{"response": [1, 2]}'], [1, 2])


def test_cutting_the_messages_back_regenerates_on_a_branch(stack, thread):
    stack.script("One.", "Two.", "Two again.", "Three.", "Other.")
    thread.run("a")
    thread.run("b")

    thread.cut_to_last_question()
    assert thread.run() == "Two again."
    branch = thread.session_id
    assert thread.run("c") == "Three."

    assert thread.session_id == branch != thread.id
    assert said_to_model(stack.requests[-1]) == ["a", "One.", "b", "Two again.", "c"]
    assert [each["content"] for each in stack.history(thread.id)] == ["a", "One.", "b", "Two."]

    del thread.messages[2:]
    thread.run("edited")
    assert said_to_model(stack.requests[-1]) == ["a", "One.", "edited"]


@pytest.mark.parametrize("turns", [1, 2])
def test_the_first_message_regenerates_in_a_new_session(stack, thread, turns):
    stack.script(*["Old."] * turns, "New.", "Next.")
    for number in range(turns):
        thread.run(f"q{number}")

    del thread.messages[1:]
    assert thread.run() == "New."
    thread.run("then")

    assert said_to_model(stack.requests[-1]) == ["q0", "New.", "then"]


@pytest.mark.parametrize("turns", [1, 2])
def test_an_edited_first_message_begins_a_new_session(stack, thread, turns):
    stack.script(*["Old."] * turns, "New.", "Next.")
    for number in range(turns):
        thread.run(f"q{number}")

    thread.messages = [thread.messages[0] | {"content": "edited"}]
    assert thread.run() == "New."
    thread.run("then")

    assert said_to_model(stack.requests[-1]) == ["edited", "New.", "then"]
    assert len(stack.history(thread.id)) == 2 * turns


def test_a_first_answer_that_followed_a_failed_turn_regenerates_in_a_new_session(stack, thread):
    stack.script(Fail(400), "One.", "Two.", "One again.")
    thread.try_run("a")
    thread.run("b")
    thread.run("c")

    del thread.messages[2:]
    thread.run()

    assert said_to_model(stack.requests[-1]) == ["ab"]


def test_a_client_that_sends_only_its_new_message_continues_the_thread(stack, thread):
    stack.script("One.", "Two.", "Two again.", "Three.")
    thread.run("a")
    second = user("b")
    for messages in ([second], [second], [user("c")]):
        thread.messages = messages
        thread.run()

    assert said_to_model(stack.requests[-1]) == ["a", "One.", "b", "Two again.", "c"]


def test_a_foreign_history_is_imported_with_its_tool_calls(stack, thread):
    stack.script("Still green.", "Yes.")
    call = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    thread.messages = [
        {"id": "0", "role": "system", "content": "Be brief."},
        user("What tea?"),
        {"id": "1", "role": "assistant", "toolCalls": [call]},
        {"id": "2", "role": "tool", "toolCallId": "c1", "content": "green"},
        {"id": "3", "role": "assistant", "content": "Green."},
    ]

    thread.run("And now?")
    thread.run("Sure?")

    assert thread.session_id == thread.id
    assert said_to_model(stack.requests[-1]) == thread.shown[:-1]


def test_the_texts_of_an_imported_message_stay_apart(stack, thread):
    stack.script("Yes.")
    texts = ["Pay 5", "0 is my desk"]
    asked = user([{"type": "text", "text": each} for each in texts])
    thread.messages = [asked, {"id": "1", "role": "assistant", "content": "Noted."}]

    thread.run("Sure?")

    assert stack.requests[-1].body["input"][0]["content"] == [media.text_part(each) for each in texts]


def test_a_client_that_renames_messages_keeps_its_session(stack, thread):
    stack.script("One.", "Two.")
    thread.run("a")
    thread.messages[-1]["id"] = "mine"

    thread.run("b")

    assert thread.session_id == thread.id


def test_messages_copied_to_another_thread_leave_the_first_alone(stack, thread, new_thread):
    stack.script("One.", "Two.")
    thread.run("a")
    copy = new_thread()
    copy.messages = thread.messages

    copy.run("b")

    assert said_to_model(stack.requests[-1]) == ["a", "One.", "b"]
    assert (copy.session_id, len(stack.history(thread.id))) == (copy.id, 2)


@pytest.mark.parametrize("name", ["plain-{}", "Ünï / 会話 {}\n" + "x" * 300])
def test_two_users_with_one_thread_id_never_mix(stack, new_thread, name):
    stack.script(*["Noted."] * 6)
    name = name.format(uuid.uuid4().hex)
    ann, bob, nobody = new_thread(name, headers={"X-User-ID": "ann"}), new_thread(name), new_thread(name)

    for _ in range(2):
        for thread, who, props in ((ann, "ann", {}), (bob, "bob", {"userId": "bob"}), (nobody, "", {})):
            thread.messages = []
            thread.run(f"I am {who}", forwardedProps=props)
            assert set(said_to_model(stack.requests[-1])) <= {f"I am {who}", "Noted."}
            assert stack.execution(thread.execution_id)["user_id"] == who

    assert [len(stack.history(each.session_id)) for each in (ann, bob, nobody)] == [4, 4, 4]


def test_users_who_begin_one_thread_id_at_once_get_a_session_each(stack):
    stack.script(*["Noted."] * 6)
    body = {"threadId": uuid.uuid4().hex, "runId": "r", "messages": [user("hi")]}

    def begin(name):
        return stack.http.post("/ag-ui/shop", json=body, headers={"X-User-ID": name})

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(begin, "abcdef"))

    assert all("RUN_FINISHED" in each.text for each in responses)
    assert len({each.headers["X-Session-ID"] for each in responses}) == 6


def test_a_thread_outlasts_its_exchanges(stack, thread):
    stack.script("One.", "Two.")
    thread.run("a")
    # Retention removes them with their executions.
    stack.sql("DELETE FROM exchanges WHERE session_id = ?", thread.id)

    thread.run("b")

    assert (thread.session_id, said_to_model(stack.requests[-1])) == (thread.id, ["a", "One.", "b"])


def test_a_thread_continues_the_session_that_invoke_began(stack, thread):
    stack.script("One.", "Two.")
    stack.invoke("a", session_id=thread.id)

    thread.run("b")

    assert said_to_model(stack.requests[-1]) == ["a", "One.", "b"]


def test_deleting_its_session_forgets_a_thread(stack, thread):
    stack.script("One.", "Two.")
    thread.run("a")

    assert stack.http.delete(f"/api/v1/sessions/{thread.id}").status_code == 200
    assert stack.sql("SELECT key FROM threads WHERE session_id = ?", thread.id) == []

    thread.messages = []
    thread.run("b")
    assert (thread.session_id, said_to_model(stack.requests[-1])) == (thread.id, ["b"])


def test_a_failed_turn_is_a_run_error_and_the_thread_goes_on_without_it(stack, thread):
    stack.script("One.", Fail(400), Fail(400), "Three.")
    thread.run("a")

    for message in ("b", None):
        assert thread.try_run(message).end["type"] == "RUN_ERROR"
        assert thread.end["code"] == "llm_invocation_failed"
    thread.run("c")

    assert (thread.session_id, said_to_model(stack.requests[-1])) == (thread.id, ["a", "One.", "c"])


def test_a_cancelled_turn_finishes_as_cancelled(stack, thread):
    stack.script(Reply("Once ", Pause(), "upon"))
    thread.start("Tell.")
    thread.await_text()

    stack.cancel(stack.get(f"/api/v1/sessions/{thread.id}")["session"]["open_execution_id"])

    assert thread.finish().end["outcome"] == {"type": "cancelled"}
    assert thread.shown == ["Tell.", "Once "]


def test_images_and_documents_reach_the_model_and_other_parts_are_skipped(stack, thread):
    def part(kind, mime_type, data, **more):
        source = {"type": "data", "mimeType": mime_type, "value": base64.b64encode(data).decode()}
        return {"type": kind, "source": source, **more}

    stack.script("Seen.")
    thread.run(
        [
            {"type": "text", "text": "Look."},
            part("image", "image/png", media.png()),
            part("document", "application/pdf", b"%PDF-1.4", metadata={"filename": "bill.pdf"}),
            {"type": "image", "source": {"type": "file", "value": "file-1"}},
            part("audio", "audio/wav", b"RIFF"),
        ]
    )

    _, image, document, stored = stack.requests[0].body["input"][0]["content"]
    assert image["image_url"] == f"data:image/png;base64,{base64.b64encode(media.png()).decode()}"
    assert (document["filename"], stored["file_id"]) == ("bill.pdf", "file-1")
    assert "audio cannot be used" in thread.warnings


def test_attachments_by_url_reach_the_model_and_citations_come_back(stack, thread):
    stack.script(Reply("Seen.", Citation("https://example.com/source", title="Source")))
    urls = {"image": "https://example.com/a.png", "document": "https://example.com/b.pdf"}

    thread.run([{"type": kind, "source": {"type": "url", "value": url}} for kind, url in urls.items()])

    image, document = stack.requests[0].body["input"][0]["content"]
    assert [image["image_url"], document["file_url"]] == list(urls.values())
    [item] = thread.of_type("CUSTOM")
    assert (item["name"], item["value"]["item"]["url"]) == ("agentengine.item", "https://example.com/source")


def test_a_field_that_a_message_of_its_role_does_not_have_is_ignored(stack, thread):
    stack.script("Hello.")
    body = {"threadId": thread.id, "runId": "r", "messages": [user("hi") | {"toolCalls": 5}]}

    assert '"delta":"Hello."' in stack.http.post("/ag-ui/shop", json=body).text


@pytest.mark.parametrize(
    "part",
    [
        {"type": "hologram", "frames": 3},
        {"type": "image", "source": {"type": "url", "value": "gs://bucket/a.png"}},
        {"type": "document", "source": {"type": "url", "value": "s3://bucket/b.pdf"}},
    ],
)
def test_a_part_of_a_new_kind_or_at_an_address_that_no_model_reads_is_skipped(stack, thread, part):
    stack.script("Hello.")
    body = {"threadId": thread.id, "runId": "r", "messages": [user([{"type": "text", "text": "hi"}, part])]}

    events = stack.http.post("/ag-ui/shop", json=body).text

    assert f"A part of the type {part['type']} cannot be used" in events
    assert said_to_model(stack.requests[0]) == ["hi"]


@pytest.mark.parametrize(("version", "is_warned"), [("1.0", False), ("1.10", True)])
def test_a_newer_protocol_version_is_served_with_a_warning(stack, thread, version, is_warned):
    stack.script("Hello.")
    body = {"threadId": thread.id, "runId": "r", "protocolVersion": version, "messages": [user("hi")]}

    events = stack.http.post("/ag-ui/shop", json=body).text

    assert ('"delta":"Hello."' in events, "the engine speaks 1.0" in events) == (True, is_warned)


def test_context_reaches_the_model_whenever_it_is_new(stack, thread):
    stack.script("One.", "Two.", "Three.")

    for message, page in (("a", "/cart"), ("b", "/cart"), ("c", "/help")):
        thread.run(message, context=[{"description": "The page", "value": page}])

    note = "\n\nContext from the application:\n\nThe page:\n"
    assert said_to_model(stack.requests[-1])[::2] == [f"a{note}/cart", "b", f"c{note}/help"]


def test_a_handoff_is_a_step_and_its_agent_carries_on(stack, thread):
    def graph(kit):
        billing = Agent(name="billing", instructions="Bill.", model=kit.model)
        return Agent(name="desk", instructions="Help.", model=kit.model, handoffs=[billing])

    stack.deploy(graph)
    stack.script(Call("transfer_to_billing"), "Billing here.", "Still me.")

    thread.run("My bill")
    assert [each["stepName"] for each in thread.of_type("STEP_STARTED")] == ["billing"]
    thread.run("And?")
    assert stack.requests[-1].body["instructions"] == "Bill."


def test_parallel_calls_of_an_agent_tool_are_subagents_that_own_their_messages(stack, thread):
    def graph(kit):
        helper = Agent(name="helper", model=kit.model, tools=kit.tools("lookup"))
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(helper, "research")])

    stack.deploy(graph)
    first, second = Pause(), Pause()
    calls = [Call("research", {"input": topic}, id=topic) for topic in ("tea", "rice")]
    stack.script(Reply(*calls), "Both found.", when="Find both")
    for topic, pause in (("tea", first), ("rice", second)):
        stack.script(Reply(pause, Call("lookup", {"item": topic})), f"{topic} found", when=topic)
    thread.start("Find both")
    for pause in (first, second):
        pause.wait_reached()
    first.release()
    second.release()

    assert thread.finish().messages[-1]["content"] == "Both found."
    for started in thread.of_type("SUBAGENT_STARTED"):
        topic = started["parentToolCallId"]
        own = [each for each in thread.messages if each.get("subagentRunId") == started["subagentRunId"]]
        assert [each.get("content") for each in own] == [None, f"value of {topic}", f"{topic} found"]
    assert [each["name"] for each in thread.of_type("SUBAGENT_STARTED")] == ["helper", "helper"]


def test_an_agent_tool_that_fails_is_a_subagent_error(stack, thread):
    def graph(kit):
        helper = Agent(name="helper", model=kit.model)
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(helper, "research")])

    stack.deploy(graph)
    stack.script(Call("research", {"input": "tea"}), Reply(refusal="No."), "It has failed.")

    thread.try_run("Find tea")

    assert [each["code"] for each in thread.of_type("SUBAGENT_ERROR")] == ["failed"]
    assert thread.of_type("SUBAGENT_FINISHED") == []


@pytest.mark.parametrize(
    ("parameters", "status", "advice"),
    [
        (
            {"tools": [{"name": "set_theme", "description": "Set it."}]},
            400,
            "tools (set_theme) is not supported",
        ),
        ({"forwardedProps": {"userId": 7}}, 400, "forwardedProps.userId is not a string"),
        ({"forwardedProps": {"userId": "bob"}}, 400, "gives the user twice"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_the_run(stack, new_thread, parameters, status, advice):
    thread = new_thread(headers={"X-User-ID": "ann"}).try_run("hi", **parameters)

    assert (thread.thrown["status"], thread.events, stack.requests) == (status, [], [])
    assert advice in thread.thrown["message"]


@pytest.mark.parametrize(
    ("app", "changes", "status", "advice"),
    [
        ("bank", {}, 404, "bank"),
        ("shop", {"threadId": None}, 400, "threadId"),
        ("shop", {"runId": ""}, 400, "runId is empty"),
        ("shop", {"messages": []}, 400, "no new message from the user"),
        ("shop", {"messages": [user("")]}, 400, "has no text"),
        ("shop", {"messages": [{"id": "1", "role": "robot"}]}, 400, "messages.0"),
        ("shop", {"state": [1]}, 400, "state is not an object"),
        ("shop", {"messages": [user([{}] * 20_000)]}, 413, "has 20,001 messages, parts"),
    ],
)
def test_a_bad_request_names_its_fault(stack, app, changes, status, advice):
    body = {"threadId": uuid.uuid4().hex, "runId": "r", "messages": [user("hi")]} | changes

    response = stack.http.post(f"/ag-ui/{app}", json=body)

    assert response.status_code == status
    assert advice in response.json()["error"]


def test_the_manuals_recipe_approves_a_call(stack):
    stack.script(Call("pay", {"amount": 40}), "Paid.")

    output = node_output(start_node("".join(recipes("ag-ui.md", "js", stack))))

    assert output.splitlines() == ["Approve the call of pay?", "Paid."]
    assert [each["amount"] for each in stack.effects("pay")] == [40]


def test_the_engine_starts_without_the_protocols_types():
    check = "import sys, engine_svc.service; print('ag_ui' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
