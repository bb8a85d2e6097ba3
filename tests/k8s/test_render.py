"""The objects, secrets and names in the rendered manifests, and errors for bad input."""

import base64
import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from agentengine._internal.config.settings import EngineSettings, RuntimeSettings, ToolPodSettings
from agentengine._internal.errors import SetupError
from agentengine._internal.telemetry.content import CONTENT_VARIABLE
from tests.cli.commands import REPOSITORY, run, the_error
from tests.k8s.images import OnThisMachine
from tests.k8s.kubelet import Pod
from tests.k8s.manifests import COLLECTOR, Manifests, engine, render
from tests.k8s.reach import selects


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everything")
    app = render(folder, "", "--tls", "--collector", COLLECTOR)
    return Manifests(f"{engine(folder, 'tls', 'collector').text}---\n{app.text}")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("agentengine", EngineSettings),
        ("claims-runtime", RuntimeSettings),
        ("claims-toolpod", ToolPodSettings),
    ],
)
def test_each_service_has_its_own_objects_time_to_drain_and_enough_memory(everything, name, settings):
    def chosen(selector):
        pods = {each: everything.pod(each) for each in everything.of_kind("Deployment")}
        return [each for each, pod in pods.items() if selects(selector, pod["metadata"]["labels"])]

    def spec(kind):
        return everything.of_kind(kind)[name]["spec"]

    pod, container = everything.pod(name)["spec"], everything.container(name)
    assert chosen({"matchLabels": spec("Service")["selector"]}) == [name]
    assert chosen(spec("PodDisruptionBudget")["selector"]) == [name]
    assert chosen(spec("NetworkPolicy")["podSelector"]) == [name]
    assert spec("NetworkPolicy")["policyTypes"] == ["Ingress", "Egress"]
    assert spec("HorizontalPodAutoscaler")["scaleTargetRef"]["name"] == name
    assert "replicas" not in spec("Deployment")
    assert pod["serviceAccountName"] == name and name in everything.of_kind("ServiceAccount")
    assert (pod["automountServiceAccountToken"], pod["enableServiceLinks"]) == (False, False)
    assert container["securityContext"]["readOnlyRootFilesystem"]

    pause = container.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
    assert pod["terminationGracePeriodSeconds"] > pause + settings.drain_seconds
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30
    assert limit > 10 * EngineSettings.max_held_bytes
    given = {each["name"]: each.get("value") for each in container["env"]}
    flags = {each.removeprefix("AGENTENGINE_").lower() for each in given if each.startswith("AGENTENGINE_")}
    assert flags <= set(settings.__dataclass_fields__)
    assert given["OTEL_EXPORTER_OTLP_ENDPOINT"] == COLLECTOR


def test_a_component_switches_content_in_traces_on(tmp_path):
    deployment = engine(tmp_path, "collector", "trace-content").of_kind("Deployment")["agentengine"]
    env = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    given = {each["name"]: each.get("value") for each in env}
    assert (given[CONTENT_VARIABLE], given["OTEL_EXPORTER_OTLP_ENDPOINT"]) == ("true", COLLECTOR)


def test_the_services_find_each_other_before_they_are_ready(everything):
    for name in ("agentengine-internal", "claims-runtime", "claims-toolpod"):
        spec = everything.of_kind("Service")[name]["spec"]
        assert (spec["clusterIP"], spec["publishNotReadyAddresses"]) == ("None", True)


def test_each_service_gets_only_its_own_secrets(everything):
    def secrets_of(name):
        text = yaml.safe_dump(everything.pod(name))
        return set(re.findall(r"[nN]ame: ([\w-]+-(?:secrets|tokens|tls|key|store))\b", text))

    assert secrets_of("agentengine") == {
        f"agentengine-{each}" for each in ("store", "service-key", "tokens", "tls")
    }
    assert secrets_of("claims-runtime") == {"claims-service-tokens", "claims-runtime-tls"}
    assert secrets_of("claims-toolpod") == {"claims-service-tokens", "claims-toolpod-tls", "claims-secrets"}


@pytest.mark.parametrize(
    ("grants", "expected"),
    [
        ("", "OPENAI_KEY BANK_KEY ADMIN_KEY REGION"),
        ("{tool: {secrets: ['*']}}", "OPENAI_KEY BANK_KEY ADMIN_KEY REGION"),
        (
            "{agent: {secrets: [OPENAI_KEY]}, tool: {secrets: [BANK_KEY, OPENAI_KEY, ABSENT]}}",
            "OPENAI_KEY BANK_KEY REGION",
        ),
        ("{tool: {secrets: [AGENTENGINE_ENGINE]}}", "REGION"),
        ("{tool: {secrets: [OPENAI_*, AGENTENGINE_*]}}", "OPENAI_KEY REGION"),
    ],
)
def test_the_tool_pods_container_gets_only_what_is_granted(tmp_path, grants, expected):
    secret = {name: f"é '$x\n{name}" for name in ("OPENAI_KEY", "BANK_KEY", "ADMIN_KEY", "REGION")}
    manifests = render(tmp_path, f"runtime_env: [REGION]\nsandboxes: {grants}")
    # Replace the service with a program that prints its variables.
    manifests.container("claims-toolpod")["command"][-2:] = ["env", "-0"]
    objects = {
        ("Deployment", "claims-toolpod"): manifests.of_kind("Deployment")["claims-toolpod"],
        ("Secret", "claims-secrets"): stored(secret | {"AGENTENGINE_ENGINE": "elsewhere"}),
        ("Secret", "claims-service-tokens"): stored({"toolpod": "token"}),
    }
    environ = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": str(REPOSITORY)}
    image = OnThisMachine(environ, tmp_path)
    addresses = {"claims-toolpod": "127.0.0.1", "agentengine-internal": "127.0.0.2"}
    with Pod("claims-toolpod", objects, image, tmp_path / "pod", addresses) as pod:
        assert pod.process.wait() == 0, pod.log
    seen = dict(each.split("=", 1) for each in pod.log.split("\0")[:-1])
    assert {name: value for name, value in seen.items() if value in secret.values()} == {
        name: secret[name] for name in expected.split()
    }
    assert seen["AGENTENGINE_ENGINE"] == "dns:///127.0.0.2:50052"


