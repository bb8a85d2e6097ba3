"""Secrets stay in the tool pod, and so does a model's reasoning."""

import json
import os

import psutil
import pytest

from agentengine._internal.config.placeholders import placeholder
from agentengine_testing import Call, Fail, Reply
from tests.apps.graphs import agent, changed, consulting
from tests.apps.turns import answer, calls, evaluate, failure, run_call
from tests.support.stack import API_KEY, until

THOUGHT = "planted-thought-51c8"


def test_the_entrypoint_sees_placeholders_except_under_runtime_env(configured_stack, tmp_path):
    def graph(kit):
        from dotenv import load_dotenv

        load_dotenv(".env", override=True)
        (tmp_path / "seen").write_text(json.dumps(dict(os.environ)))
        return agent(kit, instructions=f"Serve the {os.environ['REGION']}.", tools=kit.tools())

    stack = configured_stack
    stack.deploy(graph)
    told, _ = run_call(stack, evaluate("os.environ['PAYMENT_TOKEN'].upper() + os.environ['REGION']"))
    assert told == "TOK-PLANTED-77AAnorth"
    assert stack.requests[0].body["instructions"] == "Serve the north."
    seen = json.loads((tmp_path / "seen").read_text())
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "PAYMENT_TOKEN"):
        assert seen[name] == placeholder(name)
    assert "placeholder" in seen["PAYMENT_TOKEN"]


def token():
    return f"Use {os.environ['PAYMENT_TOKEN']}."


@pytest.mark.parametrize(
    ("graph", "requests_before"),
    [
        (lambda kit: agent(kit, instructions=token()), 0),
        (lambda kit: agent(kit, tools=[changed(*kit.tools("ping"), description=token())]), 0),
        (lambda kit: agent(kit, handoffs=[agent(kit, "billing", handoff_description=token())]), 0),
        (lambda kit: consulting(kit, input_builder=lambda _: token()), 1),
        (lambda kit: consulting(kit, custom_output_extractor=extract_token), 2),
    ],
    ids=["instructions", "tool", "handoff", "nested input", "nested output"],
)
def test_a_model_request_with_a_placeholder_is_refused_naming_the_variable(
    configured_stack, graph, requests_before
):
    stack = configured_stack
    stack.deploy(graph)
    stack.script(Call("ask", {"input": "go"}), "found", "done")
    error = failure(stack.invoke(), "unsupported_configuration")
    assert "PAYMENT_TOKEN is a secret" in error
    assert "runtime_env" in error
    assert len(stack.requests) == requests_before


async def extract_token(result):
    return token()


def test_a_user_or_a_model_may_quote_a_placeholder(configured_stack):
    stack, quoted = configured_stack, placeholder("PAYMENT_TOKEN")
    stack.script(Call("lookup", {"item": quoted}), "done")
    assert answer(stack.invoke(f"What is {quoted}?")) == "done"


def test_an_entrypoint_that_trips_over_a_placeholder_is_told_why(configured_stack):
    configured_stack.deploy(lambda kit: int(os.environ["PAYMENT_TOKEN"]))
    assert "PAYMENT_TOKEN is a secret" in failure(configured_stack.invoke(), "agent_error")


def test_the_key_and_reasoning_reach_no_other_process_nor_the_store_nor_a_log(own_stack, tmp_path):
    def graph(kit):
        (tmp_path / "runtime.env").write_text(json.dumps(dict(os.environ)))
        return agent(kit, tools=kit.tools(), handoffs=[agent(kit, "billing", model=kit.chat_model)])

    stack = own_stack(forked=False)
    stack.deploy(graph)
    quoting = evaluate("int('https://api.test/?key=' + os.environ['OPENAI_API_KEY'])")
    stack.script(
        Reply(quoting, reasoning=THOUGHT),
        Fail(500, f"Could not serve {API_KEY}", {"retry-after-ms": "1"}),
        Reply(Call("transfer_to_billing"), reasoning=THOUGHT),
        Reply("planted-answer", reasoning=THOUGHT),
        Fail(401, f"Incorrect API key provided: {API_KEY}"),
    )
    stream = stack.stream()
    events = stream.read_all()
    assert events[-1]["content"] == "planted-answer"
    assert "https://api.test/?key=" in calls(stack, events[-1])[0]["error"]
    rejected = stack.invoke(session_id=stream.session_id)
    assert "Incorrect API key" in failure(rejected, "llm_credential_rejected")
    until(lambda: any("Could not serve" in line for line in stack.logs["toolpod"]))

    environments = {role: repr(psutil.Process(stack.services.pid(role)).environ()) for role in stack.logs}
    assert API_KEY in environments.pop("toolpod")
    store = stack.stored_bytes().decode(errors="replace")
    assert "planted-answer" in store
    stack.services.stop()
    places = {
        **environments,
        "runtime, once running": (tmp_path / "runtime.env").read_text(),
        "store": store,
        "logs": repr(stack.logs),
        "client": repr([events, rejected]),
        "provider": repr([request.body for request in stack.requests]),
    }
    assert [name for name, text in places.items() if API_KEY in text or THOUGHT in text] == []
