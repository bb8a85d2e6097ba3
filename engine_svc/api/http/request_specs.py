"""The parameters that each HTTP route takes, and how they become its operation's request."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor, MethodDescriptor
from msgspec import UNSET, Meta, Struct, defstruct
from msgspec.structs import asdict
from starlette.datastructures import Headers

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.executions import ID_PATTERN, ON_BUSY, SIGNAL_NAME_PATTERN, ExecutionStatus
from agentengine._internal.http_api.answers import APPROVAL_SCHEMA, REVIEW_SCHEMA, question_schema
from agentengine._internal.json_values import Text
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.webhook_service_pb2 import ListWebhookDeliveriesRequest
from engine_svc.api.field_names import with_snake_case
from engine_svc.operations import paging, views
from engine_svc.operations.control import answers, content
from engine_svc.operations.control.execution_control import AnswerRequest
from engine_svc.operations.control.invoke import Invocation
from engine_svc.operations.control.retry import RetryRequest
from engine_svc.operations.control.signals import SignalRequest
from engine_svc.operations.conversations.session_import import ImportRequest
from engine_svc.validation import LABEL_PATTERN, check_id, check_least_size, invalid


def _string(description: str, **schema: object) -> Any:
    """Return the type of a string parameter.

    `schema` only documents the parameter in OpenAPI. The operation checks it, because it can give a better
    error message.
    """
    return Annotated[str, Meta(description=description, extra_json_schema=schema)]


_ID = f"^({ID_PATTERN})?$"
_LABEL = f"^{LABEL_PATTERN}$"
_ANSWER_SCHEMA = {"anyOf": [APPROVAL_SCHEMA, REVIEW_SCHEMA, question_schema({})]}
_PART_SCHEMA = {
    "anyOf": [
        {
            "type": "object",
            "properties": {
                "type": {"const": kind},
                **{name: {"type": ["string", "null"]} for name in sources + others},
            },
            "required": ["type"],
            "description": f"Give {' or '.join(sources)}.",
        }
        for kind, (sources, others) in content.FIELDS.items()
    ]
}
_PART_FIELDS = {name for sources, others in content.FIELDS.values() for name in sources + others}
_RESOLUTION_SCHEMA = {
    "properties": {"output": {}, "error": {"type": "string"}},
    "oneOf": [{"required": ["output"]}, {"required": ["error"]}],
}
_IDEMPOTENCY_HEADER = {
    "Idempotency-Key": _string("A repeated request with the same key joins the first.", pattern=_LABEL)
}

# The type and description of each parameter. A name means the same on every route.
PARAMETERS: dict[str, Any] = {
    "app": _string("An app's name.", pattern=_LABEL),
    "project": _string("Any text. One engine is one project."),
    "session_id": _string("A session's id.", pattern=_ID),
    "user_id": _string(
        "A list is of this user's. Otherwise, naming anyone but the owner is denied.", pattern=_LABEL
    ),
    "status": ExecutionStatus,
    "limit": Annotated[
        paging.Count,
        Meta(description="The most entries in a page.", extra_json_schema={"maximum": paging.MAX_PAGE_SIZE}),
    ],
    "since": _string("From this time on: RFC 3339, or a date in UTC."),
    "until": _string("Before this time: RFC 3339, or a date in UTC."),
    "q": _string("The start of an execution's, a session's or a user's id, or words of the message."),
    "group_by": _string("Any of user, model, app and day, with commas between them."),
    "order_by": _string("What to rank the groups by, largest first.", enum=["", "cost", "tokens", "calls"]),
    "model": _string("A model's name, as activities show it.", pattern=_LABEL),
    "all_turns": Annotated[
        bool, Meta(description="Also failed, cancelled and open turns, and calls' states.")
    ],
    "page_token": _string("The next_page_token of the page before."),
    "wait": Annotated[bool, Meta(description="With false, answer as soon as the turn is durable.")],
    "rerun_unknown": Annotated[bool, Meta(description="A call whose outcome is unknown may run again.")],
    "resolved": Annotated[
        dict[str, Annotated[dict[str, Any], Meta(extra_json_schema=_RESOLUTION_SCHEMA)]],
        Meta(description="By activity path, what became of calls whose outcome is unknown."),
    ],
    "on_busy": _string("What to do if the session has an open turn.", enum=["", *ON_BUSY]),
    "has_interrupts": Annotated[bool, Meta(description="Only those with a wait that a person can answer.")],
    "name": _string("A signal's name.", pattern=f"^{SIGNAL_NAME_PATTERN}$"),
    "message": _string("The user's message. Give this, content, input or resume_map."),
    "input": Annotated[Any, Meta(description="In place of message: any JSON value, for a workflow.")],
    "content": Annotated[
        list[Annotated[dict[str, Any], Meta(extra_json_schema=_PART_SCHEMA)]],
        Meta(description="In place of message: text, images and files, as in OpenAI's Responses API."),
    ],
    "items": Annotated[
        list[dict[str, Any]],
        Meta(description="A conversation as items of OpenAI's Responses API, as to_input_list() gives them."),
    ],
    "resume_map": Annotated[
        Any,
        Meta(
            description="An answer for every open interrupt of the session's suspended turn, by its id.",
            extra_json_schema={"type": ["object", "null"], "additionalProperties": _ANSWER_SCHEMA},
        ),
    ],
    "context": Annotated[dict[str, Any], Meta(description="Sets these fields of the app's run context.")],
}
_SCALARS: dict[int, Any] = {
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_UINT32: paging.Count,
}


class ParsedRequest(NamedTuple):
    """The parts of one HTTP request, with its query and its body parsed."""

    path: Mapping[str, str]
    query: Any
    body: Any
    headers: Headers


def _check_body_size(text: Text, settings: EngineSettings) -> None:
    check_least_size("The body", text, settings)


@dataclass(frozen=True)
class RequestSpec:
    """The types of a route's query, body and headers, and how to build its operation's request."""

    build: Callable[[ParsedRequest], object]
    query: type[Struct] = Struct
    # The type of the body, or None if the route does not read one.
    body: Any = None
    headers: Mapping[str, Any] = field(default_factory=dict)
    # This is false if all fields of the body are optional, so that the body may be left out.
    body_required: bool = True
    # Rejects a body that is too large, before it is parsed. A body whose type is a `Struct` is measured field
    # by field instead.
    check_size: Callable[[Text, EngineSettings], None] = _check_body_size


def path_parameters(path: str) -> list[str]:
    return re.findall(r"\{(\w+)", path)


def _body_type(title: str, names: Iterable[str], extra_types: Mapping[str, Any] = {}) -> type[Struct]:
    """Return a struct type for a body with these fields, which are all optional.

    A null counts as absent, except in a workflow's `input`, where it is a value.
    """
    types = {name: PARAMETERS.get(name) or extra_types[name] for name in names}
    any_value_defaults = {"resume_map": None, "input": UNSET}
    return defstruct(
        title,
        [
            (name, kind, any_value_defaults[name])
            if name in any_value_defaults
            else (name, kind | None, None)
            for name, kind in types.items()
        ],
    )


def _query_type(names: Iterable[str], extra_types: Mapping[str, Any] = {}) -> type[Struct]:
    """Return a struct type for these query parameters, which are all optional.

    In a query, `null` is ordinary text.
    """
    return defstruct("Query", [(name, extra_types.get(name) or PARAMETERS[name], None) for name in names])


def single_value(name: str, *candidates: str | None) -> str:
    """Return the value of something that a request can give in several places, or "" if it gives none.

    The request is rejected if it gives different values.
    """
    values = list(dict.fromkeys(filter(None, candidates)))
    if len(values) > 1:
        raise invalid(
            f"The request gives {name} twice, as {values[0][:140]!r} and {values[1][:140]!r}. Give one."
        )
    return values[0] if values else ""


def spec_from_proto(method: MethodDescriptor, verb: str, path: str) -> RequestSpec:
    """Derive a route's spec from the request message of its RPC.

    The fields that are not in the path are query parameters or, for a POST, fields of the body.
    """
    request_type = message_factory.GetMessageClass(method.input_type)
    has_idempotency_key = "idempotency_key" in method.input_type.fields_by_name
    rest = [
        each
        for each in method.input_type.fields
        if each.name not in (*path_parameters(path), "idempotency_key")
    ]
    names = [each.name for each in rest]
    extra_types = {each.name: _type_of(each) for each in rest if each.name not in PARAMETERS}

    def build(request: ParsedRequest) -> object:
        query, body = asdict(request.query), asdict(request.body) if request.body else {}
        fields = query | body | dict(request.path)
        if "user_id" in body:
            fields["user_id"] = single_value("user_id", query["user_id"], body["user_id"])
        if has_idempotency_key:
            fields["idempotency_key"] = idempotency_key(request.headers)
        if fields.get("status"):
            fields["status"] = views.status_value(fields["status"])
        return request_type(**fields)

    if verb == "POST":
        query = _query_type({"user_id"}.intersection(names))
        body = _body_type(f"{method.name}Body", names, extra_types)
        return RequestSpec(
            build, query, body, _IDEMPOTENCY_HEADER if has_idempotency_key else {}, body_required=False
        )
    return RequestSpec(build, _query_type(names, extra_types))


def _type_of(proto_field: FieldDescriptor) -> Any:
    scalar = _SCALARS[proto_field.type]
    return list[scalar] if proto_field.is_repeated else scalar  # type: ignore[valid-type]


def idempotency_key(headers: Headers) -> str:
    return single_value("Idempotency-Key", *headers.getlist("idempotency-key"))


def session_ids(headers: Headers) -> list[str]:
    """Return the value of each `X-Session-ID` header.

    An empty one is invalid, and does not count as absent.
    """
    values = headers.getlist("x-session-id")
    for session_id in values:
        check_id("X-Session-ID", session_id)
    return values


def _normalize_resume_map(resume_map: object) -> object:
    if not isinstance(resume_map, dict):
        return resume_map
    return {key: with_snake_case(answer, answers.FIELDS) for key, answer in resume_map.items()}


def _build_invocation(request: ParsedRequest) -> Invocation:
    body = request.body
    return Invocation(
        message=body.message or "",
        session_id=single_value("the session", *session_ids(request.headers), body.session_id),
        user_id=body.user_id or "",
        resume_map=_normalize_resume_map(body.resume_map),
        idempotency_key=idempotency_key(request.headers),
        context=body.context or {},
        app=single_value("the app", request.path.get("app"), body.app),
        wait=body.wait is not False,
        content=[with_snake_case(part, _PART_FIELDS) for part in body.content or ()],
        input=body.input,
        on_busy=body.on_busy or "reject",
    )


INVOKE = RequestSpec(
    _build_invocation,
    body=_body_type(
        "InvokeBody",
        [
            "message",
            "content",
            "input",
            "resume_map",
            "session_id",
            "user_id",
            "app",
            "context",
            "wait",
            "on_busy",
        ],
    ),
    headers={
        "X-Session-ID": _string("The same as session_id.", pattern=f"^{ID_PATTERN}$"),
        **_IDEMPOTENCY_HEADER,
    },
)

WATCH = RequestSpec(
    lambda request: api.WatchExecutionRequest(
        **request.path, user_id=request.query.user_id, cursor=request.headers.get("last-event-id", "")
    ),
    _query_type(["user_id"]),
    headers={"Last-Event-ID": _string("The id of the last event that the client has.")},
)

INTERRUPTS = RequestSpec(
    lambda request: api.ListInterruptsRequest(**asdict(request.query)),
    _query_type(
        api.ListInterruptsRequest.DESCRIPTOR.fields_by_name,
        {
            "status": Literal["open", "answered"],
            "kind": Literal["approval", "review", "question"],
            "execution_id": _string("An execution's id.", pattern=_ID),
        },
    ),
)

DELIVERIES = RequestSpec(
    lambda request: ListWebhookDeliveriesRequest(**asdict(request.query)),
    _query_type(
        ListWebhookDeliveriesRequest.DESCRIPTOR.fields_by_name,
        {"status": Literal["pending", "failed"], "execution_id": _string("An execution's id.", pattern=_ID)},
    ),
)

ANSWER = RequestSpec(
    lambda request: AnswerRequest(
        **request.path,
        answer=with_snake_case(request.body, answers.FIELDS),
        user_id=request.query.user_id or "",
        wait=request.query.wait is not False,
    ),
    _query_type(["user_id", "wait"]),
    Annotated[Any, Meta(extra_json_schema=_ANSWER_SCHEMA)],
)

RETRY = RequestSpec(
    lambda request: RetryRequest(
        **request.path,
        user_id=single_value("user_id", request.query.user_id, request.body.user_id),
        rerun_unknown=bool(request.body.rerun_unknown),
        resolved=request.body.resolved or {},
        wait=request.body.wait is not False,
    ),
    _query_type(["user_id"]),
    _body_type("RetryExecutionBody", ["user_id", "rerun_unknown", "wait", "resolved"]),
    body_required=False,
)

IMPORT = RequestSpec(
    lambda request: ImportRequest(
        session_id=request.body.session_id or "",
        user_id=single_value("user_id", request.query.user_id, request.body.user_id),
        app=request.body.app or "",
        items=request.body.items or [],
        idempotency_key=idempotency_key(request.headers),
    ),
    _query_type(["user_id"]),
    _body_type("ImportSessionBody", ["session_id", "user_id", "app", "items"]),
    _IDEMPOTENCY_HEADER,
)

SIGNAL = RequestSpec(
    lambda request: SignalRequest(
        **request.path,
        data=request.body,
        user_id=request.query.user_id or "",
        idempotency_key=idempotency_key(request.headers),
    ),
    _query_type(["user_id"]),
    Annotated[Any, Meta(description="The signal's data: any JSON value.")],
    _IDEMPOTENCY_HEADER,
)
