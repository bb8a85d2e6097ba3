"""AG-UI through `HttpAgent`: interrupts, and what is lost on the way. No turn runs twice."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from agents import Agent

from agentengine_testing import Call, Pause, Reply
from tests.policies.rules import put, review
from tests.protocols.chats import answer_open_wait, said_to_model
from tests.protocols.threads import user
from tests.support.stack import until

PAY = Reply("Paying.", Call("pay", {"amount": 40}, id="c1"))
PAID = ["Pay", "Paying.", "pay", "paid 40", "Done."]
RETRYING = {"durability": {"model_retry_seconds": 30, "reasoning": "keep"}}


def amounts(stack):
    return [each["amount"] for each in stack.effects("pay")]


def test_an_approval_is_an_interrupt_that_outlasts_a_killed_runtime(stack, thread):
    stack.script(PAY, Reply("Done.", usage={"input_tokens": 70}))
    thread.run("Pay")
    [interrupt] = thread.interrupts
    assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", "c1")
    assert list(interrupt["responseSchema"]["properties"]["editedArgs"]["properties"]) == ["amount"]
    assert amounts(stack) == []

    stack.restart("runtime")
    resume = thread.resolved({"approved": True})
    thread.run(resume=resume)

    assert (thread.shown, thread.interrupts, thread.of_type("TOOL_CALL_START")) == (PAID, [], [])
    assert [each["inputTokens"] for each in thread.end["usage"]] == [70]
    thread.run(resume=resume)
    assert (thread.shown, amounts(stack)) == (PAID, [40])


def test_a_runtime_that_is_killed_in_the_middle_of_an_answer_repeats_nothing(stack, thread):
    pause = Pause()
    stack.script(Call("lookup", {"item": "tea"}), Reply("It is ", pause, "green."))
    thread.start("What tea?")
    thread.await_text()

    stack.restart("runtime")
    pause.release()

    assert thread.finish().shown == ["What tea?", "lookup", "value of tea", "It is green."]
    assert (thread.end["outcome"], len(stack.effects("lookup"))) == ({"type": "success"}, 1)


@pytest.mark.parametrize(
    ("payload", "paid"),
    [
        (True, [40]),
        ({"confirmed": True, "note": "Fine."}, [40]),
        ({"approved": True, "editedArgs": {"amount": 25}}, [25]),
        ({"confirmed": True, "args": {"amount": 25}}, [25]),
        ({"approved": False, "editedArgs": {"amount": 25}}, []),
        ({"confirmed": False, "rejectionMessage": "Too much."}, []),
        ("cancelled", []),
    ],
)
def test_an_approval_takes_the_protocols_forms_and_the_engines(stack, thread, payload, paid):
    stack.script(PAY, "Done.")
    thread.run("Pay")

    assert (
        thread.run(resume=thread.cancelled() if payload == "cancelled" else thread.resolved(payload))
        == "Done."
    )

    assert amounts(stack) == paid
    assert thread.of_type("TOOL_CALL_RESULT")[0]["metadata"]["status"] == (
        "completed" if paid else "rejected"
    )


@pytest.mark.parametrize(
    "payload", ["yes", {"approved": "false"}, {"approved": True, "editedArgs": {"a": 1}}]
)
def test_a_malformed_answer_is_a_run_error_and_can_be_corrected(stack, thread, payload):
    stack.script(PAY, "Done.")
    thread.run("Pay")

    assert thread.try_run(resume=thread.resolved(payload)).end["code"] == "RESUME_INPUT_INVALID"
    assert amounts(stack) == []
    assert thread.run(resume=thread.resolved(True)) == "Done."


def test_a_new_message_waits_for_the_interrupts_unless_it_cancels_them(stack, thread):
    stack.script(PAY, "Hello.")
    thread.run("Pay")
    waiting, cancelled = thread.execution_id, thread.cancelled()

    assert thread.try_run("Hi", resume=thread.resolved(True)).end["code"] == "RESUME_INPUT_INVALID"
    assert thread.try_run(forget=True).end["code"] == "SESSION_BUSY"
    assert thread.run(resume=cancelled) == "Hello."

    assert (stack.execution(waiting)["status"], amounts(stack)) == ("cancelled", [])
    assert thread.session_id == thread.id


def test_a_thread_goes_on_after_its_resumed_turn_has_failed(stack, thread):
    stack.script(PAY, Reply(refusal="No."), "Hello.")
    thread.run("Pay")
    assert thread.try_run(resume=thread.resolved(True)).end["type"] == "RUN_ERROR"

    # The client still holds the interrupt, and sends nothing that leaves it out.
    assert thread.run("Hi", resume=thread.cancelled()) == "Hello."


@pytest.mark.parametrize("keeps_messages", [True, False])
def test_a_turn_that_was_answered_elsewhere_shows_only_its_rest(stack, thread, keeps_messages):
    stack.script(PAY, "Done.")
    thread.run("Pay")
    first = thread.interrupts
    thread.run(resume=thread.resolved())
    assert (thread.interrupts, amounts(stack)) == (first, [])

    answer_open_wait(stack, thread.execution_id, confirmed=True)
    thread.messages = thread.messages if keeps_messages else []
    thread.run(resume=thread.resolved(False))

    assert thread.shown == (PAID if keeps_messages else PAID[3:])
    assert "no longer open" in thread.warnings
    assert amounts(stack) == [40]


def test_a_page_that_was_reloaded_gets_its_interrupt_again(stack, thread, new_thread):
    stack.script(PAY, "Done.")
    thread.run("Pay")
    reloaded = new_thread(thread.id)
    reloaded.messages = thread.messages[:1]

    reloaded.run()
    assert reloaded.interrupts == thread.interrupts
    reloaded.run(resume=reloaded.resolved(True))
    assert reloaded.shown == PAID


def test_a_resume_on_another_thread_runs_nothing(stack, thread, new_thread):
    stack.script(PAY)
    thread.run("Pay")
    other = new_thread()
    other.messages = thread.messages[:1]

    assert other.try_run(resume=thread.resolved(True)).end["code"] == "RESUME_INPUT_INVALID"
    assert (len(stack.requests), amounts(stack)) == (1, [])


def test_an_approval_in_a_subagent_suspends_it(stack, thread):
    def graph(kit):
        cashier = Agent(name="cashier", model=kit.model, tools=kit.tools("pay"))
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(cashier, "till")])

    stack.deploy(graph)
    stack.script(Call("till", {"input": "40"}), PAY, "It is paid.", "Done.")

    thread.run("Pay")
    [interrupt], [finished] = thread.interrupts, thread.of_type("SUBAGENT_FINISHED")
    assert finished["outcome"] == {"type": "suspended", "interruptIds": [interrupt["id"]]}
    assert thread.run(resume=thread.resolved(True)) == "Done."
    assert thread.of_type("SUBAGENT_STARTED")[0]["subagentRunId"] == interrupt["subagentRunId"]


@pytest.mark.parametrize(
    ("payload", "shown"), [({"approved": True}, ["A risky plan."]), ({"decision": "deny"}, [])]
)
def test_a_review_holds_its_text_until_it_is_approved(stack, thread, request, payload, shown):
    request.addfinalizer(lambda: put(stack))
    put(stack, review())
    stack.script("A risky plan.")

    thread.run("Plan")
    assert [each["reason"] for each in thread.interrupts] == ["agentengine:review"]
    assert "A risky plan" not in json.dumps(thread.events)
    thread.try_run(resume=thread.resolved(payload))

    assert (thread.shown[1:], thread.end.get("code")) == (shown, None if shown else "policy_denied")


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize("cuts_back", [False, True])
def test_a_lost_stream_is_recovered_by_running_again(stack, thread, cuts_back, has_ended):
    pause = Pause()
    stack.script(Call("lookup", {"item": "tea"}), Reply("It is ", pause, "green."))
    thread.try_run("What tea?", abort_at="It is ")
    assert thread.shown[-1] == "It is "
    if cuts_back:
        thread.cut_to_last_question()
    if has_ended:
        until(
            lambda: stack.sql("SELECT 1 FROM exchanges WHERE session_id = ? AND delivery = 'lost'", thread.id)
        )
        pause.release()
        stack.settled(thread.execution_id)

    thread.start()
    pause.release()

    assert thread.finish().shown == ["What tea?", "lookup", "value of tea", "It is green."]
    assert (thread.end["outcome"], len(stack.requests)) == ({"type": "success"}, 2)


def test_a_message_after_a_stopped_stream_follows_its_turn(stack, thread):
    pause = Pause()
    stack.script(Reply("It is ", pause, "green."), "Next.")
    thread.try_run("What tea?", abort_at="It is ")

    thread.start("And?")
    pause.release()

    assert thread.finish().session_id == thread.id
    assert said_to_model(stack.requests[-1]) == ["What tea?", "It is green.", "And?"]


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_message_that_is_sent_several_times_at_once_runs_once(stack, thread, earlier):
    pause = Pause()
    stack.script(*["One."] * earlier, Reply(pause, "Once."), *["Twice."] * 5)
    for _ in range(earlier):
        thread.run("a")
    body = {"threadId": thread.id, "messages": [*thread.messages, user("b")]}

    with ThreadPoolExecutor(6) as pool:
        sent = [pool.submit(stack.http.post, "/ag-ui/shop", json=body | {"runId": each}) for each in "uvwxyz"]
        pause.wait_reached()
        pause.release()

    assert all('"delta":"Once."' in each.result().text for each in sent)
    assert len(stack.requests) == earlier + 1


def test_a_message_that_is_sent_again_while_it_waits_for_the_last_turn_runs_once(stack, thread):
    pause, second = Pause(), Pause()
    stack.script(Reply("It is ", pause, "green."), Reply(second, "Once."), "Twice.")
    thread.try_run("What tea?", abort_at="It is ")
    body = {"threadId": thread.id, "messages": [*thread.messages, user("And?")]}
    with pytest.raises(httpx2.ReadTimeout):
        stack.http.post("/ag-ui/shop", json=body | {"runId": "r1"}, timeout=0.3)
    with pytest.raises(httpx2.ReadTimeout):
        stack.http.post("/ag-ui/shop", json=body | {"runId": "r2"}, timeout=0.3)

    pause.release()
    second.wait_reached()
    with stack.http.stream("POST", "/ag-ui/shop", json=body | {"runId": "r3"}) as response:
        second.release()
        assert b'"delta":"Once."' in response.read()

    stack.script("Fine.", when="Thanks.")
    thread.messages = []
    thread.run("Thanks.")
    assert said_to_model(stack.requests[-1]) == ["What tea?", "It is green.", "And?", "Once.", "Thanks."]
    assert len(stack.requests) == 3


def test_a_run_that_has_joined_a_turn_can_be_repeated_by_its_id(stack, thread):
    pause = Pause()
    stack.script(Reply("It is ", pause, "green."), "Twice.")
    thread.try_run("What tea?", abort_at="It is ")
    thread.cut_to_last_question()
    thread.start(runId="r2")
    thread.await_text()
    pause.release()
    thread.finish().cut_to_last_question()

    assert (thread.run(runId="r2"), len(stack.requests)) == ("It is green.", 1)


def test_an_old_run_id_repeats_nothing_of_its_turns_later_runs(stack, thread):
    stack.script(PAY, "Done.")
    thread.run("Pay", runId="r1")
    thread.run(resume=thread.resolved(True))

    thread.run(runId="r1")

    assert thread.shown == PAID


def test_a_run_id_joins_its_run_and_cannot_name_another(stack, thread):
    stack.script("Once.")
    body = {"threadId": thread.id, "runId": "r1", "messages": [user("a")]}
    with ThreadPoolExecutor() as pool:
        responses = list(pool.map(lambda _: stack.http.post("/ag-ui/shop", json=body), range(4)))
    assert all('"delta":"Once."' in each.text for each in responses)

    assert thread.run("a", runId="r1") == "Once."
    assert thread.try_run("b", runId="r1").thrown["status"] == 409
    assert len(stack.requests) == 1


@pytest.mark.parametrize(
    ("second_try", "snapshots"),
    [(["It is ", "green."], 0), (["Surely ", "black."], 1), (["It"], 1), ([Call("ping")], 1)],
)
def test_a_model_call_that_starts_over_never_shows_twice(shared_stack, new_thread, second_try, snapshots):
    stack = shared_stack(manifest=RETRYING)
    thread, pause = new_thread(stack=stack), Pause()
    stack.script(
        "One.", Reply("It is ", pause, reasoning="Hm.", cut=True), Reply(*second_try, reasoning="Hm."), "Ok."
    )
    thread.run("a")
    thread.start("b")
    thread.await_text()
    pause.release()

    said = ["ping", "pong", "Ok."] if isinstance(second_try[0], Call) else ["".join(second_try)]
    assert thread.finish().shown == ["a", "One.", "b", "Hm.", *said]
    assert thread.messages[3]["role"] == "reasoning"
    assert len(thread.of_type("MESSAGES_SNAPSHOT")) == snapshots
    assert [each["name"] for each in thread.of_type("CUSTOM")] == ["agentengine.status"]


def test_reasoning_that_starts_over_with_other_words_replaces_the_first(shared_stack, new_thread):
    stack = shared_stack(manifest=RETRYING)
    thread, pause = new_thread(stack=stack), Pause()
    stack.script(Reply(pause, reasoning="Black?", cut=True), Reply("Green.", reasoning="Not black."))
    thread.start("What tea?")
    thread.await_text("REASONING")
    pause.release()

    assert thread.finish().shown == ["What tea?", "Not black.", "Green."]


def test_a_restart_that_no_snapshot_can_hold_ends_the_run_and_the_next_one_joins(shared_stack, new_thread):
    stack = shared_stack(manifest=RETRYING)
    thread, pause = new_thread(stack=stack), Pause()
    stack.script(Reply("It is ", pause, cut=True), "Surely black.")
    source = {"type": "data", "mimeType": "application/pdf", "value": "QUJD" * (2 * 1024 * 1024)}
    thread.start([{"type": "document", "source": source}])
    thread.await_text()
    pause.release()

    assert thread.finish().end["code"] == "answer_restarted"
    thread.cut_to_last_question()
    assert (thread.run(), len(stack.requests)) == ("Surely black.", 2)


def test_a_client_recovers_from_a_killed_engine_whose_model_call_starts_over(stack, thread):
    stack.script(Call("lookup", {"item": "tea"}), Reply("It is ", Pause()), "Surely black.")
    thread.start("What tea?")
    thread.await_text()

    stack.restart("engine")
    assert thread.finish().thrown
    thread.run()

    assert thread.shown == ["What tea?", "lookup", "value of tea", "Surely black."]
    assert len(stack.effects("lookup")) == 1


def test_reasoning_that_a_killed_tool_pod_starts_over_is_not_repeated(shared_stack, new_thread):
    stack = shared_stack(manifest=RETRYING)
    thread = new_thread(stack=stack)
    stack.script(Reply(Pause(), reasoning="Hm."), Reply("Green.", reasoning="Hm. Yes."))
    thread.start("What tea?")
    thread.await_text("REASONING")

    stack.restart("toolpod")

    assert thread.finish().shown == ["What tea?", "Hm. Yes.", "Green."]


def test_a_subagents_reasoning_that_starts_over_is_not_repeated(shared_stack, new_thread):
    def graph(kit):
        helper = Agent(name="helper", model=kit.model)
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(helper, "research")])

    stack = shared_stack(manifest=RETRYING)
    stack.deploy(graph)
    thread = new_thread(stack=stack)
    tries = Reply(Pause(), reasoning="Hm."), Reply("Green.", reasoning="Hm. Yes.")
    stack.script(Call("research", {"input": "tea"}), *tries, "Done.")
    thread.start("What tea?")
    thread.await_text("REASONING")

    stack.restart("toolpod")

    assert [each["content"] for each in thread.finish().messages if each["role"] == "reasoning"] == [
        "Hm. Yes."
    ]
