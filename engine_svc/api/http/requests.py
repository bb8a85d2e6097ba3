"""What each route takes, and how that becomes its operation's request."""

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
from engine_svc.api.field_names import respelled
from engine_svc.operations import answers, content, paging, views
from engine_svc.operations.execution_control import AnswerRequest
from engine_svc.operations.invoke import Invocation
from engine_svc.operations.retry import RetryRequest
from engine_svc.operations.session_import import Import
from engine_svc.operations.signals import SignalRequest
from engine_svc.validation import LABEL_PATTERN, check_id, check_least_size, invalid


def _text(description: str, **described: object) -> Any:
    """What is only `described` is checked by the operation, which can say more about a fault."""
    return Annotated[str, Meta(description=description, extra_json_schema=described)]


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
_KEY_HEADER = {
    "Idempotency-Key": _text("A repeated request with the same key joins the first.", pattern=_LABEL)
}

# Parameters mean the same on every route.
PARAMETERS: dict[str, Any] = {
    "app": _text("An app's name.", pattern=_LABEL),
    "project": _text("Any text. One engine is one project."),
    "session_id": _text("A session's id.", pattern=_ID),
    "user_id": _text(
        "A list is of this user's. Otherwise, naming anyone but the owner is denied.", pattern=_LABEL
    ),
    "status": ExecutionStatus,
    "limit": Annotated[
        paging.Count,
        Meta(description="The most entries in a page.", extra_json_schema={"maximum": paging.MAX_PAGE_SIZE}),
    ],
    "since": _text("From this time on: RFC 3339, or a date in UTC."),
    "until": _text("Before this time: RFC 3339, or a date in UTC."),
    "q": _text("The start of an execution's, a session's or a user's id, or words of the message."),
    "group_by": _text("Any of user, model, app and day, with commas between them."),
    "order_by": _text("What to rank the groups by, largest first.", enum=["", "cost", "tokens", "calls"]),
    "model": _text("A model's name, as activities show it.", pattern=_LABEL),
    "all_turns": Annotated[
        bool, Meta(description="Also failed, cancelled and open turns, and calls' states.")
    ],
    "page_token": _text("The next_page_token of the page before."),
    "wait": Annotated[bool, Meta(description="With false, answer as soon as the turn is durable.")],
    "rerun_unknown": Annotated[bool, Meta(description="A call whose outcome is unknown may run again.")],
    "resolved": Annotated[
        dict[str, Annotated[dict[str, Any], Meta(extra_json_schema=_RESOLUTION_SCHEMA)]],
        Meta(description="By activity path, what became of calls whose outcome is unknown."),
    ],
    "on_busy": _text("What to do if the session has an open turn.", enum=["", *ON_BUSY]),
    "has_interrupts": Annotated[bool, Meta(description="Only those with a wait that a person can answer.")],
    "name": _text("A signal's name.", pattern=f"^{SIGNAL_NAME_PATTERN}$"),
    "message": _text("The user's message. Give this, content, input or resume_map."),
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


class Given(NamedTuple):
    """One request, parsed."""

    path: Mapping[str, str]
    query: Any
    body: Any
    headers: Headers


def _check_body_size(text: Text, settings: EngineSettings) -> None:
    check_least_size("The body", text, settings)


@dataclass(frozen=True)
class Reading:
    build: Callable[[Given], object]
    query: type[Struct] = Struct
    # None when the body is not read.
    body: Any = None
    headers: Mapping[str, Any] = field(default_factory=dict)
    # False if every field of the body may be left out, and so may the body.
    needs_body: bool = True
    # Refuses the text of a body that is too large. One that is a `Struct` is measured field by field instead.
    check_size: Callable[[Text, EngineSettings], None] = _check_body_size


def path_names(path: str) -> list[str]:
    return re.findall(r"\{(\w+)", path)


def _body(title: str, names: Iterable[str], others: Mapping[str, Any] = {}) -> type[Struct]:
    """All are optional. Null counts as absent, except for a workflow's input."""
    types = {name: PARAMETERS.get(name) or others[name] for name in names}
    takes_any = {"resume_map": None, "input": UNSET}
    return defstruct(
        title,
        [
            (name, kind, takes_any[name]) if name in takes_any else (name, kind | None, None)
            for name, kind in types.items()
        ],
    )


def _query(names: Iterable[str], others: Mapping[str, Any] = {}) -> type[Struct]:
    """All are optional, and `null` is a word like any other."""
    return defstruct("Query", [(name, others.get(name) or PARAMETERS[name], None) for name in names])


def agreed(name: str, *given: str | None) -> str:
    values = list(dict.fromkeys(filter(None, given)))
    if len(values) > 1:
        raise invalid(
            f"The request gives {name} twice, as {values[0][:140]!r} and {values[1][:140]!r}. Give one."
        )
    return values[0] if values else ""


def by_fields(method: MethodDescriptor, verb: str, path: str) -> Reading:
    """The fields of the RPC's request that the path lacks are in the query or, for a POST, the body."""
    request_type = message_factory.GetMessageClass(method.input_type)
    keyed = "idempotency_key" in method.input_type.fields_by_name
    rest = [
        each for each in method.input_type.fields if each.name not in (*path_names(path), "idempotency_key")
    ]
    names = [each.name for each in rest]
    others = {each.name: _type_of(each) for each in rest if each.name not in PARAMETERS}

    def build(given: Given) -> object:
        query, body = asdict(given.query), asdict(given.body) if given.body else {}
        fields = query | body | dict(given.path)
        if "user_id" in body:
            fields["user_id"] = agreed("user_id", query["user_id"], body["user_id"])
        if keyed:
            fields["idempotency_key"] = idempotency_key(given.headers)
        if fields.get("status"):
            fields["status"] = views.status_value(fields["status"])
        return request_type(**fields)

    if verb == "POST":
        query = _query({"user_id"}.intersection(names))
        body = _body(f"{method.name}Body", names, others)
        return Reading(build, query, body, _KEY_HEADER if keyed else {}, needs_body=False)
    return Reading(build, _query(names, others))


def _type_of(proto_field: FieldDescriptor) -> Any:
    scalar = _SCALARS[proto_field.type]
    return list[scalar] if proto_field.is_repeated else scalar  # type: ignore[valid-type]


def idempotency_key(headers: Headers) -> str:
    return agreed("Idempotency-Key", *headers.getlist("idempotency-key"))


def session_ids(headers: Headers) -> list[str]:
    """Each `X-Session-ID`. An empty one is refused, and does not count as absent."""
    named = headers.getlist("x-session-id")
    for session_id in named:
        check_id("X-Session-ID", session_id)
    return named


def _answers(resume_map: object) -> object:
    if not isinstance(resume_map, dict):
        return resume_map
    return {key: respelled(answer, answers.FIELDS) for key, answer in resume_map.items()}


def _invocation(given: Given) -> Invocation:
    body = given.body
    return Invocation(
        message=body.message or "",
        session_id=agreed("the session", *session_ids(given.headers), body.session_id),
        user_id=body.user_id or "",
        resume_map=_answers(body.resume_map),
        idempotency_key=idempotency_key(given.headers),
        context=body.context or {},
        app=agreed("the app", given.path.get("app"), body.app),
        wait=body.wait is not False,
        content=[respelled(part, _PART_FIELDS) for part in body.content or ()],
        input=body.input,
        on_busy=body.on_busy or "reject",
    )


INVOKE = Reading(
    _invocation,
    body=_body(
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
        "X-Session-ID": _text("The same as session_id.", pattern=f"^{ID_PATTERN}$"),
        **_KEY_HEADER,
    },
)

WATCH = Reading(
    lambda given: api.WatchExecutionRequest(
        **given.path, user_id=given.query.user_id, cursor=given.headers.get("last-event-id", "")
    ),
    _query(["user_id"]),
    headers={"Last-Event-ID": _text("The id of the last event that the client has.")},
)

INTERRUPTS = Reading(
    lambda given: api.ListInterruptsRequest(**asdict(given.query)),
    _query(
        api.ListInterruptsRequest.DESCRIPTOR.fields_by_name,
        {
            "status": Literal["open", "answered"],
            "kind": Literal["approval", "review", "question"],
            "execution_id": _text("An execution's id.", pattern=_ID),
        },
    ),
)

DELIVERIES = Reading(
    lambda given: ListWebhookDeliveriesRequest(**asdict(given.query)),
    _query(
        ListWebhookDeliveriesRequest.DESCRIPTOR.fields_by_name,
        {"status": Literal["pending", "failed"], "execution_id": _text("An execution's id.", pattern=_ID)},
    ),
)

ANSWER = Reading(
    lambda given: AnswerRequest(
        **given.path,
        answer=respelled(given.body, answers.FIELDS),
        user_id=given.query.user_id or "",
        wait=given.query.wait is not False,
    ),
    _query(["user_id", "wait"]),
    Annotated[Any, Meta(extra_json_schema=_ANSWER_SCHEMA)],
)

RETRY = Reading(
    lambda given: RetryRequest(
        **given.path,
        user_id=agreed("user_id", given.query.user_id, given.body.user_id),
        rerun_unknown=bool(given.body.rerun_unknown),
        resolved=given.body.resolved or {},
        wait=given.body.wait is not False,
    ),
    _query(["user_id"]),
    _body("RetryExecutionBody", ["user_id", "rerun_unknown", "wait", "resolved"]),
    needs_body=False,
)

IMPORT = Reading(
    lambda given: Import(
        session_id=given.body.session_id or "",
        user_id=agreed("user_id", given.query.user_id, given.body.user_id),
        app=given.body.app or "",
        items=given.body.items or [],
        idempotency_key=idempotency_key(given.headers),
    ),
    _query(["user_id"]),
    _body("ImportSessionBody", ["session_id", "user_id", "app", "items"]),
    _KEY_HEADER,
)

SIGNAL = Reading(
    lambda given: SignalRequest(
        **given.path,
        data=given.body,
        user_id=given.query.user_id or "",
        idempotency_key=idempotency_key(given.headers),
    ),
    _query(["user_id"]),
    Annotated[Any, Meta(description="The signal's data: any JSON value.")],
    _KEY_HEADER,
)
