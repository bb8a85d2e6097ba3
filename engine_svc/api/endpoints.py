"""Every public operation, once: its RPC, who may call it, and its routes.

Both fronts and the OpenAPI description are made from this table, and serve nothing else that needs a token.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import MethodDescriptor

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.http_api import serializers as shapes
from agentengine._internal.http_api import usage_json, webhook_json
from agentengine.v1 import (
    agent_service_pb2,
    memory_service_pb2,
    policy_service_pb2,
    usage_service_pb2,
    webhook_service_pb2,
)
from engine_svc.access.callers import TO_READ, Caller, Needs
from engine_svc.api.grpc import requests
from engine_svc.api.http import policies, responses
from engine_svc.api.http import requests as http_requests
from engine_svc.api.http.requests import Reading
from engine_svc.operations import Operations
from engine_svc.policies import document

SERVICES = [
    service
    for module in (
        agent_service_pb2,
        memory_service_pb2,
        policy_service_pb2,
        usage_service_pb2,
        webhook_service_pb2,
    )
    for service in module.DESCRIPTOR.services_by_name.values()
]
_METHODS: dict[str, MethodDescriptor] = {
    method.name: method for service in SERVICES for method in service.methods
}

# The operations check the rest, which depends on what a request names: its app, or a wait's kind.
_ANY_TOKEN = Needs(("invoke", "approve", "review", "audit"))
_ANSWER = Needs(("invoke", "approve", "review"))
_READ = Needs(TO_READ)
_AUDIT = Needs(("audit",))
_PROJECT_AUDIT = Needs(("audit",), whole_project=True)
_INVOKE = Needs(("invoke",))
_ADMIN = Needs(("admin",))
_PROJECT_ADMIN = Needs(("admin",), whole_project=True)

_WORKSPACE = "/api/v1/projects/{project}/workspaces/{app}"
_EXECUTION = "/api/v1/executions/{execution_id}"
_SESSION = "/api/v1/sessions/{session_id}"


@dataclass(frozen=True)
class Endpoint:
    rpc: str
    summary: str
    needs: Needs
    # Takes the request and the caller. Gives the RPC's response, or for a stream a `Stream`.
    run: Callable[[Any, Caller], Awaitable[Any]]
    routes: Sequence[str]
    # Gives the JSON of the response, or of one event. Its return type describes that in OpenAPI.
    show: Callable[[Any], object]
    # Only where a route's parameters are not the fields of the RPC's request, or `run` takes something else.
    from_http: Reading | None = None
    from_grpc: Callable[[Any, EngineSettings], object] = lambda message, settings: message

    @property
    def method(self) -> MethodDescriptor:
        return _METHODS[self.rpc]

    def reading(self, verb: str, path: str) -> Reading:
        return self.from_http or http_requests.by_fields(self.method, verb, path)


def endpoints(do: Operations) -> list[Endpoint]:
    return [
        Endpoint(
            "Invoke",
            "Run one turn, or resume a suspended one, until it ends or suspends.",
            _ANSWER,
            do.turns.invoke,
            ["POST /invoke", f"POST {_WORKSPACE}/invoke"],
            shapes.execution_json,
            http_requests.INVOKE,
            requests.invocation,
        ),
        Endpoint(
            "InvokeStream",
            "Run or resume one turn, and follow its events.",
            _INVOKE,
            do.turns.invoke_stream,
            ["POST /invoke/stream", f"POST {_WORKSPACE}/invokeStream"],
            shapes.event_json,
            http_requests.INVOKE,
            requests.invocation,
        ),
        Endpoint(
            "WatchExecution",
            "Follow a turn's events from a cursor or from the start, during the turn or after it.",
            _READ,
            do.turns.watch,
            [f"GET {_EXECUTION}/events"],
            shapes.event_json,
            http_requests.WATCH,
        ),
        Endpoint(
            "GetExecution",
            "Get one execution.",
            _ANY_TOKEN,
            do.executions.get,
            [f"GET {_EXECUTION}"],
            responses.one_execution_json,
        ),
        Endpoint(
            "ListExecutions",
            "List or search executions, newest first.",
            _ANY_TOKEN,
            do.executions.list,
            ["GET /api/v1/executions"],
            responses.executions_json,
        ),
        Endpoint(
            "ListActivities",
            "List a turn's model calls, tool calls and waits.",
            _AUDIT,
            do.activities.list,
            [f"GET {_EXECUTION}/activities"],
            responses.activities_json,
        ),
        Endpoint(
            "ExportExecution",
            "Get a turn's whole record, held responses included, for `agentengine replay`.",
            _ADMIN,
            do.exports.export,
            [f"GET {_EXECUTION}/recording"],
            responses.recording_json,
        ),
        Endpoint(
            "CancelExecution",
            "Stop a running or suspended turn. Safe to repeat.",
            _INVOKE,
            do.steering.cancel,
            [f"POST {_EXECUTION}/cancel"],
            responses.cancellation_json,
        ),
        Endpoint(
            "RetryExecution",
            "Continue a failed turn from its journal, while it is its session's last.",
            _INVOKE,
            do.turns.retry,
            [f"POST {_EXECUTION}/retry"],
            shapes.execution_json,
            http_requests.RETRY,
            requests.retrying,
        ),
        Endpoint(
            "ListInterrupts",
            "List the waits that the token may answer: open ones oldest first, answered ones newest first.",
            _ANY_TOKEN,
            do.interrupts.list,
            ["GET /api/v1/interrupts"],
            responses.interrupts_json,
            http_requests.INTERRUPTS,
        ),
        Endpoint(
            "GetInterrupt",
            "Get one wait, with the held response for a reviewer.",
            _ANY_TOKEN,
            do.interrupts.get,
            [f"GET {_EXECUTION}/interrupts/{{interrupt_id}}"],
            responses.one_interrupt_json,
        ),
        Endpoint(
            "AnswerInterrupt",
            "Answer one wait. A workflow goes on after any answer, and an agent after the last.",
            _ANSWER,
            do.turns.answer,
            [f"POST {_EXECUTION}/interrupts/{{interrupt_id}}"],
            shapes.execution_json,
            http_requests.ANSWER,
            requests.answering,
        ),
        Endpoint(
            "SendSignal",
            "Give an open turn a signal. It is kept until the turn waits for it.",
            _INVOKE,
            do.signals.send,
            [f"POST {_EXECUTION}/signals/{{name}}"],
            shapes.execution_json,
            http_requests.SIGNAL,
            requests.signaling,
        ),
        Endpoint(
            "SkipTimer",
            "Move a suspended turn's clock forward to its next timer or timeout.",
            _ADMIN,
            do.turns.skip_timer,
            [f"POST {_EXECUTION}/skip-timer"],
            shapes.execution_json,
        ),
        Endpoint(
            "ListSessions",
            "List sessions, newest first.",
            _READ,
            do.sessions.list,
            ["GET /api/v1/sessions"],
            responses.sessions_json,
        ),
        Endpoint(
            "GetSession",
            "Get one session, with its active agent and its run context.",
            _READ,
            do.sessions.get,
            [f"GET {_SESSION}"],
            responses.one_session_json,
        ),
        Endpoint(
            "ImportSession",
            "Start a session with a conversation that took place elsewhere.",
            _INVOKE,
            do.importing.import_session,
            ["POST /api/v1/sessions"],
            responses.one_session_json,
            http_requests.IMPORT,
            requests.importing,
        ),
        Endpoint(
            "GetHistory",
            "List a session's messages, oldest first: the committed ones, or those of all turns.",
            _READ,
            do.history.list,
            [f"GET {_SESSION}/messages"],
            responses.messages_json,
        ),
        Endpoint(
            "BranchSession",
            "Start a new session from the end of a completed turn, by default the last.",
            _INVOKE,
            do.sessions.branch,
            [f"POST {_SESSION}/branches"],
            responses.branch_json,
        ),
        Endpoint(
            "DeleteSession",
            "Erase a session, with its executions.",
            _ADMIN,
            do.sessions.delete,
            [f"DELETE {_SESSION}"],
            responses.success_json,
        ),
        Endpoint(
            "DeleteUser",
            "Erase all of a user's sessions and memories.",
            _PROJECT_ADMIN,
            lambda request, _: do.sessions.delete_user(request),
            ["DELETE /api/v1/users/{user_id:path}"],
            responses.deleted_user_json,
        ),
        Endpoint(
            "ListApps",
            "List the apps that the token may use, and what it may do.",
            _ANY_TOKEN,
            do.list_apps,
            ["GET /api/v1/apps"],
            responses.apps_json,
        ),
        Endpoint(
            "ListUsage",
            "Add up model calls, their tokens and their cost, by user, model, app and day.",
            _READ,
            do.usage.list,
            ["GET /api/v1/usage"],
            usage_json.usage_page_json,
        ),
        Endpoint(
            "ListMemories",
            "List long-term memories, newest first.",
            _PROJECT_AUDIT,
            lambda request, _: do.memories.list(request),
            ["GET /api/v1/memories"],
            responses.memories_json,
        ),
        Endpoint(
            "DeleteMemory",
            "Erase one memory.",
            _PROJECT_ADMIN,
            lambda request, _: do.memories.delete(request),
            ["DELETE /api/v1/memories/{id}"],
            responses.success_json,
        ),
        Endpoint(
            "ListWebhookDeliveries",
            "List the events that have yet to reach a webhook, or have failed to, newest first.",
            _AUDIT,
            do.webhooks.list,
            ["GET /api/v1/webhook-deliveries"],
            webhook_json.deliveries_json,
            http_requests.DELIVERIES,
        ),
        Endpoint(
            "ResendWebhookDelivery",
            "Start a delivery's tries again, with the same id and body.",
            _ADMIN,
            do.webhooks.resend,
            ["POST /api/v1/webhook-deliveries/{id}/resend"],
            webhook_json.one_delivery_json,
        ),
        Endpoint(
            "GetPolicies",
            "Get the policies that new turns begin with.",
            _PROJECT_AUDIT,
            lambda request, _: do.policies.get(),
            ["GET /api/v1/policies"],
            policies.policies_json,
        ),
        Endpoint(
            "ApplyPolicies",
            "Replace all of the policies. A set with any fault changes nothing.",
            _PROJECT_ADMIN,
            lambda request, _: do.policies.apply(request),
            ["PUT /api/v1/policies"],
            policies.policies_json,
            policies.APPLY,
            lambda message, _: document.as_json(message),
        ),
    ]
