"""Too many large requests, clients that stall, and a store that is unavailable."""

import contextlib
import http.client
import json
import re
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.agent_service_pb2_grpc import AgentServiceStub
from agentengine_testing import Pause, Reply
from tests.access.guarded import GuardedStack, bearer, code_of
from tests.support.stack import until

MIB = 1024 * 1024
LIMITS = {"max_held_bytes": 16 * MIB, "max_watchers": 2, "client_wait_seconds": 3}


@pytest.fixture
def stack(shared_stack):
    return shared_stack(**LIMITS)


def connection_to(stack):
    url = stack.http.base_url
    return contextlib.closing(http.client.HTTPConnection(url.host, url.port, timeout=60))


def begin_upload(connection, size, sent):
    connection.putrequest("POST", "/invoke")
    connection.putheader("Content-Length", size)
    connection.endheaders(b" " * sent)


def has_room_for(stack, size):
    """It only announces an upload, so it takes no room from another."""
    url = stack.http.base_url
    with socket.create_connection((url.host, url.port), timeout=60) as client:
        headers = f"Host: localhost\r\nContent-Length: {size}\r\nExpect: 100-continue"
        client.sendall(f"POST /invoke HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        return client.recv(100).startswith(b"HTTP/1.1 100")


def upload(stack, size=MIB):
    """It has no message, so it is invalid once it has been let in."""
    return stack.http.post("/invoke", json={"padding": "x" * size})


def grpc_code(call):
    try:
        call()
    except grpc.RpcError as error:
        return code_of(error)
    return "OK"


def test_an_upload_holds_what_it_has_sent_until_it_ends_and_small_requests_still_get_in(stack):
    with connection_to(stack) as stalled:
        begin_upload(stalled, 16 * MIB, sent=16 * MIB - 1)
        until(lambda: not has_room_for(stack, MIB // 2))
        refused = upload(stack)
        chunked = stack.http.post("/invoke", content=iter([b" " * MIB]))
        on_grpc = grpc_code(lambda: stack.grpc.Invoke(api.InvokeRequest(message="x" * MIB)))
        small = stack.http.post("/api/v1/executions/exec_0/cancel", json={})
        too_slow = json.load(stalled.getresponse())

    assert (refused.json()["code"], refused.headers["Retry-After"]) == ("OVERLOADED", "1")
    assert "--max-held-bytes" in refused.json()["error"]
    assert (chunked.status_code, on_grpc, small.status_code) == (503, "OVERLOADED", 404)
    assert (too_slow["code"], "--client-wait-seconds" in too_slow["error"]) == ("INVALID_REQUEST", True)
    assert upload(stack, 20 * MIB).json()["code"] == "INVALID_REQUEST"


@pytest.mark.sqlite_only
def test_an_upload_holds_nothing_of_what_it_has_only_announced(stack):
    with connection_to(stack) as stalled:
        begin_upload(stalled, 16 * MIB, sent=1)
        codes = set()
        while not select.select([stalled.sock], [], [], 0.1)[0]:
            codes.add(upload(stack).json()["code"])

    assert codes == {"INVALID_REQUEST"}


@pytest.mark.sqlite_only
def test_a_request_holds_what_it_takes_once_parsed(stack):
    with connection_to(stack) as stalled:
        begin_upload(stalled, 14 * MIB, sent=14 * MIB - 1)
        until(lambda: not has_room_for(stack, 3 * MIB))
        text = stack.http.post("/invoke", json={"context": {"a": "x" * 300_000}})
        lists = stack.http.post("/invoke", json={"context": {"a": [[]] * 100_000}})

    assert (text.json()["code"], lists.json()["code"]) == ("INVALID_REQUEST", "OVERLOADED")


@pytest.mark.sqlite_only
@pytest.mark.parametrize("method", ["/agentengine.v1.AgentService/Invoke", "/grpc.health.v1.Health/Check"])
def test_grpc_calls_that_never_send_their_request_do_not_keep_others_out(stack, method):
    ended = threading.Event()

    def nothing():
        ended.wait()
        yield from ()

    try:
        # Four at a time, these would take longer to read than the other calls wait.
        stalled = [stack.channel.stream_unary(method).future(nothing(), timeout=60) for _ in range(300)]
        listed = stack.grpc.ListApps(api.ListAppsRequest(), timeout=30)
        health = HealthStub(stack.channel).Check(HealthCheckRequest(), timeout=30)
        large = upload(stack)
        codes = [grpc_code(each.result) for each in stalled]
    finally:
        ended.set()

    assert (len(listed.apps), health.status, large.json()["code"]) == (1, health.SERVING, "INVALID_REQUEST")
    assert set(codes) == {"INVALID_REQUEST", "OVERLOADED"}
    assert [line for line in stack.logs["engine"] if "Traceback" in line] == []


def memory(stack, field):
    status = Path(f"/proc/{stack.services.pid('engine')}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="It reads a process's peak from /proc.")
@pytest.mark.parametrize("kind", ["http", "grpc", "health"])
def test_many_large_uploads_at_once_take_bounded_memory(tmp_path, kind):
    count, message = 300, "x" * (2 * MIB)
    body = json.dumps({"message": message, "wait": False}).encode()
    request = api.InvokeRequest(message=message, wait=False)
    stack = GuardedStack(tmp_path)
    # No runtime is started, so each turn that gets in stays pending.
    targets = {role: stack.services.addresses[role] for role in ("runtime", "toolpod")}
    (tmp_path / "apps.yaml").write_text(json.dumps({"apps": {"shop": targets}}))
    stack.services.engine_flags |= {"config": tmp_path / "apps.yaml", "max_held_bytes": 8 * MIB}
    headers, halfway = bearer(stack.tokens["invoke"]), threading.Barrier(count)

    def over_http(_):
        with connection_to(stack) as connection:
            connection.putrequest("POST", "/invoke")
            for name, value in (headers | {"Content-Length": len(body)}).items():
                connection.putheader(name, value)
            connection.endheaders()
            connection.send(memoryview(body)[:-1])
            halfway.wait(60)
            connection.send(body[-1:])
            return json.load(connection.getresponse()).get("code", "OK")

    with stack.engine_alone(), ThreadPoolExecutor(count) as pool:
        before = memory(stack, "VmRSS")
        if kind == "http":
            codes = list(pool.map(over_http, range(count)))
        elif kind == "health":
            check = HealthStub(stack.channel).Check
            calls = [check.future(HealthCheckRequest(service=message)) for _ in range(count)]
            codes = [grpc_code(each.result) for each in calls]
        else:
            calls = [stack.grpc.Invoke.future(request, metadata=list(headers.items())) for _ in range(count)]
            codes = [grpc_code(each.result) for each in calls]
        growth = memory(stack, "VmHWM") - before
        recorded = stack.get("/api/v1/executions")["count"]

    if kind == "health":
        assert set(codes) - {"OVERLOADED"} == {"TOO_LARGE"}
    else:
        assert (set(codes), recorded) == ({"OK", "OVERLOADED"}, codes.count("OK"))
    assert growth < count * len(body) / 4


def read_text(events, length):
    text = ""
    while len(text) < length:
        text += next(events).text.content
    return text


@pytest.mark.parametrize("kind", ["http", "grpc"])
def test_a_reader_that_never_reads_slows_nobody_and_is_dropped(stack, kind):
    text, first, second = "x" * (6 * MIB), Pause(), Pause()
    stack.script(Reply(text, first, "More.", second, "End."))
    execution_id = stack.invoke(wait=False)["execution_id"]
    path = f"/api/v1/executions/{execution_id}/events"
    watch = api.WatchExecutionRequest(execution_id=execution_id)

    def has_room():
        return stack.http.head(path).status_code == 200

    with contextlib.ExitStack() as connected:
        options = [("grpc.http2.bdp_probe", 0), ("grpc.max_receive_message_length", -1)]
        client = AgentServiceStub(
            connected.enter_context(grpc.insecure_channel(stack.services.address, options))
        )
        events = client.WatchExecution(watch)
        seen = read_text(events, len(text))
        if kind == "http":
            stalled = connected.enter_context(socket.socket())
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled.connect((stack.http.base_url.host, stack.http.base_url.port))
            stalled.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        else:
            stalled = client.WatchExecution(watch)
        until(lambda: not has_room())
        first.release()
        seen += read_text(events, len("More."))
        until(has_room)
        second.release()

        assert seen + "".join(event.text.content for event in events) == f"{text}More.End."
        if kind == "grpc":
            assert grpc_code(lambda: list(stalled)) == "OVERLOADED"
    assert [line for line in stack.logs["engine"] if "Traceback" in line] == []


def test_while_the_store_is_unavailable_requests_are_rejected_and_leave_nothing(own_postgres, own_stack):
    # A request that waited for the store would outlast the clients' own timeouts.
    stack = own_stack(store=own_postgres.create_database(), store_wait_seconds=600)
    own_postgres.stop()
    until(lambda: "store" in stack.http.get("/readyz").text)
    refused = [stack.http.post("/invoke", json={"message": "lost"}), stack.http.get("/api/v1/sessions")]
    with pytest.raises(grpc.RpcError) as caught:
        stack.grpc.Invoke(api.InvokeRequest(message="lost"), timeout=90)
    own_postgres.start()
    stack.services.wait_ready()
    stack.script("Hi.")

    assert {(each.status_code, each.json()["code"], each.headers["Retry-After"]) for each in refused} == {
        (503, "OVERLOADED", "1")
    }
    assert (caught.value.code(), code_of(caught.value)) == (grpc.StatusCode.UNAVAILABLE, "OVERLOADED")
    assert stack.invoke("kept")["response"] == "Hi."
    assert [each["message_preview"] for each in stack.get("/api/v1/executions")["executions"]] == ["kept"]
