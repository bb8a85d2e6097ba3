"""The manual's settings for Langfuse and Phoenix, against a collector that stands where each would."""

import base64
import re

import msgspec
import pytest
from agents import Agent
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from agentengine._internal.telemetry.export import _SplittingExporter
from agentengine_testing import Reply
from engine_svc.store.records import Activity, Detail
from engine_svc.telemetry.metrics import provider_of
from tests.models.test_prices import described
from tests.support.manual import code_blocks
from tests.telemetry.collector import Collector, as_dict, named

KEYS = base64.b64encode(b"pk-lf-1:sk-lf-2").decode()


def started(own_stack, collector, index):
    recipe = code_blocks("observability.md", "dotenv")[index].replace("KEYS", KEYS)
    env, addresses = re.subn(r"https?://[^/\s]+", collector.http_url, recipe)
    assert addresses == 1
    return own_stack(env=env + "OTEL_BSP_SCHEDULE_DELAY=20\n")


def test_langfuse_gets_its_keys_and_the_attributes_that_it_reads(own_stack):
    with Collector() as collector:
        stack = started(own_stack, collector, 0)
        stack.deploy(lambda kit: Agent("desk", model="claude-sonnet-4-5"))
        stack.script(Reply("Hello.", usage={"input_tokens": 1000, "cache_write_tokens": 200}))
        turn = stack.invoke("Hi.", user_id="ada")
        spans = collector.of_ended_turn(turn["execution_id"])
    assert set(collector.paths) == {"/api/public/otel/v1/traces"}
    assert {headers["authorization"] for headers in collector.headers} == {f"Basic {KEYS}"}
    chat = named(spans, "chat claude-sonnet-4-5")[0].attributes
    assert (chat["gen_ai.provider.name"], chat["user.id"]) == ("anthropic", "ada")
    assert chat["gen_ai.usage.cache_creation.input_tokens"] == 200
    assert chat["gen_ai.usage.cost"] == chat["llm.cost.total"] == turn["usage"]["cost_usd"] > 0
    assert "Hello." in chat["gen_ai.output.messages"]


def test_phoenix_gets_its_project_and_the_attributes_that_it_reads(own_stack):
    with Collector() as collector:
        stack = started(own_stack, collector, 1)
        stack.deploy(lambda kit: Agent("desk", model=kit.chat_model))
        stack.script("Hello.")
        turn = stack.invoke("Hi.")
        spans = collector.of_ended_turn(turn["execution_id"])
    assert set(collector.paths) == {"/v1/traces"}
    resource = as_dict(collector.requests[0].resource_spans[0].resource.attributes)
    assert resource["openinference.project.name"] == "shop"
    root = named(spans, "invoke_workflow shop")[0].attributes
    read = ("openinference.span.kind", "session.id", "input.value", "output.value")
    assert [root[name] for name in read] == ["CHAIN", turn["session_id"], "Hi.", "Hello."]
    chat = named(spans, "chat scripted-chat")[0].attributes
    assert chat["gen_ai.response.id"].startswith("chatcmpl") and "gen_ai.usage.cost" not in chat


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("litellm/bedrock/amazon.nova-pro-v1:0", "aws.bedrock"),
        ("litellm/azure/gpt-4o", "azure.ai.openai"),
        ("gemini-2.5-pro", "gcp.gen_ai"),
        ("mistral-large-latest", "mistral"),
        ("kimi-k2.5", "moonshot_ai"),
        ("grok-4", "x_ai"),
        ("deepseek-chat", "deepseek"),
        ("our-own", "openai"),
    ],
)
def test_a_provider_has_the_name_that_the_conventions_give_it(model, provider):
    detail = msgspec.json.encode(Detail(provider=described(model)[0]))
    assert provider_of(Activity("", "model:0", 0, "", "model", model, "desk", detail=detail)) == provider


@pytest.mark.parametrize("text", ["a", "語"])
def test_a_batch_that_is_too_large_for_one_request_arrives_whole(text):
    with Collector() as collector:
        provider = TracerProvider(shutdown_on_exit=False)
        exporter = _SplittingExporter(OTLPSpanExporter(collector.grpc_url))
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
        for number in range(100):
            provider.get_tracer("shop").start_span(str(number), attributes={"text": text * 60_000}).end()
        provider.shutdown()
        assert [span.name for span in collector.spans()] == [str(number) for number in range(100)]
