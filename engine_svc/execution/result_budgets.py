"""Limits the total size of a turn's results.

Each result may be within its own limit while their sum is not.
"""

from collections import Counter

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.wire.toolpod_pb2 import ResultBudget, ToolOutcome
from engine_svc.execution.journal import Journal
from engine_svc.store.records import Activity
from engine_svc.store.statuses import ActivityStatus


def check_turn_size(journal: Journal, settings: EngineSettings) -> None:
    if journal.permit.size > settings.max_turn_bytes:
        raise TurnError(FailureCode.TOO_LARGE, _turn_too_large_message(settings))


def _turn_too_large_message(settings: EngineSettings) -> str:
    return (
        f"The inputs and results of this turn are together past the limit of {settings.max_turn_bytes:,} "
        "bytes. Pass references in place of large values, or raise --max-turn-bytes."
    )


class ResultBudgets:
    """Tracks how many more bytes an execution's calls may return.

    The results of one response's tool calls must together fit in a conversation. The results of steps must
    fit in the turn's limit.
    """

    def __init__(self, journal: Journal, settings: EngineSettings) -> None:
        self._journal, self._settings = journal, settings
        self._bytes_by_response: Counter[str] = Counter()
        for call in journal.activities.values():
            if call.kind == "tool":
                self._bytes_by_response[call.parent_path] += len(call.output)

    def budget_for(self, call: Activity) -> ResultBudget:
        execution_id = self._journal.execution.id
        if call.kind == "step":
            left = self._settings.max_turn_bytes - self._journal.permit.size
            return ResultBudget(
                group=execution_id, bytes_left=left, error=_turn_too_large_message(self._settings)
            )
        response, limit = call.parent_path, self._settings.max_conversation_bytes
        return ResultBudget(
            group=f"{execution_id}/{response}",
            bytes_left=limit - self._bytes_by_response[response],
            error=f"The results of the calls in {response} are together past the conversation's limit of "
            f"{limit:,} bytes. Have the tools return less, or raise --max-conversation-bytes.",
        )

    def spend(self, call: Activity, outcome: ToolOutcome) -> None:
        """Count a result, or replace it with a failure if it does not fit.

        A pod does the same for the calls that it runs.
        """
        if not outcome.size:
            return
        budget = self.budget_for(call)
        if outcome.size > budget.bytes_left:
            code = FailureCode.TOO_LARGE
            outcome.CopyFrom(ToolOutcome(status=ActivityStatus.FAILED, error=budget.error, error_code=code))
        elif call.kind == "tool":
            self._bytes_by_response[call.parent_path] += outcome.size
