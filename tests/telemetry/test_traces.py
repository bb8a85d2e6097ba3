"""The spans of a turn across the three services, and the trace context that callers send."""

import pytest
from agents import Agent, ComputerTool
from opentelemetry.sdk.trace import TracerProvider

from agentengine._internal.telemetry.tracing import from_headers
from agentengine.client import AsyncClient, Client
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Pause, Reply
from tests.policies.rules import agree, put, review
from tests.support.stack import API_KEY, approve_all, until
from tests.telemetry.collector import PLAIN_TURN, as_dict, caller, named, scrape


def test_a_turn_is_one_trace_across_the_three_services(traced, collector):
    usage = {"input_tokens": 70, "cached_tokens": 30, "output_tokens": 9, "reasoning_tokens": 4}
    traced.script(
        Reply(Call("search", {"text": "hats"}, id="call_1"), usage=usage),
        Reply(Call("search_async", {"text": "caps"})),
        Reply("Done."),
    )
    turn = traced.invoke()
    spans = collector.expect(
        turn["execution_id"],
        """
        engine: invoke_workflow shop
          engine: attempt
            runtime: invoke_agent desk
            engine: chat scripted
              toolpod: run_model scripted
            engine: execute_tool search
              toolpod: run_tool search
                toolpod: query
            engine: chat scripted
              toolpod: run_model scripted
            engine: execute_tool search_async
              toolpod: run_tool search_async
                toolpod: query
            engine: chat scripted
              toolpod: run_model scripted
        """,
    )
    (root,) = named(spans, "invoke_workflow shop")
    assert (root.parent, root.attributes["agentengine.status"]) == ("", "completed")
    assert (root.attributes["gen_ai.operation.name"], root.attributes["gen_ai.agent.name"]) == (
        "invoke_workflow",
        "shop",
    )
    chat = named(spans, "chat scripted")[0].attributes
    assert chat.pop("gen_ai.response.id").startswith("resp_")
    assert chat == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.response.model": "scripted",
        "gen_ai.agent.name": "desk",
        "session.id": turn["session_id"],
        "gen_ai.conversation.id": turn["session_id"],
        "gen_ai.usage.input_tokens": 70,
        "gen_ai.usage.cache_read.input_tokens": 30,
        "gen_ai.usage.output_tokens": 9,
        "gen_ai.usage.reasoning.output_tokens": 4,
        "agentengine.execution.id": turn["execution_id"],
        "agentengine.activity.kind": "model",
        "agentengine.activity.path": "model:0",
        "agentengine.activity.tries": 1,
        "agentengine.status": "completed",
        "agentengine.replayed": False,
    }
    call = named(spans, "execute_tool search")[0].attributes
    assert (call["gen_ai.tool.name"], call["gen_ai.tool.call.id"]) == ("search", "call_1")


def test_a_wait_and_a_retry_stay_in_the_trace_and_mark_what_is_replayed(traced, collector):
    traced.script(Reply(Call("pay", {"amount": 5})), Fail(400), Reply("Paid."))
    turn = traced.invoke()
    approver = caller()
    traced.http.post(
        "/invoke", json={"session_id": turn["session_id"], "resume_map": approve_all(turn)}, headers=approver
    )
    traced.retry(turn["execution_id"])
    spans = collector.expect(
        turn["execution_id"],
        """
        engine: invoke_workflow shop
          engine: attempt
            runtime: invoke_agent desk
            engine: chat scripted
              toolpod: run_model scripted
          engine: invoke_workflow shop (llm_invocation_failed)
            engine: approval pay
            engine: attempt
              runtime: invoke_agent desk
              engine: chat scripted (replayed)
              engine: execute_tool pay
                toolpod: run_tool pay
              engine: chat scripted (llm_invocation_failed)
                toolpod: run_model scripted (llm_invocation_failed)
          engine: invoke_workflow shop
            engine: attempt
              runtime: invoke_agent desk
              engine: chat scripted (replayed)
              engine: execute_tool pay (replayed)
              engine: chat scripted
                toolpod: run_model scripted
        """,
    )
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == 20
    assert [span.attributes["agentengine.attempt"] for span in named(spans, "attempt")] == [1, 2, 3]
    links = [(span, link) for span in spans for link in span.raw.links]
    assert [(span.label(), f"00-{link.trace_id.hex()}-{link.span_id.hex()}-01") for span, link in links] == [
        ("engine: invoke_workflow shop (llm_invocation_failed)", approver["traceparent"])
    ]


