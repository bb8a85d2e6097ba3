"""The client's base exception, and the exceptions for a request that fails. `errors` exports them.

They are apart from `errors` to avoid an import cycle: `errors.TurnFailed` holds an `Execution`, whose
interrupts raise `ResumeInputInvalid`.
"""

from collections.abc import Mapping


class EngineError(Exception):
    """The base of them all. `details` holds what the engine sent beside the message."""

    code: str = ""

    def __init__(self, message: str, code: str = "", details: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.details = dict(details or {})


class Unreachable(EngineError):
    """No engine answered. A request that had been sent may have taken effect."""

    code = "UNREACHABLE"


class InvalidRequest(EngineError):
    """An argument is wrong, or the thing that it names is in no state for this."""

    code = "INVALID_REQUEST"


class Unauthenticated(EngineError):
    """The token is missing or unknown."""

    code = "UNAUTHENTICATED"


class PermissionDenied(EngineError):
    """The token may not do this, or the session is another user's."""

    code = "PERMISSION_DENIED"


class NotFound(EngineError):
    """There is no such app, session, execution, interrupt or memory."""

    code = "NOT_FOUND"


class SessionBusy(EngineError):
    """The session has a running or suspended turn. `on_busy` can queue a message, or interrupt that turn."""

    code = "SESSION_BUSY"

    @property
    def blocking_execution_id(self) -> str:
        return self.details.get("blocking_execution_id", "")


class ResumeInputInvalid(EngineError):
    """An answer is malformed or missing, or its wait is no longer open."""

    code = "RESUME_INPUT_INVALID"


class IdempotencyConflict(EngineError):
    """The idempotency key was first used with other content."""

    code = "IDEMPOTENCY_CONFLICT"


class TooLarge(EngineError):
    """The request is past one of the engine's limits."""

    code = "TOO_LARGE"


class Overloaded(EngineError):
    """The engine could take no more for as long as the client kept trying."""

    code = "OVERLOADED"
