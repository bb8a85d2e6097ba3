"""A stack whose entrypoints are the functions of a module in tests/workflows/apps."""

from agentengine_testing import Reply
from tests.plain.stack import PlainStack
from tests.support.stack import until


def echo(request):
    """Answers with the last user message, so that a run's result says which input it had."""
    return Reply("re: ", request.user_messages[-1])


class WorkflowStack(PlainStack):
    PACKAGE, FIRST = "tests.workflows.apps", "main"

    def reset(self):
        super().reset()
        self.cutter.spares_stalled_turns = True

    def start(self, name=None, **body):
        """Invoke this function as the entrypoint, with no message."""
        if name:
            self.use(name)
        return self.post("/invoke", **body)

    def echo(self, times=50):
        self.script(*[echo] * times)

    def inputs(self):
        """The last user message of each request that the provider has had."""
        return [request.user_messages[-1] for request in self.requests]

    def signal(self, turn, name, data=None, key=None):
        path = f"/api/v1/executions/{turn['execution_id']}/signals/{name}"
        return self.http.post(path, json=data, headers={"Idempotency-Key": key} if key else {})

    def reply(self, turn, interrupt, answer, **query):
        path = f"/api/v1/executions/{turn['execution_id']}/interrupts/{interrupt['id']}"
        return self.http.post(path, json=answer, params=query)

    def answer(self, turn, value):
        """Answer the turn's only question, and give the turn once it has ended or suspended."""
        assert turn.get("interrupts"), turn
        [question] = turn["interrupts"]
        response = self.reply(turn, question, {"answer": value})
        assert response.status_code == 200, response.text
        return response.json()

    def skip(self, turn):
        return self.post(f"/api/v1/executions/{turn['execution_id']}/skip-timer")

    def when(self, turn, condition):
        """The execution, once it meets the condition."""
        return until(lambda: condition(latest := self.execution(turn["execution_id"])) and latest)

    def ended(self, turn):
        return self.when(turn, lambda latest: latest["status"] in ("completed", "error", "cancelled"))


def output(turn):
    assert turn["status"] == "completed", turn
    return turn["output"]
