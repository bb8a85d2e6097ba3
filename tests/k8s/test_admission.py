"""A real API server validates the manifests, under the Pod Security level that the namespace asks for."""

import json

import pytest

from tests.k8s.manifests import COLLECTOR, engine, render

HOSTS = "network: {egress: [{fqdn: '*.example.com', ports: [443, 8443]}, {fqdn: 10.1.2.3}]}\n"


def dry_run(api, text):
    return api.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", stdin=text)


def assert_accepted(api, manifests):
    # Only a cluster with Cilium knows its kind.
    documents = [
        text
        for text, each in zip(manifests.text.split("\n---\n"), manifests.objects, strict=True)
        if each["kind"] != "CiliumNetworkPolicy"
    ]
    result = dry_run(api, "\n---\n".join(documents))
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.splitlines()) == len(documents)


@pytest.mark.parametrize("components", [[], ["tls"], ["collector"], ["tls", "collector"]])
def test_the_api_server_accepts_the_engines_manifests(api, tmp_path, components):
    assert_accepted(api, engine(tmp_path, *components))


@pytest.mark.parametrize(
    ("agent_yaml", "flags"),
    [
        ("", []),
        ("network: {egress_mode: allow_all}\nscaling: {replicas: 1}", ["--private-cidr", "203.0.113.9/24"]),
        (HOSTS + "sandboxes: {tool: {secrets: [OPENAI_*]}}", ["--allow-list", "ports", "--tls"]),
        ("", ["--workload-identity", "gke", "--dns-cidr", "10.100.0.10"]),
        (
            HOSTS + "sandboxes: {tool: {secrets: [Y, a.b-c]}}",
            ["--allow-list", "cilium", "--collector", COLLECTOR],
        ),
    ],
)
def test_the_api_server_accepts_an_apps_manifests(api, tmp_path, agent_yaml, flags):
    assert_accepted(api, render(tmp_path, agent_yaml, *flags))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("y", "1e3"),
        ("null", "0o17"),
        ("a" * 55, "localhost:5000/a/b_c:V1.0"),
        ("9 Lives: " + "é" * 99, "a@sha256:" + "0" * 64),
        ("客服", "true"),
    ],
)
def test_the_api_server_accepts_unusual_app_names_and_images(api, tmp_path, name, image):
    assert_accepted(api, render(tmp_path, "", "--tls", name=name, image=image))


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [
        (
            "allowPrivilegeEscalation: false",
            "allowPrivilegeEscalation: true",
            'violate PodSecurity "restricted',
        ),
        ("runAsUser: 10001", "runAsUser: 0", 'violate PodSecurity "restricted'),
        ("minReadySeconds", "minReadySecs", "unknown field"),
        ("port: 50052", "port: 70000", "must be between 1 and 65535"),
    ],
)
def test_the_api_server_rejects_a_broken_manifest(api, tmp_path, good, bad, complaint):
    result = dry_run(api, render(tmp_path, name="broken").text.replace(good, bad))
    assert result.returncode == 1
    assert complaint in result.stderr


def test_the_namespace_enforces_the_restricted_pod_security_level(api):
    labels = json.loads(api.kubectl("get", "namespace", "agentengine", "-o", "json").stdout)["metadata"][
        "labels"
    ]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
