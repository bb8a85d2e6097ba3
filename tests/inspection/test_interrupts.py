"""The deadline of an open interrupt, and one whose turn is still running. tests/access has the rest."""

from datetime import datetime, timedelta

from agentengine_testing import Call
from tests.support.stack import until


def open_interrupts(stack, turn):
    return stack.get("/api/v1/interrupts", execution_id=turn["execution_id"])


def test_an_approval_has_the_apps_deadline(stack):
    stack.use("desk", durability={"wait_timeout_seconds": 600})
    stack.script(Call("pay", {"amount": 1}))
    [interrupt] = open_interrupts(stack, stack.invoke())["interrupts"]
    deadline, asked_at = (datetime.fromisoformat(interrupt[name]) for name in ("deadline", "asked_at"))

    assert abs(deadline - asked_at - timedelta(seconds=600)) < timedelta(seconds=1)


def test_a_workflows_approval_is_listed_while_its_other_work_runs(stack):
    stack.use("beside_a_step")
    stack.script(Call("pay", {"amount": 1}), "Paid.")
    turn = stack.invoke("Pay", wait=False)
    [interrupt] = until(lambda: open_interrupts(stack, turn)["interrupts"])

    assert (open_interrupts(stack, turn)["total"], stack.execution(turn["execution_id"])["status"]) == (
        1,
        "running",
    )
    assert stack.all_turns(turn["session_id"])[1]["tool_calls"][0]["state"] == {"status": "waiting"}
    stack.post(
        f"/api/v1/executions/{turn['execution_id']}/interrupts/{interrupt['id']}?wait=false", confirmed=True
    )
    assert open_interrupts(stack, turn)["total"] == 0
    stack.open_gate("step")
    assert stack.settled(turn["execution_id"])["response"] == "Paid."
