"""Converts a gRPC status, or a failed turn, into the client's exception for its code."""

import re
from typing import Any

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from agentengine.client import errors
from agentengine.client._results.executions import Execution

_REQUEST_ERRORS = {each.code: each for each in errors.EngineError.__subclasses__()}
_TURN_ERRORS = {each.code: each for each in errors.TurnFailed.__subclasses__()}
_UNREACHABLE_STATUSES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)
# A call that a proxy has cut can have any status, so it is recognized by its message.
_CUT_BY_PROXY = re.compile("RST_STREAM|Stream removed")


def error_from_status(error: Any, address: str) -> errors.EngineError:
    """Return the client's exception for a `grpc.RpcError`."""
    status, message = error.code(), error.details() or ""
    if info := _error_info(error):
        return _REQUEST_ERRORS.get(info.reason, errors.EngineError)(message, info.reason, info.metadata)
    if status in _UNREACHABLE_STATUSES or _CUT_BY_PROXY.search(message):
        return errors.Unreachable(
            f"The engine at {address} stopped answering: {message}.", details={"status": status.name}
        )
    if status == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return errors.TooLarge(
            "The request is far past the engine's --max-message-bytes, 4 MiB by default, or with images and "
            f"files its --max-content-bytes, 32 MiB, so gRPC refused it: {message}. "
            "Make it smaller, or raise that limit."
        )
    # A gateway in front of the engine sends a status with no `ErrorInfo`.
    return _REQUEST_ERRORS.get(status.name, errors.EngineError)(message, status.name)


def is_deadline_exceeded(error: errors.EngineError) -> bool:
    return error.details.get("status") == grpc.StatusCode.DEADLINE_EXCEEDED.name


def _error_info(error: Any) -> Any:
    """Return the `ErrorInfo` that the engine attached to a gRPC error, or None."""
    info = ErrorInfo()
    for key, value in error.trailing_metadata() or ():
        if key == "grpc-status-details-bin" and any(d.Unpack(info) for d in Status.FromString(value).details):
            return info
    return None


def raise_if_failed(turn: Execution, reason: str = "") -> Execution:
    """Raise the matching `TurnFailed` if the turn ended in `error`. Otherwise return the turn."""
    if turn.status != "error":
        return turn
    error_class = _TURN_ERRORS.get(turn.error_code, errors.TurnFailed)
    message = turn.error or "The turn failed. Only a token with the permission invoke is told why."
    failure = error_class(message, turn.error_code, {"reason": reason} if reason else {})
    failure.execution = turn
    raise failure
