"""Errors in the format that OpenAI's clients read.

Those clients retry a request after 408, 409, 429 and any 5xx. A turn that failed has already run, so it gets
none of these statuses.
"""

from typing import NamedTuple

from agentengine._internal.errors import FailureCode, RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.errors import HEADERS, STATUSES

# In a stream, the Vercel AI SDK derives the status from the type. So a failed turn must not have the type
# `server_error`.
_TYPES = {401: "authentication_error", 403: "permission_error", 503: "server_error"}
_FAILURE_STATUSES = {FailureCode.INVALID_INPUT.value: 400, FailureCode.POLICY_DENIED.value: 403}
_FAILED_DEPENDENCY = 424


class OpenAIError(NamedTuple):
    status: int
    code: str
    message: str
    headers: dict[str, str]
    details: dict[str, str]

    def body(self) -> dict[str, object]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        error = {"message": self.message, "type": kind, "param": None, "code": self.code}
        return {"error": error | self.details}


def unsupported_error(param: str, reason: str) -> RequestError:
    """Return the error for a parameter that asks for something that an app cannot do."""
    message = f"{param} is not supported, because {reason}. Leave it out."
    return RequestError(RequestCode.INVALID_REQUEST, message, param=param, code="unsupported_parameter")


def from_request_error(error: RequestError, status: int | None = None) -> OpenAIError:
    """Convert the error of a rejected request.

    Only an overload tells the client to retry. A retry after SESSION_BUSY could be mistaken for a retry of an
    earlier request.
    """
    is_retryable = error.code == RequestCode.OVERLOADED
    headers = HEADERS.get(error.code, {}) | {"X-Should-Retry": "true" if is_retryable else "false"}
    code = "invalid_api_key" if error.code == RequestCode.UNAUTHENTICATED else error.code.lower()
    default_status = STATUSES[error.code][0]
    default_status = (
        400 if default_status == 409 and error.code != RequestCode.SESSION_BUSY else default_status
    )
    return OpenAIError(status or default_status, code, str(error), headers, error.details)


def from_failed_turn(turn: api.Execution) -> OpenAIError:
    """Return the error for a turn that failed or was cancelled."""
    code, message = turn.error_code or "cancelled", turn.error or "The turn was cancelled."
    status = _FAILURE_STATUSES.get(code, _FAILED_DEPENDENCY)
    return OpenAIError(
        status, code, message, {"X-Should-Retry": "false"}, {"execution_id": turn.execution_id}
    )


def answer_restarted(execution_id: str) -> OpenAIError:
    """Return the error that ends a stream when a new try of a model call changes text that was sent."""
    message = (
        "The model's answer broke off and started over with other words, so the text so far is not valid. "
        "Send the same request again to get the whole answer. The turn goes on, and will not run twice."
    )
    return OpenAIError(503, "answer_restarted", message, {}, {"execution_id": execution_id})
