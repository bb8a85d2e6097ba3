"""`model_retry_seconds`, and what the engine is told of each try."""

import asyncio
import time

import msgspec
import pytest

from agentengine._internal.specs import RaisedError
from agentengine_testing import Fail, Pause, RawEvents, Reply
from tests.models.calling import KEY, chunk, kinds, plain_spec, responses_to, stream_of, texts
from toolpod_svc.models import retries
from toolpod_svc.models.failures import ProviderError, from_error_body
from toolpod_svc.models.settings import ModelCallOptions

PLAIN, APP = ModelCallOptions(is_app=False), ModelCallOptions(is_app=True)
SPEC = plain_spec(model_at="own")


@pytest.fixture
def waits(monkeypatch):
    """The waits between the tries of a call that always fails this way, on a clock that they alone move."""

    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(retries, "time", clock := Clock())

    def waits(options, failure, has_output=False, runner_retries=False):
        budget, made = retries.RetryBudget(options, runner_retries), []
        while (delay := budget.delay_after(failure, has_output)) is not None:
            made.append(delay)
            clock.now += delay
        return made

    return waits


def busy(retry_after=None):
    failure = ProviderError("Busy.", status=429)
    failure.retry_after = retry_after
    return failure


@pytest.mark.parametrize(
    ("options", "seconds"), [(PLAIN, 120), (ModelCallOptions(True, retry_seconds=3600), 3600)]
)
@pytest.mark.parametrize(
    "failure", [busy(), busy(0), ProviderError("Cut.", is_truncated=True)], ids=["429", "at once", "cut"]
)
def test_tries_go_on_until_the_time_has_passed_with_waits_that_grow_to_a_cap(
    waits, options, seconds, failure
):
    made = waits(options, failure, has_output=True)

    assert sum(made) == pytest.approx(seconds)
    assert made[0] <= 0.5 and min(made[5:-1]) >= 7.5 and max(made) <= 15


@pytest.mark.parametrize(
    ("options", "failure", "told", "count"),
    [
        (APP, busy(), {}, 2),
        (APP, busy(), {"has_output": True}, 0),
        (APP, ProviderError("Cut.", is_truncated=True), {}, 0),
        (ModelCallOptions(False, retry_seconds=0), busy(), {}, 2),
        (ModelCallOptions(False, retry_seconds=0.001), busy(100), {}, 2),
        (PLAIN, busy(25), {}, 4),
        (PLAIN, busy(121), {}, 0),
        (ModelCallOptions(False, retry_seconds=300), busy(121), {}, 2),
        (PLAIN, ProviderError("Wrong.", status=400), {}, 0),
        (PLAIN, busy(), {"runner_retries": True}, 0),
        (APP, busy(), {"runner_retries": True}, 0),
        (ModelCallOptions(False, retry_seconds=0), busy(), {"runner_retries": True}, 0),
    ],
)
def test_the_number_of_retries_follows_the_entrypoint_the_budget_and_the_failure(
    waits, options, failure, told, count
):
    made = waits(options, failure, **told)

    assert len(made) == count
    assert all(wait >= (failure.retry_after or 0) for wait in made)


@pytest.mark.parametrize(
    ("said", "seconds"),
    [
        ("Please try again in 5s. Visit our site.", 5),
        ("Please try again in 250ms.", 0.25),
        ("Please try again in 1m30.5s.", 90.5),
        ("Please retry after 7 seconds.", 7),
        ("Please retry in 12.25s.", 12.25),
        ("Please try again in 2 minutes.", 120),
        ("Please try again in a moment.", None),
        ("Please try again in 2 days.", None),
    ],
)
def test_a_wait_that_is_asked_for_in_words_is_understood(said, seconds):
    assert from_error_body({"error": {"code": "rate_limit_exceeded", "message": said}}).retry_after == seconds


@pytest.mark.parametrize("is_app", [True, False])
async def test_the_try_after_a_rate_limit_inside_a_stream_comes_no_sooner_than_asked(
    provider, pod, api, client, is_app
):
    times = []

    def limited_once(request):
        times.append(time.monotonic())
        limit = {"code": "rate_limit_exceeded", "message": "Please try again in 0.2s."}
        return RawEvents({"error": limit}) if len(times) == 1 else "Hi"

    provider.script(limited_once, limited_once)

    last = (await responses_to(pod(own=api("m", client), is_app=is_app), SPEC))[-1]

    assert texts(last.output) == ["Hi"]
    assert times[1] - times[0] >= 0.2


