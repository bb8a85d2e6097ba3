"""The engine's metrics: what they count and their list in the manual."""

import re

import grpc
import pytest

from agentengine._internal.telemetry import metrics
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Reply
from tests.support.manual import manual_page
from tests.support.stack import approve_all, until
from tests.telemetry.collector import scrape


def growth(stack, before):
    return {
        name: count for name, count in (scrape(stack) - before).items() if re.search("_total|^gen_ai", name)
    }


def test_what_is_replayed_is_counted_once(stack):
    before = scrape(stack)
    stack.script(
        Reply(Call("ping"), Call("explode"), Call("made_up_1"), Call("made_up_2")),
        Reply(
            Call("pay", {"amount": 1}),
            usage={"input_tokens": 100, "cached_tokens": 30, "reasoning_tokens": 2},
        ),
        Fail(400),
        "Paid.",
    )
    turn = stack.invoke()
    stack.http.post("/invoke", json={"session_id": turn["session_id"], "resume_map": approve_all(turn)})
    stack.retry(turn["execution_id"])
    assert stack.settled(turn["execution_id"])["status"] == "completed"

    assert growth(stack, before) == {
        "agentengine_suspensions_total": 1,
        "agentengine_turns_total error llm_invocation_failed": 1,
        "agentengine_turns_total completed": 1,
        "gen_ai_client_inference_duration_seconds_count scripted": 3,
        "gen_ai_client_inference_duration_seconds_count llm_invocation_failed scripted": 1,
        "gen_ai_client_inference_operation_input_tokens_count scripted": 3,
        "gen_ai_client_inference_operation_input_tokens_count llm_invocation_failed scripted": 1,
        "gen_ai_client_inference_operation_input_tokens_sum scripted": 120,
        "gen_ai_client_inference_operation_output_tokens_count scripted": 3,
        "gen_ai_client_inference_operation_output_tokens_count llm_invocation_failed scripted": 1,
        "gen_ai_client_inference_operation_output_tokens_sum scripted": 15,
        "gen_ai_client_inference_usage_input_tokens_total scripted text": 120,
        "gen_ai_client_inference_usage_cache_read_input_tokens_total scripted text": 30,
        "gen_ai_client_inference_usage_output_tokens_total scripted text": 15,
        "gen_ai_client_inference_usage_reasoning_output_tokens_total scripted": 2,
        "gen_ai_execute_tool_duration_seconds_count desk ping": 1,
        "gen_ai_execute_tool_duration_seconds_count desk pay": 1,
        "gen_ai_execute_tool_duration_seconds_count tool_error desk explode": 1,
        "gen_ai_execute_tool_duration_seconds_count not_run desk _OTHER": 2,
    }
    assert (scrape(stack) - before)["agentengine_store_commit_duration_seconds_count"] > 0


def test_the_metrics_show_a_running_turn_a_cancel_and_rejected_requests(stack):
    before = scrape(stack)
    stack.script(Call("hold_async", {"gate": "a"}))
    turn = stack.stream("x" * 5000)
    until(stack.effects)
    during = scrape(stack)
    stack.http.post("/invoke", json={"message": "again", "session_id": turn.session_id})
    with pytest.raises(grpc.RpcError):
        stack.grpc.Invoke(api.InvokeRequest(message="again", session_id=turn.session_id))
    stack.cancel(turn.execution_id)
    stack.cancel(turn.execution_id)
    until(lambda: scrape(stack)["agentengine_turns_running"] == 0)

    gauges = [during[f"agentengine_{name}"] for name in ("turns_running", "turns_queued", "store_available")]
    assert gauges == [1, 0, 1]
    assert during["agentengine_held_bytes"] > 5000
    grown = growth(stack, before)
    assert grown["agentengine_requests_refused_total SESSION_BUSY"] == 2
    assert grown["agentengine_turns_total cancelled"] == 1


def test_a_bucket_includes_its_bound_and_series_are_bounded(monkeypatch):
    monkeypatch.setattr(metrics, "registry", [])
    metric = metrics.Metric("sizes", "", "", ("name",), bounds=[1, 4])
    for number in range(metrics.MAX_SERIES + 50):
        metric.record(4, str(number))
    metric.record(5, "0")

    assert len(metric.series) == metrics.MAX_SERIES + 1
    assert (metric.series["0",], metric.series["_OTHER",]) == ([0, 1, 1, 9], [0, 50, 0, 200])


def test_the_manual_lists_every_metric(stack):
    served = re.findall(r"^# TYPE (\w+)", stack.http.get("/metrics").text, re.MULTILINE)
    listed = re.findall(
        r"^\| `((?:agentengine|gen_ai)_\w+)`",
        manual_page("observability.md"),
        re.MULTILINE,
    )

    assert sorted(listed) == sorted(served)
