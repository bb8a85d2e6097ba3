"""What a script for the model is made of."""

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
    """A tool call. Arguments given as a string are sent as they are, valid or not."""

    name: str
    arguments: Mapping[str, Any] | str | None = None
    id: str | None = None
    namespace: str | None = None
    # The call id of the `program` that makes the call, or the field as the Responses API has it.
    caller: str | Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        # Later it would be the provider's own 500, far from the line at fault.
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
    """A point in a reply at which the response stalls until `release()`."""

    def __init__(self) -> None:
        self._reached = threading.Event()
        self._abandoned = threading.Event()
        self._released: Future[None] = Future()

    def release(self) -> None:
        with suppress(InvalidStateError):
            self._released.set_result(None)

    def wait_reached(self, timeout: float = 30) -> None:
        """Block until a response has got this far, or raise `TimeoutError`."""
        if not self._reached.wait(timeout):
            raise TimeoutError(f"No model request reached the pause within {timeout:g} s.")

    def wait_abandoned(self, timeout: float = 30) -> None:
        """Block until a client has disconnected while stalled here, or raise `TimeoutError`."""
        if not self._abandoned.wait(timeout):
            raise TimeoutError(f"No client disconnected at the pause within {timeout:g} s.")


Part = str | Call | Hosted | Citation | Pause


class Reply:
    """One model response. Each string is a text delta, and adjacent ones form a message.

    `finish` is the Chat Completions `finish_reason`; on the Responses API, `length` and `content_filter`
    make the response incomplete. `usage` sets any of `input_tokens` (10), `output_tokens` (5),
    `cached_tokens`, `cache_write_tokens` and `reasoning_tokens`. With `cut`, the stream stops after the
    parts.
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
    """An HTTP error, in OpenAI's form."""

    status: int
    message: str = "The scripted provider failed this request."
    headers: Mapping[str, str] | None = None
    code: str | None = None


Event = dict[str, Any] | str | Pause


class RawEvents:
    """A stream of exactly these server-sent events: a dict as JSON, a string as it is."""

    def __init__(self, *parts: Event) -> None:
        self._parts = parts
