"""The SDK's `trace` and `custom_span` in our traces, with content off."""

import json
import random

import pytest

from agentengine_testing import Call, Fail
from tests.cli.commands import REPOSITORY, run
from tests.policies.rules import guardrail, put
from tests.support.stack import until
from tests.telemetry.collector import named

ENV = {"OTEL_BSP_MAX_QUEUE_SIZE": 20_000}
FLAGS = {"lease_seconds": 2, "max_turn_bytes": 2_000_000}


def processed(stack):
    return [entry["event"] for entry in stack.effects("processor")]


def of_turn(collector, turn, name):
    """Also from several traces, as when the turn began with no collector."""
    spans = named(collector.spans(), name)
    return [span for span in spans if span.attributes["agentengine.execution.id"] == turn["execution_id"]]


def test_spans_of_every_kind_of_code_appear_once_across_an_approval(workflows, collector):
    workflows.script(Call("stock", {"item": "private"}), Call("pay", {"amount": 5}), "Paid.")
    turn = workflows.invoke("order", user_id="private")
    assert workflows.resume(turn)["response"] == "Paid."
    spans = collector.expect(
        turn["execution_id"],
        """
        engine: invoke_workflow shop
          engine: attempt
            runtime: invoke_agent main
            engine: order
              engine: prepare
                engine: execute_tool load
                  toolpod: run_tool load
                    toolpod: loading
                      toolpod: parse
                engine: execute_tool load (replayed)
              engine: invoke_agent cashier
                engine: screen
                engine: chat scripted
                  toolpod: run_model scripted
                engine: execute_tool stock
                  toolpod: run_tool stock
                    toolpod: count
                      toolpod: query (span_error)
                engine: audit
                engine: chat scripted
                  toolpod: run_model scripted
              engine: chat scripted (replayed)
              engine: execute_tool stock (replayed)
              engine: chat scripted (replayed)
              engine: invoke_agent cashier
                engine: execute_tool pay
                  toolpod: run_tool pay
                engine: audit
                engine: chat scripted
                  toolpod: run_model scripted
          engine: invoke_workflow shop
            engine: approval pay
            engine: attempt
              runtime: invoke_agent main
        """,
    )
    (order,), (prepare,) = named(spans, "order"), named(spans, "prepare")
    assert order.raw.start_time_unix_nano <= prepare.raw.start_time_unix_nano
    assert order.raw.end_time_unix_nano >= named(spans, "execute_tool pay")[0].raw.end_time_unix_nano
    assert json.loads(order.attributes["metadata"]) == {"tier": "gold"}
    assert order.attributes["agentengine.sdk.group_id"] == "thread-1"
    assert order.attributes["agentengine.sdk.trace_id"] == "trace_" + "7" * 32
    assert order.attributes["session.id"] == turn["session_id"]
    assert "input.value" not in prepare.attributes and "private" not in str([span.raw for span in spans])
    assert {entry["group"] for entry in workflows.effects("hook")} == {"thread-1"}
    assert [processed(workflows).count(f"end {name}") for name in ("order", "prepare", "audit")] == [1, 1, 2]
    assert [
        each["kind"] for each in workflows.activities(turn["execution_id"]) if "span" in each["path"]
    ] == []


@pytest.mark.parametrize("role", ["runtime", "engine"])
def test_a_killed_service_neither_loses_a_span_nor_repeats_it(workflows, collector, role):
    execution_id = workflows.invoke("interrupted", wait=False)["execution_id"]
    until(lambda: workflows.effects("wait_for"))
    until(lambda: named(collector.trace_of(execution_id), "before"))
    workflows.restart(role)
    until(
        lambda: any(span.attributes.get("agentengine.replayed") for span in collector.trace_of(execution_id))
    )
    workflows.open_gate("gate")
    assert workflows.settled(execution_id)["status"] == "completed"
    spans = collector.of_ended_turn(execution_id)
    (job,), (before,), (during,) = (named(spans, name) for name in ("job", "before", "during"))
    assert before.parent == during.parent == job.id
    # A new engine follows a running call before the code has said which span that is in.
    assert role == "engine" or named(spans, "execute_tool wait_for")[0].parent == during.id
    assert [entry["text"] for entry in workflows.effects("note")] == [
        job.attributes["agentengine.sdk.trace_id"]
    ]


def test_a_recording_replays_with_the_ids_that_its_code_was_given(workflows):
    workflows.open_gate("gate")
    execution_id = workflows.invoke("interrupted")["execution_id"]
    where = "--address", workflows.services.address, "--dir", workflows.folder
    replayed = run(
        "replay", *where, execution_id, SHOP_FOLDER=str(workflows.folder), PYTHONPATH=str(REPOSITORY)
    )
    assert replayed.stdout == "Replayed 1 execution: none would break.\n", replayed.stderr


