"""What a service says to work that reaches it after SIGTERM."""

import contextlib
import http.client
import json
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from agentengine._internal.wire.common_pb2 import Frames
from agentengine_testing import Call
from tests.support.stack import until


class HealthHidingRelay(grpc.GenericRpcHandler):
    """Relays all calls but health checks, so the engine does not learn that the replica is stopping."""

    def __init__(self, replica):
        self._replica = replica
        self.declined = []

    def service(self, details):
        def relay(requests, context):
            token = [each for each in details.invocation_metadata if each[0] == "authorization"]
            call = self._replica.stream_stream(details.method)(sent(requests), metadata=token)
            context.add_callback(call.cancel)
            context.send_initial_metadata(call.initial_metadata() or ())
            try:
                for raw in call:
                    frames = Frames.FromString(raw).frames if "/Run" in details.method else ()
                    aborted = grpc.StatusCode.ABORTED.value[0]
                    self.declined += [each.end.details for each in frames if each.end.code == aborted]
                    yield raw
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        def sent(requests):
            with contextlib.suppress(grpc.RpcError):
                yield from requests

        return None if "Health" in details.method else grpc.stream_stream_rpc_method_handler(relay)


@contextlib.contextmanager
def relay_without_health_checks(cluster, replica):
    pair = cluster.tls["tls_key"].read_bytes(), cluster.tls["tls_cert"].read_bytes()
    with ThreadPoolExecutor(16) as threads, cluster.channel_to(replica.address) as channel:
        relay = HealthHidingRelay(channel)
        server = grpc.server(threads, [relay])
        relay.address = (
            f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', grpc.ssl_server_credentials([pair]))}"
        )
        server.start()
        try:
            yield relay
        finally:
            server.stop(0).wait()


def keep_busy(cluster):
    """A turn that keeps a stopping service from exiting until the gate `a` opens."""
    cluster.script(Call("charge", {"gate": "a"}), "Charged.", when="slow")
    turn = cluster.invoke("slow", wait=False)
    until(cluster.effects)
    return turn["execution_id"]


def begin_to_stop(replica):
    replica.signal(signal.SIGTERM)
    until(lambda: replica.said("Stopping within"))


@pytest.mark.parametrize("role", ["runtime", "toolpod"])
def test_a_stopping_replica_declines_new_work_and_the_engine_tries_another(make_cluster, role):
    cluster = make_cluster(replicas=(1, 1, 1), start=False)
    [stopping] = cluster.services.by_role[role]
    spare = cluster.new_address()
    with relay_without_health_checks(cluster, stopping) as relay:
        cluster.engines[0].settings[role] = cluster.target([relay.address, spare])
        cluster.reset()
        slow = keep_busy(cluster)
        begin_to_stop(stopping)

        cluster.script(Call("lookup", {"item": "tea"}), "Found.")
        turn = cluster.invoke(wait=False)["execution_id"]
        until(lambda: relay.declined or cluster.effects("lookup"))
        assert set(relay.declined) == {"it is stopping"}
        cluster.add(role, listen=spare).start()

        ended = cluster.settled(turn)
        assert (ended["response"], ended["attempts"]) == ("Found.", 1)
        assert [each["tries"] for each in cluster.activities(turn)] == [1, 1, 1]
        assert stopping.exit_status is None
        cluster.open_gate("a")
        assert cluster.settled(slow)["response"] == "Charged."


def test_a_stopping_engine_is_unready_and_takes_no_turn_on_a_connection_that_is_still_open(make_cluster):
    cluster = make_cluster(replicas=(1, 1, 1))
    [engine] = cluster.engines
    host, port = engine.settings["http_listen"].split(":")
    tls = ssl.create_default_context(cafile=cluster.tls["tls_ca"])

    def ask(connected, *request):
        with contextlib.closing(http.client.HTTPConnection(host, port)) as client:
            client.sock = tls.wrap_socket(connected, server_hostname=host)
            client.request(*request, headers={"Content-Type": "application/json"})
            response = client.getresponse()
            return response.status, json.load(response)

    def connect():
        return socket.create_connection((host, port), timeout=60)

    keep_busy(cluster)
    # A stopping engine closes its idle connections, but not those that have yet to shake hands.
    with connect() as for_probe, connect() as for_turn:
        # Connections are accepted in order.
        assert ask(connect(), "GET", "/readyz") == (200, {"status": "ok"})
        begin_to_stop(engine)
        until(lambda: not is_listening(connect))
        probe = ask(for_probe, "GET", "/readyz")
        status, refusal = ask(for_turn, "POST", "/invoke", '{"message": "hello"}')

    assert probe == (503, {"status": "unready", "reason": "its turns to end, since it is stopping"})
    assert (status, refusal["code"], len(cluster.requests)) == (503, "OVERLOADED", 1)


def is_listening(connect):
    with contextlib.suppress(ConnectionError), connect():
        return True
