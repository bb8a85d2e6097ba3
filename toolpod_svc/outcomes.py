"""The ways in which a tool call ends."""

import msgspec

from agentengine._internal.specs import Result


class CallResult(msgspec.Struct, omit_defaults=True):
    """How a call ended, where that is known. It has failed if it has an `error_type`."""

    # For the model, or a step's result as JSON.
    output: str = ""
    # For the operator.
    error: str = ""
    # For the call's span, which may hold no message.
    error_type: str = ""
    # Set when the failure fails the whole turn.
    error_code: str = ""
    never_ran: bool = False
    # A call to an MCP server left and got no answer, so it may have had its effect.
    unanswered: bool = False
    result: Result = msgspec.field(default_factory=Result)


class CallFailed(Exception):
    """The call failed, or never left. The model is told, and the turn goes on.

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
    """The process that ran the call ended under it, so it may have had its effect. The message says how."""


class NoWorker(Exception):
    """The call lost its worker, and no other could be started."""
