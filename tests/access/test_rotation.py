"""The procedures of docs/guides/access.md that change the service key and the authority, while turns run."""

import contextlib
import signal
import ssl
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx2
import pytest
import trustme

from agentengine._internal.errors import SetupError
from agentengine._internal.rpc.service_tokens import Identity, ServiceKey, ServiceToken, issue
from agentengine.client import Client
from agentengine_testing import Call, Pause, Reply
from tests.access.mounted import MountedSecret, pems, served_by
from tests.access.test_token_file import agentengine
from tests.support.cluster import SERVICE_KEY, Cluster
from tests.support.stack import outputs, until

pytestmark = [pytest.mark.sqlite_only, pytest.mark.timeout(400)]

OLD, NEW = SERVICE_KEY, "another-service-key-5d1c7e90b3a2486f"
NEXT_AUTHORITY = trustme.CA()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Each replica has a Secret of its own. The tests' clients trust both authorities."""
    cluster = Cluster(tmp_path_factory.mktemp("app"))
    cluster.trusted = pems(cluster.authority, [cluster.authority, NEXT_AUTHORITY])["tls_ca"]
    cluster.tls["tls_ca"].write_bytes(cluster.trusted)
    with contextlib.ExitStack() as running:
        for number, replica in enumerate(cluster.services):
            replica.secret = MountedSecret(cluster.folder / f"secret-{number}", pems(cluster.authority))
            replica.settings |= replica.secret.paths
        for engine in cluster.engines:
            verify = ssl.create_default_context(cafile=cluster.tls["tls_ca"])
            http = httpx2.Client(base_url=engine.http.base_url, verify=verify, timeout=90, trust_env=False)
            cluster.http = engine.http = running.enter_context(http)
        yield running.enter_context(cluster)


@contextlib.contextmanager
def traffic(cluster):
    """Runs turns through both engines, and checks that each completed and charged once.

    Gives a function that waits for a few more of them.
    """

    def answer(request):
        return "Charged." if outputs(request) else Call("charge", {"gate": "open"})

    def run():
        while not stop.wait(0.05):
            cluster.script(*[answer] * 4)
            responses.append(client.invoke("Charge.").response)

    def more_turns():
        wanted = len(responses) + 4
        until(lambda: len(responses) >= wanted or any(each.done() and each.result() for each in callers))

    cluster.reset()
    cluster.open_gate("open")
    stop, responses = threading.Event(), []
    target = cluster.target(engine.settings["listen"] for engine in cluster.engines)
    with Client(target, tls_ca=cluster.tls["tls_ca"]) as client, ThreadPoolExecutor() as pool:
        callers = [pool.submit(run) for _ in range(2)]
        try:
            yield more_turns
        finally:
            stop.set()
    for caller in callers:
        caller.result()
    assert responses == ["Charged."] * len(cluster.effects("charge"))


def check_that_engines_follow_each_other(cluster):
    """Text that is still arriving can come only from the engine that runs the turn."""
    for owner, other in (cluster.engines, cluster.engines[::-1]):
        pause, message = Pause(), uuid.uuid4().hex
        cluster.script(Reply("Hel", pause, "lo"), when=message)
        stream = cluster.via(other).watch(cluster.via(owner).invoke(message, wait=False)["execution_id"])
        stream.read_text("Hel")
        pause.release()
        assert stream.read_all()[-1]["content"] == "Hello"


def restart(replica):
    replica.signal(signal.SIGTERM)
    assert replica.wait() == 0
    replica.start().wait_serving()


def is_refused(cluster, replica, shown):
    method = {"engine": "EngineService/CheckIn", "runtime": "RuntimeService/Describe"}
    method["toolpod"] = "ToolPodService/GetEnvironment"
    with cluster.channel_to(replica.address) as channel:
        call = channel.unary_unary(f"/agentengine.internal.engine.v1.{method[replica.role]}").future(
            b"", metadata=[("authorization", f"Bearer {shown}")]
        )
        return call.code() == grpc.StatusCode.UNAUTHENTICATED


