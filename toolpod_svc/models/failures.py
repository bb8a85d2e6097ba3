"""Classifies the failure of a model call's try, and builds the error that the turn gets."""

import json
import re
from collections.abc import Callable, Mapping, Sequence

import aiohttp
import httpx2
import openai
from agents import ModelRefusalError, UserError

from agentengine._internal.errors import FailureCode, TurnError, describe
from agentengine._internal.specs import RaisedError
from toolpod_svc.models import sdk_private

# An error inside a 200 response has no status, so its code, type or message stands for one.
_STATUS_BY_WORDS = {
    401: re.compile(r"invalid_api_key|authentication_error"),
    403: re.compile(r"permission_error"),
    429: re.compile(r"rate_limit|slow_down|too_many_requests|no_capacity"),
    503: re.compile(r"overloaded|server_error|unavailable_error|service_unavailable|\bapi_error"),
}
_CONTEXT_WINDOW = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|input token count.{0,40} exceeds", re.I
)
# The codes of billing errors. They come with 429, as a rate limit does, but no wait ends them.
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_not_active|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
)
_UNKNOWN_FIELD = re.compile(
    r"unknown|unrecogni[sz]ed|unsupported|unexpected|extra[ _]|additional prop"
    r"|(not|n't) (support|allow|permit|accept|recogni|a valid)|invalid (param|field|key|argument)",
    re.I,
)
_LACKS_REASONING = re.compile(
    r"thought_?signature|reasoning_content|required 'reasoning' item|redacted_thinking|thinking.{0,3} block"
    r"|thinking mode must be passed",
    re.I,
)
_FOREIGN_REASONING = re.compile(
    r"invalid_encrypted_content|invalid .?signature.? in|thought signature is not", re.I
)
_NOT_STORED = re.compile(r"not persisted when .?store")
_EXPIRED_CONTAINER = re.compile(r"container (is|has) expired", re.I)
# Finds the wait in a message, since an error in a stream has no headers, and some providers send none.
_RETRY_AFTER = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d{1,9}(?:\.\d+)? ?[a-z]+){1,3})", re.I)
_DURATION = re.compile(r"([\d.]+) ?(ms|milli|h|m|s)")
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
# The cap on a wait. A header can ask for infinity, which JSON cannot hold.
_FOREVER_SECONDS = 1e9
# These errors are matched by name, since LiteLLM and any-llm bring HTTP clients that we do not import.
_NEVER_CONNECTED = {"ConnectError", "ConnectTimeout", "ClientConnectorError", "ConnectionTimeoutError"}
_QUERY = re.compile(r"\?\S+")


class ProviderError(Exception):
    """One try of a model call failed. The message is not yet redacted.

    `is_connection_error` means a lost connection or a timeout, and `is_truncated` a stream that ended early.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str = "",
        is_connection_error: bool = False,
        is_truncated: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        # Whether `status` is that of an HTTP response, and not inferred from an error in a stream.
        self.is_http_status = False
        self.is_connection_error, self.is_truncated = is_connection_error, is_truncated
        self.never_connected = False
        self.provider_code = self.request_id = ""
        self.retry_after = _retry_after_in(message) if status else None
        self.should_retry: bool | None = None
        self.details = f"{code} {message}"
        # The message is searched too, because other clients than OpenAI's quote the error's body there.
        self._lacks_credit = bool(_NO_CREDIT.search(self.details))
        # A rate limit may speak of the context size too.
        self.exceeds_context_window = status != 429 and bool(_CONTEXT_WINDOW.search(self.details))

    @property
    def is_retryable(self) -> bool:
        status = self.status or 0
        # A quota error that names a time to wait is temporary.
        quota_is_exhausted = self._lacks_credit and self.retry_after is None
        if quota_is_exhausted or self.exceeds_context_window:
            return False
        if self.should_retry is not None:
            return self.should_retry
        return self.is_connection_error or self.is_truncated or status in (408, 409, 429) or status >= 500

    @property
    def was_not_processed(self) -> bool:
        """Whether the provider surely did no work, given that it sent no event."""
        status = self.status if self.status and self.is_http_status else 0
        # A gateway may give a timeout or a 5xx for a request that the provider was already working on.
        return self.never_connected or (400 <= status < 500 and status not in (408, 499)) or status == 529

    def rejects_field(self, name: str) -> bool:
        """Whether the provider says that it does not accept this field of the request."""
        return bool(_UNKNOWN_FIELD.search(self.details) and re.search(rf"\b{name}\b", self.details))

    def as_raised(self, redact: Callable[[str], str]) -> RaisedError | None:
        """Return the exception that the SDK would raise in the app's code."""
        status = self.status if self.status and self.is_http_status else 0
        type_without_status = "APIConnectionError" if self.is_connection_error else "ModelBehaviorError"
        return RaisedError(
            "APIStatusError" if status else type_without_status,
            redact(str(self)),
            status,
            provider_code=redact(self.provider_code),
            request_id=redact(self.request_id),
            retry_after=self.retry_after,
            should_retry=self.should_retry,
            too_long=self.exceeds_context_window,
        )


