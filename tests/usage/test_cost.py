"""What turns cost, the operator's own prices, and the cap on a user's day, on the real services."""

import re
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import Agent

from agentengine._internal.errors import SetupError
from agentengine_testing import Call, Fail, Pause, RawEvents, Reply
from engine_svc.policies.document import read_file
from tests.policies.rules import matches
from tests.support.cluster import Cluster
from tests.support.manual import code_blocks
from tests.support.stack import until

CAP = "MAX_COST_PER_USER_PER_DAY"
# An input token costs a cent.
A_CENT_A_TOKEN = {"model": "scripted", "input": 10_000, "output": 0}


def apply(stack, *prices, cap=None):
    policies = [] if cap is None else [{"type": CAP, "usd_value": cap}]
    response = stack.http.put("/api/v1/policies", json={"policies": policies, "prices": list(prices)})
    assert response.status_code == 200, response.text


@pytest.fixture
def stack(stack):
    yield stack
    stack.reset()
    apply(stack)


@pytest.fixture
def user():
    """The totals of a shared stack outlast a test, so each test has a user of its own."""
    return secrets.token_hex(4)


def cents(count, *parts):
    return Reply(*parts, usage={"input_tokens": count, "output_tokens": 1})


def total(stack, user):
    return stack.get("/api/v1/usage", user_id=user)["total"]


def ending(kind, model, **usage):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}
    response = {"model": model, "output": [said], "usage": usage, "error": {"code": "server_error"}}
    return RawEvents({"type": f"response.{kind}", "response": response})


def test_a_turn_its_activities_and_the_totals_have_the_list_price(stack, user):
    stack.deploy(lambda kit: Agent("desk", model="gpt-4o"))
    stack.script(Reply("Hi.", usage={"input_tokens": 1000, "cached_tokens": 400, "output_tokens": 100}))

    turn = stack.invoke(user_id=user)

    # 600 tokens at $2.50 a million, 400 at $1.25 and 100 at $10.
    assert turn["usage"]["cost_usd"] == 0.003
    [model] = stack.activities(turn["execution_id"])
    assert model["usage"] == stack.execution(turn["execution_id"])["usage"] == turn["usage"]
    [group] = stack.get("/api/v1/usage", user_id=user, group_by="user,model,app,day")["usage"]
    keys = {"user_id": user, "model": "gpt-4o", "app": "shop", "day": model["ended_at"][:10]}
    assert group == keys | turn["usage"] | {"calls": 1, "unpriced_calls": 0, "priced_cost_usd": 0.003}


def test_one_call_with_no_price_leaves_every_sum_without_a_cost(stack, user):
    stack.script(cents(3, Call("pay", {"amount": 1})), ending("completed", "gpt-4o", input_tokens=1000))

    turn = stack.resume(stack.invoke(user_id=user))

    calls = [each["usage"] for each in stack.activities(turn["execution_id"]) if each["kind"] == "model"]
    assert [each.get("cost_usd", "absent") for each in calls] == ["absent", 0.0025]
    assert "cost_usd" not in turn["usage"] | (sums := total(stack, user))
    assert (sums["calls"], sums["unpriced_calls"], sums["priced_cost_usd"]) == (2, 1, 0.0025)


