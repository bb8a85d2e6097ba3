"""The event loop that one attempt's code runs on. It knows when that code is idle."""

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

# Code that catches its cancel and goes on gets this many, and is then dropped.
_MAX_CANCELS = 10
# A job that has no thread yet counts as running, and would hold back those that wait for the loop.
_MAX_THREADS = 1000


class TimerHooks(NamedTuple):
    # What the loop calls when the timer is due. None if the owner will fire it without that.
    when_due: Callable[[], None] | None = None
    on_cancel: Callable[[], None] = lambda: None


class LoopController(Protocol):
    def before_wait(self) -> float | None:
        """Called when nothing is ready to run. Gives how long the loop may wait, or None for no limit."""

    def intercept_timer(self, name: str, seconds: float, fire: Callable[[], None]) -> TimerHooks:
        """Called for each new timer, which runs only once `fire` is called."""


class _ControlledTimer(asyncio.TimerHandle):
    __slots__ = ("on_cancel",)
    on_cancel: Callable[[], None]

    def cancel(self) -> None:
        if not self.cancelled():
            self.on_cancel()
        super().cancel()


class _Selector(selectors.DefaultSelector):
    """While the code has no socket, the loop waits on a queue. That takes fewer system calls."""

    before_wait: Callable[[], float | None]
    # Whether the loop waits on its sockets. It is read before each callback, where a property would be slow.
    polls = False

    def __init__(self) -> None:
        super().__init__()
        self.wakeups = queue.SimpleQueue[None]()

    @property
    def has_sockets(self) -> bool:
        """The first is the loop's own, which only wakes it."""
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
        # The loop looks at its callbacks next, so it needs none of the wakeups that have come so far.
        while not self.wakeups.empty():
            self.wakeups.get()
        return events


class AttemptLoop(asyncio.SelectorEventLoop):
    """Each attempt has a loop and a thread of its own, so a callback that blocks delays only its own turn."""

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
        """With no timer or socket to look at, callbacks run back to back. The SDK takes many rounds."""
        super()._run_once()  # type: ignore[misc]
        while self._ready and not (self._scheduled or self._stopping or self._idle_selector.polls):
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()

    def _write_to_self(self) -> None:
        """Wake the loop. If it gets a socket after this, it sees the new callback before it polls."""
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
        call, in_workflow = (func, *args), scopes.current().in_workflow
        job = self.jobs.begin()
        if in_workflow and isinstance(executor, ThreadPoolExecutor | None):
            # Without the turn's context variables, a step would run there unrecorded.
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
        """A timer fires when the owner says so, which gives it a place in the order of completion."""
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
        # Once the attempt has ended, nobody wants to hear of a task's exception.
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
        task = self.create_task(work)
        task.add_done_callback(lambda _: self.stop())
        while not task.done():
            # An earlier `stop`, the code's own SystemExit or an interrupt can end a run before the work has.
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
    scope = scopes.current()
    if scope.is_workflow:
        return NumberedTask(work, scope.count(NumberedTask), loop=loop, **options)
    return asyncio.Task(work, loop=loop, **options)
