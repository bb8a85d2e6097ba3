"""The event loop that one attempt's code runs on.

It calls the `Scheduler` whenever no code is ready to run.
"""

import asyncio
import contextlib
import contextvars
import queue
import selectors
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from agentengine._internal import optimizations
from runtime_svc.scheduling import scopes
from runtime_svc.scheduling.deterministic_asyncio import NumberedTask
from runtime_svc.scheduling.threads import AttemptEnded, ThreadJobs

Callback = Callable[..., object]

# How many times shutdown cancels a task that catches the cancel, before it abandons that task.
_MAX_CANCELS = 10
# The thread pool is large because a queued job counts as running, and so would delay the jobs that wait for
# the loop.
_MAX_THREADS = 1000


class TimerHooks(NamedTuple):
    """What the controller wants to be told about one timer."""

    # The loop calls this when the timer is due. If it is None, the loop does not time the timer at all, and
    # calls `on_cancel` if the code cancels it.
    when_due: Callable[[], None] | None = None
    on_cancel: Callable[[], None] = lambda: None


class LoopController(Protocol):
    """Decides when an `AttemptLoop` waits and when its timers fire. The `Scheduler` implements it."""

    def before_wait(self) -> float | None:
        """Return how long the loop may wait, or None for no limit. Called when nothing is ready to run."""

    def intercept_timer(self, name: str, seconds: float, fire: Callable[[], None]) -> TimerHooks:
        """Take control of a new timer, whose callback runs only once `fire` is called."""


class _ControlledTimer(asyncio.TimerHandle):
    """The handle of a timer that only the controller fires. It tells the controller when it is cancelled."""

    __slots__ = ("on_cancel",)
    on_cancel: Callable[[], None]

    def cancel(self) -> None:
        if not self.cancelled():
            self.on_cancel()
        super().cancel()


class _Selector(selectors.DefaultSelector):
    """A selector that calls `before_wait` before it blocks.

    While the code has no socket, it waits on a queue, which takes fewer system calls.
    """

    before_wait: Callable[[], float | None]
    # Whether the loop waits on its sockets. This is read before each callback, so a property would be slow.
    polls = False

    def __init__(self) -> None:
        super().__init__()
        self.wakeups = queue.SimpleQueue[None]()

    @property
    def has_sockets(self) -> bool:
        """Whether any socket is registered besides the one that the loop uses to wake itself."""
        return len(self.get_map()) > 1

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        self.polls = self.has_sockets or not optimizations.ARE_ON
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self.polls = self.has_sockets or not optimizations.ARE_ON
        return key

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        # The loop passes zero when it has callbacks to run.
        if timeout != 0 and (limit := self.before_wait()) is not None:
            timeout = limit if timeout is None else min(timeout, limit)
        events = []
        if self.polls:
            events = super().select(timeout)
        elif timeout != 0:
            with contextlib.suppress(queue.Empty):
                self.wakeups.get(timeout=timeout and max(timeout, 0))
        # The loop checks its callbacks next, so the wakeups that have arrived so far can be discarded.
        while not self.wakeups.empty():
            self.wakeups.get()
        return events


