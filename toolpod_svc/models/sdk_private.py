"""All code for model calls that uses the private parts of `agents` and `openai`."""

import copy
import functools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

import httpx2
import msgspec
from agents import Model, ModelSettings, OpenAIResponsesModel
from agents.items import _output_item_to_input_item
from agents.models import _retry_runtime, openai_provider
from agents.models._retry_runtime import get_error_header, get_request_id, get_retry_after, get_status_code
from agents.models.chatcmpl_converter import Converter
from agents.models.chatcmpl_helpers import ChatCmplHelpers
from agents.models.chatcmpl_stream_handler import ChatCmplStreamHandler
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.models.openai_client_utils import is_official_openai_client
from agents.run_internal import prompt_cache_key
from agents.usage import _extract_raw_usage_snapshot
from openai import APIStatusError, AsyncOpenAI
from openai._base_client import AsyncHttpxClientWrapper, get_platform
from openai._models import FinalRequestOptions
from openai._streaming import ServerSentEvent, SSEDecoder

from agentengine._internal.input_deltas import ModelInput
from agentengine._internal.specs import ModelSpec

__all__ = ["get_error_header", "get_request_id", "get_retry_after", "get_status_code"]

# With any of these, a client does something of its own for each request.
_PER_REQUEST = (
    "_api_key_provider",
    "_workload_identity_auth",
    "_provider_runtime",
    "_on_retry",
    "_on_call_finished",
    "_idempotency_header",
    "custom_auth",
)


def client_of(model: object) -> AsyncOpenAI | None:
    client = getattr(model, "_client", None)
    return client if isinstance(client, AsyncOpenAI) else None


def causes(error: Exception) -> Iterator[Exception]:
    """Yield the error, and those that it was raised from."""
    return _retry_runtime.iter_error_chain(error, include_context=False)


def raw_usage(response: object) -> dict[str, Any] | None:
    """Return the usage in the provider's own form, which the SDK attaches to a stream's last response."""
    return _extract_raw_usage_snapshot(response)


def calls_openai_itself(model: Model) -> bool:
    client = client_of(model)
    return client is not None and is_official_openai_client(client)


def make_shared_http_client() -> None:
    """Make the SDK's shared HTTP client now, before threads can race to make it.

    The SDK makes it at first use with no lock, and a second one would look like the app's own.
    """
    openai_provider.shared_http_client()


def default_http_client(client: AsyncOpenAI) -> httpx2.AsyncClient | None:
    """Return the client's HTTP client, or None if the app gave it one of its own."""
    http = client._client
    return http if type(http) is AsyncHttpxClientWrapper or http is openai_provider._http_client else None


def plain_settings(client: AsyncOpenAI, http: httpx2.AsyncClient) -> object:
    """Return all that the client's requests depend on, or None if each must go through the client."""
    if type(client) is not AsyncOpenAI or any(getattr(client, name) is not None for name in _PER_REQUEST):
        return None
    if any(http.event_hooks.values()) or client.base_url.userinfo:
        return None
    added = dict(client._custom_headers), dict(client._custom_query)
    return client.api_key, client.base_url, client.organization, client.project, client.timeout, added


def has_proxy_for(http: httpx2.AsyncClient, url: httpx2.URL) -> bool:
    return http._transport_for_url(url) is not http._transport


def build_post(client: AsyncOpenAI, path: str, body: object, options: Any) -> httpx2.Request:
    return client._build_request(
        FinalRequestOptions.construct(method="post", url=path, json_data=body, **options)
    )


def status_error(client: AsyncOpenAI, response: httpx2.Response) -> APIStatusError:
    return client._make_status_error_from_response(response)


def for_one_post(
    client: AsyncOpenAI, http: httpx2.AsyncClient | None, on_request: Callable[[httpx2.Request], None]
) -> AsyncOpenAI:
    """Return a copy of the client that sends through `http`, if given, and calls `on_request`.

    The hook is needed because the request that an error carries has been stripped. `with_options` is avoided:
    it runs the constructor again, which is slow and which a subclass may not allow.
    """

    async def prepare_request(request: httpx2.Request) -> None:
        await client._prepare_request(request)
        on_request(request)

    # Each copy would otherwise look it up again, in a thread.
    client._platform = client._platform or get_platform()
    copied = copy.copy(client)
    vars(copied).update(_client=http or client._client, _prepare_request=prepare_request)
    return copied


class _Posted(BaseException):
    """Carries an intercepted post. It is not an `Exception`, which the SDK would log as a failed call."""


async def intercept_post(model: Model, call: Callable[[Model], AsyncIterator[Any]]) -> tuple[str, Any, Any]:
    """Return the path, body and options that `call` makes the model post. Nothing is sent."""

    async def post(path: str, *, body: Any, options: Any, **parsing: Any) -> NoReturn:
        raise _Posted(path, body, options)

    probe: Any = copy.copy(model)
    probe._client = copy.copy(probe._client)
    probe._client.post = post
    # These are cached, and bound to the original's `post`.
    for resource in ("responses", "chat"):
        vars(probe._client).pop(resource, None)
    try:
        await anext(call(probe))
    except _Posted as posted:
        return posted.args
    raise RuntimeError(f"{type(probe._client).__name__} answered without sending a request.")


