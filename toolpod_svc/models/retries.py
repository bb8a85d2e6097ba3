"""Whether a failed model call is tried again, and after how long."""

import random
import time

from agentengine._internal.backoff import exponential_delay
from toolpod_svc.models.failures import ProviderError, TimedOut
from toolpod_svc.models.settings import ModelCallOptions

TRIES = 3
FIRST_DELAY_SECONDS = 0.5
_DEFAULT_RETRY_SECONDS = 120
_LONGEST_BACKOFF_SECONDS = 15
# The first three tries honor a provider's request to wait for up to this long, as OpenAI's own client does.
_LONGEST_WAIT_SECONDS = 120


class RetryBudget:
    """Limits one call's tries: three before any output, and then as many as fit in `model_retry_seconds`."""

    def __init__(self, options: ModelCallOptions, runner_retries: bool) -> None:
        self._is_app = options.is_app
        self._runner_decides = runner_retries
        default = 0 if options.is_app else _DEFAULT_RETRY_SECONDS
        self._seconds = default if options.retry_seconds is None else options.retry_seconds
        self._first_failure = 0.0
        self.failed_tries = 0

    def delay_after(self, failure: ProviderError, has_output: bool) -> float | None:
        """Count a failed try. Return the seconds to wait before the next, or None to give up."""
        self.failed_tries += 1
        if self.failed_tries == 1:
            self._first_failure = time.monotonic()
        # The SDK raises a model's timeout at once, and a plain agent's code may count on that.
        is_app_timeout = isinstance(failure, TimedOut) and not self._is_app
        if self._runner_decides or is_app_timeout or not failure.is_retryable:
            return None
        retry_after = failure.retry_after or 0
        seconds_left = self._first_failure + self._seconds - time.monotonic()
        delay = max(self._backoff(), retry_after + random.uniform(0, FIRST_DELAY_SECONDS / 2))
        has_started = has_output or failure.is_truncated
        if self.failed_tries < TRIES and not has_started and retry_after <= _LONGEST_WAIT_SECONDS:
            return delay
        return min(delay, seconds_left) if retry_after < seconds_left else None

    def _backoff(self) -> float:
        delay = exponential_delay(FIRST_DELAY_SECONDS, _LONGEST_BACKOFF_SECONDS, self.failed_tries - 1)
        return delay * random.uniform(0.5, 1)
