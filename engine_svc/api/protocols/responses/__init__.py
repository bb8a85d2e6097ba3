"""`/v1/responses`: creates, retrieves and cancels responses. Each is an exchange."""

import contextlib
import functools
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.service.lag import pace
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import TO_READ, Caller
from engine_svc.api.errors import store_outage_as_overload
from engine_svc.api.http.io import json_response, read_query
from engine_svc.api.protocols import openai_errors, replies
from engine_svc.api.protocols.answer_text import answer_events
from engine_svc.api.protocols.openai_errors import refused
from engine_svc.api.protocols.openai_requests import (
    APPS_FORMAT,
    APPS_SETTINGS,
    Unsupported,
    check_parameters,
    client_request,
)
from engine_svc.api.protocols.replies import Front, sse
from engine_svc.api.protocols.responses import ids, inputs
from engine_svc.api.protocols.responses.numbering import Numbering, position_of
from engine_svc.api.protocols.responses.output import Json
from engine_svc.api.protocols.responses.view import (
    Options,
    ResponseView,
    Stream,
    error_event,
    options_of,
    resumed,
)
from engine_svc.operations.exchange_parts import ExchangePart
from engine_svc.operations.exchanges import OpenExchange, delivery_of
from engine_svc.operations.session_matching import ClientRequest
from engine_svc.store.exchanges import Delivery, Exchange
from engine_svc.store.records import digest
from engine_svc.validation import invalid

_APPS_CONVERSATION = "the app sets how much of its conversation a model is given"
_UNSUPPORTED = {
    "conversation": Unsupported("previous_response_id or X-Session-ID names the conversation"),
    "prompt": Unsupported("the app has its own instructions"),
    "truncation": Unsupported(_APPS_CONVERSATION, ("disabled",)),
    "context_management": Unsupported(_APPS_CONVERSATION),
    "text.format": Unsupported(APPS_FORMAT, ({"type": "text"},)),
    "text.verbosity": Unsupported(APPS_SETTINGS, ("medium",)),
    "reasoning.summary": Unsupported(APPS_SETTINGS, ("auto",)),
    "background_options": Unsupported("the engine's settings say how a turn runs"),
    "storage_routing": Unsupported("the engine has one store"),
    **dict.fromkeys(
        ("max_output_tokens", "max_tool_calls", "image", "access_programs"), Unsupported(APPS_SETTINGS)
    ),
    **dict.fromkeys(("reasoning.effort", "reasoning.mode", "reasoning.context"), Unsupported(APPS_SETTINGS)),
}
_GROUPS = ("text", "reasoning")
_LOGPROBS = "message.output_text.logprobs"
_REPLACED = (
    "The output has changed since that event, or the number is none of this response's. "
    "Retrieve the response again without starting_after."
)

_Key = Annotated[str, msgspec.Meta(max_length=64)]
_Value = Annotated[str, msgspec.Meta(max_length=512)]


class _Body(msgspec.Struct):
    input: str | list[dict[str, Any]]
    instructions: str | None = None
    previous_response_id: str | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    background: bool | None = None
    metadata: Annotated[dict[_Key, _Value], msgspec.Meta(max_length=16)] | None = None
    include: list[str] | None = None
    text: dict[str, Any] | None = None
    reasoning: dict[str, Any] | None = None


class _Query(msgspec.Struct):
    stream: bool = False
    starting_after: Annotated[int, msgspec.Meta(ge=-1)] | None = None


