"""Replicas of the three services, started one by one as an operator would, with credentials and TLS."""

import contextlib
import copy
import os
import signal
import ssl

import grpc
import httpx2
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.rpc import service_tokens
from agentengine_cli.arguments.flags import flag_name
from agentengine_cli.local.environments import split_environment
from agentengine_cli.local.services import ROLES, LocalServices
from tests.support.forking import ForkedProcess
from tests.support.postgres import reserved_port
from tests.support.stack import REPOSITORY, Stack, until

SERVICE_KEY = "planted-service-key-0b6e52c8d1f94a37"
PEER_NAME = "engine.internal"


class Replica:
    """One service's process, which keeps its addresses across restarts. `settings` are its flags."""

    def __init__(self, cluster, role, settings, environ):
        self.role, self.settings, self.environ = role, settings, environ
        self.address = settings["internal_listen" if role == "engine" else "listen"]
        self.log = []
        self._cluster = cluster
        self._process = None

    @property
    def pid(self):
        return self._process.popen.pid

    @property
    def exit_status(self):
        return self._process.popen.poll()

    def start(self):
        if self._process and self.exit_status is None:
            return self
        self.kill()
        arguments = [self.role, *(f"{flag_name(name)}={value}" for name, value in self.settings.items())]
        command = [LocalServices.launcher, *arguments]
        self._process = ForkedProcess(command, self._cluster.folder, self.environ, self.log.append)
        return self

    def kill(self):
        if self._process:
            self._process.kill()

    def signal(self, number):
        self._process.popen.send_signal(number)

    def wait(self):
        """Wait for the process to exit, and return its status. `log` then has all of its output."""
        until(lambda: self.exit_status is not None)
        self.kill()
        return self.exit_status

    @contextlib.contextmanager
    def frozen(self):
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)

    def said(self, text):
        return any(text in line for line in self.log)

    def is_serving(self):
        with self._cluster.channel_to(self.address) as channel, contextlib.suppress(grpc.RpcError):
            status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
            return status.status == health_pb2.HealthCheckResponse.SERVING

    def wait_serving(self):
        until(lambda: self.exit_status is not None or self.is_serving(), timeout=120)
        assert self.exit_status is None, "\n".join(self.log)
        return self


class Cluster(Stack):
    """A `Stack` with several replicas of each service.

    Its requests go to the first engine, and those of `via(engine)` go to that engine.
    `replicas` says how many engines, runtimes and pods it starts with. `add` makes more.
    """

    def __init__(self, folder, replicas=(2, 2, 2), manifest=None, env="", **engine_flags):
        super().__init__(folder, manifest, env, **engine_flags)
        self.engine_flags = {"store": f"sqlite:///{self.services.store_path}"} | self.services.engine_flags
        self.services.close()
        self.services = _Replicas(self.services.store_path)
        self._exit.callback(self.services.close)
        self.engines, self.runtimes, self.toolpods = (
            self.services.by_role[role] for role in ("engine", "runtime", "toolpod")
        )

        self.authority = trustme.CA()
        certificate = self.authority.issue_cert("127.0.0.1", PEER_NAME, "pods.test")
        self.tls = {name: folder / f"{name}.pem" for name in ("tls_cert", "tls_key", "tls_ca")}
        pems = (certificate.cert_chain_pems[0], certificate.private_key_pem, self.authority.cert_pem)
        for pem, path in zip(pems, self.tls.values(), strict=True):
            pem.write_to_path(path)

        counts = dict(zip(("engine", "runtime", "toolpod"), replicas, strict=True))
        addresses = {role: [self.new_address() for _ in range(counts[role])] for role in ROLES}
        self.targets = {role: self.target(each) for role, each in addresses.items()}
        for role in ROLES:
            for address in addresses[role]:
                self.add(role, **{"internal_listen" if role == "engine" else "listen": address})

    def new_address(self):
        return f"127.0.0.1:{self._exit.enter_context(reserved_port())}"

    def target(self, addresses):
        return "ipv4:" + ",".join(addresses)

    def add(self, role, app="", environ=None, **settings):
        """Add a replica, and return it without starting it. `app` goes into its service token."""
        if role == "engine":
            given = {name: self.new_address() for name in ("listen", "http_listen", "internal_listen")}
            given |= {"runtime": self.targets["runtime"], "toolpod": self.targets["toolpod"]}
            given |= {"tls_peer_name": PEER_NAME, **self.engine_flags}
            credential = {"AGENTENGINE_SERVICE_KEY": SERVICE_KEY}
        else:
            given = {"dir": self.folder, "listen": self.new_address(), "engine": self.targets["engine"]}
            credential = {"AGENTENGINE_SERVICE_TOKEN": service_tokens.issue(SERVICE_KEY, role, app)}
        shell = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
        shell |= {"SHOP_FOLDER": str(self.folder), "PYTHONPATH": str(REPOSITORY)}
        own = split_environment(self.folder, load_manifest(self.folder), shell)[role]
        replica = Replica(self, role, given | self.tls | settings, own | credential | (environ or {}))
        if role == "engine":
            replica.http = self._exit.enter_context(
                httpx2.Client(
                    base_url=f"https://{replica.settings['http_listen']}",
                    verify=ssl.create_default_context(cafile=self.tls["tls_ca"]),
                    timeout=90,
                    trust_env=False,
                )
            )
            self.http = self.engines[0].http if self.engines else replica.http
        self.services.by_role[role].append(replica)
        return replica

    def via(self, engine):
        """Return a copy of this cluster that sends its requests to `engine`."""
        client = copy.copy(self)
        client.http = engine.http
        return client

    def channel_to(self, address):
        credentials = grpc.ssl_channel_credentials(self.tls["tls_ca"].read_bytes())
        options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", PEER_NAME)]
        return grpc.secure_channel(address, credentials, options)

    def pod_of(self, effect):
        """Return the tool pod that wrote this entry of the ledger."""
        return next(pod for pod in self.toolpods if pod.pid == effect["pid"])

    def reset(self):
        super().reset()
        for replica in self.services:
            replica.log.clear()


class _Replicas:
    """All replicas of a cluster, with the methods of `LocalServices` that `Stack` calls."""

    def __init__(self, store_path):
        self.store_path = store_path
        self.by_role = {role: [] for role in ROLES}

    def __iter__(self):
        return (replica for replicas in self.by_role.values() for replica in replicas)

    def __enter__(self):
        self.start()
        self.wait_ready()

    def __exit__(self, *exception):
        self.close()

    def start(self):
        for replica in self:
            replica.start()

    def wait_ready(self):
        for replica in self:
            replica.wait_serving()
        for engine in self.by_role["engine"]:
            until(lambda: _is_ready(engine))  # noqa: B023

    def close(self):
        for replica in self:
            replica.kill()


def _is_ready(engine):
    with contextlib.suppress(httpx2.TransportError):
        return engine.http.get("/readyz").status_code == 200