def test_the_key_is_changed_in_three_rolling_restarts_and_the_old_one_then_opens_nothing(cluster):
    with traffic(cluster) as more_turns:
        for key, second in ((OLD, NEW), (NEW, OLD), (NEW, "")):
            # One of each role first, so that old and new call each other in every direction.
            for half in zip(cluster.toolpods, cluster.engines, cluster.runtimes, strict=True):
                for replica in half:
                    if replica.role == "engine":
                        replica.environ["AGENTENGINE_SERVICE_KEY"] = key
                        replica.environ["AGENTENGINE_SECOND_SERVICE_KEY"] = second
                    else:
                        replica.environ["AGENTENGINE_SERVICE_TOKEN"] = issue(key, replica.role, "", second)
                    restart(replica)
                more_turns()
                check_that_engines_follow_each_other(cluster)
    # A refusal need not fail a turn, since the call may be tried on another replica.
    assert [line for replica in cluster.services for line in replica.log if "takes calls only" in line] == []

    for replica in cluster.services:
        old, new = (
            key.client_credential(Identity("toolpod"))
            if replica.role == "engine"
            else key.server_credential(Identity(replica.role))
            for key in (ServiceKey(OLD), ServiceKey(NEW))
        )
        assert (is_refused(cluster, replica, old), is_refused(cluster, replica, new)) == (True, False)


def test_the_authority_is_changed_and_every_port_renewed_with_no_restart(cluster):
    def serves_its_files(replica):
        ports = [value for name, value in replica.settings.items() if name.endswith("listen")]
        assert len(ports) == (3 if replica.role == "engine" else 1)
        return {served_by(address) for address in ports} == {replica.secret.files["tls_cert"]}

    def change(replicas, changes):
        for replica in replicas:
            replica.log.clear()
            replica.secret.swap(replica.secret.files | changes())
        until(lambda: all(each.said("Read the authority") and serves_its_files(each) for each in replicas))
        more_turns()
        check_that_engines_follow_each_other(cluster)

    everyone = list(cluster.services)
    pids = [replica.pid for replica in everyone]
    with traffic(cluster) as more_turns:
        check_that_engines_follow_each_other(cluster)
        change(everyone, lambda: {"tls_ca": cluster.trusted})
        for half in (everyone[::2], everyone[1::2]):
            change(half, lambda: pems(NEXT_AUTHORITY) | {"tls_ca": cluster.trusted})
        change(everyone, lambda: {"tls_ca": NEXT_AUTHORITY.cert_pem.bytes()})
        assert [replica.pid for replica in everyone if replica.exit_status is None] == pids

        # A connection outlives its certificate, but the others must make new ones to a restarted engine.
        restart(cluster.engines[0])
        check_that_engines_follow_each_other(cluster)


def test_a_token_made_with_a_second_key_holds_nothing_that_the_second_key_opens():
    arguments = ("tokens", "service", "--role", "runtime", "--app", "shop.v2")
    made = agentengine(*arguments, AGENTENGINE_SERVICE_KEY=OLD, AGENTENGINE_SECOND_SERVICE_KEY=f"{NEW}\n")
    token, own = ServiceToken(made.stdout, "runtime"), Identity("runtime", "shop.v2")
    old, new = ServiceKey(OLD), ServiceKey(NEW)

    assert [token.rejection_reason("", key.server_credential(own)) for key in (old, new)] == ["", ""]
    assert all(
        token.rejection_reason("", new.server_credential(who))
        for who in (Identity("runtime"), Identity("toolpod", "shop.v2"))
    )
    assert (old.identify(token.client_credential), new.identify(token.client_credential)) == (own, None)
    assert ServiceKey(OLD, NEW).server_credential(own) == old.server_credential(own)
    assert not any(
        secret[-64:] in made.stdout for secret in (new.client_credential(own), new.server_credential(own))
    )


def test_a_token_that_an_earlier_release_printed_is_still_what_the_key_gives():
    assert issue(OLD, "toolpod", "shop") == (
        "toolpod:shop:49cf5c381b299380d499002208776f21c7cdc2ec3044c2be081bf03333bdcea5:"
        "0a2c95e6787eb1bd393b9994f9a32c6c7019eb0974547398693f87e718e9b800"
    )


def test_a_short_second_key_is_refused():
    with pytest.raises(SetupError, match="AGENTENGINE_SECOND_SERVICE_KEY is shorter than 32"):
        ServiceKey(OLD, "short")
