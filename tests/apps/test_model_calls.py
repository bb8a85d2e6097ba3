"""What a provider is sent, from where, and what is kept of its answer."""

import json

import psutil
import pytest
from agents import Agent, ModelSettings, OpenAIProvider, RunConfig, Runner
from openai import AsyncOpenAI
from openai.types.shared import Reasoning

from agentengine_testing import Call, Fail, Pause, RawEvents, Reply
from tests.apps.graphs import agent, changed
from tests.apps.turns import answer, evaluate, failure, run_call, said
from tests.support.stack import API_KEY


def sent(stack, graph):
    stack.deploy(graph)
    stack.script("done")
    assert answer(stack.invoke()) == "done"
    return stack.requests[-1].body


def test_the_pod_calls_the_provider(either_api):
    stack, pause = either_api, Pause()
    stack.script(Reply(pause, "done"))
    turn = stack.invoke(wait=False)
    pause.wait_reached()
    [request] = stack.requests
    connections = psutil.Process(stack.services.pid("toolpod")).net_connections("tcp")
    assert request._client_port in [connection.laddr.port for connection in connections]
    assert request.headers["authorization"] == f"Bearer {API_KEY}"
    pause.release()
    assert answer(stack.settled(turn["execution_id"])) == "done"


def test_each_agent_uses_its_own_registration_and_api(stack):
    stack.deploy(lambda kit: agent(kit, handoffs=[agent(kit, "billing", model=kit.chat_model)]))
    stack.script(Call("transfer_to_billing"), "done")
    assert answer(stack.invoke()) == "done"
    assert [(request.path, request.body["model"]) for request in stack.requests] == [
        ("/v1/responses", "scripted"),
        ("/v1/chat/completions", "scripted-chat"),
    ]


def test_an_agents_settings_cross_with_each_call(stack):
    settings = {
        "max_tokens": 50,
        "top_p": 0.9,
        "frequency_penalty": 0.1,
        "presence_penalty": 0.2,
        "parallel_tool_calls": False,
        "verbosity": "low",
        "tool_choice": "auto",
    }
    chosen = ModelSettings(**settings, reasoning=Reasoning(effort="low"), timeout=30)
    body = sent(stack, lambda kit: agent(kit, model=kit.chat_model, tools=kit.tools(), model_settings=chosen))
    assert body.items() >= (settings | {"reasoning_effort": "low"}).items()
    assert "timeout" not in body


def test_an_apps_agent_can_ask_for_a_reasoning_mode_and_a_summary(stack):
    reasoning = {"effort": "high", "summary": "auto", "mode": "pro"}
    body = sent(stack, lambda kit: agent(kit, model_settings=ModelSettings(reasoning=reasoning)))
    assert body["reasoning"] == reasoning


def test_a_compaction_item_is_sent_back_in_its_turn_and_in_the_next(stack):
    management = [{"type": "compaction", "compact_threshold": 200_000}]
    settings = ModelSettings(context_management=management)
    compaction = {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}
    call = {"type": "function_call", "call_id": "one", "name": "ping", "arguments": "{}"}
    compacted = RawEvents({"type": "response.completed", "response": {"output": [compaction, call]}})
    stack.deploy(lambda kit: agent(kit, tools=kit.tools("ping"), model_settings=settings))
    stack.script(compacted, "done", "again")
    assert answer(stack.invoke(session_id=stack.invoke()["session_id"])) == "again"
    bodies = [request.body for request in stack.requests]
    assert [body["context_management"] for body in bodies] == [management] * 3
    assert [body["input"].count(compaction) for body in bodies] == [0, 1, 1]


def test_the_pod_lays_an_agents_settings_over_the_registrations(stack):
    body = sent(stack, lambda kit: agent(kit, model=kit.tuned_model, model_settings=ModelSettings(top_p=1)))
    assert (body["temperature"], body["top_p"], body["store"]) == (0.25, 1, False)


def with_max_tokens_assigned(agent):
    agent.model_settings.max_tokens = 50
    return agent


@pytest.mark.parametrize(
    ("build", "has_defaults"),
    [
        (lambda **given: Agent(**given), True),
        (lambda **given: Agent(**given).clone(instructions="Help."), True),
        (lambda **given: with_max_tokens_assigned(Agent(**given)), True),
        (lambda **given: Agent(**given, model_settings=ModelSettings()), False),
        (lambda **given: Agent(**given, model_settings=ModelSettings(max_tokens=50)), False),
        (lambda **given: Agent(**given, model_settings=ModelSettings(reasoning={"effort": "high"})), False),
    ],
)
async def test_a_model_name_gets_the_default_settings_that_the_sdk_gives_it(stack, build, has_defaults):
    ours = sent(stack, lambda kit: build(name="desk", model=kit.known_model))
    stack.script("done")
    async with AsyncOpenAI(base_url=stack.provider.base_url, api_key=API_KEY) as client:
        config = RunConfig(model_provider=OpenAIProvider(openai_client=client), tracing_disabled=True)
        await Runner.run(build(name="desk", model="gpt-5.6-luna"), "hello", run_config=config)
    plain = stack.requests[-1].body

    fields = ("model", "reasoning", "text", "max_output_tokens")
    assert [ours.get(field) for field in fields] == [plain.get(field) for field in fields]
    defaults = {"reasoning": {"effort": "none"}, "text": {"verbosity": "low"}}
    assert (ours.items() >= defaults.items()) == has_defaults


