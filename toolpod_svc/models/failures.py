"""Why a model call failed, whether it is tried again, and what the caller is told."""

import json
import random
import re
from collections.abc import Mapping

import aiohttp
import httpx2
import openai
from agents import ModelRefusalError, UserError

from agentengine._internal.errors import FailureCode, TurnError, describe
from agentengine._internal.specs import Raised
from toolpod_svc.models import sdk_private

TRIES = 3
FIRST_DELAY_SECONDS = 0.5
# As in OpenAI's own client.
_LONGEST_WAIT_SECONDS = 120

# An error inside a 200 response has no status, so its code, type or message stands for one.
_STATUS_BY_WORDS = {
    401: re.compile(r"invalid_api_key|authentication_error"),
    403: re.compile(r"permission_error"),
    429: re.compile(r"rate_limit|slow_down|too_many_requests"),
    503: re.compile(r"overloaded|server_error|unavailable_error|service_unavailable|\bapi_error"),
}
_CONTEXT_WINDOW = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|input token count.{0,40} exceeds", re.I
)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_not_active")
_UNKNOWN_FIELD = re.compile(
    r"unknown|unrecogni[sz]ed|unsupported|unexpected|extra[ _]|additional prop"
    r"|(not|n't) (support|allow|permit|accept|recogni|a valid)|invalid (param|field|key|argument)",
    re.I,
)
_QUERY = re.compile(r"\?\S+")


class ProviderError(Exception):
    """One try failed. The message is still to be redacted. `interrupted` is a lost connection or timeout."""

    def __init__(
        self, message: str, *, status: int | None = None, code: str = "", interrupted: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        # Whether `status` is that of an HTTP response, and not inferred from an error in a stream.
        self.is_http_status = False
        self.interrupted = interrupted
        self.retry_after: float | None = None
        self.told_not_to_retry = False
        self.lacks_credit = bool(_NO_CREDIT.search(code))
        self._said = f"{code} {message}"
        # A rate limit may speak of the context size too.
        self.outgrew_context = status != 429 and bool(_CONTEXT_WINDOW.search(self._said))

    def refuses_field(self, name: str) -> bool:
        """Whether the provider says that it does not take this field of the request."""
        return bool(_UNKNOWN_FIELD.search(self._said) and re.search(rf"\b{name}\b", self._said))

    def raised(self, reason: str) -> Raised | None:
        """What the SDK would raise in the app's code. `reason` is the message, redacted."""
        if self.status and self.is_http_status:
            return Raised("APIStatusError", reason, self.status)
        return Raised("APIConnectionError" if self.interrupted else "ModelBehaviorError", reason)


class TimedOut(ProviderError):
    """The try outlasted the `timeout` of the model settings."""

    def __init__(self, seconds: float) -> None:
        message = f"It did not finish within {seconds:g} s. Raise timeout in the agent's model_settings."
        super().__init__(message, interrupted=True)
        self._seconds = seconds

    def raised(self, reason: str) -> Raised:
        return Raised("ModelTimeoutError", str(self._seconds))


class Misconfigured(ProviderError):
    """The SDK cannot make this request. That is a fault in the set-up, which the app's code cannot catch."""

    def raised(self, reason: str) -> None:
        return None


class Refusal(ProviderError):
    """The model declined to answer, in these words."""

    def refuses_field(self, name: str) -> bool:
        return False

    def raised(self, reason: str) -> Raised:
        return Raised("ModelRefusalError", reason)


def retry_delay(failure: ProviderError, tries: int, has_output: bool) -> float | None:
    """How long to wait before another try, or None when there is to be none."""
    status = failure.status or 0
    transient = failure.interrupted or status in (408, 409, 429) or status >= 500
    # A quota that comes with a time to wait is one that fills again.
    stays_empty = failure.lacks_credit and failure.retry_after is None
    hopeless = stays_empty or failure.told_not_to_retry or failure.outgrew_context
    if not transient or hopeless or has_output or tries >= TRIES:
        return None
    if failure.retry_after is None:
        return FIRST_DELAY_SECONDS * 2.0 ** (tries - 1) * random.uniform(0.5, 1)
    if failure.retry_after > _LONGEST_WAIT_SECONDS:
        return None
    return failure.retry_after + random.uniform(0, FIRST_DELAY_SECONDS / 2)


def turn_error(failure: ProviderError, reason: str, model: str, tries: int) -> TurnError:
    """`reason` is the failure's message, redacted."""
    if isinstance(failure, Refusal):
        return TurnError(FailureCode.AGENT_ERROR, f"The model {model!r} refused to answer: {reason}")
    code, advice = FailureCode.LLM_INVOCATION_FAILED, ""
    if failure.status in (401, 403):
        code = FailureCode.LLM_CREDENTIAL_REJECTED
        advice = "Check the model's API key in the app's .env file."
    elif failure.outgrew_context:
        advice = "Set durability.history_turns in agent.yaml, so that the model is sent fewer earlier turns."
    elif failure.retry_after:
        advice = f"The provider asks for a wait of {failure.retry_after:.0f} s."
    count = f" after {tries} tries" if tries > 1 else ""
    stop = "." if advice and not reason.endswith((".", "!", "?")) else ""
    return TurnError(code, f"The call to model {model!r} failed{count}. {reason}{stop} {advice}".rstrip())


def from_error_body(body: object, status: int | None = None) -> ProviderError:
    """The error in a response with that HTTP status or, with none, in a stream."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, Mapping):
        body = body.get("error") or body
    fields = body if isinstance(body, Mapping) else {"message": body}
    # Named fields only: others may quote what the model generated, reasoning included.
    message = fields.get("message") or fields.get("detail") or fields.get("code") or "it gave no reason."
    message = message if isinstance(message, str) else json.dumps(message)
    code = f"{fields.get('code')} {fields.get('type')} {fields.get('param')}"
    if status is not None:
        return ProviderError(f"The provider answered {status}: {message}", status=status, code=code)
    if re.fullmatch(r"[45][0-9][0-9]", str(fields.get("code"))):
        status = int(str(fields["code"]))
    else:
        said = f"{code} {message}".lower()
        status = next((each for each, words in _STATUS_BY_WORDS.items() if words.search(said)), None)
    return ProviderError(f"The provider reported an error: {message}", status=status, code=code)


def from_exception(error: Exception) -> ProviderError:
    if isinstance(error, ProviderError):
        return error
    if isinstance(error, ModelRefusalError):
        return Refusal(error.refusal)
    if isinstance(error, UserError):
        return Misconfigured(describe(error))
    if isinstance(error, openai.APIConnectionError):
        failure = _lost_connection(error.request.url.netloc.decode(), error.__cause__ or error)
    elif isinstance(error, httpx2.TransportError | aiohttp.ClientError | ConnectionError | TimeoutError):
        failure = _lost_connection("the provider", error)
    elif isinstance(error, openai.APIError):
        failure = from_error_body(error.body or error.message, getattr(error, "status_code", None))
    else:
        failure = ProviderError(describe(error), status=sdk_private.get_status_code(error))
    failure.is_http_status = sdk_private.get_status_code(error) is not None
    failure.retry_after = sdk_private.get_retry_after(error)
    failure.told_not_to_retry = sdk_private.get_error_header(error, "x-should-retry") == "false"
    return failure


def _lost_connection(address: str, error: BaseException) -> ProviderError:
    # aiohttp quotes the URL, whose query may hold a key in a form that is not recognised.
    cause = _QUERY.sub("", describe(error)).rstrip(": ")
    return ProviderError(f"The connection to {address} failed: {cause}", interrupted=True)
