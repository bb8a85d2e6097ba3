"""Timers, signals and questions."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import grpc
import jsonschema
import pytest

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call
from engine_svc.operations import schema_validation
from tests.apps.turns import failure
from tests.support.stack import until
from tests.workflows.stack import output

MODULE = "waits"
DAY = timedelta(days=1)


def prompts(turn):
    return [each["value"]["question"]["prompt"] for each in turn.get("interrupts", ())]


def waiting_for(turn):
    return [(each["kind"], each.get("name")) for each in turn.get("waiting_for", ())]


def deadline(wait):
    return datetime.fromisoformat(wait["until"])


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_run_a_question_a_timer_and_a_step_survive_restarts(stack, is_cut):
    stack.echo()
    if is_cut:
        stack.cut_everywhere()

    turn = stack.start("main", input="tides")
    assert turn["status"] == "suspended"
    assert turn["interrupts"][0]["value"] == {
        "question": {"prompt": "Publish this?\nre: tides", "response_schema": {"type": "boolean"}}
    }
    stack.restart()
    before = datetime.now(UTC)
    turn = stack.answer(turn, True)
    assert (turn["status"], waiting_for(turn), prompts(turn)) == ("suspended", [("timer", None)], [])
    assert before + DAY <= deadline(turn["waiting_for"][0]) <= datetime.now(UTC) + DAY
    stack.restart()
    turn = stack.skip(turn)

    assert output(turn) == turn["response"] == "re: tides"
    assert (stack.inputs(), stack.ran()) == (["tides"], ["note re: tides"])
    assert [(each["path"], each["status"]) for each in stack.activities(turn["execution_id"])] == [
        (path, "completed")
        for path in ("run:writer#0", "run:writer#0/model:0", "question#0", "sleep#0", "step:note#0")
    ]


def test_a_timer_fires_by_itself_and_not_early(stack):
    began = time.time()

    turn = stack.ended(stack.start("napping", input=0.7))

    assert output(turn) >= 0.7
    assert datetime.fromisoformat(turn["updated_at"]).timestamp() >= began + 0.7
    assert stack.ran() == ["note awake"]


def test_a_timer_that_is_due_while_the_app_is_down_fires_once_it_is_back(stack):
    turn = stack.start("napping", input=1.5)
    stack.services.kill("toolpod")
    until(lambda: not stack.get("/api/v1/apps")["apps"][0]["ready"])
    until(lambda: datetime.now(UTC) > deadline(turn["waiting_for"][0]) + timedelta(seconds=0.5))
    assert stack.execution(turn["execution_id"])["status"] == "suspended"

    stack.restart("engine")

    assert output(stack.ended(turn)) >= 1.5
    assert stack.ran() == ["note awake"]


def test_a_timer_fires_while_other_work_runs(stack):
    turn = stack.start("napping_beside_a_step", wait=False)

    until(lambda: "note awake" in stack.ran())
    stack.open_gate("gate")

    turn = stack.ended(turn)
    assert (output(turn), turn["attempts"]) == ("gate", 1)


def test_a_workflow_can_sleep_until_any_moment_that_has_a_time_zone(stack):
    moment = datetime(2100, 1, 1, tzinfo=UTC)
    turn = stack.start("napping_until", input="2100-01-01T01:00:00+01:00")
    assert deadline(turn["waiting_for"][0]) == moment
    assert moment <= datetime.fromisoformat(output(stack.skip(turn))) < moment + timedelta(minutes=5)

    assert stack.start(input="1960-01-01T00:00:00Z")["status"] == "completed"
    assert waiting_for(stack.start(input="9999-12-31T23:59:59Z")) == [("timer", None)]
    assert "has no time zone" in failure(stack.start(input="2100-01-01T00:00:00"), "agent_error")


def test_a_long_asyncio_sleep_is_durable(stack):
    turn = stack.start("plain_sleep")
    assert (turn["status"], waiting_for(turn)) == ("suspended", [("timer", None)])

    assert output(stack.skip(turn)) >= 3599.9


def test_an_asyncio_timeout_around_a_question_outlasts_the_suspension_and_withdraws_it(stack):
    assert output(stack.answer(stack.start("plain_timeout"), "Ada")) == "Ada"

    asked = stack.start()
    turn = stack.skip(asked)

    assert (prompts(turn), waiting_for(turn)) == ([], [("signal", "go")])
    late = stack.reply(asked, asked["interrupts"][0], {"answer": "Ada"})
    assert late.json()["code"] == "RESUME_INPUT_INVALID"
    stack.signal(turn, "go")
    assert output(stack.ended(turn)) == "nobody"
    assert stack.statuses(turn, "question") == [("", "cancelled")]


@pytest.mark.parametrize("is_cut", [False, True])
def test_signals_come_in_order_whether_early_or_late(stack, is_cut):
    if is_cut:
        stack.cut_everywhere()
    turn = stack.start("collecting", input=4, wait=False)
    for data in ({"n": 2**63 + 1}, "two"):
        assert stack.signal(turn, "item", data).status_code == 200
    stack.signal(turn, "other", 0)
    stack.open_gate("gate")
    assert waiting_for(stack.suspended(turn)) == [("signal", "item")]

    stack.restart("engine")
    stack.http.post(f"/api/v1/executions/{turn['execution_id']}/signals/item", content="null")
    stack.grpc.SendSignal(
        api.SendSignalRequest(execution_id=turn["execution_id"], name="item", data_json="4")
    )

    assert output(stack.ended(turn)) == [{"n": 2**63 + 1}, "two", None, 4]


def test_signals_sent_at_once_all_arrive(stack):
    stack.open_gate("gate")
    turn = stack.start("collecting", input=30)

    with ThreadPoolExecutor(6) as senders:
        sent = list(senders.map(lambda number: stack.signal(turn, "item", number), range(30)))

    assert {each.status_code for each in sent} == {200}
    assert sorted(output(stack.ended(turn))) == list(range(30))


def test_a_wait_that_is_cancelled_loses_no_signal(stack):
    turn = stack.start("polling", input=25, wait=False)

    for number in range(25):
        stack.signal(turn, "item", number)
        if number == 12:
            stack.restart("runtime")

    assert output(stack.ended(turn)) == list(range(25))


def test_a_signal_with_a_key_counts_once_even_after_the_turn(stack):
    stack.open_gate("gate")
    turn = stack.start("collecting", input=2)

    assert [stack.signal(turn, "item", 1, key="a").status_code for _ in range(2)] == [200, 200]
    assert stack.signal(turn, "item", 2, key="a").json()["code"] == "IDEMPOTENCY_CONFLICT"
    stack.signal(turn, "item", 3, key="b")

    assert output(stack.ended(turn)) == [1, 3]
    assert stack.signal(turn, "item", 3, key="b").status_code == 200
    assert "is completed, so it takes no signal" in stack.signal(turn, "item", 4).json()["error"]


def test_a_signal_that_nothing_waits_for_wakes_nothing(stack):
    turn = stack.start("with_a_timeout", input=3600)

    after = stack.signal(turn, "other").json()

    assert (after["status"], after["attempts"], waiting_for(after)) == ("suspended", 1, [("signal", "go")])


def test_bad_signals_are_refused(stack):
    turn = stack.start("with_a_timeout", input=3600)

    assert "The signal's name" in stack.signal(turn, "a b").json()["error"]
    assert stack.signal(turn, "go", "x" * 5_000_000).json()["code"] == "TOO_LARGE"
    assert stack.signal({"execution_id": "none"}, "go").status_code == 404
    for data, code in (("{", "INVALID_ARGUMENT"), ("[" * 100_000, "RESOURCE_EXHAUSTED")):
        with pytest.raises(grpc.RpcError) as raised:
            stack.grpc.SendSignal(
                api.SendSignalRequest(execution_id=turn["execution_id"], name="go", data_json=data)
            )
        assert raised.value.code().name == code
    assert stack.execution(turn["execution_id"])["status"] == "suspended"


def test_a_signal_of_the_wrong_type_is_refused_or_passed_over(stack):
    turn = stack.start("paid", wait=False)
    assert stack.signal(turn, "paid", "too early to check").status_code == 200
    stack.open_gate("gate")
    first = stack.suspended(turn)["waiting_for"]

    refused = stack.signal(turn, "paid", {"amount": "much"}).json()
    assert "at $.amount, 'much' is not of type 'integer'" in refused["error"]
    stack.signal(turn, "paid", {"amount": 3})
    assert stack.suspended(turn)["waiting_for"] == first
    stack.signal(turn, "paid", {"amount": 4})

    assert output(stack.ended(turn)) == 4
    notes = [note for each in stack.activities(turn["execution_id"]) for note in each["notes"]]
    assert len(notes) == 2 and "it is odd" in notes[1]


def test_a_wait_for_a_signal_times_out(stack):
    assert output(stack.ended(stack.start("with_a_timeout", input=0.2))) == "late"
    assert output(stack.start(input=0)) == "late"


def test_a_signal_that_came_in_time_wins_over_its_timeout_after_an_outage(stack):
    turn = stack.start("with_a_timeout", input=3)
    stack.services.kill("toolpod")
    until(lambda: not stack.get("/api/v1/apps")["apps"][0]["ready"])
    stack.signal(turn, "go", "in time")
    was_in_time = datetime.now(UTC) < deadline(turn["waiting_for"][0])
    until(lambda: datetime.now(UTC) > deadline(turn["waiting_for"][0]))

    stack.services.start()

    assert output(stack.ended(turn)) in (["in time"] if was_in_time else ["in time", "late"])


def test_an_answer_must_fit_and_a_validator_has_the_question_asked_again(stack):
    turn = stack.start("asking_for_a_payment")
    [question] = turn["interrupts"]
    jsonschema.validate({question["id"]: {"answer": {"amount": 2}}}, turn["resume_schema"])

    for answer, said in (
        ({"confirmed": True}, "It is a question"),
        ({"answer": {}}, "'amount' is a required"),
    ):
        assert said in stack.reply(turn, question, answer).json()["error"]
    turn = stack.answer(turn, {"amount": 3})
    assert prompts(turn) == ["How much?\n\nThe last answer could not be used: amount: Value error, it is odd"]
    assert turn["interrupts"][0]["value"]["question"]["until"] == question["value"]["question"]["until"]
    answer = api.Answer(answer_json=json.dumps({"amount": 2**60}), note="Checked.")
    done = stack.grpc.Invoke(
        api.InvokeRequest(session_id=turn["session_id"], resume_map={turn["interrupts"][0]["id"]: answer})
    )

    assert done.output_json == str(2**60)
    path = f"/api/v1/executions/{turn['execution_id']}/interrupts/{turn['interrupts'][0]['id']}"
    assert stack.get(path)["interrupt"]["answer"] == {"answer": {"amount": 2**60}, "note": "Checked."}


def test_a_question_that_times_out_fails_the_turn_and_a_retry_asks_again(stack):
    turn = stack.skip(stack.start("asking_for_a_payment"))
    assert "Nobody answered the question in time" in failure(turn, "timeout")

    turn = stack.retry(turn["execution_id"])

    assert output(stack.answer(turn, {"amount": 2})) == 2


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[::2])
def test_each_wait_lets_its_own_branch_go_on(stack, order, is_running):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    if not is_running:
        stack.open_gate("gate")
    turn = stack.start("side_by_side", wait=not is_running)
    turn = stack.when(turn, lambda latest: len(latest.get("interrupts", ())) == 2)
    question, approval = turn["interrupts"]
    assert turn["status"] == ("running" if is_running else "suspended")
    assert waiting_for(turn) == [("signal", "go"), ("timer", None)]
    listed = stack.get("/api/v1/executions", has_interrupts=True, session_id=turn["session_id"])
    assert [each["interrupts"] for each in listed["executions"]] == [turn["interrupts"]]
    ways = [
        ("Ada", lambda: stack.reply(turn, question, {"answer": "Ada"}, wait=False)),
        ("now", lambda: stack.signal(turn, "go", "now")),
        ("Paid.", lambda: stack.reply(turn, approval, {"confirmed": True}, wait=False)),
    ]

    for noted, act in (ways[index] for index in order):
        assert act().status_code == 200
        until(lambda noted=noted: f"note {noted}" in stack.ran())

    assert not is_running or stack.execution(turn["execution_id"])["attempts"] == 1
    stack.open_gate("gate")
    assert output(stack.skip(stack.suspended(turn))) == ["Ada", "now", "None", "Paid.", "gate"]
    assert len(stack.effects("pay")) == 1


def test_the_loser_of_a_race_is_withdrawn(stack):
    turn = stack.start("first_of_two")

    stack.signal(turn, "go", "signalled")

    turn = stack.suspended(turn)
    assert (prompts(turn), waiting_for(turn)) == ([], [("timer", None)])
    assert stack.get("/api/v1/executions", has_interrupts=True, session_id=turn["session_id"])["count"] == 0
    assert output(stack.skip(turn)) == "signalled"


def test_the_time_ids_and_random_numbers_are_the_same_on_replay(stack):
    stack.cut_everywhere()
    began = datetime.now(UTC)

    first, second = output(stack.skip(stack.skip(stack.start("drawing"))))

    assert {json.dumps(each["values"]) for each in stack.seen("drawn")} == set(
        map(json.dumps, [first, second])
    )
    assert began <= datetime.fromisoformat(first[0]) <= datetime.fromisoformat(second[0]) - DAY
    assert first[1] != second[1] and first[2] != second[2]
    stack.start()
    assert stack.seen("drawn")[-1]["values"][1] not in (first[1], second[1])


def test_patched_is_false_only_where_a_turn_had_gone_past(stack):
    at_first = stack.start("before_the_patch")
    at_second = stack.answer(stack.start(), "yes")
    stack.use("after_the_patch")
    stack.cut_everywhere()

    assert output(stack.answer(at_second, "")) == [False, False]
    assert output(stack.answer(stack.answer(at_first, ""), "")) == [False, True]
    assert output(stack.answer(stack.answer(stack.start(), ""), "")) == [True, True]


def test_code_starts_nothing_after_a_suspension_or_a_cancel(stack):
    turn = stack.start("cleaning_up")
    until(lambda: "caught" in stack.ran())
    stack.cancel(turn["execution_id"])

    assert output(stack.answer(stack.start(), "Ada")) == "Ada"
    assert [each["text"] for each in stack.effects("note")] == ["cleaned"]


def test_the_wait_timeout_is_for_people_only(stack):
    stack.use("with_a_timeout", durability={"wait_timeout_seconds": 0.1})
    assert output(stack.ended(stack.start(input=2))) == "late"

    stack.use("asking_for_a_payment", durability={"wait_timeout_seconds": 0.1})
    assert "Nobody answered within" in failure(stack.ended(stack.start()), "timeout")


def test_only_a_timer_can_be_skipped(stack):
    stack.open_gate("gate")
    turn = stack.start("collecting", input=1)

    refused = stack.http.post(f"/api/v1/executions/{turn['execution_id']}/skip-timer")

    assert "waits for no timer" in refused.json()["error"]


def test_deleting_the_session_erases_its_signals(stack):
    turn = stack.start("with_a_timeout", input=3600)
    stack.signal(turn, "other", "never-taken-4471")
    stack.cancel(turn["execution_id"])
    assert b"never-taken-4471" in stack.stored_bytes()

    stack.http.delete(f"/api/v1/sessions/{turn['session_id']}")

    assert b"never-taken-4471" not in stack.stored_bytes()


def test_waits_go_on_while_a_cancelled_step_still_runs(stack):
    turn = stack.start("after_a_slow_step", wait=False)
    until(stack.ran)
    stack.signal(turn, "give_up")

    turn = stack.when(turn, lambda latest: latest.get("interrupts"))
    stack.reply(turn, turn["interrupts"][0], {"answer": "Ada"}, wait=False)

    until(lambda: "note Ada" in stack.ran())
    stack.open_gate("gate")
    assert output(stack.ended(turn)) == "Ada"


def test_a_signal_behind_another_is_not_checked_against_that_ones_wait(stack):
    turn = stack.start("two_types")
    stack.services.kill("toolpod")
    until(lambda: not stack.get("/api/v1/apps")["apps"][0]["ready"])

    assert [stack.signal(turn, "value", each).status_code for each in ("a", 1, "a")] == [400, 200, 200]

    stack.services.start()
    assert output(stack.ended(turn)) == [1, "a"]


def test_timers_do_not_put_off_the_wait_timeout(stack):
    stack.use("beside_a_ticker", durability={"wait_timeout_seconds": 2.5})

    assert "Nobody answered within" in failure(stack.ended(stack.start()), "timeout")


def test_the_engine_gives_up_on_a_schema_that_would_take_for_ever():
    nested = {"anyOf": [{"items": {"$ref": "#"}, "minItems": 2}, {"items": {"$ref": "#"}, "type": "array"}]}

    assert schema_validation.find_problem(json.loads("[" * 60 + "]" * 60), nested) == ""
    assert (
        schema_validation.find_problem(["a", 0], {"items": {"type": "string"}})
        == "at $[1], 0 is not of type 'string'"
    )