def routes(front: Front) -> list[Route]:
    async def create(request: Request) -> Response:
        caller = front.admit(request, "invoke")
        async with front.body(request) as given:
            body, warnings = _checked(given)
            opened = await _begin(front, request, caller, given, body)
        streams, background = body.stream, body.background
        del body
        part = await front.operations.exchange_parts.of(opened.exchange, opened.begun)
        reply = _Reply(front, request, caller, part, opened, warnings)
        if streams:
            return front.stream(_chunks(reply.stream(Numbering())), opened)
        return await replies.whole(request, opened, reply.started() if background else reply.finished())

    async def retrieve(request: Request) -> Response:
        reply = await _named(front, request, front.admit(request, *TO_READ))
        query = read_query(request, _Query)
        assert isinstance(query, _Query)
        if not query.stream:
            return json_response(await reply.so_far())
        if query.starting_after is None or query.starting_after < 0:
            # The `stream` helper of openai asks for all events, and itself drops those up to its number.
            return front.stream(_chunks(reply.stream(Numbering(by_character=True))))
        stream = reply.stream(Numbering(cut_at=position_of(query.starting_after)))
        replaced = openai_errors.answer_restarted(reply.part.exchange.execution_id)._replace(
            message=_REPLACED
        )
        return front.stream(_chunks(resumed(stream, query.starting_after, replaced)))

    async def cancel(request: Request) -> Response:
        reply = await _named(front, request, front.admit(request, "invoke"))
        # Once its approvals have been answered, the turn is the next response's.
        if not reply.part.ending:
            turn = api.CancelExecutionRequest(execution_id=reply.part.exchange.execution_id)
            await front.operations.steering.cancel(turn, reply.caller)
        return json_response(await reply.so_far())

    async def delete(request: Request) -> Response:
        front.admit(request, "invoke")
        advice = "Delete its session, with DELETE /api/v1/sessions/{session_id}."
        raise invalid(f"A response cannot be deleted by itself, since later turns build on it. {advice}")

    async def input_items(request: Request) -> Response:
        front.admit(request, *TO_READ)
        advice = "Read its conversation, with GET /api/v1/sessions/{session_id}/messages."
        raise invalid(f"A response's input_items cannot be listed. {advice}")

    return [
        Route("/v1/responses", create, methods=["POST"]),
        Route("/v1/responses/{id}", retrieve),
        Route("/v1/responses/{id}", delete, methods=["DELETE"]),
        Route("/v1/responses/{id}/cancel", cancel, methods=["POST"]),
        Route("/v1/responses/{id}/input_items", input_items),
    ]


def _checked(given: dict[str, Any]) -> tuple[_Body, list[str]]:
    """The body, and the warnings for it. Raises `RequestError` for what an app cannot honour."""
    groups = {name: given[name] for name in _GROUPS if isinstance(given.get(name), dict)}
    inner = {f"{group}.{name}": value for group, fields in groups.items() for name, value in fields.items()}
    warnings = check_parameters(given | inner, _Body.__struct_fields__, _UNSUPPORTED)
    body = replies.converted(given, _Body)
    if _LOGPROBS in (body.include or ()):
        raise refused(f"include: {_LOGPROBS}", APPS_SETTINGS)
    return body, warnings


async def _begin(front: Front, request: Request, caller: Caller, given: Json, body: _Body) -> OpenExchange:
    read = inputs.read(body.input, body.instructions, body.previous_response_id)
    asked = ClientRequest("responses", "", content=read.content, answers=read.answers, history=read.history)
    asked = await client_request(front, request, caller, given, asked)
    instructions, previous = digest(msgspec.json.encode(read.instructions)), None
    try:
        previous = await _exchange(front, read.previous, asked.user_id, caller) if read.previous else None
    except RequestError as error:
        # A client that sends the whole conversation can go on after the engine has removed its copy.
        if error.code != RequestCode.NOT_FOUND or not read.is_whole:
            raise
    if previous:
        if read.instructions and instructions != options_of(previous).instructions:
            name = "instructions" if body.instructions else "A system or developer message"
            raise refused(name, "this conversation began with other instructions, or with none")
        instructions = options_of(previous).instructions
    options = Options(
        instructions, body.previous_response_id, bool(body.background), body.metadata or {}, read.approval_ids
    )
    asked = replace(
        asked, previous=previous.id if previous else "", import_error=read.import_error, options=options
    )
    opened = await front.operations.exchanges.begin(asked, caller)
    stored = options_of(opened.exchange)
    # Its client holds only a part of the conversation, which no other history may be taken for.
    if stored.previous_response_id or stored.background or stored.approval_ids:
        opened.history = opened.exchange.id
    return opened


