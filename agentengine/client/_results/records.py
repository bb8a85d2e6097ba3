"""The results for activities, sessions, memories, deliveries and apps. The protos describe each field."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from agentengine._internal.http_api import serializers, webhook_json
from agentengine._internal.http_api.serializers import parse_json_field
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.client._results.usage import Usage
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import memory_service_pb2 as memory_api
from agentengine.v1 import webhook_service_pb2 as webhook_api


@dataclass(frozen=True)
class PolicyMatch(Result):
    """A guardrail, an allow-list or a budget that matched an activity, and the `action` that it took."""

    name: str
    action: str
    stage: str


@dataclass(frozen=True)
class Try(Result):
    """An earlier try of a call, which gave no result."""

    error: str
    started_at: datetime | None
    ended_at: datetime | None
    usage: Usage | None

    @classmethod
    def _from_proto(cls, earlier: api.Try) -> Self:
        return cls._from_fields(
            earlier,
            started_at=time_field(earlier, "started_at"),
            ended_at=time_field(earlier, "ended_at"),
            usage=Usage._from_proto(earlier.usage) if earlier.HasField("usage") else None,
        )


@dataclass(frozen=True)
class Activity(JsonResult):
    """One model call, tool call, run, step or wait of a turn.

    `path` identifies it within the turn. `scope` is the path of the run, agent tool or guardrail that
    contains it.
    """

    path: str
    scope: str
    kind: str
    name: str
    status: str
    input: Any
    output: Any
    error: str
    agent: str
    call_id: str
    tries: int
    usage: Usage | None
    started_at: datetime | None
    ended_at: datetime | None
    answered_by: str
    policy_matches: tuple[PolicyMatch, ...]
    notes: tuple[str, ...] = ()
    # A model call's instructions, and the run context as it stood when the activity was scheduled.
    instructions: str = ""
    context: Any = None
    earlier_tries: tuple[Try, ...] = ()
    idempotency_key: str = ""
    # The model's own arguments, if an approver replaced them.
    original_input: Any = None
    # The name of the token that resolved the call's unknown outcome by hand.
    resolved_by: str = ""
    # When a model call that has earlier tries was last sent.
    last_try_at: datetime | None = None

    _to_json = serializers.activity_json

    @classmethod
    def _from_proto(cls, activity: api.Activity) -> Self:
        return cls._from_fields(
            activity,
            input=parse_json_field(activity.input_json),
            output=parse_json_field(activity.output_json),
            usage=Usage._from_proto(activity.usage) if activity.HasField("usage") else None,
            started_at=time_field(activity, "started_at"),
            ended_at=time_field(activity, "ended_at"),
            policy_matches=tuple(map(PolicyMatch._from_fields, activity.policy_matches)),
            notes=tuple(activity.notes),
            context=parse_json_field(activity.context_json),
            earlier_tries=tuple(map(Try._from_proto, activity.earlier_tries)),
            last_try_at=time_field(activity, "last_try_at"),
            original_input=parse_json_field(activity.original_input_json),
        )


@dataclass(frozen=True)
class Session(JsonResult):
    """One conversation with an app.

    `turns` counts its committed turns. `open_execution_id` is its running or suspended turn, if it has one.
    """

    session_id: str
    user_id: str
    app: str
    turns: int
    open_execution_id: str
    message_preview: str
    created_at: datetime

    _to_json = serializers.session_json

    @classmethod
    def _from_proto(cls, session: api.Session) -> Self:
        return cls._from_fields(session, created_at=time_field(session, "created_at"))


@dataclass(frozen=True)
class WholeSession(Session):
    """A session with its details, as `get_session` returns it.

    `agent` is the agent that answered last, and `context` is the run context that the last completed turn
    left.
    """

    agent: str
    context: Any
    # The turn that began last, however it ended, and those that wait behind the open one, in order.
    last_execution_id: str
    queued_execution_ids: tuple[str, ...]

    _to_json = serializers.whole_session_json

    @classmethod
    def _from_proto(cls, session: api.Session) -> Self:
        return cls._from_fields(
            session,
            created_at=time_field(session, "created_at"),
            context=parse_json_field(session.context_json),
            queued_execution_ids=tuple(session.queued_execution_ids),
        )


@dataclass(frozen=True)
class Memory(JsonResult):
    """One long-term memory.

    `kind` is `semantic`, `episodic`, `taxonomic` or `procedural`, and `visibility` is `private` or `org`.
    """

    id: str
    kind: str
    user_id: str
    visibility: str
    content: str
    details: dict[str, Any]
    metadata: dict[str, Any]
    embedding_model: str
    created_at: datetime
    updated_at: datetime

    _to_json = serializers.memory_json

    @classmethod
    def _from_proto(cls, memory: memory_api.Memory) -> Self:
        return cls._from_fields(
            memory,
            details=parse_json_field(memory.details_json) or {},
            metadata=parse_json_field(memory.metadata_json) or {},
            created_at=time_field(memory, "created_at"),
            updated_at=time_field(memory, "updated_at"),
        )


@dataclass(frozen=True)
class WebhookDelivery(JsonResult):
    """An event that has not reached its webhook. `status` is `pending` or `failed`."""

    id: str
    app: str
    webhook: str
    event: str
    execution_id: str
    status: str
    tries: int
    error: str
    created_at: datetime
    last_try_at: datetime | None
    next_try_at: datetime | None

    _to_json = webhook_json.delivery_json

    @classmethod
    def _from_proto(cls, delivery: webhook_api.WebhookDelivery) -> Self:
        times = {name: time_field(delivery, name) for name in ("created_at", "last_try_at", "next_try_at")}
        return cls._from_fields(delivery, **times)


@dataclass(frozen=True)
class Erased(Result):
    """How many sessions and memories `delete_user` erased."""

    deleted_sessions: int
    deleted_memories: int


@dataclass(frozen=True)
class App(Result):
    """An app that the engine serves, and whether it is `ready` to run turns."""

    name: str
    ready: bool
    # Whether its entrypoint is a function, and the JSON Schema of that function's parameter if it has one.
    is_workflow: bool = False
    input_schema: dict[str, Any] | None = None
    # Why the app is not ready. Only a token that may read turns is told.
    problem: str = ""

    @classmethod
    def _from_proto(cls, app: api.App) -> Self:
        return cls._from_fields(app, input_schema=parse_json_field(app.input_schema_json))


@dataclass(frozen=True)
class Access(Result):
    """What a token has access to: its `apps`, its name as `caller`, and its `permissions`."""

    apps: tuple[App, ...]
    caller: str
    permissions: tuple[str, ...]
    # Why the engine's only app is not ready, while the engine does not yet know that app's name.
    problem: str = ""