class AttemptLoop(asyncio.SelectorEventLoop):
    """An event loop whose waits and timers are controlled by a `LoopController`.

    Each attempt has its own loop and thread, so a callback that blocks delays only its own turn.
    """

    _ready: deque[asyncio.Handle]
    _scheduled: list[asyncio.TimerHandle]
    _stopping: bool

    def __init__(self, controller: LoopController) -> None:
        self._controller: LoopController | None = controller
        self._idle_selector = _Selector()
        self._idle_selector.before_wait = self._before_wait
        super().__init__(self._idle_selector)
        self._timers: list[asyncio.TimerHandle] = []
        self.jobs = ThreadJobs(self)
        self.set_default_executor(ThreadPoolExecutor(_MAX_THREADS, "attempt"))
        self.set_task_factory(_new_task)

    def _run_once(self) -> None:
        """Run one iteration, and then more callbacks while there is no timer or socket to check.

        The SDK takes many iterations for each call, and this saves their overhead.
        """
        super()._run_once()  # type: ignore[misc]
        while self._ready and not (self._scheduled or self._stopping or self._idle_selector.polls):
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()

    def _write_to_self(self) -> None:
        """Wake the loop from another thread.

        If the loop gets its first socket after this, it still sees the new callback before it polls.
        """
        self._idle_selector.wakeups.put(None)
        if self._idle_selector.polls:
            super()._write_to_self()  # type: ignore[misc]

    def _before_wait(self) -> float | None:
        if self._controller is None:
            return None
        if (for_jobs := self.jobs.resume_next()) == 0:
            return 0
        return min(
            (each for each in (for_jobs, self._controller.before_wait()) if each is not None), default=None
        )

    def run_in_executor(self, executor: Any, func: Callback, *args: Any) -> Any:  # type: ignore[override]
        """Run `func` in a thread, as a job. Workflow code gets the result in a repeatable order."""
        call, in_workflow = (func, *args), scopes.current().in_workflow
        job = self.jobs.begin()
        if in_workflow and isinstance(executor, ThreadPoolExecutor | None):
            # The thread needs the attempt's context variables, or a step would run there unrecorded.
            call = (self.jobs.run_as, job, contextvars.copy_context().run, *call)
        try:
            work = result = super().run_in_executor(executor, *call)
        except BaseException:
            self.jobs.end(job)
            raise
        if in_workflow:
            result = self.create_future()
            work.add_done_callback(lambda _: self.jobs.pause(job, lambda: _copy_result(work, result)))
            result.add_done_callback(lambda _: work.cancel())
        result.add_done_callback(lambda _: self.jobs.end(job))
        return result

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callback, *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        """Create a timer that the controller fires, so that it has a place in the order of outcomes."""
        if self._controller is None:
            return super().call_at(when, callback, *args, context=context)
        context = context or contextvars.copy_context()

        def unless_cancelled() -> None:
            if not handle.cancelled():
                callback(*args)

        def fire() -> None:
            self.call_soon(unless_cancelled, context=context)

        hooks = self._controller.intercept_timer(getattr(callback, "__name__", ""), when - self.time(), fire)
        handle: asyncio.TimerHandle
        if hooks.when_due is None:
            handle = controlled = _ControlledTimer(when, callback, args, self, context)
            controlled.on_cancel = hooks.on_cancel
        else:
            handle = super().call_at(when, hooks.when_due, context=context)
            self._timers.append(handle)
        return handle

    def has_timer_within(self, seconds: float) -> bool:
        now = self.time()
        self._timers = [each for each in self._timers if not each.cancelled() and each._scheduled]  # type: ignore[attr-defined]
        return any(each.when() <= now + seconds for each in self._timers)

    @property
    def has_sockets(self) -> bool:
        """Whether the code has a connection open, whose data could wake it."""
        return self._idle_selector.has_sockets

    def shut_down(self) -> None:
        """Cancel what the code has left running, and close the loop."""
        self._controller = None
        # The attempt has ended, so the exceptions of its tasks are not logged.
        self.set_exception_handler(lambda loop, context: None)
        for _ in range(_MAX_CANCELS):
            if not (tasks := asyncio.all_tasks(self)):
                break
            for task in tasks:
                task.cancel()
            self._run_briefly(asyncio.wait(tasks, timeout=0.1))
        if self._asyncgens:  # type: ignore[attr-defined]
            self._run_briefly(asyncio.wait_for(self.shutdown_asyncgens(), 1))
        self.close()
        self.jobs.release_threads()

    def _run_briefly(self, work: Any) -> None:
        """Run the loop until `work` is done."""
        task = self.create_task(work)
        task.add_done_callback(lambda _: self.stop())
        while not task.done():
            # An earlier `stop`, the code's `SystemExit` or `AttemptEnded` can end `run_forever` too early.
            with contextlib.suppress(SystemExit, KeyboardInterrupt, AttemptEnded):
                self.run_forever()


def _copy_result(source: asyncio.Future[Any], target: asyncio.Future[Any]) -> None:
    if source.cancelled() or target.cancelled():
        target.cancel()
    elif error := source.exception():
        target.set_exception(error)
    else:
        target.set_result(source.result())


def _new_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    """Create a task. Those of workflow code are numbered, so that a set of them has a fixed order."""
    scope = scopes.current()
    if scope.is_workflow:
        return NumberedTask(work, scope.count(NumberedTask), loop=loop, **options)
    return asyncio.Task(work, loop=loop, **options)
