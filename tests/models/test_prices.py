"""The provider and the list price that the tool pod finds for a call. The rates are those of genai-prices."""

import pytest
from agents import OpenAIChatCompletionsModel
from genai_prices import Usage, calc_price
from openai import AsyncAzureOpenAI, AsyncOpenAI

from agentengine._internal import money
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from agentengine_testing import RawEvents, Reply
from tests.models.calling import KEY, ask, chunk
from toolpod_svc.models.prices import Billing, Pricer

TOKENS = {"input_tokens": 1000, "output_tokens": 100}
GOOGLE = "https://generativelanguage.googleapis.com/v1beta/openai/"


def listed(provider, model, context=None, **usage):
    price = calc_price(Usage(**TOKENS | usage), model, provider_id=provider, price_context=context)
    assert price.total_price > 0
    return money.nanodollars(price.total_price)


def described(name, url="", answered="", **tokens):
    """No request is sent."""
    model = OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=url, api_key=KEY)) if url else object()
    spent = ModelOutput(**TOKENS | tokens)
    Pricer(name, model).add_price(spent, Billing(answered))
    return spent.provider, spent.cost if spent.HasField("cost") else None


@pytest.mark.parametrize(
    ("name", "url", "answered", "provider", "model"),
    [
        ("gpt-4o", "https://api.openai.com/v1", "", "openai", "gpt-4o"),
        ("gpt-4o", "https://api.openai.com/v1", "gpt-4o-mini-2024-07-18", "openai", "gpt-4o-mini"),
        ("prod-chat", "https://acme.openai.azure.com/openai/v1", "gpt-4o-2024-11-20", "azure", "gpt-4o"),
        ("openai/gpt-oss-120b", "https://api.groq.com/openai/v1", "", "groq", "openai/gpt-oss-120b"),
        ("claude-sonnet-4-5", "https://gateway.example/v1", "", "anthropic", "claude-sonnet-4-5"),
        ("anthropic/claude-sonnet-4-5", "https://gateway.example/v1", "", "anthropic", "claude-sonnet-4-5"),
        ("team/fast", "https://gateway.example/v1", "gpt-4o-mini", "openai", "gpt-4o-mini"),
        ("models/gemini-2.5-pro", GOOGLE, "", "google", "gemini-2.5-pro"),
        ("litellm/gpt-4o", "", "", "openai", "gpt-4o"),
        ("litellm/openai/gpt-4o", "", "", "openai", "gpt-4o"),
        ("litellm/gemini/gemini-2.5-pro", "", "", "google", "gemini-2.5-pro"),
        ("litellm/azure/prod-chat", "", "gpt-4o", "azure", "gpt-4o"),
        ("litellm/bedrock/amazon.nova-pro-v1:0", "", "", "aws", "amazon.nova-pro-v1:0"),
        ("litellm/openrouter/openai/gpt-4o", "", "", "openrouter", "openai/gpt-4o"),
        ("any-llm/anthropic/claude-sonnet-4-5", "", "", "anthropic", "claude-sonnet-4-5"),
    ],
)
def test_a_call_has_the_price_of_its_real_provider_and_model(name, url, answered, provider, model):
    assert described(name, url, answered) == (provider, listed(provider, model))


@pytest.mark.parametrize(
    ("name", "url", "tokens", "provider"),
    [
        ("my-model", "https://api.openai.com/v1", {}, "openai"),
        ("my-model", "http://127.0.0.1:8080/v1", {}, ""),
        ("litellm/ollama/deepseek-r1", "", {}, "ollama"),
        ("gpt-4o", "https://api.githubcopilot.com", {}, "github-copilot"),
        ("gpt-4o", "", {"input_tokens": 0, "output_tokens": 0}, "openai"),
        ("gpt-4o", "", {"cached_tokens": 1001}, "openai"),
        ("gpt-4o", "", {"input_tokens": 2**60}, "openai"),
    ],
)
def test_an_unknown_model_or_counts_that_cannot_be_right_have_no_cost(name, url, tokens, provider):
    assert described(name, url, **tokens) == (provider, None)