def _retry_after_in(message: str) -> float | None:
    """Return the seconds that a message such as "try again in 1m30s" asks to wait, or None."""
    match = _RETRY_AFTER.search(message)
    parts = _DURATION.findall(match[1].lower()) if match else []
    return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None


class TimedOut(ProviderError):
    """The try outlasted the `timeout` of the model settings."""

    def __init__(self, seconds: float) -> None:
        message = f"It did not finish within {seconds:g} s. Raise timeout in the agent's model_settings."
        super().__init__(message, is_connection_error=True)
        self._seconds = seconds

    def as_raised(self, redact: Callable[[str], str]) -> RaisedError:
        return RaisedError("ModelTimeoutError", str(self._seconds))


class Misconfigured(ProviderError):
    """The SDK cannot make this request. That is a fault in the set-up, which the app's code cannot catch."""

    @property
    def was_not_processed(self) -> bool:
        return True

    def as_raised(self, redact: Callable[[str], str]) -> None:
        return None


class Refusal(ProviderError):
    """The model declined to answer. The message is the text of its refusal."""

    def rejects_field(self, name: str) -> bool:
        return False

    def as_raised(self, redact: Callable[[str], str]) -> RaisedError:
        return RaisedError("ModelRefusalError", redact(str(self)))


def turn_error(
    failure: ProviderError, redact: Callable[[str], str], model: str, tries: int, keeps_reasoning: bool
) -> TurnError:
    """Build the turn's error for a call whose last try has failed."""
    if isinstance(failure, Refusal):
        message = f"The model {model!r} refused to answer: {redact(str(failure))}"
        return TurnError(FailureCode.AGENT_ERROR, message)
    is_denied = failure.status in (401, 403)
    code = FailureCode.LLM_CREDENTIAL_REJECTED if is_denied else FailureCode.LLM_INVOCATION_FAILED
    count = f" after {tries} tries" if tries > 1 else ""
    explanation = _explain(failure, redact, _advice(failure, keeps_reasoning))
    return TurnError(code, f"The call to model {model!r} failed{count}. {explanation}")


def unknown_outcome(
    failure: ProviderError, redact: Callable[[str], str], model: str, tools: Sequence[str]
) -> TurnError:
    """Build the turn's error for a failed try that may have run one of these hosted tools."""
    settings = ", ".join(f"{name}: {{on_unknown_outcome: rerun}}" for name in tools)
    advice = (
        f"The provider may have run {' or '.join(map(repr, tools))}. Check whether it did, and then retry "
        f"the turn with rerun_unknown. If a repeat does no harm, set `tools: {{{settings}}}` in agent.yaml."
    )
    explanation = _explain(failure, redact, advice)
    return TurnError(FailureCode.OUTCOME_UNKNOWN, f"The call to model {model!r} failed. {explanation}")


def _explain(failure: ProviderError, redact: Callable[[str], str], advice: str) -> str:
    """Join the reason, the ids that the provider's support will ask for, and the advice."""
    reason = redact(str(failure))
    known = {"code": failure.provider_code, "request id": failure.request_id}
    references = ", ".join(f"{name} {redact(value)}" for name, value in known.items() if value)
    more = [f"(The provider's {references}.)" * bool(references), advice]
    stop = "." if any(more) and not reason.endswith((".", "!", "?")) else ""
    return " ".join(filter(None, [reason + stop, *more]))


