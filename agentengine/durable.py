"""What an app's code may ask of the platform. Outside a turn, steps just run and `emit` does nothing."""

import asyncio
import builtins
import functools
import inspect
import math
import re
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime, timedelta
from random import Random
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, overload

import pydantic
import pydantic_core

from agentengine._internal.durable_host import (
    WORKFLOW_MARK,
    Current,
    WorkflowHost,
    durable_host,
    workflow_host,
)
from agentengine._internal.executions import SIGNAL_NAME_PATTERN
from agentengine._internal.specs import WaitSpec
from agentengine._internal.steps import STEPS, Step

if TYPE_CHECKING:
    from agents import Session

__all__ = [
    "StepError",
    "ask",
    "current",
    "emit",
    "is_replaying",
    "now",
    "patched",
    "random",
    "session",
    "sleep",
    "step",
    "uuid4",
    "wait_for_signal",
    "workflow",
]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])
# A number of seconds, a length of time, or the moment at which a wait ends.
_Duration = float | timedelta | datetime

_MAX_NAME_LENGTH = 256
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class StepError(Exception):
    """A step raised an exception in the tool pod. `type` is the name of its class."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[_P, Awaitable[_T]]) -> Callable[_P, Coroutine[Any, Any, _T]]: ...

    @overload
    def __call__(self, function: Callable[_P, _T]) -> Callable[_P, Coroutine[Any, Any, _T]]: ...


@overload
def step(function: Callable[_P, Awaitable[_T]], /) -> Callable[_P, Coroutine[Any, Any, _T]]: ...


@overload
def step(function: Callable[_P, _T], /) -> Callable[_P, Coroutine[Any, Any, _T]]: ...


@overload
def step(
    *,
    timeout: float | timedelta | None = None,
    retries: int = 0,
    on_unknown_outcome: Literal["rerun", "fail"] = "rerun",
) -> _Decorator: ...


def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    timeout: float | timedelta | None = None,
    retries: int = 0,
    on_unknown_outcome: Literal["rerun", "fail"] = "rerun",
) -> Any:
    """Make a module-level function run in the tool pod, with its result recorded. Callers always await it.

    Args:
        timeout: Seconds that a call may take, with its retries; 600 when not given.
        retries: How many more times it is called if it raises.
        on_unknown_outcome: What to do when the pod is lost under a call: "rerun" it with the same
            idempotency key, or "fail" the turn.
    """
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout

    def decorate(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
        marked = Step(function, seconds, retries, on_unknown_outcome)
        if problem := _problem_with(marked):
            raise ValueError(f"Step {getattr(function, '__name__', function)!r}: {problem}")
        STEPS[marked.location] = marked

        @functools.wraps(function)
        async def call(*args: Any, **kwargs: Any) -> Any:
            host = durable_host.get()
            return await (host.run_step(marked, args, kwargs) if host else marked.call(args, kwargs))

        return call

    return decorate if function is None else decorate(function)


def _problem_with(marked: Step) -> str:
    function, timeout = marked.function, marked.timeout
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        return "the tool pod can find only a module-level function. Define it with def, at module level."
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return "a generator has no single result. Return the whole result instead."
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        return f"timeout is {timeout!r}. Give a positive number of seconds."
    if type(marked.retries) is not int or marked.retries < 0:
        return f"retries is {marked.retries!r}. Give a whole number, from 0."
    if marked.on_unknown_outcome not in ("rerun", "fail"):
        return f"on_unknown_outcome is {marked.on_unknown_outcome!r}. Use 'rerun' or 'fail'."
    return ""


def current() -> Current:
    """The user, session, execution and run context. In a tool or a step, also its key and the memory."""
    host = durable_host.get()
    if host is None:
        raise RuntimeError(
            "durable.current() was called outside a turn. Call it from a tool, a step or an agent's "
            "callback; from a thread of your own, run it with contextvars.copy_context().run."
        )
    return host.current()


def emit(name: str, data: object = None) -> None:
    """Send a `progress` event to the turn's stream. A replay does not send it again."""
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"durable.emit: name is {name!r:.80}. Give 1 to {_MAX_NAME_LENGTH} characters.")
    try:
        encoded = pydantic_core.to_json(data, inf_nan_mode="null")
    except ValueError as error:
        raise ValueError(
            f"durable.emit({name!r}): data has no JSON form ({error}). Give plain values."
        ) from None
    if host := durable_host.get():
        host.emit(name, encoded)


def is_replaying() -> bool:
    """Whether this code has run before in this turn, and now runs again after a wait or a crash."""
    host = durable_host.get()
    return host is not None and host.is_replaying()


def workflow(function: _F) -> _F:
    """Make a tool's body run in the runtime as workflow code, which may run agents, call steps and wait.

    Put it under `@function_tool` or `@app.tool()`.
    """
    if not inspect.isfunction(function):
        raise TypeError(
            f"@durable.workflow was given a {type(function).__name__}. Put it right above the def, "
            "under @function_tool or @app.tool()."
        )
    setattr(function, WORKFLOW_MARK, True)
    return function


