"""Makes the parts of asyncio repeat on replay that otherwise go by where objects are in memory."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

from runtime_svc.scheduling import scopes, threads

_RUN, _AS_COMPLETED = asyncio.run, asyncio.as_completed


class NumberedTask(asyncio.Task[Any]):
    """Its hash is its number in its scope, so a set of tasks, as `asyncio.wait` gives, has a fixed order."""

    def __init__(self, work: Coroutine[Any, Any, Any], number: int, **options: Any) -> None:
        self._number = number
        super().__init__(work, **options)

    def __hash__(self) -> int:
        return self._number


def _as_completed(awaitables: Iterable[Any], **options: Any) -> Any:
    """Start coroutines in the order given. asyncio starts them in a set's."""
    is_one = asyncio.isfuture(awaitables) or asyncio.iscoroutine(awaitables)
    if scopes.current().is_workflow and not is_one:
        awaitables = [asyncio.ensure_future(each) for each in dict.fromkeys(awaitables)]
    return _AS_COMPLETED(awaitables, **options)


def _run(main: Coroutine[Any, Any, Any], **options: Any) -> Any:
    """In a sync workflow, use the attempt's loop, since nothing on a new one could be recorded."""
    if threads.can_run_on_loop():
        return threads.run_on_loop(main)
    return _RUN(main, **options)


def install() -> None:
    vars(asyncio).update(as_completed=_as_completed, run=_run)
