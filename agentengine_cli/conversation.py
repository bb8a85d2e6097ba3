"""One session on an engine, over gRPC."""

import contextlib
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import cast

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from agentengine._internal.errors import SetupError
from agentengine._internal.rpc import UNLIMITED
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.agent_service_pb2_grpc import AgentServiceStub

_RECONNECT_SECONDS = 60


class TurnedAway(SetupError):
    """The engine refused a request, or could not be reached."""


class Conversation:
    def __init__(self, address: str, *, app: str = "", session_id: str = "", user_id: str = "") -> None:
        self.address, self.app, self.user_id = address, app, user_id
        self.session_id = session_id or uuid.uuid4().hex
        self._channel = engine_channel(address)
        self._engine = AgentServiceStub(self._channel)

    def close(self) -> None:
        self._channel.close()

    def turn(self, message: str = "", answers: Mapping[str, api.Answer] | None = None) -> Iterator[api.Event]:
        """A turn's events up to its `done` or `error`, followed across a restart of the engine."""
        request = api.InvokeRequest(
            message=message,
            resume_map=answers,
            session_id=self.session_id,
            user_id=self.user_id,
            app=self.app,
            idempotency_key=uuid.uuid4().hex,
        )
        last: api.Event | None = None
        accepted, deadline = False, None
        while True:
            if last is None:
                # The idempotency key makes a second try join the first.
                events = self._engine.InvokeStream(request)
            else:
                events = self._engine.WatchExecution(
                    api.WatchExecutionRequest(
                        execution_id=last.execution_id, user_id=self.user_id, cursor=last.cursor
                    )
                )
            try:
                accepted = accepted or bool(events.initial_metadata())
                for last in events:
                    accepted, deadline = True, None
                    yield last
                return
            except grpc.RpcError as error:
                deadline = deadline or time.monotonic() + _RECONNECT_SECONDS
                lost = accepted and error.code() == grpc.StatusCode.UNAVAILABLE
                if not lost or time.monotonic() > deadline:
                    raise explain(error, self.address) from None
            time.sleep(0.2)

    def latest(self) -> api.Execution | None:
        request = api.ListExecutionsRequest(session_id=self.session_id, user_id=self.user_id, limit=1)
        try:
            return next(iter(self._engine.ListExecutions(request, timeout=10).executions), None)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return None
            raise explain(error, self.address) from None

    def cancel_running_turn(self) -> bool:
        with contextlib.suppress(TurnedAway, grpc.RpcError):
            turn = self.latest()
            if turn and turn.status in (api.EXECUTION_STATUS_PENDING, api.EXECUTION_STATUS_RUNNING):
                request = api.CancelExecutionRequest(execution_id=turn.execution_id, user_id=self.user_id)
                return self._engine.CancelExecution(request, timeout=10).cancelled
        return False

    def interrupt(self, execution_id: str, interrupt_id: str) -> api.Interrupt:
        """One wait, with the response that it holds if it is a review."""
        request = api.GetInterruptRequest(
            execution_id=execution_id, interrupt_id=interrupt_id, user_id=self.user_id
        )
        try:
            return self._engine.GetInterrupt(request, timeout=10)
        except grpc.RpcError as error:
            raise explain(error, self.address) from None


def engine_channel(address: str) -> grpc.Channel:
    options = {
        "grpc.max_receive_message_length": UNLIMITED,
        "grpc.max_reconnect_backoff_ms": 500,
        "grpc.enable_http_proxy": 0,
    }
    return grpc.insecure_channel(address, list(options.items()))


def explain(error: grpc.RpcError, address: str) -> TurnedAway:
    if reason := _reason(error):
        return TurnedAway(f"{error.details()} ({reason})")
    if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNIMPLEMENTED):
        return TurnedAway(
            f"No engine answers at {address}. Start one with `agentengine dev up` in the app's "
            "folder, or give its gRPC address with --address."
        )
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return TurnedAway(
            "The message is far past the engine's --max-message-bytes, 4 MiB by default, so gRPC refused "
            f"it: {error.details()}. Make it smaller, or raise that limit. (TOO_LARGE)"
        )
    return TurnedAway(f"{error.details()} ({error.code().name})")


def require_utf8(what: str, text: str) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise SetupError(f"{what} is not UTF-8 text. Convert it to UTF-8.") from None


def ending(event: api.Event) -> api.Execution | None:
    """The execution, when this is a turn's last event."""
    return {"done": event.done, "error": event.error.execution}.get(event.WhichOneof("kind") or "")


def _reason(error: grpc.RpcError) -> str:
    status, info = rpc_status.from_call(cast(grpc.Call, error)), ErrorInfo()
    return info.reason if status and any(detail.Unpack(info) for detail in status.details) else ""