async def sleep(duration: _Duration) -> None:
    """Wait for so many seconds, for a `timedelta`, or until a `datetime`. The engine keeps the timer."""
    spec = _wait("durable.sleep", duration)
    if durable_host.get():
        await _runtime("durable.sleep").sleep(spec)
    elif isinstance(duration, datetime):
        await asyncio.sleep((duration - now()).total_seconds())
    else:
        await asyncio.sleep(math.inf if spec.seconds is None else spec.seconds)


@overload
async def wait_for_signal(name: str, type: builtins.type[_T], *, timeout: _Duration | None = None) -> _T: ...


@overload
async def wait_for_signal(name: str, type: Any = Any, *, timeout: _Duration | None = None) -> Any: ...


async def wait_for_signal(name: str, type: Any = Any, *, timeout: _Duration | None = None) -> Any:
    """The data of the next signal with this name, as `type`. A signal that came early is kept for it.

    Raises:
        TimeoutError: If none has come within `timeout`.
    """
    owner = "durable.wait_for_signal"
    if not isinstance(name, str) or not re.fullmatch(SIGNAL_NAME_PATTERN, name):
        raise ValueError(
            f"{owner}: name is {name!r:.80}. "
            "Use 1 to 128 letters, digits or _, with any of . : - after the first."
        )
    spec = _wait(owner, math.inf if timeout is None else timeout)
    adapter, spec.schema = _adapter(owner, type)
    return await _runtime(owner).signal(name, spec, adapter)


@overload
async def ask(prompt: str, *, timeout: _Duration | None = None) -> str: ...


@overload
async def ask(prompt: str, type: builtins.type[_T], *, timeout: _Duration | None = None) -> _T: ...


@overload
async def ask(prompt: str, type: Any, *, timeout: _Duration | None = None) -> Any: ...


async def ask(prompt: str, type: Any = str, *, timeout: _Duration | None = None) -> Any:
    """Ask a person a question, and give their answer as `type`. It is a wait, like an approval.

    Raises:
        TimeoutError: If nobody has answered within `timeout`.
    """
    if not isinstance(prompt, str) or not prompt.strip():
        raise ValueError(f"durable.ask: prompt is {prompt!r:.80}. Give the question as text.")
    spec = _wait("durable.ask", math.inf if timeout is None else timeout)
    spec.prompt = prompt.encode(errors="replace").decode()
    adapter, spec.schema = _adapter("durable.ask", type)
    return await _runtime("durable.ask").ask(spec, adapter)


def now() -> datetime:
    """The time in UTC, the same on replay: when the turn began, or when its code was last given a result."""
    host = workflow_host.get()
    return _EPOCH + timedelta(microseconds=host.now()) if host else datetime.now(UTC)


def uuid4() -> uuid.UUID:
    """A new id, the same on replay. It follows from the execution's id, so it is no secret."""
    host = workflow_host.get()
    return uuid.UUID(bytes=host.seed()[:16], version=4) if host else uuid.uuid4()


def random() -> Random:
    """A new generator, whose numbers are the same on replay."""
    host = workflow_host.get()
    return Random(host.seed() if host else None)


def patched(name: str) -> bool:
    """True in a turn that first gets here on code that has this call; false in one that was past it."""
    host = workflow_host.get()
    return host is None or host.patched(str(name))


def session() -> "Session":
    """The session's conversation, for `Runner.run(..., session=...)`. It commits with the turn."""
    return _runtime("durable.session").session()


def _runtime(owner: str) -> WorkflowHost:
    if host := workflow_host.get():
        return host
    if durable_host.get():
        raise RuntimeError(
            f"{owner} was called in the tool pod, where a call cannot wait for the turn. "
            "Mark the tool @durable.workflow, or move the call from the step into the workflow."
        )
    raise RuntimeError(
        f"{owner} was called outside a turn. Run the app with `agentengine dev up`, or with the testing kit."
    )


def _wait(owner: str, duration: object) -> WaitSpec:
    if isinstance(duration, datetime):
        if duration.utcoffset() is None:
            raise ValueError(
                f"{owner}: {duration} has no time zone. Give it tzinfo=UTC, or add to durable.now()."
            )
        return WaitSpec(until=(duration - _EPOCH) // timedelta(microseconds=1))
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or math.isnan(seconds):
        raise ValueError(f"{owner}: {duration!r:.80} is no time. Give seconds, a timedelta or a datetime.")
    return WaitSpec(seconds=None if seconds == math.inf else float(max(0, seconds)))


def _adapter(owner: str, kind: Any) -> tuple[pydantic.TypeAdapter[Any], dict[str, Any]]:
    try:
        adapter = pydantic.TypeAdapter[Any](kind)
        return adapter, adapter.json_schema()
    except pydantic.PydanticUserError:
        raise TypeError(
            f"{owner}: {kind!r:.80} has no JSON form. Use a JSON type, a Pydantic model or a dataclass."
        ) from None
