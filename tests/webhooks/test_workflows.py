"""The webhook events of a workflow, and their removal by retention."""

from tests.support.stack import until
from tests.webhooks.receiver import HookedStack


def test_a_workflows_events_have_its_question_its_timer_and_its_large_output(tmp_path):
    with HookedStack(tmp_path, manifest={"entrypoint": "tests.webhooks.workflow:main"}) as stack:
        stack.receiver.stop()
        asking = stack.post("/invoke")
        sleeping = stack.resume(asking, {asking["interrupts"][0]["id"]: {"answer": 3_000_000}})
        done = stack.post(f"/api/v1/executions/{asking['execution_id']}/skip-timer")
        stack.receiver.start()

        events = sorted(stack.receiver.events(3), key=lambda each: each["timestamp"])
        assert [each["data"] for each in events] == [asking, sleeping, done]
        assert (sleeping["waiting_for"][0]["kind"], len(done["output"]["text"])) == ("timer", 3_000_000)


def test_retention_erases_what_has_not_been_delivered(tmp_path):
    manifest = {"entrypoint": "tests.webhooks.workflow:main"}
    with HookedStack(tmp_path, manifest=manifest, retain_executions_days=1 / 86_400) as stack:
        stack.receiver.stop()
        turn = stack.post("/invoke")
        assert len(stack.sql("SELECT * FROM webhook_activities")) == len(stack.deliveries()) == 1
        stack.cancel(turn["execution_id"])

        rows = "SELECT id FROM webhook_deliveries UNION ALL SELECT path FROM webhook_activities"
        until(lambda: not stack.sql(rows))