def test_an_agent_tools_calls_nest_under_it(traced, collector):
    def graph(kit):
        expert = Agent(name="expert", model=kit.model, tools=kit.tools("ping"))
        billing = Agent(name="billing", model=kit.model)
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(expert, "ask")], handoffs=[billing])

    traced.deploy(graph)
    traced.script(
        Reply(Call("ask", {"input": "Why?"})),
        Reply(Call("ping")),
        Reply("Because."),
        Reply(Call("transfer_to_billing")),
        Reply("Done."),
    )
    spans = collector.expect(
        traced.invoke()["execution_id"],
        """
        engine: invoke_workflow shop
          engine: attempt
            runtime: invoke_agent desk
            engine: chat scripted
              toolpod: run_model scripted
            engine: execute_tool ask
              engine: chat scripted
                toolpod: run_model scripted
              engine: execute_tool ping
                toolpod: run_tool ping
              engine: chat scripted
                toolpod: run_model scripted
            engine: chat scripted
              toolpod: run_model scripted
            engine: execute_tool transfer_to_billing
            engine: chat scripted
              toolpod: run_model scripted
        """,
    )
    calls = [named(spans, f"execute_tool {name}")[0].attributes for name in ("ask", "transfer_to_billing")]
    assert [
        (call["gen_ai.agent.name"], call["gen_ai.transfer.mode"], call["gen_ai.transfer.target.name"])
        for call in calls
    ] == [("desk", "return_to_caller", "expert"), ("desk", "pass_control", "billing")]


def test_errors_carry_their_type_and_nothing_carries_content(traced, collector):
    traced.script(
        Reply("private text", Call("private_name", {"a": "private"})),
        Reply(Call("lookup", "private, and no JSON")),
        Reply(Call("place", {"order": "private"})),
        Reply(Call("evaluate", {"expression": "int('private')"})),
        Reply(Call("lookup", {"item": "private"})),
        Fail(401, f"private {API_KEY}"),
    )
    answer = traced.http.post(
        "/invoke", json={"message": "private", "user_id": "private", "context": {"a": "private"}}
    ).json()
    spans = until(
        lambda: (
            named(found := collector.trace_of(answer["execution_id"]), "invoke_workflow shop")
            and len(named(found, "run_model scripted")) == 6
            and named(found, "invoke_agent desk")
            and found
        )
    )
    assert sorted(span.label() for span in spans if span.error) == [
        "engine: chat scripted (llm_credential_rejected)",
        "engine: execute_tool _OTHER (not_run)",
        "engine: execute_tool evaluate (tool_error)",
        "engine: execute_tool lookup (not_run)",
        "engine: execute_tool place (not_run)",
        "engine: invoke_workflow shop (llm_credential_rejected)",
        "toolpod: run_model scripted (llm_credential_rejected)",
        "toolpod: run_tool evaluate (ValueError)",
    ]
    assert not any(span.attributes.get("agentengine.replayed") for span in spans)
    until(lambda: "llm_credential_rejected" in str(collector.metrics().get("agentengine.turns")))
    sent = b"".join(request.SerializeToString() for request in collector.requests)
    assert b"private" not in sent and API_KEY.encode() not in sent


def test_the_span_of_a_refused_graph_still_names_its_operation(traced, collector):
    traced.deploy(lambda kit: Agent(name="desk", tools=[ComputerTool(id)]))
    spans = collector.expect(
        traced.invoke()["execution_id"],
        """
        engine: invoke_workflow shop (unsupported_configuration)
          engine: attempt
            runtime: invoke_agent (unsupported_configuration)
        """,
    )
    assert named(spans, "invoke_agent")[0].attributes["gen_ai.operation.name"] == "invoke_agent"


def test_a_lost_runtime_gives_a_second_attempt(traced, collector):
    before = scrape(traced)
    traced.script(Reply(Call("ping")), Reply(pause := Pause(), "Done."))
    execution_id = traced.invoke(wait=False)["execution_id"]
    pause.wait_reached()
    traced.restart("runtime")
    until(
        lambda: any(
            span.attributes.get("agentengine.replayed")
            for span in named(collector.trace_of(execution_id), "execute_tool ping")
        )
    )
    pause.release()
    collector.expect(
        execution_id,
        """
        engine: invoke_workflow shop
          engine: attempt (runtime_lost)
            engine: chat scripted
              toolpod: run_model scripted
            engine: execute_tool ping
              toolpod: run_tool ping
            engine: chat scripted
              toolpod: run_model scripted
          engine: attempt
            runtime: invoke_agent desk
            engine: chat scripted (replayed)
            engine: execute_tool ping (replayed)
        """,
    )
    assert (scrape(traced) - before)["agentengine_attempts_lost_total"] == 1


