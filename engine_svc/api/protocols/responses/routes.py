"""The routes of `/v1/responses`, which create, retrieve and cancel responses."""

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
from engine_svc.access.callers import READ_PERMISSIONS, Caller
from engine_svc.api.http.parsing import read_query
from engine_svc.api.http.responses import json_response
from engine_svc.api.protocols import openai_errors
from engine_svc.api.protocols.answer_text import answer_events
from engine_svc.api.protocols.context import (
    AdapterContext,
    respond_when_ready,
    sse_event,
)
from engine_svc.api.protocols.openai_errors import unsupported_error
from engine_svc.api.protocols.openai_requests import (
    APP_OWNS_FORMAT,
    APP_OWNS_SETTINGS,
    Unsupported,
    check_parameters,
    convert_json,
    with_common_fields,
)
from engine_svc.api.protocols.responses import ids, inputs
from engine_svc.api.protocols.responses.numbering import Numbering, position_of
from engine_svc.api.protocols.responses.output import Json
from engine_svc.api.protocols.responses.view import (
    ResponseOptions,
    ResponseStream,
    ResponseView,
    error_event,
    events_after,
    options_of,
)
from engine_svc.operations.protocols.exchange_parts import ExchangePart
from engine_svc.operations.protocols.exchanges import OpenExchange, delivery_of
from engine_svc.operations.protocols.session_matching import ClientRequest
from engine_svc.store.exchanges import DeliveryState, Exchange
from engine_svc.store.records import digest
from engine_svc.validation import invalid

_APP_OWNS_CONVERSATION = "the app sets how much of its conversation a model is given"
_UNSUPPORTED = {
    "conversation": Unsupported("previous_response_id or X-Session-ID names the conversation"),
    "prompt": Unsupported("the app has its own instructions"),
    "truncation": Unsupported(_APP_OWNS_CONVERSATION, ("disabled",)),
    "context_management": Unsupported(_APP_OWNS_CONVERSATION),
    "text.format": Unsupported(APP_OWNS_FORMAT, ({"type": "text"},)),
    "text.verbosity": Unsupported(APP_OWNS_SETTINGS, ("medium",)),
    "reasoning.summary": Unsupported(APP_OWNS_SETTINGS, ("auto",)),
    "reasoning.context": Unsupported(APP_OWNS_SETTINGS, ("auto",)),
    "background_options": Unsupported("the engine's settings say how a turn runs"),
    "storage_routing": Unsupported("the engine has one store"),
    "image": Unsupported(APP_OWNS_SETTINGS, ({"context_compression": "auto"},)),
    **dict.fromkeys(
        ("max_output_tokens", "max_tool_calls", "access_programs", "reasoning.effort", "reasoning.mode"),
        Unsupported(APP_OWNS_SETTINGS),
    ),
}
_NESTED_PARAMETERS = ("text", "reasoning")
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


def response_routes(context: AdapterContext) -> list[Route]:
    async def create(request: Request) -> Response:
        caller = context.authorize(request, "invoke")
        async with context.read_body(request) as raw_body:
            body, warnings = _parse_body(raw_body)
            opened = await _begin(context, request, caller, raw_body, body)
        is_streaming, background = body.stream, body.background
        del body
        part = await context.operations.exchange_parts.of(opened.exchange, opened.started)
        reply = _Reply(context, request, caller, part, opened, warnings)
        if is_streaming:
            return _stream_response(context, reply.stream(Numbering()), opened)
        return await respond_when_ready(
            request, opened, reply.background_response() if background else reply.final_response()
        )

    async def retrieve(request: Request) -> Response:
        reply = await _reply_for_id(context, request, context.authorize(request, *READ_PERMISSIONS))
        query = read_query(request, _Query)
        assert isinstance(query, _Query)
        if not query.stream:
            return json_response(await reply.snapshot())
        if query.starting_after is None or query.starting_after < 0:
            # The `stream` helper of openai asks for all events, and itself drops those up to its number.
            return _stream_response(context, reply.stream(Numbering(by_character=True)))
        stream = reply.stream(Numbering(cut_at=position_of(query.starting_after)))
        replaced = openai_errors.answer_restarted(reply.part.exchange.execution_id)._replace(
            message=_REPLACED
        )
        return _stream_response(context, events_after(stream, query.starting_after, replaced))

    async def cancel(request: Request) -> Response:
        reply = await _reply_for_id(context, request, context.authorize(request, "invoke"))
        # Once a response's approvals have been answered, the turn belongs to the next response, and is not
        # cancelled through this one.
        if not reply.part.ending:
            cancellation = api.CancelExecutionRequest(execution_id=reply.part.exchange.execution_id)
            await context.operations.execution_control.cancel(cancellation, reply.caller)
        return json_response(await reply.snapshot())

    async def delete(request: Request) -> Response:
        context.authorize(request, "invoke")
        advice = "Delete its session, with DELETE /api/v1/sessions/{session_id}."
        raise invalid(f"A response cannot be deleted by itself, since later turns build on it. {advice}")

    async def input_items(request: Request) -> Response:
        context.authorize(request, *READ_PERMISSIONS)
        advice = "Read its conversation, with GET /api/v1/sessions/{session_id}/messages."
        raise invalid(f"A response's input_items cannot be listed. {advice}")

    return [
        Route("/v1/responses", create, methods=["POST"]),
        Route("/v1/responses/{id}", retrieve),
        Route("/v1/responses/{id}", delete, methods=["DELETE"]),
        Route("/v1/responses/{id}/cancel", cancel, methods=["POST"]),
        Route("/v1/responses/{id}/input_items", input_items),
    ]


