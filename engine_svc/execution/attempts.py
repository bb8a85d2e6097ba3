"""Starts attempts until one ends the turn or suspends it, and gives up on code that ends its runtimes."""

import logging
from collections.abc import Callable

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.wire.runtime_pb2 import Accepted
from engine_svc.backend import Backend
from engine_svc.execution.attempt import Attempt, Ending, NeedsTurns
from engine_svc.execution.context import ExecutionContext
from engine_svc.execution.offering import RetryBudget
from engine_svc.streams import Busy, HandedOver, StreamLost
from engine_svc.telemetry.observer import Observer

log = logging.getLogger(__name__)

# A strike is a runtime that was lost while this turn's code ran, with nothing new recorded. Another turn may
# have been the cause, so a suspect's code is run apart from the other suspects' before the turn is failed.
_SUSPECT_STRIKES, _MAX_STRIKES = 2, 5


async def until_an_ending(
    context: ExecutionContext, backend: Backend, observer: Observer, new_attempt: Callable[[], Attempt]
) -> tuple[Ending, Accepted]:
    journal, settings = context.journal, context.settings

    def new_budget() -> RetryBudget:
        return RetryBudget(settings.runtime_wait_seconds, settings.stuck_seconds, backend.runtime_streams)

    strikes, progress, budget = 0, journal.progress, new_budget()
    while True:
        stream = backend.runtime_streams.open()
        attempt = new_attempt()
        try:
            with observer.attempt():
                ending = await attempt.run(stream, is_suspect=strikes >= _SUSPECT_STRIKES)
            assert attempt.accepted
            return ending, attempt.accepted
        except NeedsTurns as needed:
            await journal.read_turns_from(needed.first)
            continue
        except StreamLost as error:
            lost = error
        finally:
            stream.cancel()
        if attempt.accepted and not isinstance(lost, Busy):
            log.info(
                "Execution %s lost its runtime (%s), and starts a new attempt", journal.execution.id, lost
            )
            is_blameless = isinstance(lost, HandedOver) or attempt.only_waits or journal.progress != progress
            strikes, progress, budget = 0 if is_blameless else strikes + 1, journal.progress, new_budget()
            if strikes >= _MAX_STRIKES:
                raise TurnError(
                    FailureCode.UNAVAILABLE,
                    f"The runtime was lost {strikes} times in a row with nothing new recorded: {lost}. "
                    "See its log for code of this turn that ends or blocks the process, and retry the turn.",
                )
            continue
        await budget.pause_after(lost)
        if budget.has_run_out():
            raise TurnError(
                FailureCode.UNAVAILABLE,
                f"No runtime at {backend.runtime_target} took the turn in time: {lost}. "
                "Start the runtime or see its log, and retry the turn.",
            )
