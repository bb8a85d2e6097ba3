"""Deploys as the manual says, and then runs the Deployments on the images that the Dockerfiles build."""

import contextlib
import functools
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
from importlib.util import cache_from_source
from pathlib import Path
from unittest import mock

import httpx2
import pytest
import trustme

from agentengine._internal.config.placeholders import placeholder
from agentengine_cli.commands import create
from agentengine_cli.installation import Origin
from agentengine_testing import Call, ScriptedProvider
from tests.cli.commands import REPOSITORY, clean_environment, point_at, run
from tests.k8s.built_images import Buildah
from tests.k8s.images import Image
from tests.k8s.kubelet import Pod
from tests.k8s.reach import selects
from tests.support.manual import code_blocks
from tests.support.postgres import shared_server

# The timeout is long, because two fixtures here install the project twice each.
pytestmark = pytest.mark.timeout(900)

DEPLOYMENTS = ("agentengine", "claims-runtime", "claims-toolpod")
SHOW_VARIABLES = """
print("The app sees", *(os.environ.get(name) for name in ("OPENAI_API_KEY", "OPENAI_MODEL", "ADMIN_KEY")))
"""
TLS = """
echo 'components: [../deploy/k8s/components/tls]' >> production/kustomization.yaml
kubectl apply -k production
agentengine k8s render --dir claims --image registry.example.com/claims:2 --tls | kubectl apply -f -
"""


@pytest.fixture(scope="module")
def provider():
    with ScriptedProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, provider):
    """The operator's folder. Its app grants secrets by a glob, which is the most complex way."""
    folder = tmp_path_factory.mktemp("workplace")
    shutil.copytree(REPOSITORY / "deploy", folder / "deploy")
    with mock.patch.object(create, "origin", lambda: Origin(REPOSITORY.as_uri(), REPOSITORY)):
        create.create_app("insurance-agent-openai", "claims", folder / "claims")
    point_at(provider, folder / "claims")
    with (folder / "claims/agent.yaml").open("a") as file:
        file.write("sandboxes: {tool: {secrets: [OPENAI_*]}}\n")
    with (folder / "claims/.env").open("a") as file:
        file.write("OPENAI_MODEL=gpt-chosen\nADMIN_KEY=never-granted\n")
    with (folder / "claims/src/insurance_agent/main.py").open("a") as file:
        file.write(SHOW_VARIABLES)
    return folder


@pytest.fixture(scope="module")
def images(tmp_path_factory, workplace):
    engine = Image(tmp_path_factory.mktemp("engine") / "image", REPOSITORY, "deploy/Dockerfile")
    app = Image(tmp_path_factory.mktemp("claims") / "image", workplace / "claims", engine=REPOSITORY)
    return dict(zip(DEPLOYMENTS, (engine, app, app), strict=True))


@pytest.fixture(scope="module")
def built_images(tmp_path_factory, workplace):
    with Buildah(tmp_path_factory.mktemp("buildah")) as buildah:
        engine = buildah.build("agentengine", REPOSITORY, "--file", REPOSITORY / "deploy/Dockerfile")
        app = buildah.build("claims", workplace / "claims", "--build-context", f"engine={REPOSITORY}")
        yield dict(zip(DEPLOYMENTS, (engine, app, app), strict=True))


