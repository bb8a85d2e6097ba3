"""The ways in which a tool call ends: with a `CallResult`, or with one of these exceptions.

`tool_calls` turns each into the outcome that is reported to the engine.
"""

import msgspec

from agentengine._internal.specs import ResultDetails


class CallResult(msgspec.Struct, omit_defaults=True):
    """The result of a call whose end is known. The call has failed if `error_type` is set."""

    # The text for the model, or a step's result as JSON.
    output: str = ""
    # The error message for the operator.
    error: str = ""
    # The kind of error. The call's span gets this, because a span must not hold the message.
    error_type: str = ""
    # Set when the failure fails the whole turn.
    error_code: str = ""
    never_ran: bool = False
    # Whether a call was sent to an MCP server and got no answer, so that it may have had its effect.
    unanswered: bool = False
    result: ResultDetails = msgspec.field(default_factory=ResultDetails)


class CallFailed(Exception):
    """The call failed, or was never sent. The model is told, and the turn goes on.

    The message is for the operator. `output` is what the tool wrote for the model, if anything.
    """

    def __init__(
        self, message: str, error_type: str = "tool_error", output: str = "", mcp_session: str = ""
    ) -> None:
        super().__init__(message)
        self.mcp_session = mcp_session
        self.output = output
        self.error_type = error_type


class CallInterrupted(Exception):
    """Something that the function waited for was cancelled, perhaps after the function had its effect."""


class CallLost(Exception):
    """The call started and gave no answer that can be used, so it may have had its effect."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class WorkerDied(Exception):
    """The worker process ended during the call, which may have had its effect. The message says how."""


class NoWorker(Exception):
    """The call lost its worker, and no other could be started."""
