"""What the adapters share on HTTP: admitting a request, and sending an answer whole or as a stream."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.json_values import Text
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller, Needs, Permission
from engine_svc.access.tokens import Tokens
from engine_svc.api.http.bodies import read_body
from engine_svc.api.http.io import id_headers
from engine_svc.api.http.requests import Reading
from engine_svc.operations import Operations
from engine_svc.operations.exchanges import OpenExchange
from engine_svc.operations.session_import import check_items_text
from engine_svc.telemetry import spans
from engine_svc.validation import invalid

T = TypeVar("T")


def _check_size(text: Text, settings: EngineSettings) -> None:
    check_items_text(text, settings, "The request")


_BODY = Reading(lambda given: given, body=dict[str, Any], check_size=_check_size)


def converted(value: object, shape: type[T], where: str = "The request") -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise invalid(f"{where} cannot be read: {str(error)[:300]}. Correct that field.") from None


@dataclass(frozen=True)
class Front:
    operations: Operations
    tokens: Tokens
    settings: EngineSettings

    def admit(self, request: Request, *any_of: Permission) -> Caller:
        caller = self.tokens.authenticate(request.headers.getlist("authorization"))
        caller.admit(Needs(any_of), f"{request.method} {request.scope['path'][:100]}")
        spans.note_caller(request.headers.items())
        return caller

    @contextlib.asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[dict[str, Any]]:
        """The body counts against the engine's memory within the block, so keep none of it afterwards."""
        with self.operations.intake.request() as hold:
            body, _ = await read_body(request, _BODY, hold, self.settings)
            assert isinstance(body, dict)
            try:
                yield body
            finally:
                body.clear()

    def stream(self, chunks: AsyncGenerator[bytes, None], opened: OpenExchange | None = None) -> Response:
        async def sending() -> AsyncIterator[bytes]:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
            if opened:
                opened.is_sent = True

        headers = _headers(opened) if opened else None
        return EventSourceResponse(sending(), headers=headers, ping=self.settings.keepalive_seconds, sep="\n")

    def waiting_notice(self, request: Request, turn: api.Execution) -> str:
        """Says what a turn waits for, and where a person can see it. It is Markdown, as chat UIs show."""
        kinds = {str(each.WhichOneof("wait")) for each in turn.interrupts}
        kinds = kinds or {each.kind for each in turn.waiting_for}
        what = " and ".join(words for kind, words in _WAITS.items() if kind in kinds)
        console = (self.settings.console_url or str(request.base_url)).rstrip("/")
        return (
            f"This turn waits for {what}. See it in the console: {console}/#/executions/{turn.execution_id}"
        )


_WAITS = {
    "tool_call": "an approval",
    "guardrail_review": "a review",
    "question": "the answer to a question",
    "timer": "a timer",
    "signal": "a signal",
}


def sse(data: object, event: str = "") -> bytes:
    name = b"event: %s\n" % event.encode() if event else b""
    return b"%sdata: %s\n\n" % (name, msgspec.json.encode(data))


async def whole(request: Request, opened: OpenExchange, answer: Coroutine[Any, Any, Response]) -> Response:
    """Waits for the answer, unless the client goes away first. The turn goes on in either case."""
    response = await unless_disconnected(request, answer)
    response.headers.update(_headers(opened))
    opened.is_sent = True
    return response


async def unless_disconnected(request: Request, work: Awaitable[T]) -> T:
    """For a request whose body has been read, so that all there is left to receive is its end."""
    working, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
        if gone.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        gone.cancel()


def _headers(opened: OpenExchange) -> dict[str, str]:
    exchange = opened.exchange
    return id_headers(exchange.session_id, exchange.execution_id) | {"X-Request-ID": exchange.execution_id}
