"""What the client raises: a class for each code. A code that it does not know gets the base class."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentengine.client._turns import Execution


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


class TurnFailed(EngineError):
    """A turn ended in `error`, and committed nothing. `execution` lists the tool calls that did run."""

    execution: "Execution"


class UnsupportedConfiguration(TurnFailed):
    """The agent graph uses something that is not supported."""

    code = "unsupported_configuration"


class InvalidState(TurnFailed):
    """The stored conversation is damaged, or its agent has left the graph."""

    code = "invalid_state"


class Nondeterministic(TurnFailed):
    """A replayed model request differs from its record."""

    code = "nondeterministic"


class PolicyDenied(TurnFailed):
    """A guardrail, a policy or a reviewer said no. `details["reason"]` may say which guardrail."""

    code = "policy_denied"


class LlmInvocationFailed(TurnFailed):
    """The provider failed a model call."""

    code = "llm_invocation_failed"


class LlmCredentialRejected(TurnFailed):
    """The provider answered 401 or 403."""

    code = "llm_credential_rejected"


class OutcomeUnknown(TurnFailed):
    """A tool pod was lost under a call that may not run again."""

    code = "outcome_unknown"


class MaxTurnsExceeded(TurnFailed):
    """An agent made more model calls than `max_turns`."""

    code = "max_turns_exceeded"


class TurnTooLarge(TurnFailed):
    """A tool's arguments or result, or the conversation, passed its limit."""

    code = "too_large"


class TurnTimeout(TurnFailed):
    """A wait, or a tool that may not run again, ran out of time."""

    code = "timeout"


class TurnUnavailable(TurnFailed):
    """No runtime or tool pod would finish the work."""

    code = "unavailable"


class AgentError(TurnFailed):
    """The app's own code, or a model's output, broke the run."""

    code = "agent_error"


class InvalidInput(TurnFailed):
    """The request's `context` does not fit the app's context class."""

    code = "invalid_input"
