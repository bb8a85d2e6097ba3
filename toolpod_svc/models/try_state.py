"""The state of one try of a model call: its timers, its token counts, and what it has streamed so far."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from agents.models.fake_id import FAKE_RESPONSES_ID

from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.wire.toolpod_pb2 import FailedTry, ModelOutput
from toolpod_svc.models.failures import ProviderError, TimedOut
from toolpod_svc.models.output import Json, repair_surrogates
from toolpod_svc.models.prices import Billing

# No real call has this many tokens. A response that claims more counts as having none, so that no sum
# overflows.
_MAX_TOKENS_PER_CALL = 10**9


class ModelCallListener(Protocol):
    """Receives a model call's deltas and the news of its tries, before the call ends."""

    def text(self, delta: str) -> None: ...

    def reasoning(self, delta: str) -> None: ...

    def failed_try(self, failed: FailedTry) -> None: ...

    async def starting(self) -> None:
        """Wait until the engine has recorded a try that may have an effect, so that it can be sent."""


class _SurrogateJoiner:
    """Rejoins a character that a provider split between two deltas, as one that counts in UTF-16 may."""

    def __init__(self) -> None:
        self._half_pair = ""

    @property
    def has_half(self) -> bool:
        return bool(self._half_pair)

    def feed(self, delta: str) -> str:
        delta, self._half_pair = self._half_pair + delta, ""
        if "\ud800" <= delta[-1] <= "\udbff":
            delta, self._half_pair = delta[:-1], delta[-1]
        return repair_surrogates(delta)


