"""What the client raises: a class for each code. A code that it does not know gets the base class."""

from agentengine.client._request_errors import (
    EngineError,
    IdempotencyConflict,
    InvalidRequest,
    NotFound,
    Overloaded,
    PermissionDenied,
    ResumeInputInvalid,
    SessionBusy,
    TooLarge,
    Unauthenticated,
    Unreachable,
)
from agentengine.client._results.executions import Execution

__all__ = [
    "AgentError",
    "EngineError",
    "IdempotencyConflict",
    "InvalidInput",
    "InvalidRequest",
    "InvalidState",
    "LlmCredentialRejected",
    "LlmInvocationFailed",
    "MaxTurnsExceeded",
    "Nondeterministic",
    "NotFound",
    "OutcomeUnknown",
    "Overloaded",
    "PermissionDenied",
    "PolicyDenied",
    "ResumeInputInvalid",
    "SessionBusy",
    "TooLarge",
    "TurnFailed",
    "TurnTimeout",
    "TurnTooLarge",
    "TurnUnavailable",
    "Unauthenticated",
    "Unreachable",
    "UnsupportedConfiguration",
]

# Tracebacks and pickles name the imported classes by this public module.
for _class in (EngineError, *EngineError.__subclasses__()):
    _class.__module__ = __name__


class TurnFailed(EngineError):
    """A turn ended in `error`, and committed nothing. `execution` lists the tool calls that did run."""

    execution: Execution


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
