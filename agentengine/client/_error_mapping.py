"""Turns a gRPC status, or a failed turn, into the exception for its code."""

import re
from typing import Any

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from agentengine.client import errors
from agentengine.client._results.executions import Execution

_BY_CODE = {each.code: each for each in errors.EngineError.__subclasses__()}
_BY_ERROR_CODE = {each.code: each for each in errors.TurnFailed.__subclasses__()}
_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)
# A proxy that cuts a call can give it any status.
_CUT = re.compile("RST_STREAM|Stream removed")


def error_from_status(error: Any, address: str) -> errors.EngineError:
    status, message = error.code(), error.details() or ""
    if info := _error_info(error):
        return _BY_CODE.get(info.reason, errors.EngineError)(message, info.reason, info.metadata)
    if status in _LOST or _CUT.search(message):
        return errors.Unreachable(
            f"The engine at {address} stopped answering: {message}.", details={"status": status.name}
        )
    if status == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return errors.TooLarge(
            "The request is far past the engine's --max-message-bytes, 4 MiB by default, or with images and "
            f"files its --max-content-bytes, 32 MiB, so gRPC refused it: {message}. "
            "Make it smaller, or raise that limit."
        )
    # A gateway in front of the engine sends a status alone.
    return _BY_CODE.get(status.name, errors.EngineError)(message, status.name)


def is_deadline_exceeded(error: errors.EngineError) -> bool:
    return error.details.get("status") == grpc.StatusCode.DEADLINE_EXCEEDED.name


def _error_info(error: Any) -> Any:
    info = ErrorInfo()
    for key, value in error.trailing_metadata() or ():
        if key == "grpc-status-details-bin" and any(d.Unpack(info) for d in Status.FromString(value).details):
            return info
    return None


def raise_if_failed(turn: Execution, reason: str = "") -> Execution:
    if turn.status != "error":
        return turn
    kind = _BY_ERROR_CODE.get(turn.error_code, errors.TurnFailed)
    message = turn.error or "The turn failed. Only a token with the permission invoke is told why."
    failure = kind(message, turn.error_code, {"reason": reason} if reason else {})
    failure.execution = turn
    raise failure
