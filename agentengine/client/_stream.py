"""A turn's events, followed across broken connections."""

import time
from collections import defaultdict
from typing import Any, Self

import grpc

from agentengine.client import errors
from agentengine.client._error_mapping import error_from_status, is_deadline_exceeded, raise_if_failed
from agentengine.client._results.executions import Event, Execution
from agentengine.client._transport import RETRYABLE, RetryBudget, Transport
from agentengine.v1 import agent_service_pb2 as api

# A connection that lasted this long ended an outage, even if the turn was quiet.
_STEADY_SECONDS = 1


class StreamState:
    """What a stream has given so far."""

    def __init__(self, execution_id: str, session_id: str, cursor: str) -> None:
        self.execution_id, self.session_id, self.cursor = execution_id, session_id, cursor
        self.pieces: dict[str, list[str]] = defaultdict(list)

    def apply(self, event: api.Event) -> None:
        self.session_id, self.cursor = event.session_id, event.cursor
        self.execution_id = event.execution_id
        if event.HasField("text"):
            self.pieces[event.text.tool_call_id].append(event.text.content)
        elif event.HasField("reset"):
            pieces = self.pieces[event.reset.tool_call_id]
            text = "".join(pieces)
            pieces[:] = [text[: max(0, len(text) - event.reset.drop)]]


class BaseStream:
    _progress: StreamState

    @property
    def text(self) -> str:
        """The main agent's text so far, with every `reset` applied."""
        return "".join(self._progress.pieces.get("", ()))

    @property
    def nested_text(self) -> dict[str, str]:
        """The same for each nested agent, by the id of the call to it, and for each run, by its path."""
        return {call_id: "".join(pieces) for call_id, pieces in self._progress.pieces.items() if call_id}

    @property
    def execution_id(self) -> str:
        """Empty until the engine has taken the turn."""
        return self._progress.execution_id

    @property
    def session_id(self) -> str:
        return self._progress.session_id


class AsyncStream(BaseStream):
    """An async iterator of a turn's events. Nothing is sent until it is first read."""

    def __init__(self, link: Transport, request: api.InvokeRequest | api.WatchExecutionRequest) -> None:
        self._link, self._request = link, request
        if isinstance(request, api.InvokeRequest):
            self._progress = StreamState("", request.session_id, "")
        else:
            self._progress = StreamState(request.execution_id, "", request.cursor)
        self._retries = RetryBudget(link)
        self._call: Any = None
        self._accepted_at: float | None = None
        self._ended: Execution | None = None
        self._reason = ""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while self._ended is None:
            message = await self._next_message()
            self._progress.apply(message)
            if event := Event._of(message):
                if event.execution:
                    self._ended, self._reason = event.execution, message.error.reason
                    self.close()
                return event
        raise_if_failed(self._ended, self._reason)
        raise StopAsyncIteration

    async def result(self) -> Execution:
        """Read the rest, and give the turn as it ended or suspended."""
        async for _ in self:
            pass
        assert self._ended
        return self._ended

    def close(self) -> None:
        """Let go of the connection. The turn goes on, and reading again takes up where this left off."""
        if self._call is not None:
            self._call.cancel()
        self._call = self._accepted_at = None

    async def _next_message(self) -> api.Event:
        while True:
            try:
                message = await self._read()
            except RETRYABLE as error:
                accepted_at = self._accepted_at
                self.close()
                if accepted_at and (
                    is_deadline_exceeded(error) or time.monotonic() - accepted_at > _STEADY_SECONDS
                ):
                    self._retries.recovered()
                if not (accepted_at and is_deadline_exceeded(error)):
                    await self._wait_to_reconnect(error)
            except BaseException:
                self.close()
                raise
            else:
                self._retries.recovered()
                return message

    async def _wait_to_reconnect(self, error: errors.EngineError) -> None:
        if self.execution_id:
            error.details["execution_id"] = self.execution_id
        try:
            await self._retries.after(error)
        except errors.EngineError:
            # A caller that reads again gets a full set of tries.
            self._retries.recovered()
            raise

    async def _read(self) -> api.Event:
        try:
            if self._call is None:
                await self._connect()
            if message := await self._link.kind.next_event(self._call):
                return message
        except grpc.RpcError as error:
            raise error_from_status(error, self._link.address) from None
        raise errors.Unreachable(f"The stream from {self._link.address} ended before the turn.")

    async def _connect(self) -> None:
        progress = self._progress
        if isinstance(self._request, api.InvokeRequest) and not progress.cursor:
            # Its idempotency key makes a second try join the first, at the event where that began.
            self._call = await self._link.start("InvokeStream", self._request)
        else:
            request = api.WatchExecutionRequest(
                execution_id=progress.execution_id, user_id=self._request.user_id, cursor=progress.cursor
            )
            self._call = await self._link.start("WatchExecution", request)
        headers = dict(tuple(await self._link.kind.result(self._call.initial_metadata()) or ()))
        if "x-execution-id" in headers:
            progress.execution_id, progress.session_id = headers["x-execution-id"], headers["x-session-id"]
            self._accepted_at = time.monotonic()
