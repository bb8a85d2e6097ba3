"""A model provider on loopback that answers from a script."""

import asyncio
import copy
import itertools
import json
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from agentengine_testing._chat_api import ChatApiReply
from agentengine_testing._hosted import Citation, Hosted
from agentengine_testing._requests import ProviderRequest, contains_text, describe_request, request_faults
from agentengine_testing._responses_api import ResponsesApiReply
from agentengine_testing._steps import Call, Event, Fail, Part, Pause, RawEvents, Reply

StepResult = str | Call | Hosted | Citation | Reply | Fail | RawEvents
Step = StepResult | Callable[[ProviderRequest], StepResult]
_PreparedStep = Reply | Fail | RawEvents


class ScriptedProvider:
    """A local HTTP server that answers the Responses and Chat Completions APIs from a script.

    The `agent_engine` fixture has one already. To use one by itself, start it in a `with` block, and give its
    `base_url` to an OpenAI client. Like OpenAI, it rejects a request whose tool calls and outputs do not
    match.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._serials = itertools.count(1)
        self._pauses: list[Pause] = []
        self._base_url: str | None = None
        self.reset()

    def __enter__(self) -> Self:
        # asyncio turns Nagle's algorithm off only on a socket that names its protocol.
        listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.bind(("127.0.0.1", 0))
        listener.listen(2048)
        self._base_url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=600,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._release_pauses()
        self._server.should_exit = True
        self._thread.join()

    @property
    def base_url(self) -> str:
        """The value for `OPENAI_BASE_URL`."""
        if self._base_url is None:
            raise RuntimeError("The provider has not started. Use `with ScriptedProvider() as provider:`.")
        return self._base_url

    @property
    def requests(self) -> list[ProviderRequest]:
        """Every request since the last `reset()`, including rejected ones, in order of arrival."""
        with self._lock:
            return list(self._requests)

    def script(self, *steps: Step, when: str | None = None) -> None:
        """Add one step for each request that is expected, in order.

        A step is a string, a `Call`, a `Reply`, a `Fail`, or a function that is given the `ProviderRequest`
        and returns one of those. With `when`, the steps answer only requests whose instructions or last user
        message contain that text, and they are used before the steps without `when`.
        """
        with self._lock:
            prepared = [step if callable(step) else self._prepare(step) for step in steps]
            self._queues.setdefault(when, deque()).extend(prepared)

    def faults(self) -> list[str]:
        """Return a message for each request that was invalid or had no step, and for steps left unused."""
        with self._lock:
            unused = [
                f"The script has {len(queue)} unused step{'s' * (len(queue) > 1)}"
                f"{'' if when is None else f' for when={when!r}'}, from {_describe_step(queue[0])} on. "
                "Answer any wait that is still open, or remove what the model is not asked for."
                for when, queue in self._queues.items()
                if queue
            ]
            return self._faults + unused

    def reset(self) -> None:
        """Forget the script and the requests, and release every pause."""
        with self._lock:
            self._release_pauses()
            self._queues: dict[
                str | None, deque[_PreparedStep | Callable[[ProviderRequest], StepResult]]
            ] = {}
            self._requests: list[ProviderRequest] = []
            self._faults: list[str] = []
            # For the id of each item that was sent with reasoning, the id of that reasoning item.
            self._reasoning_of: dict[str, str] = {}
            self._call_numbers = itertools.count(1)
            # For each type of hosted call, the id of the last one.
            self._last_call_ids: dict[str, str] = {}
            # The files that citations have put in containers, by the end of their path.
            self._files: dict[str, bytes] = {}

    def _release_pauses(self) -> None:
        with self._lock:
            while self._pauses:
                self._pauses.pop().release()

    def _prepare(self, answer: StepResult) -> _PreparedStep:
        """Turn a step into a `Reply`, `Fail` or `RawEvents`. A reply is copied, since its parts get ids."""
        if isinstance(answer, Fail):
            return answer
        if isinstance(answer, str | Call | Hosted | Citation):
            answer = Reply(answer)
        if not isinstance(answer, Reply | RawEvents):
            raise TypeError(f"{answer!r} is not a step. Give a string, Call, Reply, Fail or function.")
        with self._lock:
            self._pauses += [part for part in answer._parts if isinstance(part, Pause)]
            if isinstance(answer, Reply):
                answer = copy.copy(answer)
                answer._parts = tuple(map(self._prepare_part, answer._parts))
        return answer

    def _prepare_part(self, part: Part) -> Part:
        """Give a call its id, and a hosted output the id of its call. Store a cited file, to serve later."""
        if isinstance(part, Call) and part.id is None:
            return replace(part, id=f"call_{next(self._call_numbers)}")
        if isinstance(part, Citation) and part._data is not None:
            cited = part._annotation
            self._files[f"{cited.get('container_id')}/files/{cited['file_id']}/content"] = part._data
        if isinstance(part, Hosted) and part._item.get("call_id") is not None:
            kind, call_id = part._item["type"], part._item["call_id"]
            if not call_id and kind.endswith("_output"):
                call_id = self._last_call_ids.get(kind.removesuffix("_output"))
            call_id = self._last_call_ids[kind] = call_id or f"call_{next(self._call_numbers)}"
            part = copy.copy(part)
            part._item = part._item | {"call_id": call_id}
        return part

    def _take_step(self, request: ProviderRequest) -> _PreparedStep | Callable[[ProviderRequest], StepResult]:
        """Record the request, and take its step from the script. A fault gives a `Fail` in its place."""
        with self._lock:
            self._requests.append(request)
            if fault := next(request_faults(request.body, self._reasoning_of), None):
                return self._record_fault(fault)
            for when, queue in self._queues.items():
                if queue and when is not None and contains_text(request, when):
                    return queue.popleft()
            if unconditional := self._queues.get(None):
                return unconditional.popleft()
            number = len(self._requests)
            return self._record_fault(
                f"The script has no step left for request {number}: {describe_request(request)}. "
                "Add one with script()."
            )

    def _record_fault(self, message: str) -> Fail:
        with self._lock:
            self._faults.append(message)
        # The status is not 500, because the client would retry that and so use up the next step.
        return Fail(400, message)

    async def _choose_step(self, http: Request) -> _PreparedStep:
        if http.method != "POST" or not http.url.path.endswith(("/responses", "/chat/completions")):
            return Fail(404, "The scripted provider serves only POST /responses and /chat/completions.")
        try:
            path = http.url.path + (f"?{http.url.query}" if http.url.query else "")
            request = ProviderRequest(path, http.headers, await http.json(), http.scope["client"][1])
            step = self._take_step(request)
            # A step that is a function runs in a thread, because it may block.
            answer = self._prepare(await run_in_threadpool(step, request)) if callable(step) else step
            is_hosted = isinstance(answer, Reply) and any(isinstance(part, Hosted) for part in answer._parts)
            if is_hosted and not http.url.path.endswith("/responses"):
                return self._record_fault(
                    f"The step {_describe_step(answer)} has a hosted item, "
                    "which Chat Completions cannot carry. Give the agent a model of the Responses API."
                )
            return answer
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # `pytest.fail` raises one that is not an `Exception`.
            return self._record_fault(f"The scripted provider could not answer: {error!r}")

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        try:
            await http.body()
            file = self._files.get(http.url.path.partition("/containers/")[2])
            if http.method == "GET" and file is not None:
                await Response(file, media_type="application/octet-stream")(scope, receive, send)
                return
            step = await self._choose_step(http)
            if isinstance(step, Fail):
                await _error_response(step)(scope, receive, send)
            elif isinstance(step, RawEvents):
                await _stream(step._parts, receive, send)
            else:
                await self._send_reply(step, http, send)
        except ClientDisconnect:
            return

    async def _send_reply(self, reply: Reply, http: Request, send: Send) -> None:
        body = await http.json()
        encoding = ResponsesApiReply if http.url.path.endswith("/responses") else ChatApiReply
        encoded = encoding(reply, body, next(self._serials))
        if reply._reasoning is not None and encoding is ResponsesApiReply:
            reasoning, *others = encoded.body["output"]
            self._reasoning_of.update({item["id"]: reasoning["id"] for item in others})
        if body.get("stream"):
            await _stream(encoded.events, http.receive, send)
            return
        for part in reply._parts:
            if isinstance(part, Pause):
                await _wait_at_pause(part, http.receive)
        text = json.dumps(encoded.body)
        response = Response(text[: len(text) // 2] if reply._cut else text, media_type="application/json")
        await response(http.scope, http.receive, send)


def _describe_step(step: object) -> str:
    if isinstance(step, Reply):
        parts = [f"Call({part.name!r})" if isinstance(part, Call) else part for part in step._parts]
        return " ".join(map(str, parts))[:100].join("``")
    return f"`{getattr(step, '__name__', step)}`"


def _error_response(fail: Fail) -> Response:
    kind = "server_error" if fail.status >= 500 else "invalid_request_error"
    error = {"message": fail.message, "type": kind, "param": None, "code": fail.code}
    return JSONResponse({"error": error}, fail.status, fail.headers)


async def _stream(events: Iterable[Event], receive: Receive, send: Send) -> None:
    headers = [(b"content-type", b"text/event-stream; charset=utf-8")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for event in events:
        if isinstance(event, Pause):
            await _wait_at_pause(event, receive)
        else:
            await send({"type": "http.response.body", "body": _encode(event), "more_body": True})
    await send({"type": "http.response.body"})


def _encode(event: dict[str, Any] | str) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


async def _wait_at_pause(pause: Pause, receive: Receive) -> None:
    """Wait until the pause is released. Raise `ClientDisconnect` if the client leaves first."""
    pause._reached.set()
    # The future is shielded, because other responses may be waiting at the same pause.
    released: asyncio.Future[Any] = asyncio.shield(asyncio.wrap_future(pause._released))
    # The body has been read, so the only message left is the disconnection.
    disconnected: asyncio.Future[Any] = asyncio.ensure_future(receive())
    await asyncio.wait([released, disconnected], return_when=asyncio.FIRST_COMPLETED)
    released.cancel()
    if not disconnected.cancel():
        pause._abandoned.set()
        raise ClientDisconnect
