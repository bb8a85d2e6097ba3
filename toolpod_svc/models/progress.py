"""One try of a model call: its clocks, and the text that it has sent on."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models.failures import ProviderError, TimedOut
from toolpod_svc.models.output import valid_text


class Progress:
    def __init__(self, on_delta: Callable[[str], None], silence_seconds: float) -> None:
        self._on_delta = on_delta
        self._silence_seconds = silence_seconds
        self._half_pair = ""
        # Whether any text, refusal or tool call has begun to arrive.
        self.has_output = False
        # Whether the stream has ended with `[DONE]`.
        self.done = False
        # Only the tokens, once the provider has counted them.
        self.spent = ModelOutput()
        # The usage in the provider's own form, where the model gives it.
        self.raw_usage: Mapping[str, object] | None = None
        # The length of each delta that has been sent on.
        self.deltas: list[int] = []
        # Where known. They hold the credentials that a provider may echo.
        self.sent_headers: Mapping[str, str] = {}

    @asynccontextmanager
    async def watch(self, timeout: float | None) -> AsyncIterator[None]:
        """Fail the block when it outlasts `timeout`, or the provider falls silent."""
        self._now = asyncio.get_running_loop().time
        self._deadline = math.inf if timeout is None else self._now() + timeout
        try:
            async with asyncio.timeout(None) as self._timer:
                self.heard()
                yield
        except TimeoutError:
            if not self._timer.expired():
                raise
            if timeout is not None and self._timer.when() == self._deadline:
                raise TimedOut(timeout) from None
            reason = f"The provider was silent for {self._silence_seconds:g} s, which is the limit."
            raise ProviderError(reason, interrupted=True) from None

    def heard(self) -> None:
        when = min(self._now() + self._silence_seconds, self._deadline)
        if not self._timer.expired():
            self._timer.reschedule(None if when == math.inf else when)

    def stop_clocks(self) -> None:
        self._silence_seconds = self._deadline = math.inf
        self.heard()

    def text(self, delta: str) -> None:
        if not delta:
            return
        self.has_output = True
        delta, self._half_pair = self._half_pair + delta, ""
        # A provider that counts in UTF-16 may split a character between two deltas.
        if "\ud800" <= delta[-1] <= "\udbff":
            delta, self._half_pair = delta[:-1], delta[-1]
        if delta := valid_text(delta):
            self.deltas.append(len(delta))
            self._on_delta(delta)

    def result(self, items: bytes) -> ModelOutput:
        """The response with these items, and with the deltas and tokens of this try."""
        result = ModelOutput(items=items, deltas=self.deltas)
        result.MergeFrom(self.spent)
        return result
