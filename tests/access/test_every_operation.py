"""Walks every route and RPC that the engine serves, with each kind of caller."""

import socket
import threading
from unittest.mock import Mock

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from agentengine._internal.config.settings import EngineSettings
from agentengine_testing import Call
from engine_svc.access.tokens import Tokens
from engine_svc.api.http.app import http_app
from tests.access.guarded import METHODS, SERVICES, bearer, code_of

ANYONE = {"invoke", "approve", "review", "audit"}
READERS = {"invoke", "audit"}
# For each RPC: the permissions beside admin that allow it on a turn that awaits approval, and its reach.
# `app` reaches one app's data, `list` shows only the token's apps, and `project` is for all apps at once.
RULES = {
    "Invoke": ({"invoke"}, "app"),
    "InvokeStream": ({"invoke"}, "app"),
    "WatchExecution": (READERS, "app"),
    "GetExecution": (ANYONE, "app"),
    "ListExecutions": (ANYONE, "list"),
    "ListActivities": ({"audit"}, "app"),
    "ExportExecution": (set(), "app"),
    "CancelExecution": ({"invoke"}, "app"),
    "RetryExecution": ({"invoke"}, "app"),
    "ListInterrupts": (ANYONE, "list"),
    "GetInterrupt": (ANYONE, "app"),
    "AnswerInterrupt": ({"approve"}, "app"),
    "SendSignal": ({"invoke"}, "app"),
    "SkipTimer": (set(), "app"),
    "ListSessions": (READERS, "list"),
    "GetSession": (READERS, "app"),
    "ImportSession": ({"invoke"}, "app"),
    "GetHistory": (READERS, "app"),
    "BranchSession": ({"invoke"}, "app"),
    "DeleteSession": (set(), "app"),
    "DeleteUser": (set(), "project"),
    "ListApps": (ANYONE, "list"),
    "ListUsage": (READERS, "list"),
    "ListMemories": ({"audit"}, "project"),
    "DeleteMemory": (set(), "project"),
    "ListWebhookDeliveries": ({"audit"}, "list"),
    "ResendWebhookDelivery": (set(), "app"),
    "GetPolicies": ({"audit"}, "project"),
    "ApplyPolicies": (set(), "project"),
}
WITHOUT_TOKEN = {"/", "/healthz", "/readyz", "/openapi.json"}
# The console has only files, and tests/protocols/test_access.py walks the rest.
OTHER_ROUTES = ("/console/", "/v1/", "/ag-ui/")


@pytest.fixture
def fields(stack):
    """They name a turn that waits. The session is busy and the answer empty, so only a cancel changes it."""
    stack.script(Call("pay", {"amount": 1}))
    turn = stack.invoke(user_id="walker")
    delivery = f"msg_{turn['execution_id']}"
    stack.sql(
        "INSERT INTO webhook_deliveries SELECT ?, app, 'hook', 'execution.suspended', session_id, id, epoch, "
        "updated_at, 'failed', 1, 0, 0, 'Gone.', context FROM executions WHERE id = ?",
        delivery,
        turn["execution_id"],
    )
    return {
        **{name: turn[name] for name in ("execution_id", "session_id", "user_id", "app")},
        "interrupt_id": turn["interrupts"][0]["id"],
        "message": "hello",
        "project": "any",
        "id": delivery,
        "name": "go",
    }


