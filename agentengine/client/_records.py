"""What the engine keeps, as plain values. The .proto files describe each field."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from agentengine._internal import http_shapes
from agentengine._internal.http_shapes import parsed
from agentengine.client._results import Result, ShapedResult, time_of
from agentengine.client._turns import Item, ToolCall, Usage
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import memory_service_pb2 as memory_api


@dataclass(frozen=True)
class PolicyMatch(Result):
    name: str
    action: str
    stage: str


@dataclass(frozen=True)
class Activity(ShapedResult):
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

    _shape = http_shapes.activity_json

    @classmethod
    def _of(cls, activity: api.Activity) -> Self:
        return cls._from(
            activity,
            input=parsed(activity.input_json),
            output=parsed(activity.output_json),
            usage=Usage._from(activity.usage) if activity.HasField("usage") else None,
            started_at=time_of(activity, "started_at"),
            ended_at=time_of(activity, "ended_at"),
            policy_matches=tuple(map(PolicyMatch._from, activity.policy_matches)),
            notes=tuple(activity.notes),
        )


@dataclass(frozen=True)
class Session(ShapedResult):
    session_id: str
    user_id: str
    app: str
    turns: int
    open_execution_id: str
    message_preview: str
    created_at: datetime

    _shape = http_shapes.session_json

    @classmethod
    def _of(cls, session: api.Session) -> Self:
        return cls._from(session, created_at=time_of(session, "created_at"))


@dataclass(frozen=True)
class Message(ShapedResult):
    """One entry of a history. `role` is `user`, `assistant` or `tool`."""

    id: str
    role: str
    content: str
    tool_calls: tuple[ToolCall, ...]
    tool_call_id: str
    name: str
    execution_id: str
    timestamp: datetime
    # Its images, files and citations, and the hosted calls that came before it.
    items: tuple[Item, ...] = ()

    _shape = http_shapes.message_json

    @classmethod
    def _of(cls, message: api.Message) -> Self:
        calls, items = tuple(map(ToolCall._of, message.tool_calls)), Item._each_of(message.items)
        return cls._from(message, tool_calls=calls, items=items, timestamp=time_of(message, "timestamp"))


@dataclass(frozen=True)
class Memory(ShapedResult):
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

    _shape = http_shapes.memory_json

    @classmethod
    def _of(cls, memory: memory_api.Memory) -> Self:
        return cls._from(
            memory,
            details=parsed(memory.details_json) or {},
            metadata=parsed(memory.metadata_json) or {},
            created_at=time_of(memory, "created_at"),
            updated_at=time_of(memory, "updated_at"),
        )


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

    @classmethod
    def _of(cls, app: api.App) -> Self:
        return cls._from(app, input_schema=parsed(app.input_schema_json))


@dataclass(frozen=True)
class Access(Result):
    """The apps that a token may use, its name, and what it may do."""

    apps: tuple[App, ...]
    caller: str
    permissions: tuple[str, ...]
