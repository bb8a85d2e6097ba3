"""What the requests of both OpenAI protocols share: their app, their user, and what is refused."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from starlette.requests import Request

from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.access.callers import Caller
from engine_svc.api import field_names
from engine_svc.api.http.requests import agreed, idempotency_key, session_ids
from engine_svc.api.protocols.openai_errors import refused
from engine_svc.api.protocols.replies import Front, converted
from engine_svc.operations.session_matching import ClientRequest


class Unsupported(NamedTuple):
    """A parameter that an app cannot honour."""

    reason: str
    # The values that ask for nothing, beside null, an empty string and an empty list.
    neutral: tuple[object, ...] = ()


APPS_TOOLS = "the app has its own tools, and runs them itself"
APPS_SETTINGS = "the app sets how its models are called"
APPS_FORMAT = "the app sets the form of its answer"

UNSUPPORTED = {
    "tools": Unsupported(APPS_TOOLS),
    "tool_choice": Unsupported(APPS_TOOLS, ("auto",)),
    "temperature": Unsupported(APPS_SETTINGS, (1,)),
    "top_p": Unsupported(APPS_SETTINGS, (1,)),
    "top_logprobs": Unsupported(APPS_SETTINGS, (0,)),
    "service_tier": Unsupported(APPS_SETTINGS, ("auto", "default")),
    "moderation": Unsupported("the engine's policies say what is moderated"),
}
# These change nothing in an answer that has none of the client's tools.
_WITHOUT_EFFECT = (
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "metadata",
    "store",
)


class _Common(msgspec.Struct):
    model: str
    user: str | None = None
    safety_identifier: str | None = None
    # Not one of OpenAI's: the fields of the app's run context.
    context: dict[str, Any] | None = None


def check_parameters(
    body: Mapping[str, Any], known: Collection[str], unsupported: Mapping[str, Unsupported]
) -> list[str]:
    """Refuses what cannot be honoured, and gives the warnings for the fields that are unknown."""
    unsupported = {**UNSUPPORTED, **unsupported}
    for name, (reason, neutral) in unsupported.items():
        if body.get(name) not in (None, "", [], *neutral):
            raise refused(name, reason)
    accepted = {*known, *unsupported, *_WITHOUT_EFFECT, *_Common.__struct_fields__}
    return field_names.warnings("field", body, accepted)


async def client_request(
    front: Front, request: Request, caller: Caller, body: Mapping[str, Any], given: ClientRequest
) -> ClientRequest:
    """`given`, with what both protocols say in the same way."""
    common, headers = converted(body, _Common), request.headers
    await check_model(front, common.model, caller)
    retries = headers.get("x-stainless-retry-count", "")
    return replace(
        given,
        app=common.model,
        user_id=common.user or common.safety_identifier or headers.get("x-openwebui-user-id", ""),
        context=common.context or {},
        session_id=agreed("X-Session-ID", *session_ids(headers)),
        idempotency_key=idempotency_key(headers),
        retry_count=int(retries[:6]) if retries.isdecimal() else None,
    )


async def check_model(front: Front, name: str, caller: Caller) -> None:
    usable = await front.operations.app_names(caller)
    if name not in usable:
        choices = f"Use an app's name: {', '.join(usable[:20])}." if usable else "This token has no app here."
        raise RequestError(
            RequestCode.NOT_FOUND,
            f"There is no model {name[:100]!r}. {choices}",
            param="model",
            code="model_not_found",
        )