def stored(keys):
    return {"data": {name: base64.b64encode(value.encode()) for name, value in keys.items()}}


@pytest.mark.parametrize(
    ("scaling", "bounds"),
    [("", (2, 10)), ("scaling: {replicas: 1}", (1, 10)), ("scaling: {replicas: '12'}", (12, 24))],
)
def test_scaling_replicas_sets_the_autoscalers_minimum(tmp_path, scaling, bounds):
    specs = [each["spec"] for each in render(tmp_path, scaling).of_kind("HorizontalPodAutoscaler").values()]
    assert [(spec["minReplicas"], spec["maxReplicas"]) for spec in specs] == [bounds, bounds]


def test_names_that_look_alike_get_different_objects_and_stay_text(tmp_path):
    names = [
        "my-app",
        "My_App",
        "my app",
        "a" * 70,
        "a" * 71,
        "客服",
        "销售🙂",
        "x: [y] # z",
        "a\u2028kind: Pod",
        "no",
    ]
    services = set()
    for name in names:
        manifests = render(tmp_path, name=name)
        runtime, toolpod = manifests.of_kind("Service")
        services.add(runtime)
        comment = manifests.text.partition("apps.yaml:\n")[2].partition("apiVersion")[0]
        assert yaml.safe_load(re.sub(r"(?m)^# ", "", comment)) == {
            "apps": {name: {"runtime": f"dns:///{runtime}:50053", "toolpod": f"dns:///{toolpod}:50054"}}
        }
    assert len(services) == len(names)


def test_an_objects_name_never_changes_between_releases(tmp_path):
    assert "cafe-desk-2af4a1fc-runtime" in render(tmp_path, name="Café Desk").of_kind("Service")


def test_an_app_with_no_name_in_its_file_is_named_by_its_code(tmp_path):
    (tmp_path / "agent.yaml").write_text("entrypoint: main:app")
    (tmp_path / "main.py").write_text(
        "from agent_engine_sdk_openai_agents import App\n"
        "print('Starting: [')\n"
        "app = App(app_name='library')\n"
        "app.entrypoint(lambda: None)\n"
    )
    result = run("k8s", "render", "--image", "library", "--namespace", "agents", cwd=tmp_path)
    manifests = Manifests(result.stdout)
    assert list(manifests.of_kind("Deployment")) == ["library-runtime", "library-toolpod"], result.stderr
    assert {each["metadata"]["namespace"] for each in manifests.objects} == {"agents"}


def test_a_plain_agent_needs_a_name_since_its_folder_has_another_in_the_image(tmp_path):
    app = tmp_path / "desk"
    app.mkdir()
    (app / "agent.yaml").write_text("entrypoint: support:triage\n")
    (app / "support.py").write_text("from agents import Agent\ntriage = Agent(name='triage')")
    assert "Add a line such as `name: desk`" in the_error(run("k8s", "render", "--image", "desk", cwd=app))

    (app / "agent.yaml").write_text("entrypoint: support:triage\nname: desk")
    manifests = Manifests(run("k8s", "render", "--image", "desk", cwd=app).stdout)
    assert list(manifests.of_kind("Deployment")) == ["desk-runtime", "desk-toolpod"]


def test_an_entrypoint_in_the_shell_does_not_stand_in_for_the_file_that_the_pods_read(tmp_path):
    result = run("k8s", "render", "--image", "desk", cwd=tmp_path, AGENTENGINE_ENTRYPOINT="support:triage")
    assert "There is no agent.yaml" in the_error(result)


@pytest.mark.parametrize(
    ("agent_yaml", "flags", "message"),
    [
        *(
            ("", ["--image", image], "is not an image's name")
            for image in ("", "a b", "a\nkind: Pod", "https://example.com/a", "Claims:1", "a:", "$(IMAGE)")
        ),
        ("", ["--namespace", "My Team"], "is not a namespace's name"),
        ("", ["--collector", "https://api.example.com:4318"], "must name a Service in the cluster"),
        ("", ["--collector", "http://otel.observability.svc"], "and its port"),
        ("", ["--collector", "http://otel.observability.svc:99999"], "and its port"),
        ("", ["--private-cidr", "10.0.0.0/8,11.0.0.0/8"], "repeat the flag"),
        ("sandboxes: {tool: {secrets: ['$(ADMIN_KEY)*']}}", [], "one variable's name or a glob"),
        ("scaling: {replicas: many}", [], "line 3: scaling.replicas should be a whole number"),
        ("network: {egress: [fqdn: 'https://a.com']}", [], "fqdn should be a host name"),
        ("network: {egress: [fqdn: bücher.example]}", [], "Write its xn-- form"),
    ],
)
def test_bad_input_to_render_gets_an_error_that_names_it(tmp_path, agent_yaml, flags, message):
    with pytest.raises(SetupError, match=message):
        render(tmp_path, agent_yaml, *flags)