def test_failed_tries_that_were_charged_count_once_also_after_a_retry(stack, user):
    apply(stack, A_CENT_A_TOKEN)
    charged = [ending("failed", "scripted", input_tokens=count) for count in (1, 2, 4)]
    stack.script(*charged, Fail(500), cents(8, "Hi."))
    failed = stack.invoke(user_id=user)
    assert (failed["error_code"], failed["usage"]["cost_usd"]) == ("llm_invocation_failed", 0.07)

    turn = stack.retry(failed["execution_id"])

    [model] = stack.activities(turn["execution_id"])
    tries = [each["usage"] and each["usage"]["cost_usd"] for each in model["earlier_tries"]]
    assert (tries, turn["usage"]["cost_usd"]) == ([0.01, 0.02, 0.04, None], 0.15)
    [group] = stack.get("/api/v1/usage", user_id=user, group_by="model")["usage"]
    assert (group["model"], group["calls"], group["cost_usd"]) == ("scripted", 4, 0.15)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"input_tokens": 1000, "cached_tokens": 100, "cache_write_tokens": 200}, 0.00142),
        # The higher tier has no rates of its own for the cache.
        ({"input_tokens": 1001, "cached_tokens": 100, "cache_write_tokens": 200}, 0.003003),
    ],
)
def test_the_operators_price_comes_before_the_list_price(stack, usage, cost):
    stack.deploy(lambda kit: Agent("desk", model="gpt-4o"))
    apply(
        stack,
        {"model": "gpt-4o", "above_input_tokens": 1000, "input": 3, "output": 0},
        {"model": "gpt-4o", "input": 1, "cached_input": 0.1, "cache_write": 3.3, "output": 10},
        {"model": "gpt-4o", "provider": "azure", "input": 99, "output": 99},
    )
    stack.script(Reply("Hi.", usage=usage))

    assert stack.invoke()["usage"]["cost_usd"] == cost


def test_a_prices_provider_may_be_written_with_capitals(stack):
    stack.deploy(lambda kit: Agent("desk", model="gpt-4o"))
    apply(stack, {"model": "gpt-4o", "provider": "OpenAI", "input": 1000, "output": 0})
    stack.script(Reply("Hi.", usage={"input_tokens": 1000}))

    assert stack.invoke()["usage"]["cost_usd"] == 1


@pytest.mark.parametrize(("rate", "cost"), [(1, "absent"), (0, 0)])
def test_a_call_whose_tokens_nobody_counted_has_a_cost_only_if_its_model_is_free(stack, rate, cost):
    apply(stack, {"model": "served", "input": rate, "output": rate})
    stack.script(ending("completed", "served"))

    assert stack.invoke()["usage"].get("cost_usd", "absent") == cost


def test_huge_token_counts_have_no_cost_and_leave_the_totals_readable(stack, user):
    counts = (2**62, 2**62, 2**62, 10**30)
    stack.script(*(ending("completed", "gpt-4o", input_tokens=count, output_tokens=1) for count in counts))

    assert [stack.invoke(user_id=user)["response"] for _ in counts] == ["Hi."] * 4

    sums = total(stack, user)
    assert (sums["unpriced_calls"], sums["total_tokens"], "cost_usd" in sums) == (4, 0, False)


def test_the_cost_cap_holds_over_sessions_waits_and_restarts_for_that_user_and_day(stack, user):
    apply(stack, A_CENT_A_TOKEN, cap=0.25)
    stack.script(cents(10, Call("pay", {"amount": 1})), cents(14, "Hi."), cents(1, "Paid."))
    waiting = stack.invoke(user_id=user)
    assert stack.invoke(user_id=user)["response"] == "Hi."
    stack.restart("engine")
    # A replay that counted the first call again would be over the cap.
    assert stack.resume(waiting)["response"] == "Paid."

    denied = stack.invoke(user_id=user)

    assert (denied["error_code"], len(stack.requests)) == ("policy_denied", 3)
    assert f"{CAP} allows a user $0.25 a day, with $0.25 spent" in denied["error"]
    assert [name for _, name, _, _ in matches(stack, denied["execution_id"])] == [CAP]
    stack.script("Hi.", "Good morning.")
    assert stack.invoke(user_id=f"not {user}")["response"] == "Hi."
    stack.sql("UPDATE usage_totals SET day = '2020-01-01' WHERE user_id = ?", user)
    assert stack.invoke(user_id=user)["response"] == "Good morning."


def test_the_cost_cap_stops_a_turn_that_waited_while_another_spent_the_rest(stack, user):
    apply(stack, A_CENT_A_TOKEN, cap=0.05)
    stack.script(cents(1, Call("pay", {"amount": 1})), cents(4, "Hi."))
    waiting = stack.invoke(user_id=user)
    stack.invoke(user_id=user)

    assert (stack.resume(waiting)["error_code"], len(stack.requests)) == ("policy_denied", 2)


