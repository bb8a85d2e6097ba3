"""Whether a failed model call is tried again, and after how long."""

import random
import time

from toolpod_svc.models.failures import ProviderError, TimedOut
from toolpod_svc.models.options import CallOptions

TRIES = 3
FIRST_DELAY_SECONDS = 0.5
_DEFAULT_RETRY_SECONDS = 120
_LONGEST_BACKOFF_SECONDS = 15
# As in OpenAI's own client.
_LONGEST_WAIT_SECONDS = 120


class RetryBudget:
    """One call's tries: three before any output, and then as many as fit into `model_retry_seconds`."""

    def __init__(self, options: CallOptions, runner_retries: bool) -> None:
        self._is_app = options.is_app
        self._runner_decides = runner_retries
        default = 0 if options.is_app else _DEFAULT_RETRY_SECONDS
        self._seconds = default if options.retry_seconds is None else options.retry_seconds
        self._first_failure = 0.0
        self.failed_tries = 0

    def delay_after(self, failure: ProviderError, has_output: bool) -> float | None:
        """Count a failed try. Gives the seconds to wait before the next, or None when there is to be none."""
        self.failed_tries += 1
        if self.failed_tries == 1:
            self._first_failure = time.monotonic()
        # The SDK raises a model's timeout at once, and a plain agent's code may count on that.
        is_the_apps_limit = isinstance(failure, TimedOut) and not self._is_app
        if self._runner_decides or is_the_apps_limit or not failure.is_transient:
            return None
        asked, left = failure.retry_after or 0, self._first_failure + self._seconds - time.monotonic()
        delay = max(self._backoff(), asked + random.uniform(0, FIRST_DELAY_SECONDS / 2))
        has_begun = has_output or failure.is_cut
        if self.failed_tries < TRIES and not has_begun and asked <= _LONGEST_WAIT_SECONDS:
            return delay
        return min(delay, left) if asked < left else None

    def _backoff(self) -> float:
        doubled = FIRST_DELAY_SECONDS * 2.0 ** min(self.failed_tries - 1, 20)
        return min(doubled, _LONGEST_BACKOFF_SECONDS) * random.uniform(0.5, 1)