def shell(api, folder, script, **environ):
    path = f"{Path(sys.executable).parent}:{api.environ['PATH']}"
    environ = clean_environment(**api.environ | {"PATH": path, "PYTHONPATH": str(REPOSITORY)} | environ)
    command = ["bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def token(api, workplace):
    """Runs the manual's commands, except those that need a container, and yields the client's token."""
    blocks = code_blocks("kubernetes.md", "sh")
    script = "".join(block for block in blocks if not re.search("docker|port-forward", block))
    # Sleep between restarts, because rollouts are instant here and kubectl allows one restart a second.
    script = script.replace('\nuse_keys "', '\nsleep 1; use_keys "')
    with shared_server() as postgres:
        output = shell(
            api, workplace, f"{script}echo $AGENTENGINE_TOKEN", STORE_URL=postgres.create_database()
        )
        yield output.splitlines()[-1]


@functools.cache
def turn_on_tls(api, workplace):
    addresses = loopback_addresses(api.get("deployments,services"))
    authority = trustme.CA()
    script = ""
    for deployment, name in zip(DEPLOYMENTS, ("agentengine-internal", *DEPLOYMENTS[1:]), strict=True):
        folder = workplace / f"{deployment}-tls"
        folder.mkdir()
        certificate = authority.issue_cert(name, addresses[name])
        certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        certificate.private_key_pem.write_to_path(folder / "tls.key")
        authority.cert_pem.write_to_path(folder / "ca.crt")
        script += f"kubectl -n agentengine create secret generic {folder.name} --from-file={folder.name}\n"
    shell(api, workplace, script + TLS)
    return workplace / "agentengine-tls/ca.crt"


def loopback_addresses(objects):
    """Return a loopback address for each Deployment. The Services that select it get the same one."""
    network = f"127.{1 + os.getpid() // 256 % 250}.{os.getpid() % 256}"
    pods = {name: f"{network}.{number}" for number, name in enumerate(DEPLOYMENTS, 1)}
    return pods | {
        name: pods[deployment]
        for (kind, name), service in objects.items()
        for deployment in DEPLOYMENTS
        if kind == "Service"
        and selects(
            {"matchLabels": service["spec"]["selector"]},
            objects["Deployment", deployment]["spec"]["template"]["metadata"]["labels"],
        )
    }


def test_the_images_have_a_numeric_user_bytecode_and_no_secrets(images):
    engine, app = images["agentengine"], images["claims-toolpod"]
    for image in (engine, app):
        assert (image.user, image.entrypoint) == ("10001:10001", ["agentengine"])
        for source in (image.library / "module.py", image.packages / "engine_svc/service.py"):
            assert Path(cache_from_source(source)).exists()
    assert Path(cache_from_source(app.workdir / "src/insurance_agent/main.py")).exists()
    assert (app.workdir / "agent.yaml").exists() and not (app.workdir / ".env").exists()


def test_changing_the_service_key_restarts_every_deployment(api, token):
    for name, deployment in api.get("deployments").items():
        assert (
            "kubectl.kubernetes.io/restartedAt" in deployment["spec"]["template"]["metadata"]["annotations"]
        ), name


@pytest.mark.parametrize("tls", [False, True])
def test_the_deployed_services_pass_their_probes_and_complete_a_turn_with_an_approval(
    api, workplace, images, token, provider, tmp_path, tls
):
    before = {image: image.files() for image in images.values()}
    with after_a_turn(api, workplace, images, token, provider, tmp_path, tls):
        pass
    # No file was added or removed, so the services can run on a read-only root.
    assert {image: image.files() for image in before} == before


def test_the_built_images_complete_a_turn_as_their_user_on_a_read_only_root(
    api, workplace, built_images, token, provider, tmp_path
):
    with after_a_turn(api, workplace, built_images, token, provider, tmp_path, tls=True) as pods:
        for pod in pods:
            process = Path(f"/proc/{pod.process.pid}")
            assert re.search(r"Uid:(\t10001){4}\nGid:(\t10001){4}\n", (process / "status").read_text())
            with pytest.raises(OSError, match="Read-only file system"):
                (process / "root/opt/venv/written").touch()
            assert not (process / "root/app/.env").exists()


@contextlib.contextmanager
def after_a_turn(api, workplace, images, token, provider, tmp_path, tls):
    """Yield the three pods, once they have passed their probes and completed a turn with an approval."""
    addresses = loopback_addresses(api.get("deployments,services"))
    client = ["--address", f"{addresses['agentengine']}:50051", "--token", token, "--app", "claims", "--json"]
    authority = turn_on_tls(api, workplace) if tls else None
    client += ["--tls-ca", authority] if tls else []
    objects = api.get("deployments,secrets,configmaps")

    def invoke(*arguments):
        result = run("invoke", *arguments, *client, PYTHONPATH=str(REPOSITORY))
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    engine, runtime, toolpod = (
        Pod(name, objects, images[name], tmp_path / name, addresses) for name in DEPLOYMENTS
    )
    with contextlib.ExitStack() as running:
        running.enter_context(runtime).wait_until("startup")
        # A runtime that waits for its engine is not restarted, and gets no work.
        assert (runtime.passes("liveness"), runtime.passes("readiness")) == (True, False)
        running.enter_context(toolpod)
        running.enter_context(engine)
        for pod in (engine, toolpod, runtime):
            for probe in ("startup", "readiness", "liveness"):
                pod.wait_until(probe)

        assert "The app sees sk-test gpt-chosen None" in toolpod.log
        assert f"The app sees {placeholder('OPENAI_API_KEY')} gpt-chosen None" in runtime.log

        provider.script(
            Call("transfer_to_claims", {}),
            Call("file_claim", {"policy_id": "AUTO-1001", "description": "Glass", "loss": 650}),
            lambda request: Call("pay_claim", {"claim_id": last_result(request)["claim_id"], "amount": 400}),
            lambda request: f"Paid {last_result(request)['paid']:.0f}.",
        )
        waiting = invoke("My windscreen broke.")
        assert waiting["status"] == "suspended", waiting
        answers = json.dumps({waiting["interrupts"][0]["id"]: {"confirmed": True}})
        done = invoke("--session", waiting["session_id"], "--resume", answers)
        assert (done["status"], done["response"]) == ("completed", "Paid 400.")

        metrics = httpx2.get(
            f"{'https' if tls else 'http'}://{engine.address}:8000/metrics",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=authority),
            trust_env=False,
        )
        assert re.search(r'agentengine_turns_total\{.*"completed".*\} 1', metrics.text), metrics.text

        yield engine, runtime, toolpod

        for pod in (runtime, toolpod, engine):
            [started] = [line for line in pod.log.splitlines() if "is listening on" in line]
            assert json.loads(started)["level"] == "INFO"
            pod.process.terminate()
            assert pod.process.wait(timeout=30) == 0, pod.log


def last_result(request):
    return json.loads(request.body["input"][-1]["output"])