def _advice(failure: ProviderError, keeps_reasoning: bool) -> str:
    if failure.status == 401:
        return "Check the model's API key in the app's .env file."
    if failure.exceeds_context_window:
        return (
            "Set durability.summarize_after_tokens in agent.yaml, so that earlier turns are summarized, "
            "or durability.history_turns, so that fewer are sent."
        )
    if not keeps_reasoning and _LACKS_REASONING.search(failure.details):
        return "This model needs its reasoning back. Set durability.reasoning: keep in agent.yaml."
    if keeps_reasoning and _FOREIGN_REASONING.search(failure.details):
        return (
            "The conversation holds reasoning from another model or account. Start a new session, "
            "or set durability.reasoning: drop in agent.yaml."
        )
    if _NOT_STORED.search(failure.details):
        return "Set store=True in the agent's model_settings, and start a new session."
    if _EXPIRED_CONTAINER.search(failure.details):
        return "An expired container cannot be restored. Start a new session, with a new container."
    return f"The provider asks for a wait of {failure.retry_after:.0f} s." if failure.retry_after else ""


def from_error_body(body: object, status: int | None = None) -> ProviderError:
    """Parse the error in a response with this HTTP status, or in a stream if `status` is None."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, Mapping):
        body = body.get("error") or body
    fields = body if isinstance(body, Mapping) else {"message": body}
    # Only these fields are used. Others may quote what the model generated, reasoning included.
    message = fields.get("message") or fields.get("detail") or fields.get("code") or "it gave no reason."
    message = message if isinstance(message, str) else json.dumps(message)
    code = f"{fields.get('code')} {fields.get('type')} {fields.get('param')}"
    explanation = "reported an error" if status is None else f"answered {status}"
    if status is None and re.fullmatch(r"[45][0-9][0-9]", str(fields.get("code"))):
        status = int(str(fields["code"]))
    elif status is None:
        details = f"{code} {message}".lower()
        status = next((each for each, words in _STATUS_BY_WORDS.items() if words.search(details)), None)
    failure = ProviderError(f"The provider {explanation}: {message}", status=status, code=code)
    # Google's `code` is the HTTP status, and its `status` is the code.
    codes = (fields.get("code"), fields.get("status"))
    failure.provider_code = next((each for each in codes if isinstance(each, str) and not each.isdigit()), "")
    return failure


def from_exception(error: Exception) -> ProviderError:
    """Classify any exception from a model or its HTTP client."""
    if isinstance(error, ProviderError):
        return error
    if isinstance(error, ModelRefusalError):
        return Refusal(error.refusal)
    if isinstance(error, UserError):
        return Misconfigured(describe(error))
    causes = {kind.__name__ for each in sdk_private.causes(error) for kind in type(each).__mro__}
    if isinstance(error, openai.APIConnectionError):
        failure = _lost_connection(error.request.url.netloc.decode(), error.__cause__ or error)
    elif isinstance(error, httpx2.TransportError | aiohttp.ClientError | ConnectionError | TimeoutError):
        failure = _lost_connection("the provider", error)
    elif isinstance(error, openai.APIError):
        failure = from_error_body(error.body or error.message, getattr(error, "status_code", None))
    elif "TransportError" in causes:
        failure = _lost_connection("the provider", error)
    else:
        failure = ProviderError(describe(error), status=sdk_private.get_status_code(error))
    failure.is_http_status = sdk_private.get_status_code(error) is not None
    failure.never_connected = bool(causes & _NEVER_CONNECTED)
    if (seconds := sdk_private.get_retry_after(error)) is not None:
        failure.retry_after = min(seconds, _FOREVER_SECONDS)
    advice = sdk_private.get_error_header(error, "x-should-retry")
    failure.should_retry = {"true": True, "false": False}.get(advice or "")
    failure.request_id = sdk_private.get_request_id(error) or ""
    return failure


def _lost_connection(address: str, error: BaseException) -> ProviderError:
    # aiohttp quotes the URL, whose query may hold a key in a form that is not recognised.
    cause = _QUERY.sub("", describe(error)).rstrip(": ")
    return ProviderError(f"The connection to {address} failed: {cause}", is_connection_error=True)
