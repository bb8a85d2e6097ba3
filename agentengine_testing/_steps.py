"""The steps of a model's script, and the parts of a reply."""

import json
import threading
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from agentengine_testing._hosted import Citation, Hosted

_DEFAULT_USAGE = {
    "input_tokens": 10,
    "cached_tokens": 0,
    "cache_write_tokens": 0,
    "output_tokens": 5,
    "reasoning_tokens": 0,
}


@dataclass(frozen=True)
class Call:
    """A step, or a part of a `Reply`, in which the model calls a tool: `Call("refund", {"amount": 5})`.

    Arguments that are given as a string are sent unchanged, even if they are not valid JSON. The call gets an
    `id` such as `call_1` unless you give one.
    """

    name: str
    arguments: Mapping[str, Any] | str | None = None
    id: str | None = None
    namespace: str | None = None
    # The call id of the `program` that makes the call, or the whole `caller` field of the Responses API.
    caller: str | Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        # The arguments are checked here, so that the error points at the test's line and is not a later 500.
        try:
            arguments_text(self)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"Call({self.name!r}): its arguments are not a JSON object: {error}. "
                "Give a dict of JSON values, as a model would."
            ) from None


def arguments_text(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(dict(call.arguments or {}))


class Pause:
    """A part of a `Reply` at which the response waits until `release()` is called.

    Use it to act while a model call is in flight, as in `Reply("Hel", pause, "lo")`.
    """

    def __init__(self) -> None:
        self._reached = threading.Event()
        self._abandoned = threading.Event()
        self._released: Future[None] = Future()

    def release(self) -> None:
        """Let every response that is waiting here continue. Later ones do not wait."""
        with suppress(InvalidStateError):
            self._released.set_result(None)

    def wait_reached(self, timeout: float = 30) -> None:
        """Block until a response has reached this pause, or raise `TimeoutError`."""
        if not self._reached.wait(timeout):
            raise TimeoutError(f"No model request reached the pause within {timeout:g} s.")

    def wait_abandoned(self, timeout: float = 30) -> None:
        """Block until a client has disconnected while waiting at this pause, or raise `TimeoutError`."""
        if not self._abandoned.wait(timeout):
            raise TimeoutError(f"No client disconnected at the pause within {timeout:g} s.")


Part = str | Call | Hosted | Citation | Pause


class Reply:
    """A step that is one model response, made of parts: strings, `Call`s, `Pause`s and hosted items.

    Each string is a text delta, and adjacent ones form one message. `reasoning` comes before the parts, and
    `refusal` after them.

    `finish` is the `finish_reason` of Chat Completions. On the Responses API, `length` and `content_filter`
    make the response incomplete.

    `usage` sets any of `input_tokens` (10 by default), `output_tokens` (5), `cached_tokens`,
    `cache_write_tokens` and `reasoning_tokens` (0).

    With `cut`, the stream ends after the parts and has no final event, as if the connection were lost.
    """

    def __init__(
        self,
        *parts: Part,
        reasoning: str | None = None,
        refusal: str | None = None,
        finish: Literal["stop", "tool_calls", "length", "content_filter"] | None = None,
        usage: Mapping[str, int] | None = None,
        cut: bool = False,
    ) -> None:
        for part in parts:
            if not isinstance(part, Part):
                raise TypeError(
                    f"Reply() was given {part!r}. "
                    "Each part is a string, a Call, a Hosted, a Citation, an Image or a Pause."
                )
        if unknown := sorted(set(usage or ()) - set(_DEFAULT_USAGE)):
            raise ValueError(f"Reply(): usage has no {unknown[0]!r}. Use {', '.join(_DEFAULT_USAGE)}.")
        self._parts = parts
        self._reasoning = reasoning
        self._refusal = refusal
        self._finish = finish or ("tool_calls" if any(isinstance(part, Call) for part in parts) else "stop")
        self._usage = {**_DEFAULT_USAGE, **(usage or {})}
        self._cut = cut


@dataclass(frozen=True)
class Fail:
    """A step in which the provider returns an HTTP error in OpenAI's format, such as `Fail(429)`."""

    status: int
    message: str = "The scripted provider failed this request."
    headers: Mapping[str, str] | None = None
    code: str | None = None


Event = dict[str, Any] | str | Pause


class RawEvents:
    """A step that streams exactly these server-sent events.

    A dict is sent as JSON, and a string unchanged.
    """

    def __init__(self, *parts: Event) -> None:
        self._parts = parts