async def test_a_rate_limit_inside_a_stream_is_waited_for_with_heartbeats(provider, pod, model):
    limit = {"code": "rate_limit_exceeded", "message": f"{KEY} is busy. Please try again in 5s."}
    provider.script(RawEvents({"error": limit}))

    async with stream_of(pod(own=model), SPEC, heartbeat_seconds=0.01) as stream:
        while not (told := await anext(stream)).HasField("failed_try"):
            pass
        later = [await anext(stream) for _ in range(5)]

    assert (told.failed_try.rate_limited, int(told.failed_try.wait_seconds)) == (True, 5)
    assert told.failed_try.error.endswith("[redacted] is busy. Please try again in 5s.")
    assert (kinds(later), len(provider.requests)) == (["heartbeat"] * 5, 1)


async def test_a_plain_agents_call_outlasts_many_failures_of_each_kind(provider, pod, model):
    silence = Reply("Hel", Pause())
    provider.script(Fail(429), Fail(529), Reply("Hel", cut=True), RawEvents(), silence, Fail(429), "Hello")

    *told, last = await responses_to(pod(own=model, is_app=False), SPEC, silence_seconds=1)

    failed = [each.failed_try for each in told if each.HasField("failed_try")]
    assert [each.rate_limited for each in failed] == [True, False, False, False, False, True]
    assert (texts(last.output), list(last.output.deltas)) == (["Hello"], [5])


async def test_no_delta_of_a_failed_try_comes_after_it_however_slow_the_engine(provider, pod, model):
    pause = Pause()
    provider.script(
        Fail(503), Reply("Wrong", reasoning="Wrong", cut=True), Reply("Right", pause, reasoning="So")
    )
    models = pod(own=model, is_app=False, durability={"reasoning": "keep"})

    async with stream_of(models, SPEC) as stream:
        told = [await anext(stream)]
        await asyncio.to_thread(pause.wait_reached)
        while not told[-1].delta:
            told.append(await anext(stream))

    said = [each.reasoning_delta or each.delta or "failed" for each in told if not each.HasField("heartbeat")]
    assert said == ["failed", "failed", "So", "Right"]


async def test_the_tokens_of_a_failed_try_are_reported_with_it(provider, pod, chat_model):
    usage = chunk("insufficient_system_resource") | {"usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    provider.script(RawEvents(chunk(content="Hel"), usage), "Hello")

    told = await responses_to(pod(own=chat_model, is_app=False), SPEC)

    [spent] = [each.failed_try.spent for each in told if each.HasField("failed_try")]
    assert (spent.input_tokens, spent.output_tokens, told[-1].output.input_tokens) == (7, 2, 10)


@pytest.mark.parametrize(("options", "tries"), [(PLAIN, 1), (APP, 3)])
async def test_the_timeout_of_a_plain_agent_is_raised_at_once(provider, pod, model, options, tries):
    provider.script(*(Reply(Pause()) for _ in range(3)))

    told = await responses_to(
        pod(own=model, is_app=options.is_app), plain_spec(model_at="own", settings={"timeout": 0.05})
    )

    assert kinds(told) == [*["failed_try"] * (tries - 1), "failure"]
    assert msgspec.json.decode(told[-1].raised, type=RaisedError).type == "ModelTimeoutError"


async def test_a_script_that_has_run_out_fails_at_once(provider, pod, model):
    [last] = await responses_to(pod(own=model, is_app=False), SPEC)

    assert "The script has no step left" in last.failure.message


async def test_retry_policies_are_given_all_that_the_provider_said(provider, pod, model):
    headers = {"retry-after": "9", "x-should-retry": "true", "x-request-id": "req_7"}
    provider.script(Fail(429, "Slow.", headers, "slow_down"), Fail(400, code="context_length_exceeded"))
    models, spec = pod(own=model, is_app=False), plain_spec(model_at="own", runner_retries=True)

    [limited], [too_long] = [await responses_to(models, spec) for _ in range(2)]

    said = "The provider answered 429: Slow."
    expected = RaisedError("APIStatusError", said, 429, "", "slow_down", "req_7", 9, should_retry=True)
    assert msgspec.json.decode(limited.raised, type=RaisedError) == expected
    assert msgspec.json.decode(too_long.raised, type=RaisedError).too_long


@pytest.mark.parametrize("code", ["unsupported_country_region_territory", "policy_violation"])
async def test_a_403_gives_the_providers_code_and_request_id_and_does_not_blame_the_key(
    provider, pod, model, code
):
    provider.script(Fail(403, "Not here", {"x-request-id": "req_7"}, code))

    [last] = await responses_to(pod(own=model), SPEC)

    assert last.failure.message == (
        "The call to model 'm' failed. The provider answered 403: Not here. "
        f"(The provider's code {code}, request id req_7.)"
    )
