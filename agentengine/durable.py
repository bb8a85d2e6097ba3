"""What an app's code may ask of the platform. Outside a turn, steps just run and `emit` does nothing."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, overload

import pydantic_core

from agentengine._internal.durable_host import Current, durable_host
from agentengine._internal.steps import STEPS, Step

__all__ = ["StepError", "current", "emit", "is_replaying", "step"]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_MAX_NAME_LENGTH = 256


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
