"""The HTTP handling that the adapters share: authorizing, reading a body, and sending the answer."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestError
from agentengine._internal.json_values import Text
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller, Permission, Requirement
from engine_svc.access.tokens import Tokens
from engine_svc.api.errors import store_outage_as_overload
from engine_svc.api.http.parsing import read_body
from engine_svc.api.http.request_specs import RequestSpec
from engine_svc.api.http.responses import id_headers
from engine_svc.operations import Operations
from engine_svc.operations.conversations.session_import import check_items_text
from engine_svc.operations.protocols.exchanges import OpenExchange
from engine_svc.telemetry import spans

T = TypeVar("T")

_WAIT_DESCRIPTIONS = {
    "tool_call": "an approval",
    "guardrail_review": "a review",
    "question": "the answer to a question",
    "timer": "a timer",
    "signal": "a signal",
}


def _check_size(text: Text, settings: EngineSettings) -> None:
    check_items_text(text, settings, "The request")


_BODY_SPEC = RequestSpec(lambda request: request, body=dict[str, Any], check_size=_check_size)


@dataclass(frozen=True)
class AdapterContext:
    """The engine's operations, tokens and settings, with the steps that every adapter takes with them."""

    operations: Operations
    tokens: Tokens
    settings: EngineSettings

    def authorize(self, request: Request, *any_of: Permission) -> Caller:
        """Authenticate a request, and check that its caller has at least one of the permissions."""
        caller = self.tokens.authenticate(request.headers.getlist("authorization"))
        caller.authorize(Requirement(any_of), f"{request.method} {request.scope['path'][:100]}")
        spans.set_caller_trace(request.headers.items())
        return caller

    @contextlib.asynccontextmanager
    async def read_body(self, request: Request) -> AsyncIterator[dict[str, Any]]:
        """Yield the request's JSON object.

        The body counts against the engine's memory only inside the block, so retain no part of it afterwards.
        """
        with self.operations.admission.request() as hold:
            body, _ = await read_body(request, _BODY_SPEC, hold, self.settings)
            assert isinstance(body, dict)
            try:
                yield body
            finally:
                body.clear()

    def stream(
        self,
        chunks: AsyncGenerator[bytes, None],
        encode_error: Callable[[RequestError], bytes],
        opened: OpenExchange | None = None,
    ) -> Response:
        """Return a response that sends the chunks as server-sent events.

        The status has been sent by the time that `chunks` can fail, so an error is sent as the last event, in
        the form that `encode_error` gives it. The exchange is marked as sent when the stream has ended.
        """

        async def send() -> AsyncIterator[bytes]:
            try:
                with store_outage_as_overload():
                    async with contextlib.aclosing(chunks):
                        async for chunk in chunks:
                            yield chunk
            except RequestError as error:
                yield encode_error(error)
            if opened:
                opened.is_sent = True

        headers = _exchange_headers(opened) if opened else None
        return EventSourceResponse(send(), headers=headers, ping=self.settings.keepalive_seconds, sep="\n")

    def waiting_notice(self, request: Request, turn: api.Execution) -> str:
        """Return a text that says what a turn waits for, and links to the turn in the console.

        Chat UIs show it as Markdown.
        """
        kinds = {str(each.WhichOneof("wait")) for each in turn.interrupts}
        kinds = kinds or {each.kind for each in turn.waiting_for}
        what = " and ".join(words for kind, words in _WAIT_DESCRIPTIONS.items() if kind in kinds)
        console = (self.settings.console_url or str(request.base_url)).rstrip("/")
        return (
            f"This turn waits for {what}. See it in the console: {console}/#/executions/{turn.execution_id}"
        )


def sse_event(data: object, event: str = "") -> bytes:
    name = b"event: %s\n" % event.encode() if event else b""
    return b"%sdata: %s\n\n" % (name, msgspec.json.encode(data))


async def respond_when_ready(
    request: Request, opened: OpenExchange, answer: Coroutine[Any, Any, Response]
) -> Response:
    """Wait for the response, and mark the exchange as sent.

    If the client disconnects first, this raises `ClientDisconnect`. The turn goes on in either case.
    """
    response = await unless_disconnected(request, answer)
    response.headers.update(_exchange_headers(opened))
    opened.is_sent = True
    return response


async def unless_disconnected(request: Request, work: Awaitable[T]) -> T:
    """Return the result of `work`, or cancel it and raise `ClientDisconnect` if the client leaves first.

    The request's body must have been read, so that the only message left to receive is the disconnect.
    """
    task, disconnect = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if disconnect.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()


def _exchange_headers(opened: OpenExchange) -> dict[str, str]:
    exchange = opened.exchange
    return id_headers(exchange.session_id, exchange.execution_id) | {"X-Request-ID": exchange.execution_id}
