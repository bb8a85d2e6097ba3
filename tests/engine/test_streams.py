"""The event stream, live and rebuilt."""

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Pause, RawEvents, Reply
from engine_svc.operations.streaming.event_reader import MAX_OUTPUT_BYTES
from tests.support.stack import kinds, text_of


def test_text_arrives_before_the_provider_has_finished(stack):
    pause = Pause()
    stack.script(Reply("Hel", pause, "lo"))
    stream = stack.stream()
    stream.read_text("Hel")
    pause.release()

    assert text_of(stream.read_all()) == "Hello"
    assert (stream.seen[-1]["content"], stream.seen[-1]["metadata"]) == ("Hello", {"status": "completed"})


def test_a_streamed_and_a_plain_invoke_record_the_same_activities(stack):
    def recorded(execution_id):
        own = dict.fromkeys(["started_at", "ended_at", "idempotency_key"])
        return [each | own for each in stack.activities(execution_id)]

    stack.script(*[Reply("Looking.", Call("lookup", {"item": "tea"}, id="c1")), "Here."] * 2)
    stream = stack.stream()
    stream.read_all()

    assert recorded(stream.execution_id) == recorded(stack.invoke()["execution_id"])


def test_the_stream_tells_of_calls_and_results_and_ends_once(stack):
    stack.script(Reply("Looking.", Call("lookup", {"item": "tea"})), Call("explode"), "Here.")
    events = stack.stream().read_all()

    assert kinds(events) == ["text", "tool_call", "tool_result", "tool_call", "tool_result", "text", "done"]
    assert [each["metadata"] for each in events if each["chunk_type"].startswith("tool_")] == [
        {"source": "", "tool_name": "lookup", "tool_call_id": "call_1", "args": {"item": "tea"}},
        {
            "source": "",
            "tool_name": "lookup",
            "tool_call_id": "call_1",
            "status": "completed",
            "output": "value of tea",
        },
        {"source": "", "tool_name": "explode", "tool_call_id": "call_2", "args": {}},
        {"source": "", "tool_name": "explode", "tool_call_id": "call_2", "status": "failed"},
    ]


def test_a_failed_turns_stream_ends_with_one_error(stack):
    stack.script(Fail(401, "Wrong key."))
    (event,) = stack.stream().read_all()

    assert (event["chunk_type"], event["metadata"]) == ("error", {"error_code": "llm_credential_rejected"})
    assert "Wrong key." in event["content"]


def test_every_cursor_gives_exactly_the_rest_during_the_turn_and_after_it(stack):
    pauses = [Pause() for _ in range(3)]
    stack.script(
        Reply("Sí", pauses[0], " 🙂\r\n", Call("ping")), Reply("ü", pauses[1], "ber", pauses[2], "!")
    )
    stream = stack.stream()
    for pause, text in zip(pauses, ["Sí", "Sí 🙂\r\nü", "Sí 🙂\r\nüber"], strict=True):
        stream.read_text(text)
        if pause is pauses[-1]:
            during = [stack.watch(stream.execution_id, event["cursor"]) for event in stream.seen]
        pause.release()
    events = stream.read_all()
    after = [stack.watch(stream.execution_id, event["cursor"]) for event in events[:-1]]

    for watchers in (during, after):
        for index, watcher in enumerate(watchers):
            joined = events[: index + 1] + watcher.read_all()
            assert (text_of(joined), kinds(joined)) == ("Sí 🙂\r\nüber!", kinds(events))
    assert text_of(stack.watch(stream.execution_id).read_all()) == "Sí 🙂\r\nüber!"


def test_a_resume_sends_no_text_again_and_an_answered_wait_gives_no_done(stack):
    stack.script(Reply("Paying. ", Call("pay", {"amount": 5})), "Paid.")
    first = stack.stream()
    wait = first.read_all()[-1]["metadata"]["suspend_context"]["interrupts"][0]
    rest = stack.stream(
        "", session_id=first.session_id, resume_map={wait["id"]: {"confirmed": True}}
    ).read_all()

    assert (kinds(rest), text_of(rest)) == (["tool_result", "text", "done"], "Paid.")
    assert kinds(stack.watch(first.execution_id).read_all()) == [
        "text",
        "tool_call",
        "tool_result",
        "text",
        "done",
    ]


def test_deltas_that_the_final_text_contradicts_are_reset(stack):
    pause = Pause()
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes"}]}
    completed = {"type": "response.completed", "response": {"status": "completed", "output": [message]}}
    stack.script(RawEvents({"type": "response.output_text.delta", "delta": "No"}, pause, completed))
    stream = stack.stream()
    stream.read_text("No")
    pause.release()

    assert (kinds(stream.read_all()), text_of(stream.seen)) == (["text", "reset", "text", "done"], "Yes")


def test_a_cursor_works_across_the_two_apis(stack):
    stack.script(Reply("One. ", Call("ping")), "Two.")
    events = list(stack.grpc.InvokeStream(api.InvokeRequest(message="hello")))
    call = next(event for event in events if event.HasField("tool_call"))
    rest = stack.grpc.WatchExecution(
        api.WatchExecutionRequest(execution_id=call.execution_id, cursor=call.cursor)
    )

    assert [event.WhichOneof("kind") for event in rest] == ["tool_result", "text", "done"]
    assert text_of(stack.watch(call.execution_id, call.cursor).read_all()) == "Two."


def test_a_cursor_that_is_not_this_executions_is_refused(stack):
    stack.script("One.", "Two.")
    other = stack.stream().read_all()[0]["cursor"]
    path = f"/api/v1/executions/{stack.invoke()['execution_id']}/events"

    for cursor in (other, "nonsense", "k6Zm", "%%%"):
        response = stack.http.get(path, headers={"Last-Event-ID": cursor})
        assert (response.status_code, response.json()["code"]) == (400, "INVALID_REQUEST")


def test_a_large_output_is_cut_so_that_any_grpc_client_reads_on(stack):
    stack.script(Call("evaluate", {"expression": "'é' * 3_000_000"}), "Done.")
    events = list(stack.grpc.InvokeStream(api.InvokeRequest(message="hello")))

    assert events[1].tool_result.output == "é" * (MAX_OUTPUT_BYTES // 2) + "\n[The rest is left out.]"
    assert events[-1].done.response == "Done."
