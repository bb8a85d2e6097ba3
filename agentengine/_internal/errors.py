"""The three kinds of error: a mistake in the set-up, a rejected request, and a failed turn."""

from enum import StrEnum

from agentengine._internal.text import valid_text

ERROR_DOMAIN = "agentengine"


class SetupError(Exception):
    """A service or a command cannot continue. The message names the object, the cause and the fix."""


class RequestCode(StrEnum):
    """The public error codes of a rejected request."""

    INVALID_REQUEST = "INVALID_REQUEST"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    NOT_FOUND = "NOT_FOUND"
    SESSION_BUSY = "SESSION_BUSY"
    RESUME_INPUT_INVALID = "RESUME_INPUT_INVALID"
    IDEMPOTENCY_CONFLICT = "IDEMPOTENCY_CONFLICT"
    TOO_LARGE = "TOO_LARGE"
    OVERLOADED = "OVERLOADED"


class RequestError(Exception):
    """A request is rejected, and has changed nothing."""

    def __init__(self, code: RequestCode, message: str, /, **details: str) -> None:
        super().__init__(message)
        self.code = code
        self.details = details


class FailureCode(StrEnum):
    """The public error codes of a failed turn."""

    UNSUPPORTED_CONFIGURATION = "unsupported_configuration"
    INVALID_STATE = "invalid_state"
    NONDETERMINISTIC = "nondeterministic"
    POLICY_DENIED = "policy_denied"
    LLM_INVOCATION_FAILED = "llm_invocation_failed"
    LLM_CREDENTIAL_REJECTED = "llm_credential_rejected"
    OUTCOME_UNKNOWN = "outcome_unknown"
    MAX_TURNS_EXCEEDED = "max_turns_exceeded"
    TOO_LARGE = "too_large"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    AGENT_ERROR = "agent_error"
    INVALID_INPUT = "invalid_input"


class TurnError(Exception):
    """A turn ends in `error`, and commits nothing. `reason` is sent to live streams, and is never stored."""

    def __init__(self, code: FailureCode, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason


def describe(error: BaseException) -> str:
    """Return an exception's class and message as valid UTF-8 text, since other people's code may raise it."""
    return valid_text(f"{type(error).__name__}: {error}")


def over_limit(what: str, size: int, limit: int, flag: str) -> str:
    """Return the message for something that exceeds the size limit that `flag` sets."""
    return f"{what} is {size:,} bytes, and the limit is {limit:,}. Make it smaller, or raise {flag}."


def invalid_arguments(fault: str) -> str:
    return f"The arguments do not fit the tool's schema: {fault}"