def _parse_body(raw_body: dict[str, Any]) -> tuple[_Body, list[str]]:
    """Return the typed body and its warnings. An unsupported parameter raises `RequestError`."""
    groups = {name: raw_body[name] for name in _NESTED_PARAMETERS if isinstance(raw_body.get(name), dict)}
    inner = {f"{group}.{name}": value for group, fields in groups.items() for name, value in fields.items()}
    warnings = check_parameters(raw_body | inner, _Body.__struct_fields__, _UNSUPPORTED)
    body = convert_json(raw_body, _Body)
    if _LOGPROBS in (body.include or ()):
        raise unsupported_error(f"include: {_LOGPROBS}", APP_OWNS_SETTINGS)
    return body, warnings


async def _begin(
    context: AdapterContext, request: Request, caller: Caller, raw_body: Json, body: _Body
) -> OpenExchange:
    """Start, resume or join the request's turn, in the conversation of any response that it follows."""
    parsed = inputs.parse_input(body.input, body.instructions, body.previous_response_id)
    client_request = ClientRequest(
        "responses", "", content=parsed.content, answers=parsed.answers, history=parsed.history
    )
    client_request = await with_common_fields(context, request, caller, raw_body, client_request)
    instructions, previous = digest(msgspec.json.encode(parsed.instructions)), None
    try:
        previous = (
            await _find_exchange(context, parsed.previous, client_request.user_id, caller)
            if parsed.previous
            else None
        )
    except RequestError as error:
        if error.code == RequestCode.NOT_FOUND and body.previous_response_id:
            # OpenAI's code tells a client to send the whole conversation instead.
            raise RequestError(
                error.code, str(error), param="previous_response_id", code="previous_response_not_found"
            ) from None
        # A client that sends the whole conversation can go on after the engine has removed its copy.
        if error.code != RequestCode.NOT_FOUND or not parsed.has_full_history:
            raise
    if previous:
        if parsed.instructions and instructions != options_of(previous).instructions:
            name = "instructions" if body.instructions else "A system or developer message"
            raise unsupported_error(name, "this conversation began with other instructions, or with none")
        instructions = options_of(previous).instructions
    options = ResponseOptions(
        instructions,
        body.previous_response_id,
        bool(body.background),
        body.metadata or {},
        parsed.approval_ids,
    )
    client_request = replace(
        client_request,
        previous=previous.id if previous else "",
        import_error=parsed.import_error,
        options=options,
    )
    opened = await context.operations.exchanges.begin(client_request, caller)
    stored = options_of(opened.exchange)
    # This client holds only a part of the conversation, so the history of a later request must not be matched
    # with it.
    if stored.previous_response_id or stored.background or stored.approval_ids:
        opened.history = opened.exchange.id
    return opened


