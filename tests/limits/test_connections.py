"""Clients that stay silent, trickle or never stop sending, on engines with few open files."""

import contextlib
import http.client
import json
import re
import select
import socket
import ssl
from pathlib import Path

import grpc
import psutil
import pytest
import trustme

from agentengine._internal.config.settings import MIB
from agentengine._internal.service.process import allow_open_files
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.agent_service_pb2_grpc import AgentServiceStub
from agentengine_testing import Call
from engine_svc.api.http.connection import MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED
from tests.limits.stack import CappedStack, head, read_to_end
from tests.support.stack import until

pytestmark = pytest.mark.sqlite_only

CLOSE = "Connection: close"
CHUNKED = "Transfer-Encoding: chunked"


@pytest.fixture
def stack(shared_stack):
    """It has the usual soft limit on open files, and room to raise it."""
    return shared_stack(CappedStack, rlimits={"RLIMIT_NOFILE": [1024, 4096]}, client_wait_seconds=2)


@pytest.fixture
def small_stack(shared_stack):
    """It cannot raise its limit, and no deadline passes during a test."""
    return shared_stack(CappedStack, rlimits={"RLIMIT_NOFILE": [512, 512]}, client_wait_seconds=600)


@pytest.fixture
def opened():
    """Closes what it is given at the end of the test."""
    allow_open_files()
    with contextlib.ExitStack() as closing:
        yield closing.enter_context


def statuses(received):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+)", received)]


def refusal(received):
    return statuses(received), json.loads(received.partition(b"\r\n\r\n")[2])["code"]


def is_closed(client):
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


def assert_serves(stack, *, new_grpc=True):
    """On new connections, with a turn that needs the store, the runtime and the tool pod."""
    assert statuses(stack.exchange(head("GET /healthz", CLOSE))) == [200]
    stack.script("Hi.")
    body = b'{"message": "hello"}'
    assert b'"Hi."' in stack.exchange(head("POST /invoke", CLOSE, f"Content-Length: {len(body)}"), body)
    if new_grpc:
        with grpc.insecure_channel(
            stack.services.address, [("grpc.use_local_subchannel_pool", 1)]
        ) as channel:
            assert AgentServiceStub(channel).ListApps(api.ListAppsRequest()).apps
    assert [line for line in stack.logs["engine"] if "Traceback" in line] == []


@pytest.mark.skipif(not Path("/proc").exists(), reason="Only Linux tells another process's limits.")
def test_the_engine_raises_its_limit_on_open_files(stack):
    assert psutil.Process(stack.services.pid("engine")).rlimit(psutil.RLIMIT_NOFILE) == (4096, 4096)


@pytest.mark.parametrize(("port", "count"), [("http", 1100), ("grpc", 1000)])
def test_silent_connections_are_closed_at_the_deadline(stack, opened, port, count):
    silent = [opened(stack.connect(port)) for _ in range(count)]
    assert_serves(stack)

    until(lambda: all(map(is_closed, silent)), timeout=30)


def test_a_silent_connection_to_the_internal_port_is_closed(stack, opened):
    silent = opened(stack.connect("internal"))

    until(lambda: is_closed(silent), timeout=30)


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /healthz HT", head(), head("POST /invoke", "Content-Length: 30000000") + b"{"],
    ids=["silent", "half a head", "idle", "stalled upload"],
)
def test_at_the_hard_limit_the_connection_that_has_waited_longest_makes_room(small_stack, opened, sent):
    waiting = []
    for _ in range(1100):
        waiting.append(opened(small_stack.connect()))
        waiting[-1].sendall(sent)

    assert_serves(small_stack)
    assert (is_closed(waiting[0]), is_closed(waiting[-1])) == (True, False)


def test_at_the_hard_limit_the_grpc_port_leaves_files_for_the_rest(small_stack, opened):
    small_stack.grpc.ListApps(api.ListAppsRequest())
    for _ in range(1100):
        opened(small_stack.connect("grpc"))

    assert_serves(small_stack, new_grpc=False)
    assert small_stack.grpc.ListApps(api.ListAppsRequest()).apps