def test_a_turn_goes_under_its_callers_span_on_either_api(traced, collector):
    traced.script("One.", "Two.")
    headers = [caller(), caller()]
    over_http = traced.http.post("/invoke", json={"message": "hello"}, headers=headers[0]).json()
    over_grpc = traced.grpc.Invoke(api.InvokeRequest(message="hello"), metadata=list(headers[1].items()))

    for execution_id, sent in zip([over_http["execution_id"], over_grpc.execution_id], headers, strict=True):
        spans = collector.expect(execution_id, PLAIN_TURN)
        (root,) = named(spans, "invoke_workflow shop")
        assert f"00-{root.trace_id}-{root.parent}-01" == sent["traceparent"]
        assert {span.raw.trace_state for span in spans} == {"shop=1"}


async def test_the_python_clients_send_their_current_span(traced, collector):
    traced.script("One.", "Two.")
    with TracerProvider(shutdown_on_exit=False).get_tracer("shop").start_as_current_span("checkout") as span:
        with Client(traced.services.address) as client:
            first = client.invoke("hello")
        async with AsyncClient(traced.services.address) as client:
            await client.invoke("hello")

    roots = named(collector.expect(first.execution_id, PLAIN_TURN.rstrip() * 2), "invoke_workflow shop")
    assert {int(root.parent, 16) for root in roots} == {span.get_span_context().span_id}


def test_a_turn_that_its_caller_does_not_sample_is_not_exported(traced, collector):
    traced.script(Call("search", {"text": "hats"}), "One.", "Two.")
    headers = caller(flags="00")
    assert (
        traced.http.post("/invoke", json={"message": "hello"}, headers=headers).json()["response"] == "One."
    )
    collector.expect(traced.invoke()["execution_id"], PLAIN_TURN)

    assert [span for span in collector.spans() if span.trace_id in headers["traceparent"]] == []


def test_a_review_is_a_span_and_its_held_response_is_not_exported(traced, collector):
    put(traced, review())
    try:
        traced.script("A risky plan.")
        turn = traced.invoke()
        traced.resume(turn, agree(turn))
    finally:
        put(traced)
    spans = collector.expect(
        turn["execution_id"],
        """
        engine: invoke_workflow shop
          engine: attempt
            runtime: invoke_agent desk
            engine: chat scripted
              toolpod: run_model scripted
          engine: invoke_workflow shop
            engine: review scripted
            engine: attempt
              runtime: invoke_agent desk
              engine: chat scripted (replayed)
        """,
    )
    assert "risky" not in str([span.raw for span in spans])


TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.parametrize(
    ("traceparent", "is_taken"),
    [
        (f" 00-{TRACE}-{PARENT}-01\t", True),
        (f"01-{TRACE}-{PARENT}-01-later", True),
        (f"00-{TRACE}-{PARENT}-01-later", False),
        (f"ff-{TRACE}-{PARENT}-01", False),
        (f"00-{TRACE.upper()}-{PARENT}-01", False),
        (f"00-{'0' * 32}-{PARENT}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{TRACE}-{PARENT}-01,00-{TRACE}-{PARENT}-01", False),
        ("", False),
    ],
)
def test_a_malformed_traceparent_header_is_ignored(traceparent, is_taken):
    assert from_headers(traceparent, "a=" + "b" * 600) == f"00-{TRACE}-{PARENT}-01" * is_taken


def test_the_collector_gets_the_same_metrics_as_a_scrape(traced, collector):
    traced.script(Reply("Hello.", usage={"output_tokens": 77}))
    traced.invoke()
    scraped = scrape(traced)["gen_ai_client_inference_usage_output_tokens_total scripted text"]

    def exported():
        usage = collector.metrics().get("gen_ai.client.inference.usage.output_tokens")
        points = usage.sum.data_points if usage else []
        return [(point.as_int, as_dict(point.attributes)["gen_ai.token.modality"]) for point in points]

    assert scraped >= 77
    until(lambda: exported() == [(scraped, "text")])
    assert collector.metrics()["agentengine.store.available"].gauge.data_points[0].as_int == 1
