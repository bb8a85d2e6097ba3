"""Retries, time limits and the messages of calls that fail."""

import asyncio
import logging
import socket
import traceback

import httpx2
import pytest
from agents import Model, OpenAIResponsesModel
from openai import AsyncAzureOpenAI, AsyncOpenAI

from agentengine._internal.errors import TurnError
from agentengine_testing import Call, Fail, Pause, RawEvents, Reply
from tests.models.calling import KEY, ask, chunk, failure, texts
from toolpod_svc.models import retries

OVERLOADED = {"code": "server_is_overloaded", "message": "Try later."}


@pytest.mark.parametrize("status", [408, 409, 429, 500, 529])
async def test_a_transient_failure_is_tried_again(provider, caller, status):
    provider.script(Fail(status), Fail(status), "Hi")

    assert texts(await ask(caller)) == ["Hi"]


async def test_the_provider_can_ask_for_any_status_to_be_tried_again(provider, caller):
    provider.script(Fail(424, headers={"x-should-retry": "true"}), "Hi")

    assert texts(await ask(caller)) == ["Hi"]


@pytest.mark.parametrize(
    "fail",
    [
        Fail(429, code="credit_balance_exhausted"),
        Fail(429, code="project_spend_limit_exceeded"),
        Fail(429, code="organization_usage_limit_exceeded"),
        Fail(429, '{"details": {"error_code": "enforced_spend_limit_reached"}}', {"x-should-retry": "true"}),
    ],
)
async def test_a_billing_error_is_not_tried_again(provider, responses, fail):
    provider.script(fail, "Hi")

    assert "answered 429" in await failure(responses)


async def test_there_are_three_tries_whatever_the_client_would_do(provider, caller):
    provider.script(*[Fail(503, "Down for now.")] * 9)

    assert await failure(caller) == (
        "The call to model 'm' failed after 3 tries. The provider answered 503: Down for now."
    )
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    ("fail", "code", "words"),
    [
        (Fail(400, "Missing a thought_signature."), "llm_invocation_failed", "Missing a thought_signature."),
        (Fail(400, "Container is expired."), "llm_invocation_failed", "Start a new session"),
        (Fail(404, "Container has expired."), "llm_invocation_failed", "Start a new session"),
        (Fail(404, "No such model."), "llm_invocation_failed", "No such model."),
        (Fail(401, "Wrong key."), "llm_credential_rejected", "Wrong key."),
        (Fail(403, "Not allowed."), "llm_credential_rejected", "Not allowed."),
        (Fail(400, code="context_length_exceeded"), "llm_invocation_failed", "durability.history_turns"),
        (Fail(500, "Context size has been exceeded."), "llm_invocation_failed", "durability.history_turns"),
        (Fail(429, "No credit.", code="insufficient_quota"), "llm_invocation_failed", "No credit."),
        (Fail(429, "No account.", code="billing_not_active"), "llm_invocation_failed", "No account."),
        (Fail(503, "Retired.", {"x-should-retry": "false"}), "llm_invocation_failed", "Retired."),
        (Fail(429, headers={"Retry-After": "3600"}), "llm_invocation_failed", "a wait of 3600 s"),
    ],
)
async def test_a_permanent_error_fails_the_call_after_one_try(provider, caller, fail, code, words):
    provider.script(fail)

    assert words in await failure(caller, code)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("fail", "seconds"),
    [
        (Fail(429, headers={"Retry-After": "7"}), 7),
        (Fail(503, headers={"Retry-After": "120"}), 120),
        (Fail(429, headers={"retry-after-ms": "3200", "Retry-After": "9"}), 3),
        (Fail(429, headers={"Retry-After": "7"}, code="insufficient_quota"), 7),
    ],
)
async def test_the_wait_follows_retry_after_and_has_jitter(provider, responses, monkeypatch, fail, seconds):
    delays, decide = [], retries.RetryBudget.delay_after
    monkeypatch.setattr(retries.RetryBudget, "delay_after", lambda *args: delays.append(decide(*args)) or 0)
    provider.script(*[fail] * 2, "Hi")

    await ask(responses)

    assert [int(delay) for delay in delays] == [seconds] * 2
    assert delays[0] != delays[1]


@pytest.mark.parametrize(
    "error",
    [OVERLOADED, {"type": "overloaded_error"}, {"code": "no_capacity"}, {"code": 502, "message": "Bad"}],
)
async def test_an_overload_inside_a_200_is_tried_again(provider, caller, error):
    provider.script(RawEvents({"error": error}), "Hi")

    assert texts(await ask(caller)) == ["Hi"]


async def test_error_events_of_the_responses_api_are_judged_by_their_code(provider, responses):
    provider.script(
        RawEvents({"type": "error", **OVERLOADED}),
        RawEvents({"type": "response.failed", "response": {"error": OVERLOADED}}),
        "Hi",
        RawEvents({"type": "error", "code": "context_length_exceeded", "message": "Too long."}),
    )

    assert texts(await ask(responses)) == ["Hi"]
    assert "Set durability.summarize_after_tokens" in await failure(responses)
    assert len(provider.requests) == 4


