"""What the engine keeps, as plain values. The .proto files describe each field."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from agentengine._internal.http_api import serializers, webhook_json
from agentengine._internal.http_api.serializers import parsed
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.client._results.usage import Usage
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import memory_service_pb2 as memory_api
from agentengine.v1 import webhook_service_pb2 as webhook_api


@dataclass(frozen=True)
class PolicyMatch(Result):
    name: str
    action: str
    stage: str


@dataclass(frozen=True)
class Try(Result):
    """A try of a call that gave no result."""

    error: str
    started_at: datetime | None
    ended_at: datetime | None
    usage: Usage | None

    @classmethod
    def _of(cls, earlier: api.Try) -> Self:
        return cls._from(
            earlier,
            started_at=time_field(earlier, "started_at"),
            ended_at=time_field(earlier, "ended_at"),
            usage=Usage._of(earlier.usage) if earlier.HasField("usage") else None,
        )


@dataclass(frozen=True)
class Activity(JsonResult):
    """One call, run, step or wait. `scope` is the path of the run, agent tool or guardrail above it."""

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
    notes: tuple[str, ...]
    # A model call's instructions, and the run context as it stood when the activity was scheduled.
    instructions: str = ""
    context: Any = None
    earlier_tries: tuple[Try, ...] = ()
    idempotency_key: str = ""
    # The model's own arguments, if an approver replaced them.
    original_input: Any = None
    # The token that settled its unknown outcome by hand.
    resolved_by: str = ""
    # When a model call that has earlier tries was last sent.
    last_try_at: datetime | None = None

    _shape = serializers.activity_json

    @classmethod
    def _of(cls, activity: api.Activity) -> Self:
        return cls._from(
            activity,
            input=parsed(activity.input_json),
            output=parsed(activity.output_json),
            usage=Usage._of(activity.usage) if activity.HasField("usage") else None,
            started_at=time_field(activity, "started_at"),
            ended_at=time_field(activity, "ended_at"),
            policy_matches=tuple(map(PolicyMatch._from, activity.policy_matches)),
            notes=tuple(activity.notes),
            context=parsed(activity.context_json),
            earlier_tries=tuple(map(Try._of, activity.earlier_tries)),
            last_try_at=time_field(activity, "last_try_at"),
            original_input=parsed(activity.original_input_json),
        )


@dataclass(frozen=True)
class Session(JsonResult):
    session_id: str
    user_id: str
    app: str
    turns: int
    open_execution_id: str
    message_preview: str
    created_at: datetime

    _shape = serializers.session_json

    @classmethod
    def _of(cls, session: api.Session) -> Self:
        return cls._from(session, created_at=time_field(session, "created_at"))


@dataclass(frozen=True)
class WholeSession(Session):
    """A session with the agent that answered last, and the run context that its last completed turn left."""

    agent: str
    context: Any
    # The turn that began last, however it ended, and those that wait behind the open one, in order.
    last_execution_id: str
    queued_execution_ids: tuple[str, ...]

    _shape = serializers.whole_session_json

    @classmethod
    def _of(cls, session: api.Session) -> Self:
        return cls._from(
            session,
            created_at=time_field(session, "created_at"),
            context=parsed(session.context_json),
            queued_execution_ids=tuple(session.queued_execution_ids),
        )


@dataclass(frozen=True)
class Memory(JsonResult):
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

    _shape = serializers.memory_json

    @classmethod
    def _of(cls, memory: memory_api.Memory) -> Self:
        return cls._from(
            memory,
            details=parsed(memory.details_json) or {},
            metadata=parsed(memory.metadata_json) or {},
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

    _shape = webhook_json.delivery_json

    @classmethod
    def _of(cls, delivery: webhook_api.WebhookDelivery) -> Self:
        times = {name: time_field(delivery, name) for name in ("created_at", "last_try_at", "next_try_at")}
        return cls._from(delivery, **times)


@dataclass(frozen=True)
class Erased(Result):
    deleted_sessions: int
    deleted_memories: int


@dataclass(frozen=True)
class App(Result):
    name: str
    ready: bool
    # Whether its entrypoint is a function, and the JSON Schema of that function's parameter if it has one.
    is_workflow: bool = False
    input_schema: dict[str, Any] | None = None
    # Why it is not ready, if the token may read turns.
    problem: str = ""

    @classmethod
    def _of(cls, app: api.App) -> Self:
        return cls._from(app, input_schema=parsed(app.input_schema_json))


@dataclass(frozen=True)
class Access(Result):
    """The apps that a token may use, its name, and what it may do."""

    apps: tuple[App, ...]
    caller: str
    permissions: tuple[str, ...]
    # As an app's, while the engine has yet to learn its only app's name.
    problem: str = ""
