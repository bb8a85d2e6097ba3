"""The stream of a turn's events, which reconnects from its cursor when its connection breaks."""

import time
from collections import defaultdict
from typing import Any, Self

import grpc

from agentengine.client import errors
from agentengine.client._error_mapping import error_from_status, is_deadline_exceeded, raise_if_failed
from agentengine.client._results.executions import Event, Execution
from agentengine.client._transport import RETRYABLE, RetryBudget, Transport
from agentengine.v1 import agent_service_pb2 as api

# A connection that lasts this long shows that an outage is over, even if it carried no event.
_STEADY_SECONDS = 1


class StreamState:
    """What a stream has received so far: the turn's ids, the last cursor and the text."""

    def __init__(self, execution_id: str, session_id: str, cursor: str) -> None:
        self.execution_id, self.session_id, self.cursor = execution_id, session_id, cursor
        # The text deltas by `tool_call_id`. The main agent's are under "".
        self.deltas: dict[str, list[str]] = defaultdict(list)

    def apply(self, event: api.Event) -> None:
        self.session_id, self.cursor = event.session_id, event.cursor
        self.execution_id = event.execution_id
        if event.HasField("text"):
            self.deltas[event.text.tool_call_id].append(event.text.content)
        elif event.HasField("reset"):
            deltas = self.deltas[event.reset.tool_call_id]
            text = "".join(deltas)
            deltas[:] = [text[: max(0, len(text) - event.reset.drop)]]


class BaseStream:
    """The properties that `Stream` and `AsyncStream` share."""

    _state: StreamState

    @property
    def text(self) -> str:
        """The main agent's text so far, without the text that `reset` events have withdrawn."""
        return "".join(self._state.deltas.get("", ()))

    @property
    def nested_text(self) -> dict[str, str]:
        """The text so far of each nested agent, by its call's id, and of each workflow run, by its path."""
        return {call_id: "".join(deltas) for call_id, deltas in self._state.deltas.items() if call_id}

    @property
    def execution_id(self) -> str:
        """The id of the turn's execution. For a new turn, it is empty until the engine has accepted it."""
        return self._state.execution_id

    @property
    def session_id(self) -> str:
        """The id of the turn's session. It may be empty until the engine has accepted the request."""
        return self._state.session_id


class AsyncStream(BaseStream):
    """An async iterator of a turn's events, which reconnects if its connection breaks.

    The request is not sent until the stream is first read. If the turn fails, the read after its `error`
    event raises a `TurnFailed`.
    """

    def __init__(self, transport: Transport, request: api.InvokeRequest | api.WatchExecutionRequest) -> None:
        self._transport, self._request = transport, request
        if isinstance(request, api.InvokeRequest):
            self._state = StreamState("", request.session_id, "")
        else:
            self._state = StreamState(request.execution_id, "", request.cursor)
        self._retries = RetryBudget(transport)
        self._call: Any = None
        self._accepted_at: float | None = None
        self._final_execution: Execution | None = None
        self._failure_reason = ""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while self._final_execution is None:
            message = await self._next_message()
            self._state.apply(message)
            if event := Event._from_proto(message):
                if event.execution:
                    self._final_execution, self._failure_reason = event.execution, message.error.reason
                    self.close()
                return event
        raise_if_failed(self._final_execution, self._failure_reason)
        raise StopAsyncIteration

    async def result(self) -> Execution:
        """Read the remaining events, and return the turn as it ended or suspended.

        Raises:
            TurnFailed: If the turn failed.
        """
        async for _ in self:
            pass
        assert self._final_execution
        return self._final_execution

    def close(self) -> None:
        """Close the connection. The turn continues, and a later read resumes after the last event."""
        if self._call is not None:
            self._call.cancel()
        self._call = self._accepted_at = None

    async def _next_message(self) -> api.Event:
        """Return the next gRPC event, and reconnect after each retryable error."""
        while True:
            try:
                message = await self._read()
            except RETRYABLE as error:
                accepted_at = self._accepted_at
                self.close()
                if accepted_at and (
                    is_deadline_exceeded(error) or time.monotonic() - accepted_at > _STEADY_SECONDS
                ):
                    self._retries.reset()
                # Every call has a deadline, which a long turn outlasts. That is not an outage, so it needs no
                # delay.
                if not (accepted_at and is_deadline_exceeded(error)):
                    await self._wait_to_reconnect(error)
            except BaseException:
                self.close()
                raise
            else:
                self._retries.reset()
                return message

    async def _wait_to_reconnect(self, error: errors.EngineError) -> None:
        if self.execution_id:
            error.details["execution_id"] = self.execution_id
        try:
            await self._retries.wait_or_raise(error)
        except errors.EngineError:
            # Reset the budget, so that a caller that reads again gets a full set of tries.
            self._retries.reset()
            raise

    async def _read(self) -> api.Event:
        try:
            if self._call is None:
                await self._connect()
            if message := await self._transport.driver.next_event(self._call):
                return message
        except grpc.RpcError as error:
            raise error_from_status(error, self._transport.address) from None
        raise errors.Unreachable(f"The stream from {self._transport.address} ended before the turn.")

    async def _connect(self) -> None:
        """Start the gRPC call: the invoke until an event has arrived, and then a watch from the cursor."""
        state = self._state
        if isinstance(self._request, api.InvokeRequest) and not state.cursor:
            # The idempotency key makes a second try join the first, from the event at which the first began.
            self._call = await self._transport.start("InvokeStream", self._request)
        else:
            request = api.WatchExecutionRequest(
                execution_id=state.execution_id, user_id=self._request.user_id, cursor=state.cursor
            )
            self._call = await self._transport.start("WatchExecution", request)
        headers = dict(tuple(await self._transport.driver.result(self._call.initial_metadata()) or ()))
        if "x-execution-id" in headers:
            state.execution_id, state.session_id = headers["x-execution-id"], headers["x-session-id"]
            self._accepted_at = time.monotonic()
