"""The adapter for `/v1/chat/completions`.

A turn becomes one chat completion. The app's tool calls run on the server, and the client does not see them.
"""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentengine._internal.errors import RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.api.http.responses import json_response
from engine_svc.api.protocols import chat_messages, openai_errors
from engine_svc.api.protocols.answer_text import answer_events
from engine_svc.api.protocols.context import (
    AdapterContext,
    respond_when_ready,
    sse_event,
    unless_disconnected,
)
from engine_svc.api.protocols.openai_requests import (
    APP_OWNS_FORMAT,
    APP_OWNS_SETTINGS,
    APP_OWNS_TOOLS,
    Unsupported,
    check_parameters,
    convert_json,
    with_common_fields,
)
from engine_svc.operations.protocols.exchanges import OpenExchange, delivery_of
from engine_svc.operations.protocols.session_matching import ClientRequest
from engine_svc.operations.streaming.subscriptions import Events

_UNSUPPORTED = {
    "functions": Unsupported(APP_OWNS_TOOLS),
    "function_call": Unsupported(APP_OWNS_TOOLS, ("auto",)),
    "web_search_options": Unsupported(APP_OWNS_TOOLS),
    "n": Unsupported("a turn has one answer", (1,)),
    "response_format": Unsupported(APP_OWNS_FORMAT, ({"type": "text"},)),
    "modalities": Unsupported(APP_OWNS_FORMAT, (["text"],)),
    "audio": Unsupported(APP_OWNS_FORMAT),
    "stop": Unsupported(APP_OWNS_FORMAT),
    "frequency_penalty": Unsupported(APP_OWNS_SETTINGS, (0,)),
    "presence_penalty": Unsupported(APP_OWNS_SETTINGS, (0,)),
    "logprobs": Unsupported(APP_OWNS_SETTINGS, (False,)),
    "logit_bias": Unsupported(APP_OWNS_SETTINGS, ({},)),
    "verbosity": Unsupported(APP_OWNS_SETTINGS, ("medium",)),
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "prediction", "reasoning_effort", "seed"),
        Unsupported(APP_OWNS_SETTINGS),
    ),
}
_NOT_RUN = "Your message was not passed on, because the turn before it is not over. Send it again afterwards."
_HOW_TO_CONTINUE = "When it has gone on, regenerate this answer or send your next message."


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Body(msgspec.Struct):
    messages: list[chat_messages.Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


def chat_completion_routes(context: AdapterContext) -> list[Route]:
    async def create(request: Request) -> Response:
        completion = await _begin(context, request)
        if completion.is_streaming:
            return context.stream(completion.chunks(completion.events()), _encode_error, completion.opened)
        return await respond_when_ready(request, completion.opened, completion.response())

    return [Route("/v1/chat/completions", create, methods=["POST"])]


async def _begin(context: AdapterContext, request: Request) -> "_Completion":
    """Read the request, and start or join its turn."""
    caller = context.authorize(request, "invoke")
    async with context.read_body(request) as raw_body:
        warnings = check_parameters(raw_body, _Body.__struct_fields__, _UNSUPPORTED)
        body = convert_json(raw_body, _Body)
        history, content = chat_messages.split(body.messages)
        client_request = ClientRequest(
            "chat",
            "",
            content=content,
            history=history,
            reports_wait=True,
            while_connected=lambda wait: unless_disconnected(request, wait),
        )
        client_request = await with_common_fields(context, request, caller, raw_body, client_request)
        opened = await context.operations.exchanges.begin(client_request, caller)
    include_usage = bool(body.stream_options and body.stream_options.include_usage)
    return _Completion(context, request, caller, opened, bool(body.stream), include_usage, warnings)


@dataclass
class _Completion:
    """The answer to one request for a chat completion, as a single response or as a stream of chunks."""

    context: AdapterContext
    request: Request
    caller: Caller
    opened: OpenExchange
    is_streaming: bool
    include_usage: bool
    warnings: list[str]

    def events(self) -> Events:
        """Return the events to stream.

        If an earlier turn blocks the message, there is only a `done` event with the state of that turn.
        """
        if self.opened.blocked_by:
            return self._done_event_only()
        events = self.context.operations.subscription.events(self.opened.started)
        return answer_events(self.context.tokens.until_revoked(self.caller, events))

    async def response(self) -> Response:
        turn = await self._result()
        text = self._notice(turn) or turn.response
        if failure := await self._finish(turn, text):
            return json_response(failure.body(), failure.status, failure.headers)
        message = {"role": "assistant", "content": text, "refusal": None, "annotations": _citations(turn, 0)}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return json_response(self._object("chat.completion", choices=[choice], usage=_usage(turn)))

    async def chunks(self, events: Events) -> AsyncGenerator[bytes, None]:
        yield self._chunk({"role": "assistant", "content": ""})
        sent: list[str] = []
        message_id = ""
        async with contextlib.aclosing(events):
            async for event in events:
                match event.WhichOneof("kind"):
                    case "text":
                        starts_new_message = sent and event.text.message_id != message_id
                        message_id = event.text.message_id
                        sent.append("\n\n" * bool(starts_new_message) + event.text.content)
                        yield self._chunk({"content": sent[-1]})
                    case "reasoning" if not event.reasoning.source:
                        yield self._chunk({"reasoning_content": event.reasoning.content})
                    case "reset":
                        await self.context.operations.exchanges.record_loss(self.opened)
                        yield sse_event(
                            openai_errors.answer_restarted(self.opened.exchange.execution_id).body()
                        )
                        return
                    case "done" | "error":
                        turn = event.done if event.HasField("done") else event.error.execution
                        if notice := self._notice(turn):
                            sent.append("\n\n" * bool(sent) + notice)
                            yield self._chunk({"content": sent[-1]})
                        yield await self._last_chunks(turn, "".join(sent))

    async def _last_chunks(self, turn: api.Execution, text: str) -> bytes:
        if failure := await self._finish(turn, text):
            return sse_event(failure.body())
        citations = _citations(turn, len(text) - len(turn.response))
        chunks = self._chunk({"annotations": citations} if citations else {}, "stop")
        if self.include_usage:
            chunks += sse_event(self._object("chat.completion.chunk", choices=[], usage=_usage(turn)))
        return chunks + b"data: [DONE]\n\n"

    async def _done_event_only(self) -> Events:
        yield api.Event(done=await self._result())

    async def _result(self) -> api.Execution:
        if self.opened.blocked_by:
            return self.opened.blocked_by
        return await self.context.operations.subscription.result(self.opened.started, wait=True)

    def _notice(self, turn: api.Execution) -> str:
        """Return the text that tells the user what a suspended turn waits for, or "" for any other turn."""
        if turn.status != api.EXECUTION_STATUS_SUSPENDED:
            return ""
        notice = self.context.waiting_notice(self.request, turn)
        return f"{_NOT_RUN}\n\n{notice}" if self.opened.blocked_by else f"{notice}\n\n{_HOW_TO_CONTINUE}"

    async def _finish(self, turn: api.Execution, text: str) -> openai_errors.OpenAIError | None:
        """Record the answer. If the turn failed or was cancelled, return the error to send in its place."""
        waits = turn.status == api.EXECUTION_STATUS_SUSPENDED
        await self.context.operations.exchanges.record_answer(
            self.opened, text, delivery_of(turn, waits=waits)
        )
        return (
            None
            if waits or turn.status == api.EXECUTION_STATUS_COMPLETED
            else openai_errors.from_failed_turn(turn)
        )

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        usage = {"usage": None} if self.include_usage else {}
        return sse_event(self._object("chat.completion.chunk", choices=[choice], **usage))

    def _object(self, kind: str, **fields: object) -> dict[str, object]:
        """Return a completion or a chunk with these fields.

        Only the first one that is sent has the warnings.
        """
        exchange, app = self.opened.exchange, self.opened.started.execution.app
        head = {"id": f"chatcmpl-{exchange.id}", "object": kind, "created": exchange.created_at // 1_000_000}
        warnings, self.warnings = self.warnings, []
        return head | {"model": app, **fields} | ({"warnings": warnings} if warnings else {})


def _encode_error(error: RequestError) -> bytes:
    return sse_event(openai_errors.from_request_error(error).body())


def _usage(turn: api.Execution) -> dict[str, object]:
    usage = turn.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _citations(turn: api.Execution, offset: int) -> list[dict[str, object]]:
    """Return the answer's citations of web pages.

    `offset` is where the answer begins in the client's text.
    """
    annotations = (msgspec.json.decode(each.item_json) for each in turn.items if each.kind == "citation")
    return [
        {
            "type": "url_citation",
            "url_citation": {name: annotation.get(name, "") for name in ("url", "title")}
            | {name: annotation.get(name, 0) + offset for name in ("start_index", "end_index")},
        }
        for annotation in annotations
        if annotation.get("type") == "url_citation"
    ]