class TryState:
    """What is known about one try. The stream's reader updates it, and it forwards deltas to the listener."""

    def __init__(
        self, listener: ModelCallListener, silence_seconds: float, keeps_reasoning: bool, max_arguments: int
    ) -> None:
        """`max_arguments` limits a tool call's arguments. It is 0 if the response must be read to its end."""
        self._max_arguments = max_arguments
        # By its index in the response, each call's name and the length of its arguments so far.
        self._calls: dict[object, tuple[str, int]] = {}
        self._listener, self.keeps_reasoning = listener, keeps_reasoning
        self._silence_seconds = silence_seconds
        self._next_check: asyncio.TimerHandle | None = None
        self._text, self._summary = _SurrogateJoiner(), _SurrogateJoiner()
        self._summary_part: object = None
        # Whether the provider has sent any event.
        self.has_started = False
        # Whether it has reported a hosted call, and whether it has sent the whole response.
        self.has_hosted_call = self.has_ended = False
        # Whether any text, refusal or tool call has begun to arrive.
        self.has_output = False
        # Whether the stream has ended with `[DONE]`.
        self.done = False
        # The token counts and the response's id, once the provider has sent them.
        self.spent = ModelOutput()
        self.billing = Billing()
        # The usage in the provider's own form, where the model gives it.
        self.raw_usage: Mapping[str, object] | None = None
        # The length of each text delta that has been forwarded.
        self.deltas: list[int] = []
        # The request's headers, if they are known. They hold the credentials that a provider may echo.
        self.sent_headers: Mapping[str, str] = {}

    @asynccontextmanager
    async def watch(self, timeout: float | None) -> AsyncIterator[None]:
        """Fail the block when it outlasts `timeout`, or the provider falls silent."""
        self._now = asyncio.get_running_loop().time
        self._deadline = math.inf if timeout is None else self._now() + timeout
        try:
            async with asyncio.timeout(None) as self._timer:
                self.record_activity()
                self._check_timers()
                try:
                    yield
                finally:
                    self.stop_timers()
        except TimeoutError:
            if not self._timer.expired():
                raise
            if timeout is not None and self._timer.when() == self._deadline:
                raise TimedOut(timeout) from None
            reason = f"The provider was silent for {self._silence_seconds:g} s, which is the limit."
            raise ProviderError(reason, is_connection_error=True) from None

    def record_response_id(self, response_id: object) -> None:
        """Record the provider's first id for the response. The SDK's placeholder for a lost id is ignored."""
        if isinstance(response_id, str) and response_id != FAKE_RESPONSES_ID and response_id.isprintable():
            self.spent.response_id = self.spent.response_id or response_id[:256]

    def count(self, usage: Json | None, input_key: str, output_key: str) -> None:
        """Record the provider's token counts. The two APIs have different keys for them."""
        usage, spent = usage or {}, self.spent
        of_input, of_output = usage.get(f"{input_key}_details") or {}, usage.get(f"{output_key}_details")
        sent, output = _count(usage, input_key), _count(usage, output_key)
        reasoning, rest = _count(of_output, "reasoning_tokens"), _count(usage, "total_tokens") - sent - output
        # Some providers charge for reasoning as output but leave it out of that count. xAI gives it apart,
        # and Gemini gives it only as the rest of the total.
        if rest > 0 and (rest == reasoning or (not reasoning and "gemini" in self.billing.model)):
            output, reasoning = output + rest, rest
        counts = {
            "input_tokens": sent,
            "cached_tokens": _count(of_input, "cached_tokens"),
            "cache_write_tokens": _count(of_input, "cache_write_tokens"),
            "output_tokens": output,
            "reasoning_tokens": reasoning,
        }
        is_implausible = max(counts.values()) > _MAX_TOKENS_PER_CALL
        for name, count in counts.items():
            setattr(spent, name, 0 if is_implausible else count)
        # Claude's cache costs more if it lasts an hour. LiteLLM and any-llm both report that here.
        if for_an_hour := _count(of_input.get("cache_creation_token_details"), "ephemeral_1h_input_tokens"):
            self.billing.units["cache_write_1h_tokens"] = for_an_hour

    def may_have_run_a_tool(self, failure: ProviderError) -> bool:
        """Whether the provider may have run a hosted tool in this try, which has failed."""
        if self.has_hosted_call:
            return True
        # A rate limit or a full context window is the provider's own answer, so no event before it was lost.
        is_known = self.has_ended or failure.status == 429 or failure.exceeds_context_window
        return not is_known and (self.has_started or not failure.was_not_processed)

    def record_activity(self) -> None:
        """Record that the provider has sent something, which restarts the limit on silence."""
        self._last_activity = self._now()

    def _check_timers(self) -> None:
        """End the try if its time is up, or else check again when it would be.

        An event then needs no new timer.
        """
        when = min(self._last_activity + self._silence_seconds, self._deadline)
        if when <= self._now():
            self._timer.reschedule(when)
        else:
            self._next_check = asyncio.get_running_loop().call_at(when, self._check_timers)

    def stop_timers(self) -> None:
        if self._next_check:
            self._next_check.cancel()
        if not self._timer.expired():
            self._timer.reschedule(None)

    def text(self, delta: str) -> None:
        """Forward a text delta to the listener."""
        if not delta:
            return
        self.has_output = True
        if delta := self._text.feed(delta):
            self.deltas.append(len(delta))
            self._listener.text(delta)

    def texts(self, deltas: Sequence[str]) -> None:
        """Forward several text deltas as one. None of them may hold half of a character."""
        if self._text.has_half or not all(deltas):
            for delta in deltas:
                self.text(delta)
            return
        self.has_output = True
        self.deltas += map(len, deltas)
        self._listener.text("".join(deltas))

    def arguments(self, index: object, delta: str, name: str = "") -> None:
        """Count more of a call's arguments, or with `name` start the count. Past the limit, fail the turn."""
        name, size = (name, 0) if name else self._calls.get(index, ("", 0))
        self._calls[index] = name, (size := size + len(delta))
        if 0 < self._max_arguments < size:
            what = f"So far, the input that the model gave tool {name[:100]!r}"
            raise TurnError(
                FailureCode.TOO_LARGE, over_limit(what, size, self._max_arguments, "--max-tool-bytes")
            )

    def summary(self, delta: str, part: object) -> None:
        """Forward more of the reasoning's summary. Its parts are joined as in `items.reasoning_summary`."""
        if not delta or not self.keeps_reasoning:
            return
        gap = "" if self._summary_part in (None, part) else "\n\n"
        self._summary_part = part
        if delta := self._summary.feed(gap + delta):
            self._listener.reasoning(delta)


def _count(counts: Json | None, key: str) -> int:
    return max(int((counts or {}).get(key) or 0), 0)