def test_the_rules_here_cover_every_rpc_and_route(stack):
    reflected = set(ProtoReflectionDescriptorDatabase(stack.channel).get_services())
    documented = {(verb, path) for rpc, verb, path in stack.documented_routes() if rpc in RULES}
    served = {
        (verb, route.path_format)
        for route in http_app(Mock(), Tokens(""), EngineSettings(), str).routes
        for verb in route.methods - {"HEAD"}
        if route.path not in {*WITHOUT_TOKEN, "/metrics"} and not route.path.startswith(OTHER_ROUTES)
    }

    assert reflected == {*SERVICES, "grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}
    assert RULES.keys() == METHODS.keys() <= {rpc for rpc, _, _ in stack.documented_routes()}
    assert served == documented


@pytest.mark.parametrize("rpc", RULES)
def test_an_operation_is_open_only_to_those_who_may(stack, fields, rpc):
    permitted, reach = RULES[rpc]
    admin = stack.tokens["admin"]
    strangers = [{}, bearer("ae_wrong"), bearer(admin[:-1]), {"authorization": admin}, bearer(f"{admin} x")]
    lacking = ANYONE - permitted | (set() if permitted - {"audit"} else {"backend"})
    lacking |= {"app": {"bank-admin"}, "list": set(), "project": {"bank-admin", "shop-admin"}}[reach]
    allowed = {"admin", "shop-admin", *permitted} - lacking
    ways = stack.every_way(rpc, fields)
    before = stack.execution(fields["execution_id"])

    for way, send in ways.items():
        assert {send(headers).code for headers in strangers} == {"UNAUTHENTICATED"}, way
        for holder in lacking:
            assert send(bearer(stack.tokens[holder])).code == "PERMISSION_DENIED", (way, holder)
    assert (stack.execution(fields["execution_id"]), stack.effects()) == (before, [])
    for way, send in ways.items():
        for holder in allowed:
            outcome = send(bearer(stack.tokens[holder]))
            assert outcome.code not in ("UNAUTHENTICATED", "PERMISSION_DENIED"), (way, holder)


@pytest.mark.parametrize("rpc", [rpc for rpc, (_, reach) in RULES.items() if reach == "list"])
def test_a_list_shows_nothing_of_another_app(stack, fields, rpc):
    # Usage names an app only when it is grouped by it.
    asked = {"group_by": "app"} if rpc == "ListUsage" else {}
    for way, send in stack.every_way(rpc, asked, **asked).items():
        assert "shop" in str(send(bearer(stack.tokens["shop-admin"])).json).replace("shop-admin", ""), way
        assert "shop" not in str(send(bearer(stack.tokens["bank-admin"])).json), way


def test_no_token_is_logged_stored_or_sent_on(stack, fields):
    tokens = [*stack.tokens.values(), "ae_mistyped"]
    outcomes = [
        send(bearer(token))
        for rpc in ("Invoke", "AnswerInterrupt")
        for send in stack.every_way(rpc, fields).values()
        for token in tokens
    ]
    stack.script("Paid.")
    stack.resume(stack.execution(fields["execution_id"]))
    kept = f"{outcomes} {stack.logs} {stack.stored_bytes()} {stack.token_file.read_text()} {stack.requests}"

    assert [token for token in tokens if token in kept] == []


def test_probes_and_descriptions_need_no_token(stack):
    health = health_pb2_grpc.HealthStub(stack.channel).Check(health_pb2.HealthCheckRequest())

    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert {stack.send({}, "GET", path).code for path in ("/", "/healthz", "/readyz", "/openapi.json")} == {
        "OK"
    }


def test_metrics_need_a_token_for_every_app(stack):
    assert {stack.send(headers, "GET", "/metrics").code for headers in ({}, bearer("ae_wrong"))} == {
        "UNAUTHENTICATED"
    }
    assert stack.send_as("shop-admin", "GET", "/metrics").code == "PERMISSION_DENIED"
    assert "agentengine_turns_running" in stack.send_as("review", "GET", "/metrics").text


def test_a_client_without_a_token_is_rejected_before_it_sends_its_request(stack):
    url = stack.http.base_url
    with socket.create_connection((url.host, url.port), timeout=30) as connection:
        connection.sendall(b"POST /invoke HTTP/1.1\r\nHost: engine\r\nContent-Length: 1000\r\n\r\n")
        head = connection.recv(4096)
    refused = threading.Event()

    def nothing_yet():
        refused.wait()
        yield b""

    with pytest.raises(grpc.RpcError) as caught:
        try:
            stack.channel.stream_unary("/agentengine.v1.AgentService/Invoke").future(nothing_yet()).result(30)
        finally:
            refused.set()

    assert (head.split()[1], b"www-authenticate: Bearer" in head) == (b"401", True)
    assert (caught.value.code(), code_of(caught.value)) == (
        grpc.StatusCode.UNAUTHENTICATED,
        "UNAUTHENTICATED",
    )


def test_with_a_token_any_host_name_reaches_the_engine(stack):
    headers = {"Host": "agents.example.com", "Origin": "https://agents.example.com"}

    assert stack.http.get("/api/v1/apps", headers=headers).json()["caller"] == "admin"