async def _exchange(front: Front, exchange_id: str, user_id: str, caller: Caller) -> Exchange:
    exchange = await front.operations.exchange_parts.exchange(exchange_id, user_id, caller)
    if not options_of(exchange).instructions:
        raise RequestError(
            RequestCode.NOT_FOUND, f"{exchange_id} is the id of another protocol's answer. Give a response's."
        )
    return exchange


async def _named(front: Front, request: Request, caller: Caller) -> "_Reply":
    exchange = await _exchange(front, ids.exchange_of(request.path_params["id"]), "", caller)
    return _Reply(front, request, caller, await front.operations.exchange_parts.of(exchange))


async def _chunks(stream: Stream) -> AsyncGenerator[bytes, None]:
    number = -1
    try:
        with store_outage_as_overload():
            async with contextlib.aclosing(stream):
                async for event in stream:
                    number = event["sequence_number"]
                    yield sse(event, event["type"])
                    await pace()
    except RequestError as error:
        yield sse(error_event(openai_errors.of_request(error), number + 1), "error")


@dataclass
class _Reply:
    """The answer to one HTTP request for a response."""

    front: Front
    request: Request
    caller: Caller
    part: ExchangePart
    # Set if the request creates the response, or repeats the one that did.
    opened: OpenExchange | None = None
    warnings: list[str] = field(default_factory=list)

    def stream(self, numbering: Numbering) -> Stream:
        return self._noting_loss(self._read(self._view(numbering), wait=True))

    async def started(self) -> Response:
        await self._record("", "answer")
        if self.part.begun.run:
            return json_response(self._view(Numbering()).response("queued"))
        return json_response(await replace(self, opened=None).so_far())

    async def finished(self) -> Response:
        view, response = await self._whole(wait=True)
        if view.turn and response["status"] in ("failed", "cancelled"):
            failure = openai_errors.of_turn(view.turn)
            return json_response(failure.body(), failure.status, failure.headers)
        return json_response(response)

    async def so_far(self) -> Json:
        return (await self._whole(wait=False))[1]

    async def _whole(self, *, wait: bool) -> tuple[ResponseView, Json]:
        """Nothing has been sent, so if a model call starts over, this just reads the turn again."""
        while True:
            view = self._view(Numbering())
            async for event in self._read(view, wait=wait):
                last = event
            if view.turn:
                return view, last["response"]

    def _view(self, numbering: Numbering) -> ResponseView:
        notice = functools.partial(self.front.waiting_notice, self.request)
        return ResponseView(self.part, notice, numbering, self.warnings)

    def _read(self, view: ResponseView, *, wait: bool) -> Stream:
        background = options_of(self.part.exchange).background
        events = self.front.operations.exchange_parts.events(self.part, wait=wait, until_asked=background)
        return self._recording(
            view, view.stream(answer_events(self.front.tokens.until_revoked(self.caller, events)))
        )

    async def _recording(self, view: ResponseView, stream: Stream) -> Stream:
        async with contextlib.aclosing(stream):
            async for event in stream:
                if view.turn:
                    await self._record(view.text, delivery_of(view.turn, waits=view.waits))
                yield event

    async def _noting_loss(self, stream: Stream) -> Stream:
        async with contextlib.aclosing(stream):
            async for event in stream:
                if self.opened and event["type"] == "error":
                    await self.front.operations.exchanges.record_loss(self.opened)
                yield event

    async def _record(self, text: str, kind: Delivery) -> None:
        if self.opened:
            await self.front.operations.exchanges.record_answer(self.opened, text, kind)