def test_a_tier_depends_on_the_size_of_the_one_call():
    small, large = (
        described("gpt-5.4", input_tokens=count, output_tokens=0)[1] for count in (150_000, 300_000)
    )

    assert large == 4 * small


async def test_an_azure_client_is_azures_behind_any_address(provider):
    async with AsyncAzureOpenAI(base_url=provider.base_url, api_key=KEY, api_version="1") as client:
        spent = ModelOutput(**TOKENS)
        Pricer("prod", OpenAIChatCompletionsModel("prod", client)).add_price(spent, Billing("gpt-4o"))

    assert (spent.provider, spent.cost) == ("azure", listed("azure", "gpt-4o"))


async def test_cache_writes_are_counted_on_every_path(provider, caller):
    provider.script(Reply("Hi", usage={"input_tokens": 30, "cache_write_tokens": 20}))

    assert (await ask(caller)).cache_write_tokens == 20


async def test_a_chat_stream_gives_the_model_that_answered_and_how_long_its_cache_lasts(
    provider, register, chat_model
):
    written = {"cache_write_tokens": 800, "cache_creation_token_details": {"ephemeral_1h_input_tokens": 500}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": written}
    provider.script(RawEvents(chunk("stop", content="Hi") | {"model": "claude-sonnet-4-5", "usage": usage}))

    output = await ask(register(chat_model))

    assert (output.provider, output.response_model) == ("anthropic", "claude-sonnet-4-5")
    assert output.cost == listed(
        "anthropic", "claude-sonnet-4-5", cache_write_tokens=800, cache_write_1h_tokens=500
    )


@pytest.mark.parametrize("subclassed", [False, True])
@pytest.mark.parametrize(
    ("model", "reasoning", "total", "expected"),
    [
        ("grok-4", 500, 1600, (600, 500)),
        ("gemini-2.5-pro", 0, 1600, (600, 500)),
        ("gemini-2.5-pro", 60, 1100, (100, 60)),
        # What else a total holds is not known to be output.
        ("claude-sonnet-4-5", 0, 1600, (100, 0)),
    ],
)
async def test_reasoning_that_a_provider_counts_apart_is_charged_as_output(
    provider, register, subclassed, model, reasoning, total, expected
):
    class Own(OpenAIChatCompletionsModel):
        def stream_response(self, *arguments, **named):
            return super().stream_response(*arguments, **named)

    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    provider.script(RawEvents(chunk("stop", content="Hi") | {"model": model, "usage": usage}))

    async with AsyncOpenAI(base_url=provider.base_url, api_key=KEY) as client:
        output = await ask(register((Own if subclassed else OpenAIChatCompletionsModel)(model, client)))

    assert (output.output_tokens, output.reasoning_tokens) == expected
    assert output.cost == listed(None, model, output_tokens=expected[0])


async def test_a_file_search_is_in_the_cost(provider, register, responses_model):
    search = {"type": "file_search_call", "id": "fs_1", "status": "completed", "queries": ["a", "b"]}
    response = {"model": "gpt-5", "output": [search], "usage": TOKENS}
    provider.script(RawEvents({"type": "response.completed", "response": response}))

    cost = (await ask(register(responses_model))).cost

    assert cost == listed("openai", "gpt-5", storage_searches=1) > listed("openai", "gpt-5")


async def test_the_service_tier_and_hosted_searches_are_in_the_cost(provider, register, responses_model):
    searches = [
        {"type": "web_search_call", "id": f"ws_{kind}", "status": "completed", "action": {"type": kind}}
        for kind in ("search", "open_page")
    ]
    response = {"model": "gpt-5", "service_tier": "priority", "output": searches, "usage": TOKENS}
    provider.script(RawEvents({"type": "response.completed", "response": response}))

    cost = (await ask(register(responses_model))).cost

    priority = {"service_tier": "priority"}
    assert cost == listed("openai", "gpt-5", priority, web_searches=1)
    assert cost > listed("openai", "gpt-5", priority) > listed("openai", "gpt-5")
