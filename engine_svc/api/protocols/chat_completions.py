"""`/v1/chat/completions`: a turn as one chat completion. The app's tool calls stay on the server."""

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
from engine_svc.api.errors import store_outage_as_overload
from engine_svc.api.http.io import json_response
from engine_svc.api.protocols import chat_messages, openai_errors, replies
from engine_svc.api.protocols.answer_text import answer_events
from engine_svc.api.protocols.openai_requests import (
    APPS_FORMAT,
    APPS_SETTINGS,
    APPS_TOOLS,
    Unsupported,
    check_parameters,
    client_request,
)
from engine_svc.api.protocols.replies import Front, sse
from engine_svc.operations.exchanges import OpenExchange, delivery_of
from engine_svc.operations.session_matching import ClientRequest
from engine_svc.operations.subscriptions import Events

_UNSUPPORTED = {
    "functions": Unsupported(APPS_TOOLS),
    "function_call": Unsupported(APPS_TOOLS, ("auto",)),
    "web_search_options": Unsupported(APPS_TOOLS),
    "n": Unsupported("a turn has one answer", (1,)),
    "response_format": Unsupported(APPS_FORMAT, ({"type": "text"},)),
    "modalities": Unsupported(APPS_FORMAT, (["text"],)),
    "audio": Unsupported(APPS_FORMAT),
    "stop": Unsupported(APPS_FORMAT),
    "frequency_penalty": Unsupported(APPS_SETTINGS, (0,)),
    "presence_penalty": Unsupported(APPS_SETTINGS, (0,)),
    "logprobs": Unsupported(APPS_SETTINGS, (False,)),
    "logit_bias": Unsupported(APPS_SETTINGS, ({},)),
    **dict.fromkeys(
        (
            "max_tokens",
            "max_completion_tokens",
            "prediction",
            "reasoning_effort",
            "seed",
            "verbosity",
        ),
        Unsupported(APPS_SETTINGS),
    ),
}
_NOT_RUN = "Your message was not passed on, because the turn before it is not over. Send it again afterwards."
_THEN = "When it has gone on, regenerate this answer or send your next message."


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Body(msgspec.Struct):
    messages: list[chat_messages.Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


def routes(front: Front) -> list[Route]:
    async def create(request: Request) -> Response:
        completion = await _begin(front, request)
        if completion.streams:
            return front.stream(completion.chunks(completion.events()), completion.opened)
        return await replies.whole(request, completion.opened, completion.whole())

    return [Route("/v1/chat/completions", create, methods=["POST"])]


async def _begin(front: Front, request: Request) -> "_Completion":
    caller = front.admit(request, "invoke")
    async with front.body(request) as given:
        warnings = check_parameters(given, _Body.__struct_fields__, _UNSUPPORTED)
        body = replies.converted(given, _Body)
        history, content = chat_messages.split(body.messages)
        asked = ClientRequest(
            "chat",
            "",
            content=content,
            history=history,
            tells_of_wait=True,
            while_connected=lambda wait: replies.unless_disconnected(request, wait),
        )
        asked = await client_request(front, request, caller, given, asked)
        opened = await front.operations.exchanges.begin(asked, caller)
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    return _Completion(front, request, caller, opened, bool(body.stream), with_usage, warnings)


@dataclass
class _Completion:
    front: Front
    request: Request
    caller: Caller
    opened: OpenExchange
    streams: bool
    with_usage: bool
    warnings: list[str]

    def events(self) -> Events:
        if self.opened.blocked_by:
            return self._only_the_end()
        events = self.front.operations.following.events(self.opened.begun)
        return answer_events(self.front.tokens.until_revoked(self.caller, events))

    async def whole(self) -> Response:
        turn = await self._result()
        text = self._notice(turn) or turn.response
        if failure := await self._finish(turn, text):
            return json_response(failure.body(), failure.status, failure.headers)
        message = {"role": "assistant", "content": text, "refusal": None, "annotations": _citations(turn, 0)}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return json_response(self._object("chat.completion", choices=[choice], usage=_usage(turn)))

    async def chunks(self, events: Events) -> AsyncGenerator[bytes, None]:
        yield self._chunk({"role": "assistant", "content": ""})
        try:
            with store_outage_as_overload():
                async with contextlib.aclosing(events):
                    async for chunk in self._chunks(events):
                        yield chunk
        except RequestError as error:
            yield sse(openai_errors.of_request(error).body())

    async def _chunks(self, events: Events) -> AsyncGenerator[bytes, None]:
        sent: list[str] = []
        message_id = ""
        async for event in events:
            match event.WhichOneof("kind"):
                case "text":
                    is_next = sent and event.text.message_id != message_id
                    message_id = event.text.message_id
                    sent.append("\n\n" * bool(is_next) + event.text.content)
                    yield self._chunk({"content": sent[-1]})
                case "reasoning" if not event.reasoning.source:
                    yield self._chunk({"reasoning_content": event.reasoning.content})
                case "reset":
                    await self.front.operations.exchanges.record_loss(self.opened)
                    yield sse(openai_errors.answer_restarted(self.opened.exchange.execution_id).body())
                    return
                case "done" | "error":
                    turn = event.done if event.HasField("done") else event.error.execution
                    if notice := self._notice(turn):
                        sent.append("\n\n" * bool(sent) + notice)
                        yield self._chunk({"content": sent[-1]})
                    yield await self._last_chunks(turn, "".join(sent))

    async def _last_chunks(self, turn: api.Execution, text: str) -> bytes:
        if failure := await self._finish(turn, text):
            return sse(failure.body())
        citations = _citations(turn, len(text) - len(turn.response))
        chunks = self._chunk({"annotations": citations} if citations else {}, "stop")
        if self.with_usage:
            chunks += sse(self._object("chat.completion.chunk", choices=[], usage=_usage(turn)))
        return chunks + b"data: [DONE]\n\n"

    async def _only_the_end(self) -> Events:
        yield api.Event(done=await self._result())

    async def _result(self) -> api.Execution:
        if self.opened.blocked_by:
            return self.opened.blocked_by
        return await self.front.operations.following.result(self.opened.begun, wait=True)

    def _notice(self, turn: api.Execution) -> str:
        if turn.status != api.EXECUTION_STATUS_SUSPENDED:
            return ""
        notice = self.front.waiting_notice(self.request, turn)
        return f"{_NOT_RUN}\n\n{notice}" if self.opened.blocked_by else f"{notice}\n\n{_THEN}"

    async def _finish(self, turn: api.Execution, text: str) -> openai_errors.OpenAIError | None:
        """Records the answer, and gives the error to send in its place if the turn failed."""
        waits = turn.status == api.EXECUTION_STATUS_SUSPENDED
        await self.front.operations.exchanges.record_answer(self.opened, text, delivery_of(turn, waits=waits))
        return None if waits or turn.status == api.EXECUTION_STATUS_COMPLETED else openai_errors.of_turn(turn)

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return sse(self._object("chat.completion.chunk", choices=[choice]))

    def _object(self, kind: str, **fields: object) -> dict[str, object]:
        """Only the first object that is sent has the warnings."""
        exchange, app = self.opened.exchange, self.opened.begun.execution.app
        head = {"id": f"chatcmpl-{exchange.id}", "object": kind, "created": exchange.created_at // 1_000_000}
        warnings, self.warnings = self.warnings, []
        return head | {"model": app, **fields} | ({"warnings": warnings} if warnings else {})


def _usage(turn: api.Execution) -> dict[str, object]:
    usage = turn.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _citations(turn: api.Execution, offset: int) -> list[dict[str, object]]:
    """The answer's citations of web pages. `offset` is where the answer begins in the client's text."""
    notes = (msgspec.json.decode(each.item_json) for each in turn.items if each.kind == "citation")
    return [
        {
            "type": "url_citation",
            "url_citation": {name: note.get(name, "") for name in ("url", "title")}
            | {name: note.get(name, 0) + offset for name in ("start_index", "end_index")},
        }
        for note in notes
        if note.get("type") == "url_citation"
    ]
