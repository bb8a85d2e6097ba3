"""Rebuilds a failed activity's error, so that the code gets the exception that the SDK would raise."""

import builtins
import contextlib
from typing import TypeVar

import agents
import httpx2
import msgspec
import openai

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import RaisedError, ResultDetails
from agentengine._internal.wire.runtime_pb2 import Outcome
from agentengine.durable import StepError

E = TypeVar("E", bound=BaseException)

_TURN_ERROR = "_agentengine_if_uncaught"
_TOO_LONG = "_agentengine_too_long"
_STATUS_ERRORS: dict[int, type[openai.APIStatusError]] = {
    400: openai.BadRequestError,
    401: openai.AuthenticationError,
    403: openai.PermissionDeniedError,
    404: openai.NotFoundError,
    409: openai.ConflictError,
    422: openai.UnprocessableEntityError,
    429: openai.RateLimitError,
}


def result_of(outcome: Outcome) -> ResultDetails:
    return msgspec.json.decode(outcome.result, type=ResultDetails) if outcome.result else ResultDetails()


def turn_error_of(error: BaseException) -> TurnError | None:
    """Return the failure that `with_turn_error` attached to this exception, if any."""
    failure: TurnError | None = vars(error).get(_TURN_ERROR)
    return failure


def with_turn_error(error: E, code: str, message: str) -> E:
    """Attach to an exception how the turn fails if the code does not catch it. Return the exception."""
    vars(error).setdefault(_TURN_ERROR, TurnError(FailureCode(code), message))
    return error


# Each message below has the activity's path in parentheses. A retry reads it to learn what ended the turn.


def model_error(outcome: Outcome) -> Exception:
    raised = result_of(outcome).raised
    assert raised, "any other failure ends the turn in the engine"
    error = _provider_error(raised)
    vars(error)[_TOO_LONG] = raised.too_long
    return with_turn_error(error, raised.code, f"{outcome.error} ({outcome.path})")


def is_too_long(error: BaseException) -> bool:
    """Return whether a provider has rejected a model call because its input is too long."""
    return bool(vars(error).get(_TOO_LONG))


def _provider_error(raised: RaisedError) -> Exception:
    # The exception needs a request, and only the pod knows the provider's real address.
    request = httpx2.Request("POST", "https://provider.invalid/")
    match raised.type:
        case "ModelRefusalError":
            return agents.ModelRefusalError(raised.message)
        case "ModelTimeoutError":
            return agents.ModelTimeoutError(_seconds(raised.message))
        case "APIConnectionError":
            return openai.APIConnectionError(message=raised.message, request=request)
        case "APIStatusError":
            default = openai.InternalServerError if raised.status >= 500 else openai.APIStatusError
            response = httpx2.Response(raised.status, headers=_headers(raised), request=request)
            body = {"code": raised.provider_code} if raised.provider_code else None
            return _STATUS_ERRORS.get(raised.status, default)(raised.message, response=response, body=body)
    return agents.ModelBehaviorError(raised.message)


def _headers(raised: RaisedError) -> dict[str, str]:
    """Rebuild the provider's headers that the SDK's retry policies read."""
    headers = {
        "x-request-id": raised.request_id if raised.request_id.isascii() else None,
        "retry-after": raised.retry_after,
        "x-should-retry": {True: "true", False: "false", None: None}[raised.should_retry],
    }
    return {name: str(value) for name, value in headers.items() if value not in (None, "")}


def tool_error(name: str, outcome: Outcome, raised: RaisedError) -> Exception:
    if raised.type == "ToolTimeoutError":
        timeout = agents.ToolTimeoutError(name, _seconds(raised.message))
        return with_turn_error(timeout, FailureCode.TIMEOUT, f"{timeout} ({outcome.path})")
    error = _builtin_error(raised)
    message = (
        f"Tool {name!r} ({outcome.path}) raised {raised.type}: {raised.message.rstrip('.')}. "
        "Correct the tool, or give it a failure_error_function so that the model is told."
    )
    return with_turn_error(error, FailureCode.AGENT_ERROR, message)


def _builtin_error(raised: RaisedError) -> Exception:
    """Rebuild a `ModelBehaviorError`, or a built-in exception that takes a message.

    Any other exception becomes a `RuntimeError`.
    """
    kind = {"ModelBehaviorError": agents.ModelBehaviorError}.get(raised.type) or vars(builtins).get(
        raised.type
    )
    if (
        isinstance(kind, type)
        and issubclass(kind, Exception)
        and kind not in (StopIteration, StopAsyncIteration)
    ):
        with contextlib.suppress(TypeError):
            return kind(raised.message)
    return RuntimeError(raised.message)


def step_error(name: str, outcome: Outcome, result: ResultDetails) -> Exception:
    raised = result.raised or RaisedError("TypeError", outcome.error)
    error = StepError(raised.type, raised.message)
    message = (
        f"Step {name!r} ({outcome.path}) raised {str(error).rstrip('.')}. "
        "Retry the turn, or catch durable.StepError."
    )
    return with_turn_error(error, FailureCode.AGENT_ERROR, message)


def _seconds(text: str) -> float:
    """Parse a timeout's length from an error's text. Return zero if a policy has changed that text."""
    try:
        return float(text)
    except ValueError:
        return 0
