"""The client's base exception, and the exceptions for a request that fails. `errors` exports them.

They are apart from `errors` to avoid an import cycle: `errors.TurnFailed` holds an `Execution`, whose
interrupts raise `ResumeInputInvalid`.
"""

from collections.abc import Mapping


class EngineError(Exception):
    """The base class of the client's exceptions.

    `code` is the error code, and `details` has any other fields that the engine sent with the message.
    """

    code: str = ""

    def __init__(self, message: str, code: str = "", details: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.details = dict(details or {})


class Unreachable(EngineError):
    """No engine answered. A request that had been sent may have taken effect."""

    code = "UNREACHABLE"


class InvalidRequest(EngineError):
    """An argument is invalid, or the object that it names is in the wrong state for this request."""

    code = "INVALID_REQUEST"


class Unauthenticated(EngineError):
    """The token is missing or unknown."""

    code = "UNAUTHENTICATED"


class PermissionDenied(EngineError):
    """The token lacks the permission, or the session belongs to another user."""

    code = "PERMISSION_DENIED"


class NotFound(EngineError):
    """There is no such app, session, execution, interrupt or memory."""

    code = "NOT_FOUND"


class SessionBusy(EngineError):
    """The session has a running or suspended turn. `on_busy` can queue a message, or interrupt that turn."""

    code = "SESSION_BUSY"

    @property
    def blocking_execution_id(self) -> str:
        """The id of the execution that holds the session."""
        return self.details.get("blocking_execution_id", "")


class ResumeInputInvalid(EngineError):
    """An answer to an interrupt is malformed or missing, or the interrupt is not open."""

    code = "RESUME_INPUT_INVALID"


class IdempotencyConflict(EngineError):
    """The idempotency key was already used for a different request."""

    code = "IDEMPOTENCY_CONFLICT"


class TooLarge(EngineError):
    """The request exceeds one of the engine's size limits."""

    code = "TOO_LARGE"


class Overloaded(EngineError):
    """The engine was overloaded for as long as the client retried."""

    code = "OVERLOADED"
