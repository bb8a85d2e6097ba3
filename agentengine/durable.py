"""The platform's functions for an app's code: steps, durable waits, and values that repeat on replay.

After a wait or a crash, a turn's code runs again from its start, with the recorded results. That is a replay.
Outside a turn, a step is an ordinary call and `emit` does nothing.
"""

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
from agentengine._internal.text import valid_text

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
# A wait's duration: a number of seconds, a length of time, or the moment at which the wait ends.
_Duration = float | timedelta | datetime

_MAX_NAME_LENGTH = 256
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class StepError(Exception):
    """Raised to the caller of a step when the step raised an exception in the tool pod.

    `type` is the name of the original exception's class, and `message` is its text. If nothing catches it,
    the turn fails with `agent_error`.
    """

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class _Decorator(Protocol):
    """The type of `step(...)`: a decorator that turns a sync or async function into an async one."""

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
    """Mark a module-level function as a step: it runs in the tool pod, and its result is recorded.

    A replay gets the recorded result, and does not call the function again. Always await a step, even if the
    function is sync. Its arguments and its result travel as JSON, according to their annotations. If it
    raises, the caller gets a `StepError`.

    Args:
        timeout: How many seconds a call may take, including its retries. The default is 600.
        retries: How many more times the function is called if it raises.
        on_unknown_outcome: What to do if the tool pod is lost during a call: "rerun" the call with the same
            idempotency key, or "fail" the turn.
    """
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout

    def decorate(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
        definition = Step(function, seconds, retries, on_unknown_outcome)
        if problem := _step_problem(definition):
            raise ValueError(f"Step {getattr(function, '__name__', function)!r}: {problem}")
        STEPS[definition.location] = definition

        @functools.wraps(function)
        async def call(*args: Any, **kwargs: Any) -> Any:
            host = durable_host.get()
            return await (host.run_step(definition, args, kwargs) if host else definition.call(args, kwargs))

        return call

    return decorate if function is None else decorate(function)


def _step_problem(definition: Step) -> str:
    """Return why the step is invalid and how to fix it, or "" if it is valid."""
    function, timeout = definition.function, definition.timeout
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        return "the tool pod can find only a module-level function. Define it with def, at module level."
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return "a generator has no single result. Return the whole result instead."
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        return f"timeout is {timeout!r}. Give a positive number of seconds."
    if type(definition.retries) is not int or definition.retries < 0:
        return f"retries is {definition.retries!r}. Give a whole number, from 0."
    if definition.on_unknown_outcome not in ("rerun", "fail"):
        return f"on_unknown_outcome is {definition.on_unknown_outcome!r}. Use 'rerun' or 'fail'."
    return ""


def current() -> Current:
    """Return the user id, session id, execution id and run context of the current turn.

    In a tool or a step, the result also has the call's `idempotency_key` and the long-term `memory`.

    Raises:
        RuntimeError: If it is called outside a turn.
    """
    host = durable_host.get()
    if host is None:
        raise RuntimeError(
            "durable.current() was called outside a turn. Call it from a tool, a step or an agent's "
            "callback; from a thread of your own, run it with contextvars.copy_context().run."
        )
    return host.current()


def emit(name: str, data: object = None) -> None:
    """Send a `progress` event with this name and JSON data to the turn's stream.

    A replay does not send the event again. Outside a turn, nothing is sent.
    """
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
    """Return whether this code has already run in this turn, and is running again after a wait or a crash."""
    host = durable_host.get()
    return host is not None and host.is_replaying()


def workflow(function: _F) -> _F:
    """Mark a tool's body as workflow code, which runs in the runtime and may run agents, call steps and wait.

    Put this decorator under `@function_tool` or `@app.tool()`.
    """
    if not inspect.isfunction(function):
        raise TypeError(
            f"@durable.workflow was given a {type(function).__name__}. Put it right above the def, "
            "under @function_tool or @app.tool()."
        )
    setattr(function, WORKFLOW_MARK, True)
    return function


async def sleep(duration: _Duration) -> None:
    """Wait for a number of seconds, for a `timedelta`, or until a `datetime` that has a time zone.

    The engine stores the timer, so the wait survives a restart. Outside a turn, this is `asyncio.sleep`.
    """
    spec = _wait_spec("durable.sleep", duration)
    if durable_host.get():
        await _require_workflow_host("durable.sleep").sleep(spec)
    elif isinstance(duration, datetime):
        await asyncio.sleep((duration - now()).total_seconds())
    else:
        await asyncio.sleep(math.inf if spec.seconds is None else spec.seconds)


@overload
async def wait_for_signal(name: str, type: builtins.type[_T], *, timeout: _Duration | None = None) -> _T: ...


@overload
async def wait_for_signal(name: str, type: Any = Any, *, timeout: _Duration | None = None) -> Any: ...


async def wait_for_signal(name: str, type: Any = Any, *, timeout: _Duration | None = None) -> Any:
    """Wait for the next signal with this name, and return its data as `type`.

    A signal that arrived before this call is stored, so it is not missed.

    Raises:
        TimeoutError: If no signal has arrived within `timeout`.
    """
    caller = "durable.wait_for_signal"
    if not isinstance(name, str) or not re.fullmatch(SIGNAL_NAME_PATTERN, name):
        raise ValueError(
            f"{caller}: name is {name!r:.80}. "
            "Use 1 to 128 letters, digits or _, with any of . : - after the first."
        )
    spec = _wait_spec(caller, math.inf if timeout is None else timeout)
    adapter, spec.schema = _adapter_and_schema(caller, type)
    return await _require_workflow_host(caller).signal(name, spec, adapter)


@overload
async def ask(prompt: str, *, timeout: _Duration | None = None) -> str: ...


@overload
async def ask(prompt: str, type: builtins.type[_T], *, timeout: _Duration | None = None) -> _T: ...


@overload
async def ask(prompt: str, type: Any, *, timeout: _Duration | None = None) -> Any: ...


async def ask(prompt: str, type: Any = str, *, timeout: _Duration | None = None) -> Any:
    """Ask a person a question, wait for the answer, and return it as `type`.

    Clients see the question as an interrupt of the turn, as they see an approval.

    Raises:
        TimeoutError: If nobody has answered within `timeout`.
    """
    if not isinstance(prompt, str) or not prompt.strip():
        raise ValueError(f"durable.ask: prompt is {prompt!r:.80}. Give the question as text.")
    spec = _wait_spec("durable.ask", math.inf if timeout is None else timeout)
    spec.prompt = valid_text(prompt)
    adapter, spec.schema = _adapter_and_schema("durable.ask", type)
    return await _require_workflow_host("durable.ask").ask(spec, adapter)


def now() -> datetime:
    """Return the turn's time in UTC, which is the same on replay.

    It is the time when the turn's code was last given a result, or else when the turn began. In a tool, in a
    step or outside a turn, it is the real time.
    """
    host = workflow_host.get()
    return _EPOCH + timedelta(microseconds=host.now()) if host else datetime.now(UTC)


def uuid4() -> uuid.UUID:
    """Return a new UUID, which is the same on replay.

    It is derived from the execution's id, so do not use it as a secret. In a tool, in a step or outside a
    turn, it is an ordinary random UUID.
    """
    host = workflow_host.get()
    return uuid.UUID(bytes=host.seed()[:16], version=4) if host else uuid.uuid4()


def random() -> Random:
    """Return a new random number generator, whose numbers are the same on replay.

    Its seed is derived from the execution's id, so do not use it for secrets. In a tool, in a step or outside
    a turn, it is an ordinary `Random()`.
    """
    host = workflow_host.get()
    return Random(host.seed() if host else None)


def patched(name: str) -> bool:
    """Return whether this turn should run the new code of the change called `name`.

    Use it to change a workflow while turns are open: put the new code under `if durable.patched("name"):`,
    and the old code under `else:`. It is False in a turn that passed this point before the call was added,
    and True otherwise.
    """
    host = workflow_host.get()
    return host is None or host.patched(str(name))


def session() -> "Session":
    """Return the session's conversation, to pass as `Runner.run(..., session=...)`.

    Changes to the conversation are committed together with the turn.
    """
    return _require_workflow_host("durable.session").session()


def _require_workflow_host(caller: str) -> WorkflowHost:
    """Return the workflow host, or raise an error that says why the function `caller` cannot be used here."""
    if host := workflow_host.get():
        return host
    if durable_host.get():
        raise RuntimeError(
            f"{caller} was called in the tool pod, where a call cannot wait for the turn. "
            "Mark the tool @durable.workflow, or move the call from the step into the workflow."
        )
    raise RuntimeError(
        f"{caller} was called outside a turn. Run the app with `agentengine dev up`, or with the testing kit."
    )


def _wait_spec(caller: str, duration: object) -> WaitSpec:
    if isinstance(duration, datetime):
        if duration.utcoffset() is None:
            raise ValueError(
                f"{caller}: {duration} has no time zone. Give it tzinfo=UTC, or add to durable.now()."
            )
        return WaitSpec(until=(duration - _EPOCH) // timedelta(microseconds=1))
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or math.isnan(seconds):
        raise ValueError(f"{caller}: {duration!r:.80} is no time. Give seconds, a timedelta or a datetime.")
    return WaitSpec(seconds=None if seconds == math.inf else float(max(0, seconds)))


def _adapter_and_schema(caller: str, kind: Any) -> tuple[pydantic.TypeAdapter[Any], dict[str, Any]]:
    try:
        adapter = pydantic.TypeAdapter[Any](kind)
        return adapter, adapter.json_schema()
    except pydantic.PydanticUserError:
        raise TypeError(
            f"{caller}: {kind!r:.80} has no JSON form. Use a JSON type, a Pydantic model or a dataclass."
        ) from None
