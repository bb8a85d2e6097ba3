"""The client that the `agent_engine` fixture gives to a test."""

from msgspec import UNSET

from agentengine.client import Client, Execution, Interrupt, errors
from agentengine_testing._provider import Step
from agentengine_testing._requests import ProviderRequest
from agentengine_testing._services import AppServices


class AgentEngine(Client):
    """A `Client` of the app under test, with methods to script its models and see their requests.

    Get one from the `agent_engine` fixture. Call `script()` with what the models should answer, and then
    `invoke()` to run a turn.
    """

    def __init__(self, services: AppServices) -> None:
        super().__init__(services.address, app="", token="", tls_ca="", retry_seconds=10)
        self._services = services

    @property
    def address(self) -> str:
        """The engine's gRPC address, for a client or a command of your own."""
        return self._services.address

    @property
    def http_url(self) -> str:
        """The base URL of the engine's HTTP API."""
        return self._services.http_url

    def script(self, *steps: Step, when: str | None = None) -> None:
        """Add one step for each model call that the test expects, in order.

        A step is a string, a `Call`, a `Reply`, a `Fail`, or a function that is given the `ProviderRequest`
        and returns one of those. The test fails if a step is left over, or if a model call finds none.

        With `when`, the steps answer only calls whose instructions or last user message contain that text.
        Use it when agents run in parallel.
        """
        self._services.provider.script(*steps, when=when)

    @property
    def requests(self) -> list[ProviderRequest]:
        """The requests that the models received in this test, in order of arrival."""
        return self._services.provider.requests

    def reply(
        self,
        question: Interrupt | Execution,
        value: object,
        note: str = "",
        *,
        on_behalf_of: str = "",
        user_id: str = "",
        wait: bool = True,
    ) -> Execution:
        """Answer a question, or the only open question of a turn.

        Return the turn once it has ended or suspended again, or at once with `wait=False`.
        """
        if isinstance(question, Execution):
            questions = [each for each in question.interrupts if each.kind == "question"]
            if len(questions) != 1:
                raise errors.ResumeInputInvalid(
                    f"Execution {question.execution_id} is {question.status} with {len(questions)} open "
                    "questions. Give reply() a turn that has exactly one, or one of a turn's interrupts."
                )
            [question] = questions
        return super().reply(question, value, note, on_behalf_of=on_behalf_of, user_id=user_id, wait=wait)

    def signal(
        self,
        execution_id: str | Execution,
        name: str,
        data: object = UNSET,
        *,
        user_id: str = "",
        idempotency_key: str = "",
        wait: bool = True,
    ) -> Execution:
        """Send a signal to a turn, which is given as an `Execution` or by its id.

        Return the turn once it has ended or suspended again, or at once with `wait=False`.
        """
        turn = super().signal(
            _execution_id(execution_id), name, data, user_id=user_id, idempotency_key=idempotency_key
        )
        return self.wait(turn.execution_id, user_id=user_id) if wait else turn

    def skip_timer(self, execution_id: str | Execution, *, user_id: str = "", wait: bool = True) -> Execution:
        """Fire the next timer or timeout of a turn, which is given as an `Execution` or by its id.

        Return the turn once it has ended or suspended again, or at once with `wait=False`.
        """
        return super().skip_timer(_execution_id(execution_id), user_id=user_id, wait=wait)


def _execution_id(turn: str | Execution) -> str:
    return turn.execution_id if isinstance(turn, Execution) else turn
