"""The NetworkPolicy evaluator that test_network.py relies on."""

import pytest
import yaml

from tests.k8s.reach import Host, allowed

SERVER = Host("10.0.0.1", "shop", {"role": "db"})
HOSTS = {
    "web": Host("10.0.0.2", "shop", {"role": "web"}),
    "job": Host("10.0.0.3", "shop", {"role": "job"}),
    "far-web": Host("10.0.1.2", "far", {"role": "web"}),
    "far-job": Host("10.0.1.3", "far", {"role": "job"}),
    "outside": Host("203.0.113.1"),
}
EVERYONE = " ".join(HOSTS)
WEB = "podSelector: {matchLabels: {role: web}}"
FAR = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: far}}"


def policy(rules, direction="Ingress", role="db", namespace="shop"):
    spec = {"podSelector": {"matchLabels": {"role": role}}, "policyTypes": [direction]}
    return {"metadata": {"namespace": namespace}, "spec": spec | {direction.lower(): yaml.safe_load(rules)}}


@pytest.mark.parametrize(
    ("policies", "callers"),
    [
        ([], EVERYONE),
        ([policy("[]")], ""),
        ([policy("[]", role="other"), policy("[]", namespace="far"), policy("[]", "Egress")], EVERYONE),
        ([policy("[{}]")], EVERYONE),
        ([policy("[{from: []}]")], EVERYONE),
        ([policy(f"[from: [{WEB}]]")], "web"),
        ([policy(f"[from: [{{{WEB}, {FAR}}}]]")], "far-web"),
        ([policy(f"[from: [{WEB}, {FAR}]]")], "web far-web far-job"),
        ([policy("[from: [namespaceSelector: {}]]")], "web job far-web far-job"),
        (
            [policy("[from: [podSelector: {matchExpressions: [{key: role, operator: In, values: [job]}]}]]")],
            "job",
        ),
        ([policy("[from: [ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/24]}]]")], "far-web far-job outside"),
        ([policy("[ports: [port: 81]]")], ""),
        ([policy("[ports: [{port: 80, protocol: UDP}]]")], ""),
        ([policy("[ports: [{port: 70, endPort: 90}]]")], EVERYONE),
        (
            [policy(f"[{{from: [{WEB}], ports: [port: 81]}}, {{from: [{FAR}], ports: [port: 80]}}]")],
            "far-web far-job",
        ),
        ([policy("[]"), policy(f"[from: [{WEB}]]")], "web"),
        ([policy("[{}]"), policy("[]", "Egress", role="web")], "job far-web far-job outside"),
    ],
)
def test_the_evaluator_finds_which_clients_a_policy_lets_in(policies, callers):
    assert [name for name, host in HOSTS.items() if allowed(policies, host, SERVER, 80)] == callers.split()