def test_an_exception_gives_its_type_to_the_spans_that_it_leaves(workflows, collector):
    spans = collector.expect(
        workflows.invoke("failing")["execution_id"],
        """
        engine: invoke_workflow shop (agent_error)
          engine: attempt
            runtime: invoke_agent main (agent_error)
            engine: job (LookupError)
              engine: check (LookupError)
        """,
    )
    assert "private" not in str([span.raw for span in spans])


def test_a_failed_turn_ends_its_open_spans_and_a_retry_does_not_repeat_them(workflows, collector):
    workflows.script(Fail(400), "Done.")
    execution_id = workflows.invoke("order")["execution_id"]
    assert workflows.retry(execution_id)["status"] == "completed"
    (order,) = named(collector.of_ended_turn(execution_id, runs=2), "order")
    assert order.error == "BadRequestError"

    put(workflows, guardrail("block", "llm_input", pattern="Pay"))
    (order,) = named(collector.of_ended_turn(workflows.invoke("order")["execution_id"]), "order")
    assert order.error == "policy_denied"


def test_a_new_span_of_a_retry_is_not_taken_for_one_of_the_failed_try(workflows, collector):
    workflows.script(Fail(400), "Done.")
    execution_id = workflows.invoke("recovering")["execution_id"]
    assert workflows.retry(execution_id)["status"] == "completed"
    spans = collector.of_ended_turn(execution_id, runs=2)
    assert [len(named(spans, name)) for name in ("apologize", "celebrate")] == [1, 1]


def test_spans_neither_draw_the_apps_random_numbers_nor_take_their_ids_from_its_seed(workflows, collector):
    turn = workflows.invoke("drawing")
    assert json.loads(turn["response"]) == [random.Random(1).random()] * 2
    until(lambda: len({span.id for span in named(collector.trace_of(turn["execution_id"]), "draw")}) == 2)


def test_spans_count_for_no_limit_of_the_turn_and_are_not_in_its_recording(workflows):
    workflows.script(Call("pay", {"amount": 5}), "Paid.")
    turn = workflows.resume(workflows.invoke("many_and_a_wait"))
    assert turn["status"] == "completed", turn["error"]
    recording = workflows.get(f"/api/v1/executions/{turn['execution_id']}/recording")
    assert [each["path"] for each in recording["activities"] if "span" in each["path"]] == []


def test_the_apps_processors_are_told_though_one_raises_and_the_export_to_openai_stays_off(
    workflows, collector
):
    assert workflows.invoke("exporting")["response"] == "false"
    assert processed(workflows) == ["start job", "start work", "end work", "end job"]
    assert "/sdk" not in collector.paths


def test_a_turn_goes_on_when_the_collector_is_turned_on_and_off_while_it_waits(own_stack, collector):
    manifest = {"name": "shop", "entrypoint": "tests.telemetry.workflows:main"}
    stack = own_stack(
        manifest=manifest | {"runtime_env": ["SDK_EXPORT_URL"]},
        env=f"SDK_EXPORT_URL={collector.http_url}/sdk\nOTEL_BSP_SCHEDULE_DELAY=20\n",
    )
    stack.script(*[Call("pay", {"amount": amount}) for amount in (1, 2, 3)], "Paid.")
    turn, dotenv = stack.invoke("order"), (stack.folder / ".env").read_text()
    on = f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.http_url}\n"
    for runs, env in ((1, on), (1, ""), (2, on)):
        (stack.folder / ".env").write_text(dotenv + env)
        stack.restart("engine", "runtime")
        turn = stack.resume(turn)
        until(lambda runs=runs, turn=turn: len(of_turn(collector, turn, "invoke_workflow shop")) == runs)
    assert turn["response"] == "Paid." and len(stack.effects("pay")) == 3
    assert [len(of_turn(collector, turn, name)) for name in ("order", "prepare", "audit")] == [1, 1, 3]


def test_spans_of_a_streamed_run_and_of_a_thread_appear_once(workflows, collector):
    workflows.script(Call("pay", {"amount": 5}), "Paid.")
    turn = workflows.invoke("streamed")
    assert workflows.resume(turn)["status"] == "completed"
    spans = collector.of_ended_turn(turn["execution_id"], runs=2)
    assert [len(named(spans, name)) for name in ("named", "screen", "audit", "threaded")] == [1, 1, 1, 1]


def test_a_turn_exports_its_first_ten_thousand_spans_and_says_so(workflows, collector):
    execution_id = workflows.invoke("many")["execution_id"]
    until(lambda: "no more are exported" in str(workflows.logs["engine"]))
    spans = collector.of_ended_turn(execution_id)
    assert [span.name for span in spans if "item" in span.name] == [f"item {n}" for n in range(10_000)]
    # The other tests share the collector, and read all that it holds.
    collector.requests.clear()
