"""The table of public operations: for each one, its RPC, who may call it, and its HTTP routes.

The gRPC API, the HTTP API and the OpenAPI description are all built from this table, so an operation cannot
be served without its check of permissions.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import MethodDescriptor

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.http_api import serializers, usage_json, webhook_json
from agentengine.v1 import (
    agent_service_pb2,
    memory_service_pb2,
    policy_service_pb2,
    usage_service_pb2,
    webhook_service_pb2,
)
from engine_svc.access.callers import READ_PERMISSIONS, Caller, Requirement
from engine_svc.api.grpc import conversions
from engine_svc.api.http import policies, request_specs, response_bodies
from engine_svc.api.http.request_specs import RequestSpec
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

# These are checked before a request is read. The operations make the checks that depend on what a request
# names, such as its app or the kind of an interrupt.
_ANY_TOKEN = Requirement(("invoke", "approve", "review", "audit"))
_ANSWER = Requirement(("invoke", "approve", "review"))
_READ = Requirement(READ_PERMISSIONS)
_AUDIT = Requirement(("audit",))
_PROJECT_AUDIT = Requirement(("audit",), whole_project=True)
_INVOKE = Requirement(("invoke",))
_ADMIN = Requirement(("admin",))
_PROJECT_ADMIN = Requirement(("admin",), whole_project=True)

_TO_ANSWER = "An approval needs approve, a review needs review, and a question needs invoke or approve."

_WORKSPACE = "/api/v1/projects/{project}/workspaces/{app}"
_EXECUTION = "/api/v1/executions/{execution_id}"
_SESSION = "/api/v1/sessions/{session_id}"


@dataclass(frozen=True)
class Endpoint:
    """One public operation, and how each API converts its request and its response."""

    rpc: str
    summary: str
    requirement: Requirement
    # Runs the operation for a request and a caller. It returns the response of the RPC or, for a streaming
    # RPC, the execution and its events.
    run: Callable[[Any, Caller], Awaitable[Any]]
    routes: Sequence[str]
    # Converts the response, or one event, to JSON. OpenAPI takes the schema from its return annotation.
    to_json: Callable[[Any], object]
    # These convert a request to what `run` takes. They are needed only if that is not the RPC's request
    # message, or if a route's parameters are not that message's fields.
    from_http: RequestSpec | None = None
    from_grpc: Callable[[Any, EngineSettings], object] = lambda message, settings: message
    # The permissions in words, for an operation that needs more than `requirement` for some requests.
    needs: str = ""

    @property
    def method(self) -> MethodDescriptor:
        return _METHODS[self.rpc]

    def request_spec(self, verb: str, path: str) -> RequestSpec:
        return self.from_http or request_specs.spec_from_proto(self.method, verb, path)


def endpoints(operations: Operations) -> list[Endpoint]:
    return [
        Endpoint(
            "Invoke",
            "Run one turn, or resume a suspended one, until it ends or suspends.",
            _ANSWER,
            operations.turns.invoke,
            ["POST /invoke", f"POST {_WORKSPACE}/invoke"],
            serializers.execution_json,
            request_specs.INVOKE,
            conversions.to_invocation,
            needs="Starting a turn needs the permission invoke. Resuming one needs the permission for each "
            f"answer, and invoke to change the run context. {_TO_ANSWER}",
        ),
        Endpoint(
            "InvokeStream",
            "Run or resume one turn, and follow its events.",
            _INVOKE,
            operations.turns.invoke_stream,
            ["POST /invoke/stream", f"POST {_WORKSPACE}/invokeStream"],
            serializers.event_json,
            request_specs.INVOKE,
            conversions.to_invocation,
            needs=f"Needs the permission invoke and, to resume, the permission for each answer. {_TO_ANSWER}",
        ),
        Endpoint(
            "WatchExecution",
            "Follow a turn's events from a cursor or from the start, during the turn or after it.",
            _READ,
            operations.turns.watch,
            [f"GET {_EXECUTION}/events"],
            serializers.event_json,
            request_specs.WATCH,
        ),
        Endpoint(
            "GetExecution",
            "Get one execution.",
            _ANY_TOKEN,
            operations.executions.get,
            [f"GET {_EXECUTION}"],
            response_bodies.one_execution_json,
            needs="Needs the permission invoke or audit. While it asks a person, approve or review will do.",
        ),
        Endpoint(
            "ListExecutions",
            "List or search executions, newest first.",
            _ANY_TOKEN,
            operations.executions.list,
            ["GET /api/v1/executions"],
            response_bodies.executions_json,
            needs="Needs the permission invoke or audit. For suspended ones, approve or review will do.",
        ),
        Endpoint(
            "ListActivities",
            "List a turn's model calls, tool calls and waits.",
            _AUDIT,
            operations.activities.list,
            [f"GET {_EXECUTION}/activities"],
            response_bodies.activities_json,
        ),
        Endpoint(
            "ExportExecution",
            "Get a turn's whole record, held responses included, for `agentengine replay`.",
            _ADMIN,
            operations.exports.export,
            [f"GET {_EXECUTION}/recording"],
            response_bodies.recording_json,
        ),
        Endpoint(
            "CancelExecution",
            "Stop a running or suspended turn. Safe to repeat.",
            _INVOKE,
            operations.execution_control.cancel,
            [f"POST {_EXECUTION}/cancel"],
            response_bodies.cancellation_json,
        ),
        Endpoint(
            "RetryExecution",
            "Continue a failed turn from its journal, while it is its session's last.",
            _INVOKE,
            operations.turns.retry,
            [f"POST {_EXECUTION}/retry"],
            serializers.execution_json,
            request_specs.RETRY,
            conversions.to_retry_request,
            needs="Needs the permission invoke. Retrying a call whose outcome is unknown needs admin.",
        ),
        Endpoint(
            "ListInterrupts",
            "List the waits that the token may answer: open ones oldest first, answered ones newest first.",
            _ANY_TOKEN,
            operations.interrupts.list,
            ["GET /api/v1/interrupts"],
            response_bodies.interrupts_json,
            request_specs.INTERRUPTS,
        ),
        Endpoint(
            "GetInterrupt",
            "Get one wait, with the held response for a reviewer.",
            _ANY_TOKEN,
            operations.interrupts.get,
            [f"GET {_EXECUTION}/interrupts/{{interrupt_id}}"],
            response_bodies.one_interrupt_json,
            needs="Needs the permission invoke or audit, or the one that answers the wait. While the turn "
            "asks a person, approve or review will do.",
        ),
        Endpoint(
            "AnswerInterrupt",
            "Answer one wait. A workflow goes on after any answer, and an agent after the last.",
            _ANSWER,
            operations.turns.answer,
            [f"POST {_EXECUTION}/interrupts/{{interrupt_id}}"],
            serializers.execution_json,
            request_specs.ANSWER,
            conversions.to_answer_request,
            needs=f"Needs the permission for the kind of wait. {_TO_ANSWER}",
        ),
        Endpoint(
            "SendSignal",
            "Give an open turn a signal. It is kept until the turn waits for it.",
            _INVOKE,
            operations.signals.send,
            [f"POST {_EXECUTION}/signals/{{name}}"],
            serializers.execution_json,
            request_specs.SIGNAL,
            conversions.to_signal_request,
        ),
        Endpoint(
            "SkipTimer",
            "Move a suspended turn's clock forward to its next timer or timeout.",
            _ADMIN,
            operations.turns.skip_timer,
            [f"POST {_EXECUTION}/skip-timer"],
            serializers.execution_json,
        ),
        Endpoint(
            "ListSessions",
            "List sessions, newest first.",
            _READ,
            operations.sessions.list,
            ["GET /api/v1/sessions"],
            response_bodies.sessions_json,
        ),
        Endpoint(
            "GetSession",
            "Get one session, with its active agent and its run context.",
            _READ,
            operations.sessions.get,
            [f"GET {_SESSION}"],
            response_bodies.one_session_json,
        ),
        Endpoint(
            "ImportSession",
            "Start a session with a conversation that took place elsewhere.",
            _INVOKE,
            operations.session_importer.import_session,
            ["POST /api/v1/sessions"],
            response_bodies.one_session_json,
            request_specs.IMPORT,
            conversions.to_import_request,
        ),
        Endpoint(
            "GetHistory",
            "List a session's messages, oldest first: the committed ones, or those of all turns.",
            _READ,
            operations.history.list,
            [f"GET {_SESSION}/messages"],
            response_bodies.messages_json,
        ),
        Endpoint(
            "BranchSession",
            "Start a new session from the end of a completed turn, by default the last.",
            _INVOKE,
            operations.sessions.branch,
            [f"POST {_SESSION}/branches"],
            response_bodies.branch_json,
        ),
        Endpoint(
            "DeleteSession",
            "Erase a session, with its executions.",
            _ADMIN,
            operations.sessions.delete,
            [f"DELETE {_SESSION}"],
            response_bodies.success_json,
        ),
        Endpoint(
            "DeleteUser",
            "Erase all of a user's sessions and memories.",
            _PROJECT_ADMIN,
            lambda request, _: operations.sessions.delete_user(request),
            ["DELETE /api/v1/users/{user_id:path}"],
            response_bodies.deleted_user_json,
        ),
        Endpoint(
            "ListApps",
            "List the apps that the token may use, and what it may do.",
            _ANY_TOKEN,
            operations.list_apps,
            ["GET /api/v1/apps"],
            response_bodies.apps_json,
        ),
        Endpoint(
            "ListUsage",
            "Add up model calls, their tokens and their cost, by user, model, app and day.",
            _READ,
            operations.usage.list,
            ["GET /api/v1/usage"],
            usage_json.usage_page_json,
        ),
        Endpoint(
            "ListMemories",
            "List long-term memories, newest first.",
            _PROJECT_AUDIT,
            lambda request, _: operations.memories.list(request),
            ["GET /api/v1/memories"],
            response_bodies.memories_json,
        ),
        Endpoint(
            "DeleteMemory",
            "Erase one memory.",
            _PROJECT_ADMIN,
            lambda request, _: operations.memories.delete(request),
            ["DELETE /api/v1/memories/{id}"],
            response_bodies.success_json,
        ),
        Endpoint(
            "ListWebhookDeliveries",
            "List the events that have yet to reach a webhook, or have failed to, newest first.",
            _AUDIT,
            operations.webhooks.list,
            ["GET /api/v1/webhook-deliveries"],
            webhook_json.deliveries_json,
            request_specs.DELIVERIES,
        ),
        Endpoint(
            "ResendWebhookDelivery",
            "Start a delivery's tries again, with the same id and body.",
            _ADMIN,
            operations.webhooks.resend,
            ["POST /api/v1/webhook-deliveries/{id}/resend"],
            webhook_json.one_delivery_json,
        ),
        Endpoint(
            "GetPolicies",
            "Get the policies that new turns begin with.",
            _PROJECT_AUDIT,
            lambda request, _: operations.policies.get(),
            ["GET /api/v1/policies"],
            policies.policies_json,
        ),
        Endpoint(
            "ApplyPolicies",
            "Replace all of the policies. A set with any fault changes nothing.",
            _PROJECT_ADMIN,
            lambda request, _: operations.policies.apply(request),
            ["PUT /api/v1/policies"],
            policies.policies_json,
            policies.APPLY,
            lambda message, _: document.as_json(message),
        ),
    ]