async def _find_exchange(context: AdapterContext, exchange_id: str, user_id: str, caller: Caller) -> Exchange:
    """Return a response's exchange. The exchange of another protocol counts as not found."""
    exchange = await context.operations.exchange_parts.authorized_exchange(exchange_id, user_id, caller)
    if not options_of(exchange).instructions:
        raise RequestError(
            RequestCode.NOT_FOUND, f"{exchange_id} is the id of another protocol's answer. Give a response's."
        )
    return exchange


async def _reply_for_id(context: AdapterContext, request: Request, caller: Caller) -> "_Reply":
    """Return the reply for the response whose id is in the request's path."""
    exchange = await _find_exchange(context, ids.exchange_id_of(request.path_params["id"]), "", caller)
    return _Reply(context, request, caller, await context.operations.exchange_parts.of(exchange))


def _stream_response(
    context: AdapterContext, stream: ResponseStream, opened: OpenExchange | None = None
) -> Response:
    """Return a response that sends the events. If they fail, the error gets the next sequence number."""
    number = -1

    async def chunks() -> AsyncGenerator[bytes, None]:
        nonlocal number
        async with contextlib.aclosing(stream):
            async for event in stream:
                number = event["sequence_number"]
                yield sse_event(event, event["type"])
                await pace()

    def encode_error(error: RequestError) -> bytes:
        return sse_event(error_event(openai_errors.from_request_error(error), number + 1), "error")

    return context.stream(chunks(), encode_error, opened)


@dataclass
class _Reply:
    """Answers one HTTP request about a response: as a stream, as the final object, or as it stands."""

    context: AdapterContext
    request: Request
    caller: Caller
    part: ExchangePart
    # This is set if the request creates the response, or repeats the request that did.
    opened: OpenExchange | None = None
    warnings: list[str] = field(default_factory=list)

    def stream(self, numbering: Numbering) -> ResponseStream:
        return self._with_loss_recorded(self._read(self._view(numbering), wait=True))

    async def background_response(self) -> Response:
        """Answer at once: as queued if this request started the turn, or else as the turn stands."""
        await self._record_answer("", "answer")
        if self.part.started.executor:
            return json_response(self._view(Numbering()).response("queued"))
        return json_response(await replace(self, opened=None).snapshot())

    async def final_response(self) -> Response:
        """Wait until the turn ends or suspends, and return the response or the error."""
        view, response = await self._read_all(wait=True)
        if view.turn and response["status"] in ("failed", "cancelled"):
            failure = openai_errors.from_failed_turn(view.turn)
            return json_response(failure.body(), failure.status, failure.headers)
        return json_response(response)

    async def snapshot(self) -> Json:
        """Return the response as it stands, without waiting for the turn."""
        return (await self._read_all(wait=False))[1]

    async def _read_all(self, *, wait: bool) -> tuple[ResponseView, Json]:
        """Read all of the events, and return the view and the response in the last event.

        Nothing has been sent to the client yet, so if a model call restarts, this reads the turn again.
        """
        while True:
            view = self._view(Numbering())
            async for event in self._read(view, wait=wait):
                last = event
            if view.turn:
                return view, last["response"]

    def _view(self, numbering: Numbering) -> ResponseView:
        notice = functools.partial(self.context.waiting_notice, self.request)
        return ResponseView(self.part, notice, numbering, self.warnings)

    def _read(self, view: ResponseView, *, wait: bool) -> ResponseStream:
        background = options_of(self.part.exchange).background
        events = self.context.operations.exchange_parts.events(self.part, wait=wait, until_asked=background)
        return self._with_answer_recorded(
            view, view.stream(answer_events(self.context.tokens.until_revoked(self.caller, events)))
        )

    async def _with_answer_recorded(self, view: ResponseView, stream: ResponseStream) -> ResponseStream:
        """Yield the events, and record the answer before the last one is sent."""
        async with contextlib.aclosing(stream):
            async for event in stream:
                if view.turn:
                    await self._record_answer(view.text, delivery_of(view.turn, waits=view.waits))
                yield event

    async def _with_loss_recorded(self, stream: ResponseStream) -> ResponseStream:
        """Yield the events, and record the answer as lost before an error is sent."""
        async with contextlib.aclosing(stream):
            async for event in stream:
                if self.opened and event["type"] == "error":
                    await self.context.operations.exchanges.record_loss(self.opened)
                yield event

    async def _record_answer(self, text: str, kind: DeliveryState) -> None:
        if self.opened:
            await self.context.operations.exchanges.record_answer(self.opened, text, kind)
