"""One engine for several apps, and what the credentials between the services open."""

import socket

import grpc
import pytest
import yaml

from agentengine._internal.errors import SetupError
from agentengine._internal.rpc import service_tokens
from agentengine._internal.rpc.server import listening_socket
from agentengine._internal.wire import engine_pb2, engine_pb2_grpc, runtime_pb2, toolpod_pb2
from agentengine_testing import Call
from engine_svc.apps import read_config
from tests.support.cluster import SERVICE_KEY, Cluster
from tests.support.stack import outputs, until

KEY = service_tokens.ServiceKey(SERVICE_KEY)
LIMITS = {"runtime_wait_seconds": 2, "max_running_turns": 4}
REFUSED = grpc.StatusCode.UNAUTHENTICATED


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It serves north and south. Nothing runs the app `absent`."""
    manifest = {"entrypoint": "tests.cluster.versioned:app"}
    cluster = Cluster(tmp_path_factory.mktemp("apps"), (1, 0, 0), manifest, **LIMITS)
    apps = {"absent": {"runtime": cluster.new_address(), "toolpod": cluster.new_address()}}
    for app in ("north", "south"):
        environ = {"VERSIONED_NAME": app}
        apps[app] = {role: cluster.add(role, app, environ).address for role in ("runtime", "toolpod")}
    (cluster.folder / "apps.yaml").write_text(yaml.safe_dump({"apps": apps}))
    cluster.engines[0].settings["config"] = cluster.folder / "apps.yaml"
    with cluster:
        until(lambda: sum(each["ready"] for each in cluster.get("/api/v1/apps")["apps"]) == 2)
        yield cluster


def test_each_app_runs_on_its_own_runtimes_and_pods_and_keeps_its_sessions(cluster):
    cluster.script(*[Call("where"), "Done."] * 2)
    north = cluster.invoke(app="north")
    cluster.post("/api/v1/projects/any/workspaces/south/invoke", message="hello")

    pids = [outputs(request) for request in cluster.requests[-3::2]]
    assert pids == [[str(pod.pid)] for pod in cluster.toolpods]
    crossed = {"app": "south", "message": "hello", "session_id": north["session_id"]}
    assert cluster.http.post("/invoke", json=crossed).json()["code"] == "PERMISSION_DENIED"


def test_an_idempotency_key_is_per_app(cluster):
    cluster.script("North.", "South.")
    answers = [
        cluster.http.post(
            "/invoke", json={"message": "hello", "app": app}, headers={"Idempotency-Key": "one"}
        )
        for app in ("north", "south", "north")
    ]

    assert [each.json()["response"] for each in answers] == ["North.", "South.", "North."]


@pytest.mark.parametrize(("app", "code"), [("", "INVALID_REQUEST"), ("west", "NOT_FOUND")])
def test_a_request_must_name_one_of_the_engines_apps(cluster, app, code):
    assert cluster.http.post("/invoke", json={"message": "hello", "app": app}).json()["code"] == code


def test_an_app_that_is_down_fails_only_its_own_turns(cluster):
    cluster.script("Done.")
    request = {"message": "hello", "app": "absent", "wait": False}
    answers = [cluster.http.post("/invoke", json=request).json() for _ in range(3)]

    assert "App 'absent' waits for a tool pod" in answers[2]["error"]
    assert cluster.invoke(app="north")["response"] == "Done."
    assert {cluster.settled(each["execution_id"])["error_code"] for each in answers[:2]} == {"unavailable"}
    assert cluster.http.get("/readyz").status_code == 200


def status(cluster, replica, method, token, request=b""):
    with cluster.channel_to(replica.address) as channel:
        call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
        responses = call(iter([request]), metadata=[("authorization", f"Bearer {token}")], timeout=30)
        try:
            next(responses, None)
        except grpc.RpcError as error:
            return error.code()
        return grpc.StatusCode.OK


def methods(module):
    (service,) = module.DESCRIPTOR.services_by_name.values()
    return service.methods


def test_nothing_that_a_runtime_holds_or_is_shown_opens_a_pod_or_a_pods_methods(cluster):
    held = cluster.runtimes[0].environ["AGENTENGINE_SERVICE_TOKEN"]
    shows, _, digest = held.rpartition(":")
    is_shown = KEY.server_credential(service_tokens.Identity("runtime", "north"))

    for token in ("", held, shows, digest, is_shown):
        for method in methods(toolpod_pb2):
            assert status(cluster, cluster.toolpods[0], method, token) == REFUSED
    opened = [m.name for m in methods(engine_pb2) if status(cluster, cluster.engines[0], m, shows) != REFUSED]
    assert opened == ["GetEnvironment", "ListTools", "ReportLoadError"]


def test_only_the_engine_calls_a_runtime_and_only_with_a_token_is_the_engine_called(cluster):
    own, other = (
        KEY.server_credential(service_tokens.Identity("runtime", app)) for app in ("north", "south")
    )
    for method in methods(runtime_pb2):
        assert [status(cluster, cluster.runtimes[0], method, each) for each in ("", other)] == [REFUSED] * 2
    assert status(cluster, cluster.runtimes[0], methods(runtime_pb2)[0], own) != REFUSED

    forged = service_tokens.ServiceKey("x" * 32).client_credential(
        service_tokens.Identity("toolpod", "north")
    )
    for method in methods(engine_pb2):
        assert [status(cluster, cluster.engines[0], method, each) for each in ("", forged)] == [REFUSED] * 2


def test_a_pod_cannot_report_on_or_use_the_memory_of_another_apps_turn(cluster):
    cluster.script("Done.")
    execution_id = cluster.invoke(app="north")["execution_id"]
    token = KEY.client_credential(service_tokens.Identity("toolpod", "south"))

    with cluster.channel_to(cluster.engines[0].address) as channel:
        engine = engine_pb2_grpc.EngineServiceStub(channel)
        for call, request in [
            (engine.UseMemory, engine_pb2.MemoryRequest(execution_id=execution_id)),
            (engine.ReportTool, toolpod_pb2.ToolReport(tool_try={"execution_id": execution_id})),
        ]:
            with pytest.raises(grpc.RpcError) as refusal:
                call(request, metadata=[("authorization", f"Bearer {token}")])
            assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_no_port_speaks_plain_text(cluster):
    addresses = [replica.address for replica in cluster.services] + [cluster.engines[0].settings["listen"]]
    for address in addresses:
        with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize(
    ("role", "settings", "environ", "words"),
    [
        ("engine", {"advertise": "0.0.0.0:1"}, {}, "Give its own host:port with --advertise"),
        ("engine", {"tls_key": ""}, {}, "Only one of --tls-cert and --tls-key"),
        ("engine", {"tls_ca": "agent.yaml"}, {}, "--tls-ca agent.yaml cannot be used"),
        ("engine", {"tls_cert": "tls_ca.pem"}, {}, "Give a PEM certificate and its own key"),
        ("engine", {}, {"AGENTENGINE_SERVICE_KEY": "short"}, "shorter than 32 characters"),
        ("engine", {"internal_listen": "0.0.0.0:1"}, {"AGENTENGINE_SERVICE_KEY": ""}, "_SERVICE_KEY"),
        ("toolpod", {"listen": "0.0.0.0:1"}, {"AGENTENGINE_SERVICE_TOKEN": ""}, "_SERVICE_TOKEN"),
        ("runtime", {}, {"AGENTENGINE_SERVICE_TOKEN": "toolpod::1:2"}, "is not a runtime's token"),
        ("toolpod", {}, {"AGENTENGINE_SERVICE_TOKEN": "toolpod::1:2"}, "a token made from its key"),
        ("runtime", {}, {"AGENTENGINE_SERVICE_TOKEN": "runtime::1:2"}, "a token made from its key"),
    ],
)
def test_a_service_that_is_set_up_wrongly_says_so_and_stops(cluster, role, settings, environ, words):
    replica = cluster.add(role, environ=environ, **settings)
    cluster.services.by_role[role].remove(replica)

    assert replica.start().wait() != 0
    assert replica.said(words) and not replica.said("Traceback"), replica.log


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="This machine has no IPv6.")
def test_the_http_api_on_every_ipv6_address_takes_ipv4_clients_too():
    with listening_socket("[::]:0", "--http-listen", guarded=True) as listening:
        assert listening.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY) == 0


def test_the_apps_file_may_have_anchors_a_byte_order_mark_and_crlf(tmp_path):
    text = "\ufeffx-pods: &pods\n  toolpod: dns:///pods:1\napps:\n  2024:\n    <<: *pods\n    runtime: a:1\n"
    (tmp_path / "apps.yaml").write_bytes(text.replace("\n", "\r\n").encode())

    ((name, targets),) = read_config(tmp_path / "apps.yaml").items()
    assert (name, targets.runtime, targets.toolpod) == ("2024", "a:1", "dns:///pods:1")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("app:\n  a: {runtime: a:1, toolpod: a:2}", "line 1: app is not a known key. The nearest is apps"),
        ("apps:\n  a: {runtime: a:1}", "apps.a.toolpod is missing"),
        ("apps:\n  a:\n", "line 2: apps.a is empty"),
        ("apps:\n  a:\n    runtime:\n    toolpod:\n", "line 2: apps.a is empty"),
        ("apps:\n  a: {runtime: ipv4:a:1,b:1, toolpod: a:2}", "line 2: something inside"),
        ("apps:\n  - a", "apps should be a section"),
    ],
)
def test_a_fault_in_the_apps_file_is_named(tmp_path, text, words):
    (tmp_path / "apps.yaml").write_text(text)

    with pytest.raises(SetupError, match=words):
        read_config(tmp_path / "apps.yaml")