async def test_nothing_is_tried_again_once_text_has_streamed(provider, chat):
    provider.script(RawEvents(chunk(content="Hel"), {"error": OVERLOADED}), "Hi")

    assert "Try later." in await failure(chat)
    assert len(provider.requests) == 1


async def test_a_provider_that_cannot_be_reached_is_named(provider, register, api):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        async with AsyncOpenAI(base_url=f"http://{address}/v1", api_key=KEY) as client:
            said = await failure(register(api("m", client)))

    assert f"after 3 tries. The connection to {address} failed" in said


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (httpx2.Response(200, html="<h1>Sign in</h1>"), "not an event stream"),
        (httpx2.Response(200, json={"error": {"message": "No credit."}}), "No credit."),
        (httpx2.Response(400, json=[{"error": {"message": "Unknown field."}}]), "400: Unknown field."),
        (httpx2.Response(404, text="No route."), "404: No route."),
    ],
)
async def test_an_answer_that_is_no_event_stream_is_explained(provider, register, response, words):
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda request: response))
    async with AsyncOpenAI(base_url=provider.base_url, api_key=KEY, http_client=http) as client:
        assert words in await failure(register(OpenAIResponsesModel("m", client)))


@pytest.mark.parametrize("output", ["Hel", Call("pay")])
async def test_silence_after_output_fails_the_call(provider, caller, output):
    pause = Pause()
    provider.script("Warm", Reply(output, pause))
    await ask(caller)

    assert "silent for 0.5 s" in await failure(caller, silence=0.5)
    await asyncio.to_thread(pause.wait_abandoned)
    assert len(provider.requests) == 2


async def test_silence_before_any_output_is_tried_again(provider, responses):
    provider.script(Reply(Pause(), reasoning="Hmm."), "Hi")

    assert texts(await ask(responses, silence=0.5)) == ["Hi"]


async def test_a_slow_stream_outlives_the_silence_limit_but_not_the_timeout(provider, register, api, client):
    caller = register(api("m", client))

    async def slowly(attempt):
        pauses = [Pause() for _ in range(8)]
        provider.script(Reply(*(part for pause in pauses for part in ("la", pause))))
        task = asyncio.create_task(attempt)
        for pause in pauses:
            await asyncio.wait([task], timeout=0.2)
            pause.release()
        return await task

    assert texts(await slowly(ask(caller, silence=1))) == ["la" * 8]
    assert "did not finish within 1 s" in await slowly(failure(caller, timeout=1))


async def test_cancelling_a_call_drops_its_connection(provider, caller):
    pause = Pause()
    provider.script(Reply("Hel", pause))
    call = asyncio.create_task(ask(caller))
    await asyncio.to_thread(pause.wait_reached)

    call.cancel()

    with pytest.raises(asyncio.CancelledError):
        await call
    await asyncio.to_thread(pause.wait_abandoned)


@pytest.mark.parametrize("error", [ValueError("Broken."), asyncio.CancelledError()])
async def test_an_error_in_an_apps_own_model_fails_the_call(register, error):
    class Broken(Model):
        get_response = None

        async def stream_response(self, *args, **kwargs):
            raise error
            yield

    said = await failure(register(Broken()))

    assert "'Broken'" in said
    assert type(error).__name__ in said


async def test_an_echoed_key_is_in_no_message_traceback_or_log(provider, caller, caplog):
    caplog.set_level(logging.DEBUG)
    provider.script(Fail(500, f"Lost {KEY}."), Fail(401, f"Wrong key: {KEY}, or sk-proj-ab****wxyz."))

    with pytest.raises(TurnError, match=r"Wrong key: \[redacted\], or \[redacted\]\.") as raised:
        await ask(caller)

    assert "Lost [redacted]." in caplog.text
    assert KEY not in caplog.text + "".join(traceback.format_exception(raised.value))


async def test_a_token_that_is_fetched_for_the_call_is_redacted_too(provider, register, api):
    provider.script(lambda request: Fail(401, f"Expired: {request.headers['authorization']}"))
    async with AsyncAzureOpenAI(
        base_url=provider.base_url, api_version="v", azure_ad_token_provider=lambda: KEY
    ) as client:
        said = await failure(register(api("m", client)), "llm_credential_rejected")

    assert "Expired: Bearer [redacted]" in said


async def test_a_key_that_cannot_be_sent_is_not_quoted(provider, register, api):
    async with AsyncOpenAI(base_url=provider.base_url, api_key=f"{KEY}\n") as client:
        assert KEY not in await failure(register(api("m", client)))


@pytest.mark.parametrize("address", ["", "localhost:8080/v1"])
async def test_an_address_without_a_scheme_is_named_as_the_cause(register, monkeypatch, address):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", address)

    assert "lacks https:// or http://. Correct OPENAI_BASE_URL" in await failure(register("m"))


async def test_a_missing_key_says_where_to_set_it(provider, register, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)

    assert "Set OPENAI_API_KEY in the app's .env" in await failure(register("m"), "llm_credential_rejected")
