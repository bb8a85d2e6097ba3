"""The client's exceptions, with one class for each error code.

All derive from `EngineError`, and those of a failed turn derive from `TurnFailed`. A code that this release
does not know is raised as one of those two base classes.
"""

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
    """The turn ended in `error`, and committed nothing to its session.

    `execution` is the failed turn. Its `completed_tool_calls` lists the tool calls that did run.
    """

    execution: Execution


class UnsupportedConfiguration(TurnFailed):
    """The agent graph uses something that is not supported."""

    code = "unsupported_configuration"


class InvalidState(TurnFailed):
    """The stored conversation is damaged, or its agent is not in the agent graph."""

    code = "invalid_state"


class Nondeterministic(TurnFailed):
    """On replay, the app's code made a request that differs from the recorded one."""

    code = "nondeterministic"


class PolicyDenied(TurnFailed):
    """A guardrail, a policy or a reviewer denied the turn. `details["reason"]` may name the guardrail."""

    code = "policy_denied"


class LlmInvocationFailed(TurnFailed):
    """A call to the model provider failed."""

    code = "llm_invocation_failed"


class LlmCredentialRejected(TurnFailed):
    """The model provider rejected the credentials, with HTTP 401 or 403."""

    code = "llm_credential_rejected"


class OutcomeUnknown(TurnFailed):
    """A tool pod was lost during a call that may not run again, so the call's outcome is unknown."""

    code = "outcome_unknown"


class MaxTurnsExceeded(TurnFailed):
    """An agent made more model calls than `max_turns`."""

    code = "max_turns_exceeded"


class TurnTooLarge(TurnFailed):
    """A tool's arguments or result, or the conversation, exceeded its size limit."""

    code = "too_large"


class TurnTimeout(TurnFailed):
    """A wait timed out, or a tool that may not run again did."""

    code = "timeout"


class TurnUnavailable(TurnFailed):
    """No runtime or tool pod was available to finish the work."""

    code = "unavailable"


class AgentError(TurnFailed):
    """The app's own code, or a model's output, made the run fail."""

    code = "agent_error"


class InvalidInput(TurnFailed):
    """The request's `context` does not fit the app's context class."""

    code = "invalid_input"