def test_a_forced_tool_choice_ends_once_a_tool_was_used(stack):
    forced = ModelSettings(tool_choice="required")
    stack.deploy(lambda kit: agent(kit, tools=kit.tools(), model_settings=forced))
    run_call(stack, Call("ping"))
    assert [request.body.get("tool_choice") for request in stack.requests] == ["required", None]


def test_an_agents_timeout_bounds_the_model_call(stack):
    stack.deploy(lambda kit: agent(kit, model_settings=ModelSettings(timeout=0.5)))
    stack.script(*(Reply("Hel", Pause()) for _ in range(3)))
    assert "0.5 s" in failure(stack.invoke(), "llm_invocation_failed")


def sdk_defaults():
    return ModelSettings(reasoning=Reasoning(effort="none"), verbosity="low")


def given_its_model_later(kit):
    late = Agent(name="desk")
    assert late.model_settings == sdk_defaults()
    return changed(late, model=kit.tuned_model)


def with_fields_assigned(**fields):
    def graph(kit):
        late = given_its_model_later(kit)
        changed(late.model_settings, **fields)
        return late

    return graph


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (lambda kit: agent(kit, model=kit.tuned_model), ("high", "high")),
        (lambda kit: agent(kit, model=kit.tuned_model, model_settings=sdk_defaults()), ("none", "low")),
        (given_its_model_later, ("high", "high")),
        (lambda kit: Agent(name="desk").clone(model=kit.tuned_model), ("high", "high")),
        (lambda kit: changed(given_its_model_later(kit), model_settings=sdk_defaults()), ("none", "low")),
        (with_fields_assigned(reasoning=Reasoning(effort="none"), verbosity="low"), ("none", "low")),
        (with_fields_assigned(verbosity="low"), ("high", "low")),
        (with_fields_assigned(max_tokens=20), ("high", "high")),
    ],
)
def test_effort_and_verbosity_come_from_what_the_agent_chose_and_then_the_registration(
    stack, graph, expected
):
    body = sent(stack, graph)
    assert (body["reasoning"]["effort"], body["text"]["verbosity"]) == expected


def test_the_sdks_tracing_is_off_while_the_app_is_built_and_on_in_a_tool(stack):
    def telling(kit):
        import agents

        return agent(kit, instructions=agents.trace("probe").trace_id, tools=kit.tools())

    stack.deploy(telling)
    assert run_call(stack, evaluate("agents.trace('probe').trace_id"))[0].startswith("trace_")
    assert stack.requests[0].body["instructions"] == "no-op"


def test_a_calls_record_holds_the_model_and_its_tokens(either_api):
    stack = either_api
    usage = {"input_tokens": 100, "cached_tokens": 60, "output_tokens": 30, "reasoning_tokens": 20}
    stack.script(Reply(Call("ping"), usage=usage), Reply("done", usage=usage))
    turn = stack.invoke()
    record = stack.activities(turn["execution_id"])[0]
    assert record["name"] == stack.requests[0].body["model"]
    assert record["usage"] == usage | {"total_tokens": 130, "cache_write_tokens": 0}
    assert turn["usage"] == {name: 2 * count for name, count in record["usage"].items()}


def test_reasoning_and_item_ids_are_never_sent_on(either_api):
    stack = either_api
    stack.script(
        Reply("Wait.", Call("ping"), reasoning="a thought"), Reply("done", reasoning="a thought"), "ok"
    )
    assert answer(stack.invoke(session_id=stack.invoke()["session_id"])) == "ok"
    for request in stack.requests:
        items = request.body.get("messages") or request.body["input"]
        assert not any("id" in item or item.get("type") == "reasoning" for item in items)
        assert "a thought" not in json.dumps(request.body)
        assert not request.body.keys() & {"previous_response_id", "conversation"}


AT_ONCE = {"retry-after-ms": "1"}


@pytest.mark.parametrize(
    ("steps", "code", "words"),
    [
        ([Fail(503, "Overloaded", AT_ONCE)] * 3, "llm_invocation_failed", "after 3 tries"),
        ([Fail(400, "Missing thought_signature")], "llm_invocation_failed", "Missing thought_signature"),
        ([Fail(401, "Wrong key")], "llm_credential_rejected", ".env"),
        ([Fail(403, "Not your model")], "llm_credential_rejected", "Not your model"),
        ([Reply("Hel", cut=True)], "llm_invocation_failed", "before the response was complete"),
        ([Reply(finish="length")], "llm_invocation_failed", "max_tokens"),
    ],
)
def test_a_failed_call_commits_nothing_and_the_next_turn_works(either_api, steps, code, words):
    stack = either_api
    stack.script("one", Call("ping"), *steps, "three")
    session = stack.invoke("first")["session_id"]
    assert words in failure(stack.invoke("second", session_id=session), code)
    assert len(stack.requests) == 2 + len(steps)
    assert answer(stack.invoke("third", session_id=session)) == "three"
    assert said(stack.requests[-1]) == ["first", "one", "third"]
    assert [message["content"] for message in stack.history(session)] == ["first", "one", "third", "three"]


def test_a_transient_failure_is_tried_again_within_one_activity(stack):
    stack.script(Fail(429, headers=AT_ONCE), "done")
    turn = stack.invoke()
    assert (answer(turn), len(stack.activities(turn["execution_id"]))) == ("done", 1)