def test_calls_in_flight_may_exceed_the_cost_cap_and_no_later_call_is_sent(stack, user):
    apply(stack, A_CENT_A_TOKEN, cap=0.05)
    pauses = [Pause() for _ in range(3)]
    stack.script(*(cents(5, pause, Call("lookup", {"item": "a"})) for pause in pauses))
    with ThreadPoolExecutor(3) as clients:
        turns = [clients.submit(stack.invoke, user_id=user) for _ in pauses]
        until(lambda: len(stack.requests) == 3)
        for pause in pauses:
            pause.release()

    assert [each.result()["error_code"] for each in turns] == ["policy_denied"] * 3
    assert (total(stack, user)["cost_usd"], len(stack.requests)) == (0.15, 3)


def test_under_a_cap_a_response_with_no_price_fails_its_turn_and_runs_no_tool(stack, user):
    apply(stack, cap=5)
    stack.script(Call("lookup", {"item": "a"}))

    turn = stack.invoke(user_id=user)

    assert (turn["error_code"], stack.effects()) == ("policy_denied", [])
    assert "model 'scripted', which has no price. Add it to `prices`" in turn["error"]
    assert total(stack, user)["unpriced_calls"] == 1


def test_the_cost_cap_holds_over_engines(tmp_path):
    with Cluster(tmp_path, (2, 1, 1)) as cluster:
        first, second = (cluster.via(each) for each in cluster.engines)
        apply(cluster, A_CENT_A_TOKEN, cap=0.05)
        cluster.script(cents(3, "One."), cents(2, "Two."))

        turns = [each.invoke(user_id="ann") for each in (first, second, first, second)]

        assert [each.get("error_code") or each["response"] for each in turns] == [
            *("One.", "Two.", "policy_denied", "policy_denied")
        ]
        assert cluster.sql("SELECT COUNT(DISTINCT engine) FROM usage_totals") == [(2,)]


def test_a_turn_that_names_no_user_is_not_capped(stack, user):
    apply(stack, cap=0)
    stack.script("Hi.")

    assert stack.invoke(user_id=user)["error_code"] == "policy_denied"
    assert stack.invoke()["response"] == "Hi."


def test_the_manuals_policies_can_be_applied_and_read_back(stack, tmp_path):
    examples = code_blocks("usage.md", "yaml")
    (tmp_path / "policies.yaml").write_text("".join(examples))
    given = read_file(tmp_path / "policies.yaml").policies.model_dump(exclude_unset=True)

    stack.http.put("/api/v1/policies", json=given).raise_for_status()

    assert given.keys() == {"prices", "policies"}
    assert stack.get("/api/v1/policies") == {"success": True, "guardrails": [], **given}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("prices: [{model: m, input: 1}]", "output is missing"),
        ("prices: [{model: m, input: $1, output: 1}]", "input should be a number"),
        ("prices: [{model: m, input: -1, output: 1}]", "input should be greater than or equal to 0"),
        ("prices: [{model: m, input: 2.5e-6, output: 1}]", "input looks like the price of one token"),
        ("prices: [{model: m, input: inf, output: 1}]", "input should be less than"),
        ("prices: [{model: m, input: 1, output: 1, cached: 1}]", "The nearest is cached_input"),
        ("prices: [{model: 'gpt-*', input: 1, output: 1}]", "no comma or wildcard"),
        ("prices: [{model: m, input: 1, output: 1}, {model: m, input: 2, output: 2}]", "2 prices for 'm'"),
        (f"policies: [{{type: {CAP}, int_value: 5}}]", "Give it usd_value, and no int_value"),
        ("policies: [{type: MAX_TOKENS_PER_SESSION, usd_value: 5}]", "Give it int_value, and no usd_value"),
    ],
)
def test_a_bad_price_or_cap_is_reported_with_its_cause(tmp_path, text, fault):
    (tmp_path / "policies.yaml").write_text(text)

    with pytest.raises(SetupError, match=f"policies.yaml.*{re.escape(fault)}"):
        read_file(tmp_path / "policies.yaml")
