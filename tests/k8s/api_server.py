"""A real etcd and kube-apiserver on loopback. They store and validate objects, and run nothing."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time
from pathlib import Path

import trustme

from tests.support.programs import require_program

HOW_TO_GET = "conda-forge has it, in etcd, kubernetes-server and kubernetes-client."


def kubernetes_path():
    """Return PATH, with the kubectl that came with the server ahead of any other."""
    return f"{Path(require_program('kube-apiserver', HOW_TO_GET)).parent}:{os.environ['PATH']}"


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class ApiServer:
    """Runs etcd and kube-apiserver during its `with` block, and runs kubectl against them."""

    def __init__(self, folder):
        self._folder = folder
        self._running = contextlib.ExitStack()
        # kubectl gets its own configuration, so that it never reaches the developer's cluster.
        self.environ = {
            "PATH": kubernetes_path(),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
        }

    def __enter__(self):
        with self._running:
            self._start()
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *exception):
        self._running.close()

    def kubectl(self, *arguments, stdin=""):
        command = ["kubectl", *arguments]
        return subprocess.run(command, env=self.environ, input=stdin, capture_output=True, text=True)

    def get(self, kinds):
        """Return the namespace's objects of these kinds, by kind and name."""
        listed = self.kubectl("get", kinds, "-n", "agentengine", "-o", "json")
        assert listed.returncode == 0, listed.stderr
        return {(each["kind"], each["metadata"]["name"]): each for each in json.loads(listed.stdout)["items"]}

    def _start(self):
        folder, token = self._folder, secrets.token_hex(16)
        client, peer, port = free_ports(3)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.crt")
        certificate = authority.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        certificate.private_key_pem.write_to_path(folder / "tls.key")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        etcd = self._run(
            "etcd",
            f"--listen-client-urls=http://127.0.0.1:{client}",
            f"--advertise-client-urls=http://127.0.0.1:{client}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        )
        server = self._run(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{client}",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
            *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv"),
            *("--service-account-key-file=tls.key", "--service-account-signing-key-file=tls.key"),
            f"--service-account-issuer=https://127.0.0.1:{port}",
            *("--authorization-mode=RBAC", "--endpoint-reconciler-type=none"),
            "--service-cluster-ip-range=10.96.0.0/24",
        )
        deadline = time.monotonic() + 120
        while self.kubectl("get", "--raw", "/readyz").returncode:
            alive = etcd.poll() is None and server.poll() is None
            assert alive and time.monotonic() < deadline, (folder / "log").read_text()[-5000:]
            time.sleep(0.5)

    def _run(self, program, *flags):
        command = [require_program(program, HOW_TO_GET), *flags]
        with (self._folder / "log").open("a") as log:
            process = subprocess.Popen(command, cwd=self._folder, env={}, stdout=log, stderr=log)
        self._running.enter_context(process)
        self._running.callback(process.kill)
        return process
