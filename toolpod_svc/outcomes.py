"""The ways in which a tool call ends without a result."""

from agentengine._internal.errors import unfit_arguments


class CallFailed(Exception):
    """The call failed, or never left. The model is told, and the turn goes on.

    The message is for the operator. `output` is what the tool wrote for the model, if anything.
    """

    def __init__(self, message: str, error_type: str = "tool_error", output: str = "") -> None:
        super().__init__(message)
        self.output = output
        self.error_type = error_type


class CallUnfit(CallFailed):
    """Its arguments do not fit, so the function was not called."""

    def __init__(self, fault: str) -> None:
        super().__init__(unfit_arguments(fault), "not_run")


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