def test_streams_are_never_dropped_for_room_and_leave_room_for_probes(small_stack, opened):
    small_stack.script(Call("hold_async", {"gate": "end"}), "Done.")
    execution_id = small_stack.invoke(wait=False)["execution_id"]
    watchers = []
    for _ in range(400):
        watcher = opened(small_stack.connect())
        watcher.sendall(head(f"GET /api/v1/executions/{execution_id}/events", CLOSE))
        if statuses(watcher.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)) != [200]:
            break
        watchers.append(watcher)
    refused = read_to_end(watcher)
    for _ in range(400):
        opened(small_stack.connect())
    health = small_stack.exchange(head("GET /healthz", CLOSE))
    small_stack.open_gate("end")

    assert (refusal(refused), b"limit on open files" in refused) == (([503], "OVERLOADED"), True)
    assert (len(watchers), statuses(health)) == (512 * 5 // 8 - 32, [200])
    assert all(b'"chunk_type":"done"' in read_to_end(each) for each in watchers)


@pytest.mark.parametrize(
    ("start", "piece", "answers"),
    [
        (b"GET /healthz?", b"a", [408]),
        (b"", b"\r\n", []),
        (head() + b"GET /healthz?", b"a", [200, 408]),
        (head("POST /nowhere", "Content-Length: 1000000"), b" ", [404]),
        (head("POST /invoke", "Content-Length: 1000000"), b" ", [400]),
    ],
    ids=["head", "blank lines", "second head", "body after a refusal", "body"],
)
def test_a_client_that_sends_slowly_does_not_extend_its_deadline(stack, opened, start, piece, answers):
    client = opened(stack.connect())
    client.sendall(start)

    def has_ended():
        with contextlib.suppress(ConnectionError):
            client.sendall(piece)
        return is_closed(client)

    until(has_ended, timeout=30)
    assert statuses(read_to_end(client)) == answers


def test_the_deadline_ends_neither_an_idle_connection_nor_a_long_turn(stack, opened):
    idle, busy = (opened(contextlib.closing(http.client.HTTPConnection(*stack.ports["http"]))) for _ in "ab")
    idle.request("POST", "/nowhere", b" " * MIB)
    assert json.load(idle.getresponse())["code"] == "NOT_FOUND"
    stack.script(Call("hold_async", {"gate": "end"}), "Done.")
    busy.request("POST", "/invoke", b'{"message": "hello"}')
    until(stack.effects)
    assert read_to_end(opened(stack.connect())) == b""
    stack.open_gate("end")

    idle.request("GET", "/healthz")
    assert (idle.getresponse().read(), json.load(busy.getresponse())["response"]) == (
        b'{"status":"ok"}',
        "Done.",
    )


def test_a_head_at_its_limits_is_served(stack):
    headers = [CLOSE, *["X-Small: 1"] * (MAX_HEADERS - 3)]
    padding = "x" * (MAX_HEAD_BYTES - len(head("GET /healthz", *headers, "Cookie: ")))

    assert statuses(stack.exchange(head("GET /healthz", *headers, f"Cookie: {padding}"))) == [200]


def test_a_huge_header_is_refused_before_it_has_all_been_sent(small_stack, opened):
    client = opened(small_stack.connect())
    client.sendall(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * MAX_HEAD_BYTES)

    assert refusal(read_to_end(client)) == ([431], "TOO_LARGE")


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /healthz HTTP/1.1\r\nCookie: ", b"x"),
        (head("POST /nowhere", f"Content-Length: {2**40}"), b" "),
        (head("POST /nowhere", CHUNKED), b"1\r\n \r\n"),
        (head("POST /nowhere", CHUNKED) + b"0\r\nTrailer: ", b"x"),
        (head("POST /invoke", CHUNKED) + b"1;", b"x"),
    ],
    ids=["header", "body", "tiny chunks", "trailer", "chunk extension"],
)
def test_a_client_that_never_stops_sending_is_cut_off(small_stack, opened, start, piece):
    client, megabyte = opened(small_stack.connect()), piece * (MIB // len(piece))
    client.sendall(start)

    with pytest.raises(ConnectionError):
        for _ in range(200):
            client.sendall(megabyte)
    assert_serves(small_stack)


def test_pipelined_requests_are_answered_up_to_a_limit_and_then_the_connection_closes(small_stack):
    few = small_stack.exchange(head() + head("GET /nowhere") + head("GET /healthz", CLOSE))
    many = small_stack.exchange(head() * 1000)

    assert statuses(few) == [200, 404, 200]
    assert (statuses(many), many.count(b"connection: close")) == ([200] * MAX_PIPELINED, 1)


def test_a_stream_with_a_request_behind_it_ends_when_its_client_leaves(stack):
    stack.script(Call("hold_async", {"gate": "end"}))
    execution_id = stack.invoke(wait=False)["execution_id"]

    def watchers():
        return float(re.search(r"^agentengine_watchers\S* (\S+)", stack.http.get("/metrics").text, re.M)[1])

    with stack.connect() as client:
        client.sendall(head(f"GET /api/v1/executions/{execution_id}/events") + head())
        until(lambda: watchers() == 1)
    until(lambda: watchers() == 0, timeout=10)


def test_unfinished_tls_handshakes_make_room_and_end_at_the_deadline(tmp_path, opened):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "tls.pem"
    )
    settings = {"tls_cert": pem, "tls_key": pem, "client_wait_seconds": 3}
    stack = CappedStack(tmp_path, {"RLIMIT_NOFILE": [512, 512]}, **settings)
    opened(contextlib.closing(stack.services)).start("engine")
    opened(stack._exit)

    def health():
        with (
            contextlib.suppress(ConnectionRefusedError),
            trust.wrap_socket(stack.connect(), server_hostname="127.0.0.1") as client,
        ):
            client.sendall(head("GET /healthz", CLOSE))
            return statuses(read_to_end(client))

    until(health)
    engine = psutil.Process(stack.services.pid("engine"))
    files = engine.num_fds()
    unfinished = []
    for port in ["http"] * 1100 + ["grpc"]:
        unfinished.append(opened(stack.connect(port)))
        unfinished[-1].sendall(b"\x16\x03\x01\x02\x00")

    assert health() == [200]
    until(lambda: all(map(is_closed, unfinished)) and engine.num_fds() < files + 10, timeout=30)
    assert [line for line in stack.logs["engine"] if "Traceback" in line or "cannot accept" in line] == []
