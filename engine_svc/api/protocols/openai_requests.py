"""What requests for Chat Completions and Responses share: the app, the user, and unsupported parameters."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.requests import Request

from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.access.callers import Caller
from engine_svc.api import field_names
from engine_svc.api.http.request_specs import idempotency_key, session_ids, single_value
from engine_svc.api.protocols.context import AdapterContext
from engine_svc.api.protocols.openai_errors import unsupported_error
from engine_svc.operations.protocols.session_matching import ClientRequest
from engine_svc.validation import invalid

T = TypeVar("T")


class Unsupported(NamedTuple):
    """Why a parameter is rejected, and the values of it that are accepted all the same."""

    reason: str
    # The values that ask for nothing, and so are accepted. Null, an empty string and an empty list always
    # are.
    neutral: tuple[object, ...] = ()


APP_OWNS_TOOLS = "the app has its own tools, and runs them itself"
APP_OWNS_SETTINGS = "the app sets how its models are called"
APP_OWNS_FORMAT = "the app sets the form of its answer"

_UNSUPPORTED = {
    "tools": Unsupported(APP_OWNS_TOOLS),
    "tool_choice": Unsupported(APP_OWNS_TOOLS, ("auto",)),
    "temperature": Unsupported(APP_OWNS_SETTINGS, (1,)),
    "top_p": Unsupported(APP_OWNS_SETTINGS, (1,)),
    "top_logprobs": Unsupported(APP_OWNS_SETTINGS, (0,)),
    "service_tier": Unsupported(APP_OWNS_SETTINGS, ("auto", "default")),
    "moderation": Unsupported("the engine's policies say what is moderated"),
}
# These are accepted without a warning. They change nothing in an answer that uses none of the client's tools.
_IGNORED = (
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "metadata",
    "store",
)


class _CommonFields(msgspec.Struct):
    model: str
    user: str | None = None
    safety_identifier: str | None = None
    # This is an extension to OpenAI's protocols. It sets fields of the app's run context.
    context: dict[str, Any] | None = None


def convert_json(value: object, target_type: type[T], where: str = "The request") -> T:
    """Convert parsed JSON to a type, or reject the request. `where` is what the error calls the value."""
    try:
        return msgspec.convert(value, target_type)
    except msgspec.ValidationError as error:
        raise invalid(f"{where} cannot be read: {str(error)[:300]}. Correct that field.") from None


def check_parameters(
    body: Mapping[str, Any], known: Collection[str], unsupported: Mapping[str, Unsupported]
) -> list[str]:
    """Reject a request that uses an unsupported parameter, and return the warnings for its unknown fields.

    `known` and `unsupported` are the protocol's own, in addition to those that both protocols have.
    """
    unsupported = {**_UNSUPPORTED, **unsupported}
    for name, (reason, neutral) in unsupported.items():
        if body.get(name) not in (None, "", [], *neutral):
            raise unsupported_error(name, reason)
    accepted = {*known, *unsupported, *_IGNORED, *_CommonFields.__struct_fields__}
    return field_names.warnings("field", body, accepted)


async def with_common_fields(
    context: AdapterContext,
    request: Request,
    caller: Caller,
    body: Mapping[str, Any],
    client_request: ClientRequest,
) -> ClientRequest:
    """Return a copy of `client_request` with the fields that both protocols give in the same way."""
    common, headers = convert_json(body, _CommonFields), request.headers
    await check_model(context, common.model, caller)
    retries = headers.get("x-stainless-retry-count", "")
    return replace(
        client_request,
        app=common.model,
        user_id=common.user or common.safety_identifier or headers.get("x-openwebui-user-id", ""),
        context=common.context or {},
        session_id=single_value("X-Session-ID", *session_ids(headers)),
        idempotency_key=idempotency_key(headers),
        retry_count=int(retries[:6]) if retries.isdecimal() else None,
    )


async def check_model(context: AdapterContext, name: str, caller: Caller) -> None:
    """Raise `model_not_found` unless `name` is an app that the caller may use."""
    usable = await context.operations.app_names(caller)
    if name not in usable:
        choices = f"Use an app's name: {', '.join(usable[:20])}." if usable else "This token has no app here."
        raise RequestError(
            RequestCode.NOT_FOUND,
            f"There is no model {name[:100]!r}. {choices}",
            param="model",
            code="model_not_found",
        )
