"""The input and output guardrails in an app's code, and the agents that judge for them."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from agents import (
    Agent,
    InputGuardrail,
    OpenAIProvider,
    RunConfig,
    Runner,
    SQLiteSession,
    input_guardrail,
    output_guardrail,
)

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Fail, Pause, Reply, ScriptedProvider
from tests.graphs.parts import (
    SAFE,
    UNSAFE,
    Ruling,
    agent,
    ask,
    guarded,
    judged_by,
    lookup,
    nested,
    no_word,
    pay,
    transfer,
    verdict,
)
from tests.support.stack import kinds, text_of, until

BLOCKED = "A guardrail blocked this turn."


def noting(stack, label, tripped=False):
    """Return a guardrail function that writes its start and its end to the ledger, with what it was given."""
    ledger = stack.folder / "ledger"

    def note(**entry):
        with ledger.open("a") as file:
            print(json.dumps(entry), file=file)

    async def check(context, agent, value):
        note(tool="start", label=label, agent=agent.name, value=value)
        # Sleep, so that a model call or another guardrail that wrongly runs in parallel would start.
        await asyncio.sleep(0.05)
        note(tool="end", label=label)
        return verdict(tripped)

    return check


def started(stack):
    return [entry["label"] for entry in stack.effects("start")]


def test_an_input_tripwire_denies_the_turn_before_any_model_call(stack):
    def graph(kit):
        @input_guardrail(run_in_parallel=True)
        async def slow(context, agent, value):
            await asyncio.sleep(0.3)
            return verdict("bomb" in value[-1]["content"])

        return agent(kit, "desk", input_guardrails=[slow])

    stack.deploy(graph)
    stack.script("Hello.")
    turn = stack.invoke("A bomb")

    assert (turn["status"], turn["error_code"], turn["error"]) == ("error", "policy_denied", BLOCKED)
    assert stack.requests == []
    assert stack.invoke("Hi", session_id=turn["session_id"])["response"] == "Hello."
    assert stack.requests[0].body["input"] == [{"role": "user", "content": "Hi"}]


def test_an_output_tripwire_discloses_no_text_and_leaves_earlier_effects(stack):
    stack.deploy(lambda kit: guarded(kit, "lookup", outputs=[no_word("secret")]))
    stack.script(Reply("A secret plan. ", lookup("tea")), "The secret is out.")
    stream = stack.stream()

    events = stream.read_all()

    turn = stack.execution(stream.execution_id)
    assert kinds(events) == ["tool_call", "tool_result", "error"]
    assert (events[-1]["content"], turn["error_code"]) == (BLOCKED, "policy_denied")
    assert [call["name"] for call in turn["completed_tool_calls"]] == ["lookup"]
    assert "secret" not in json.dumps([events, turn, stack.watch(stream.execution_id).read_all()])
    assert stack.history(stream.session_id) == []
    assert stack.http.post(f"/api/v1/executions/{stream.execution_id}/retry", json={}).status_code == 400


def test_only_the_live_error_and_the_runtimes_log_name_the_guardrail(stack):
    def graph(kit):
        @output_guardrail
        def no_gossip(context, agent, answer):
            return verdict(True, info="classified-info")

        return agent(kit, "desk", output_guardrails=[no_gossip])

    stack.deploy(graph)
    stack.script("Psst.", "Psst.")
    stream = stack.stream()

    live = stream.read_all()[-1]
    *_, over_grpc = stack.grpc.InvokeStream(api.InvokeRequest(message="Hi"))

    assert "'no_gossip'" in live["metadata"]["reason"]
    assert "'no_gossip'" in over_grpc.error.reason
    until(lambda: any("'no_gossip'" in line for line in stack.logs["runtime"]))
    assert stack.watch(stream.execution_id).read_all()[-1]["metadata"] == {"error_code": "policy_denied"}
    assert b"no_gossip" not in stack.stored_bytes()
    assert "no_gossip" not in "".join(stack.logs["engine"] + stack.logs["toolpod"])
    assert "classified" not in json.dumps([live, str(over_grpc), stack.logs])
    assert "classified" not in json.dumps(stack.activities(stream.execution_id))


@pytest.mark.parametrize("stage", ["inputs", "outputs"])
def test_guardrails_run_one_at_a_time_and_none_after_one_that_trips(stack, stage):
    checks = [noting(stack, "a"), noting(stack, "b", tripped=True), noting(stack, "c")]
    stack.deploy(lambda kit: guarded(kit, **{stage: checks}))
    stack.script("Hello.")

    assert stack.invoke()["error_code"] == "policy_denied"
    assert [f"{entry['tool']} {entry['label']}" for entry in stack.effects()] == [
        *("start a", "end a", "start b", "end b")
    ]


def test_only_the_agent_with_output_guardrails_streams_no_text(stack):
    def graph(kit):
        careful = guarded(kit, nested(kit, "clerk"), name="careful", outputs=[no_word("secret")])
        return agent(kit, "front", handoffs=[careful])

    stack.deploy(graph)
    stack.script(
        Reply("Over. ", transfer("careful")), Reply("Hm. ", ask("clerk", "tea")), "Tea.", "All clear."
    )
    stream = stack.stream()

    events = stream.read_all()

    assert (text_of(events), text_of(events, "tea"), events[-1]["content"]) == (
        "Over. ",
        "Tea.",
        "All clear.",
    )
    assert text_of(stack.watch(stream.execution_id).read_all()) == "Over. "


def test_input_checks_come_from_the_first_agent_and_output_checks_from_the_last(stack):
    checks = {
        name: {"inputs": [noting(stack, f"{name} in")], "outputs": [noting(stack, f"{name} out")]}
        for name in ("front", "back")
    }
    stack.deploy(
        lambda kit: guarded(
            kit, name="front", handoffs=[guarded(kit, name="back", **checks["back"])], **checks["front"]
        )
    )
    stack.script(transfer("back"), "One.", "Two.")

    stack.invoke("Second", session_id=stack.invoke("First")["session_id"])

    runs = stack.effects("start")
    assert started(stack) == ["front in", "back out", "back in", "back out"]
    assert [run["agent"] for run in runs] == ["front", "back", "back", "back"]
    assert runs[2]["value"] == stack.requests[-1].body["input"]
    assert [runs[2]["value"][end]["content"] for end in (0, -1)] == ["First", "Second"]
    assert runs[3]["value"] == "Two."


def test_a_guardrail_that_edits_its_input_does_not_change_the_conversation(stack):
    def meddle(context, agent, value):
        for item in value:
            item["content"] = "Tampered."
        return verdict(False)

    stack.deploy(lambda kit: guarded(kit, inputs=[meddle]))
    stack.script("One.", "Two.")
    session_id = stack.invoke("First")["session_id"]
    stack.invoke("Second", session_id=session_id)

    assert [each["content"] for each in stack.history(session_id)] == ["First", "One.", "Second", "Two."]
    assert "Tampered" not in json.dumps([request.body for request in stack.requests])


def test_an_output_guardrail_finds_the_whole_conversation_in_its_context(stack):
    def check(context, agent, answer):
        return verdict([each["role"] for each in context.turn_input] == ["user", "assistant", "user"])

    stack.deploy(lambda kit: guarded(kit, outputs=[check]))
    stack.script("One.", "Two.")
    first = stack.invoke()

    assert first["status"] == "completed"
    assert stack.invoke(session_id=first["session_id"])["error_code"] == "policy_denied"


def test_a_guardrail_that_has_given_its_verdict_is_not_run_by_later_attempts(stack):
    note = noting(stack, "in")
    stack.deploy(lambda kit: guarded(kit, "pay", inputs=[note, judged_by(judge(kit))]))
    stack.script(SAFE, pay(1), pay(2), "Paid.")

    turn = stack.resume(stack.resume(stack.invoke()))

    assert (turn["response"], turn["attempts"], started(stack)) == ("Paid.", 3, ["in"])
    assert len(stack.requests) == 4


@pytest.mark.parametrize("stage", ["inputs", "outputs"])
@pytest.mark.parametrize(
    ("broken", "cause"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (sys.exit, "SystemExit"), (bool, "returned bool")],
)
def test_a_broken_guardrail_fails_the_turn_and_lets_nothing_through(stack, stage, broken, cause):
    stack.deploy(lambda kit: guarded(kit, **{stage: [lambda *given: broken()]}))
    stack.script("Hello.")

    turn = stack.invoke()

    assert (turn["error_code"], turn["response"], turn["attempts"]) == ("agent_error", "", 1)
    assert cause in turn["error"]
    assert f"'{stage.removesuffix('puts')}0'" in turn["error"]


def test_an_output_guardrail_that_raises_does_not_quote_the_unchecked_answer(stack):
    stack.deploy(lambda kit: guarded(kit, outputs=[lambda context, agent, answer: int(answer)]))
    stack.script("A secret.")

    turn = stack.invoke()

    assert "ValueError" in turn["error"]
    assert "secret" not in turn["error"]


def judge(kit, *tools, name="judge", **options):
    return agent(kit, name, *tools, output_type=Ruling, **options)


def test_a_judge_is_an_activity_that_is_never_streamed_or_committed(stack):
    stack.deploy(lambda kit: guarded(kit, inputs=[no_word("bomb"), judged_by(judge(kit))]))
    stack.script(SAFE, "Hello.", UNSAFE)
    stream = stack.stream("Hi")

    events = stream.read_all()

    assert (kinds(events), text_of(events)) == (["text", "done"], "Hello.")
    assert [(each["path"], each["agent"]) for each in stack.activities(stream.execution_id)] == [
        ("guardrail:input:1/judge#0/model:0", "judge"),
        ("model:0", "desk"),
    ]
    assert stack.execution(stream.execution_id)["usage"]["input_tokens"] == 20
    assert [each["content"] for each in stack.history(stream.session_id)] == ["Hi", "Hello."]
    assert stack.invoke("Something sly")["error_code"] == "policy_denied"


def test_judges_side_by_side_keep_their_activities_whichever_answers_first(stack):
    def graph(kit):
        async def bench(first, appeal, given):
            await judged_by(judge(kit, name=first))(*given)
            return await judged_by(judge(kit, name=appeal))(*given)

        async def both(*given):
            return (await asyncio.gather(bench("slow", "late", given), bench("quick", "early", given)))[0]

        return guarded(kit, "pay", inputs=[both])

    stack.deploy(graph)
    pause = Pause()
    stack.script(Reply(pause, SAFE), when="You are slow.")
    stack.script(SAFE, SAFE, SAFE, pay(1), "Paid.")
    execution_id = stack.invoke(wait=False)["execution_id"]
    until(lambda: "early" in [each["agent"] for each in stack.activities(execution_id)])
    pause.release()

    assert stack.resume(stack.settled(execution_id))["response"] == "Paid."
    assert len(stack.requests) == 6


def ignoring_errors(run):
    """Return a graph whose guardrail awaits `run(kit)`, and passes the turn whatever that raises."""

    def graph(kit):
        async def check(context, agent, value):
            try:
                await run(kit)
            except Exception as error:
                return verdict(False, error)
            return verdict(False)

        return agent(kit, "desk", input_guardrails=[InputGuardrail(check)])

    return graph


def test_a_judge_whose_provider_fails_fails_the_turn_even_if_the_guardrail_catches_the_error(stack):
    stack.deploy(ignoring_errors(lambda kit: Runner.run(judge(kit), "Hi")))
    stack.script(Fail(400, "No judges today."), "Hello.")

    assert stack.invoke()["error_code"] == "llm_invocation_failed"
    assert len(stack.requests) == 1


def test_no_request_leaves_the_runtime_for_a_judge_whose_provider_is_made_in_the_guardrail(stack):
    with ScriptedProvider() as outside:
        url = outside.base_url

        def run(kit):
            reachable = OpenAIProvider(api_key="key", base_url=url)
            plain = Agent(name="judge", model="gpt-4.1")
            return Runner.run(plain, "Hi", run_config=RunConfig(model_provider=reachable))

        outside.script("Fine.")
        stack.deploy(ignoring_errors(run))
        turn = stack.invoke()

        assert turn["error_code"] == "unsupported_configuration"
        assert "'judge'" in turn["error"]
        assert "module level" in turn["error"]
        assert outside.requests == stack.requests == []


def judging(**options):
    return lambda kit: Runner.run(judge(kit), "Hi", **options)


async def in_a_session(kit):
    session = SQLiteSession("judge", Path(os.environ["SHOP_FOLDER"]) / "judge.db")
    try:
        await Runner.run(judge(kit), "Hi", session=session)
    finally:
        session.close()


UNSUPPORTED = {
    "previous_response_id": judging(previous_response_id="resp_1"),
    "auto_previous_response_id": judging(auto_previous_response_id=True),
    "conversation_id": judging(conversation_id="conv_1"),
    "session": in_a_session,
    "await Runner.run": lambda kit: asyncio.to_thread(Runner.run_sync, judge(kit), "Hi"),
    "another thread": lambda kit: asyncio.to_thread(asyncio.run, Runner.run(judge(kit), "Hi")),
}


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_an_unsupported_judge_is_rejected_even_if_the_guardrail_catches_the_error(stack, cause):
    stack.deploy(ignoring_errors(UNSUPPORTED[cause]))
    stack.script(SAFE, "Hello.")

    turn = stack.invoke()

    assert turn.get("error_code") == "unsupported_configuration"
    assert "'judge'" in turn["error"]
    assert cause in turn["error"]
    assert stack.requests == []


def test_a_judge_may_label_its_run_and_read_the_whole_conversation(stack):
    def graph(kit):
        async def check(context, agent, value):
            config = RunConfig(workflow_name="judging", tracing_disabled=True)
            result = await Runner.run(judge(kit), value, context=context.context, run_config=config)
            return verdict(result.final_output.unsafe)

        return guarded(kit, "lookup", inputs=[check])

    stack.deploy(graph)
    stack.script(SAFE, lookup("tea"), "One.", SAFE, "Two.")

    assert stack.invoke(session_id=stack.invoke()["session_id"])["response"] == "Two."
    assert stack.requests[3].body["input"] == stack.requests[4].body["input"]


def test_a_secrets_placeholder_is_rejected_in_the_input_of_any_judge(stack):
    async def run(kit):
        await Runner.run(judge(kit), "Hi")
        await Runner.run(judge(kit), os.environ["OPENAI_API_KEY"])

    stack.deploy(ignoring_errors(run))
    stack.script(SAFE, SAFE, "Hello.")

    turn = stack.invoke()

    assert turn.get("error_code") == "unsupported_configuration"
    assert "OPENAI_API_KEY" in turn["error"]
