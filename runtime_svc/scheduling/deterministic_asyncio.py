"""Patches asyncio so that workflow code behaves the same on replay.

Parts of asyncio otherwise depend on where objects are in memory.
"""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

from runtime_svc.scheduling import scopes, threads

_RUN, _AS_COMPLETED = asyncio.run, asyncio.as_completed


class NumberedTask(asyncio.Task[Any]):
    """A task whose hash is its number in its scope.

    A set of such tasks, as `asyncio.wait` returns, has a fixed order.
    """

    def __init__(self, work: Coroutine[Any, Any, Any], number: int, **options: Any) -> None:
        self._number = number
        super().__init__(work, **options)

    def __hash__(self) -> int:
        return self._number


def _as_completed(awaitables: Iterable[Any], **options: Any) -> Any:
    """Replace `asyncio.as_completed`. In workflow code, start the coroutines in the order given.

    asyncio starts them in the order of a set.
    """
    is_one = asyncio.isfuture(awaitables) or asyncio.iscoroutine(awaitables)
    if scopes.current().is_workflow and not is_one:
        awaitables = [asyncio.ensure_future(each) for each in dict.fromkeys(awaitables)]
    return _AS_COMPLETED(awaitables, **options)


def _run(main: Coroutine[Any, Any, Any], **options: Any) -> Any:
    """Replace `asyncio.run`. In a sync workflow, use the attempt's loop, since a new one records nothing."""
    if threads.can_run_on_loop():
        return threads.run_on_loop(main)
    return _RUN(main, **options)


def install() -> None:
    vars(asyncio).update(as_completed=_as_completed, run=_run)