def chat_messages(model: Any, items: list[Any]) -> list[Any]:
    """Return the input as the SDK's Chat Completions model sends it."""
    model._validate_official_openai_input_content_types(items)
    return Converter.items_to_messages(
        items,
        model=model.model,
        base_url=str(model._client.base_url),
        should_replay_reasoning_content=model.should_replay_reasoning_content,
        strict_feature_validation=model._strict_feature_validation,
    )


def responses_input(model: Any, input: ModelInput) -> object:
    """Return the input as the SDK's Responses model sends it. It is parsed only if it may need cleaning."""
    if b'"provider_data"' in input or FAKE_RESPONSES_ID.encode() in input:
        return model._remove_openai_responses_api_incompatible_fields(msgspec.json.decode(input.data))
    return msgspec.Raw(input.data)


def as_input_item(item: Any) -> dict[str, Any]:
    """Return an output item without the fields that the SDK does not send back."""
    return dict(_output_item_to_input_item(item))


def url_citations(annotations: object) -> list[dict[str, Any]]:
    """Convert the annotations of a Chat Completions chunk to the form of the Responses API."""
    return [
        each.model_dump(exclude_unset=True) for each in ChatCmplHelpers.convert_url_citations(annotations)
    ]


def without_unwanted_defaults(model: Model, settings: ModelSettings, spec: ModelSpec) -> ModelSettings:
    """Let the model leave out those of the SDK's default settings that do not suit this request."""
    if not spec.implicit_settings:
        return settings
    prompt: Any = spec.prompt
    return model._get_request_settings(
        settings, prompt=prompt, has_tools=bool(spec.tools), implicit_fields=set(spec.implicit_settings)
    )


def prompt_chooses_model(model: Model, prompt: Any) -> bool:
    """Whether the request names no model, so that the provider takes the hosted prompt's."""
    return isinstance(model, OpenAIResponsesModel) and model._prompt_owns_model(prompt)


def wants_prompt_cache_key(model: Model, settings: ModelSettings) -> bool:
    """Whether the Runner would add a cache key. It does on OpenAI's own endpoint, unless the app set one."""
    supported = prompt_cache_key._model_supports_default_prompt_cache_key(model)
    return supported and not prompt_cache_key._model_settings_has_prompt_cache_key(settings)


@contextmanager
def provider_retries_disabled() -> Iterator[None]:
    with (
        _retry_runtime.provider_managed_retries_disabled(True),
        _retry_runtime.websocket_pre_event_retries_disabled(True),
    ):
        yield


# Turns a stream of Chat Completions chunks into a stream of Responses events.
Convert = Callable[[Any], AsyncIterator[Any]]


@dataclass(frozen=True)
class StreamHooks:
    """Callbacks that observe the provider streams inside a model's own code."""

    # An OpenAI client has opened a stream.
    on_open: Callable[[], None]
    # That stream has sent `[DONE]`, which the client does not pass on.
    on_done: Callable[[], None]
    # Runs in place of the SDK's conversion, and is given that and the chunks.
    convert_chat: Callable[[Convert, Any], AsyncIterator[Any]]


_hooks: ContextVar[StreamHooks | None] = ContextVar("stream_hooks", default=None)


@contextmanager
def stream_hooks(hooks: StreamHooks) -> Iterator[None]:
    """Apply `hooks` to the streams that this block reads, however deep in a model its client is."""
    _patch_streams()
    token = _hooks.set(hooks)
    try:
        yield
    finally:
        _hooks.reset(token)


class _DecoderWithHooks(SSEDecoder):
    def __init__(self, hooks: StreamHooks) -> None:
        super().__init__()
        self._on_done = hooks.on_done
        hooks.on_open()

    def decode(self, line: str) -> ServerSentEvent | None:
        if line.startswith(("data: [DONE]", "data:[DONE]")):
            self._on_done()
        return super().decode(line)


@functools.cache
def _patch_streams() -> None:
    """Patch the two functions that run the hooks.

    Outside `stream_hooks`, as in a tool, they are unchanged.
    """
    make_decoder = AsyncOpenAI._make_sse_decoder
    handle_stream = vars(ChatCmplStreamHandler)["handle_stream"].__func__

    def make_decoder_with_hooks(client: AsyncOpenAI) -> object:
        hooks = _hooks.get()
        return _DecoderWithHooks(hooks) if hooks else make_decoder(client)

    def handle_stream_with_hooks(cls: type, response: Any, stream: Any, *args: Any, **kwargs: Any) -> object:
        def convert(chunks: Any) -> Any:
            return handle_stream(cls, response, chunks, *args, **kwargs)

        hooks = _hooks.get()
        return hooks.convert_chat(convert, stream) if hooks else convert(stream)

    AsyncOpenAI._make_sse_decoder = make_decoder_with_hooks  # type: ignore[method-assign, assignment]
    ChatCmplStreamHandler.handle_stream = classmethod(handle_stream_with_hooks)  # type: ignore[method-assign, assignment]
