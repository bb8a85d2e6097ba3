"""Who can reach whom, worked out from the NetworkPolicies."""

import itertools

import pytest

from tests.k8s.manifests import COLLECTOR, engine, render
from tests.k8s.reach import Host, allowed

PORTS = [(53, "UDP"), (443, "UDP"), *((port, "TCP") for port in (22, 53, 443, 4318, 5432, 8000))]
PORTS += [(port, "TCP") for port in range(50051, 50055)]
OPENAI = "network: {egress: [{fqdn: api.openai.com, ports: [443]}]}"

# Nothing is sent to any of these. They are only looked up in the policies.
ELSEWHERE = {
    "client": Host("10.1.1.1", "shop"),
    "client with our labels": Host(
        "100.64.0.1",
        "shop",
        {"app.kubernetes.io/part-of": "agentengine", "app.kubernetes.io/component": "engine"},
    ),
    "dns": Host("10.1.2.1", "kube-system", {"k8s-app": "kube-dns"}),
    "system pod": Host("10.1.2.2", "kube-system"),
    "collector": Host("10.1.3.1", "observability"),
    "internet": Host("203.0.113.1"),
    "public store": Host("198.51.100.7"),
    "node": Host("192.168.0.1"),
    "office": Host("172.31.0.1"),
    "link-local": Host("169.254.0.1"),
    "ipv6 pod": Host("2001:db8::1", "shop"),
}


def connections(sources, targets, *ports):
    return {
        (a, b, port if isinstance(port, tuple) else (port, "TCP"))
        for a in sources
        for b in targets
        for port in ports
    }


def possible(manifests, hosts):
    """Every allowed connection that begins or ends in our namespace."""
    policies = [policy for each in manifests for policy in each.of_kind("NetworkPolicy").values()]
    return {
        (a, b, port)
        for a, b in itertools.permutations(hosts, 2)
        if "agentengine" in (hosts[a].namespace, hosts[b].namespace)
        for port in PORTS
        if allowed(policies, hosts[a], hosts[b], *port)
    }


def pod_of(manifests, deployment):
    return Host("10.1.0.1", "agentengine", manifests.pod(deployment)["metadata"]["labels"])


@pytest.mark.parametrize("collecting", [False, True])
def test_the_services_reach_what_they_need_and_nothing_else(tmp_path, collecting):
    flags = ["--private-cidr", "198.51.100.0/24", *(["--collector", COLLECTOR] if collecting else [])]
    core = engine(tmp_path, *(["collector"] if collecting else []))
    free = render(tmp_path, "network: {egress_mode: allow_all}", *flags, name="free")
    shut = render(tmp_path, "network: {egress_mode: deny_all}", *flags, name="shut")
    engines = {name: pod_of(core, "agentengine") for name in ("engine", "other engine")}
    runtimes = {"free runtime": pod_of(free, "free-runtime"), "shut runtime": pod_of(shut, "shut-runtime")}
    pods = {"free pod": pod_of(free, "free-toolpod"), "shut pod": pod_of(shut, "shut-toolpod")}
    ours = engines | runtimes | pods
    neighbours = {
        "store": Host("10.1.0.2", "agentengine", {"agentengine/store": "true"}),
        "stray pod": Host("10.1.0.3", "agentengine"),
    }
    expected = (
        connections(ELSEWHERE, engines, 50051, 8000)
        | {each for each in connections(ours, engines, 50052) if each[0] != each[1]}
        | connections(engines, runtimes, 50053)
        | connections(engines, pods, 50054)
        | connections(engines, ["store"], 5432)
        | connections(ours, ["dns"], 53, (53, "UDP"))
        | connections(ours, ["collector"] if collecting else [], 4318)
        | connections(["free pod"], ["internet"], *PORTS)
    )
    assert possible([core, free, shut], ours | neighbours | ELSEWHERE) == expected


def way_out(manifests):
    hosts = ELSEWHERE | {
        "pod": pod_of(manifests, "claims-toolpod"),
        "runtime": pod_of(manifests, "claims-runtime"),
    }
    return {each for each in possible([manifests], hosts) if each[1] != "dns"}


def public(*ports):
    return connections(["pod"], ["internet", "public store"], *ports)


@pytest.mark.parametrize(
    ("agent_yaml", "flags", "expected", "warning"),
    [
        ("", [], set(), "has no network section"),
        ("network:\n", [], set(), "has no network section"),
        ("network: {egress_mode: deny_all}", [], set(), None),
        ("network: {egress_mode: allow_all}", [], public(*PORTS), None),
        ("network: {egress_mode: allow_list}", ["--allow-list", "ports"], set(), "lists no host"),
        ("network: {egres_mode: allow_all}", [], set(), "The nearest is egress_mode"),
        (OPENAI, [], set(), "cannot reach api.openai.com"),
        (OPENAI, ["--allow-list", "cilium"], set(), None),
        (OPENAI, ["--allow-list", "ports"], public(443), "port 443 of every public address, and not only"),
        ("network: {egress: [fqdn: a.example.com]}", ["--allow-list", "ports"], public(443), "port 443 of"),
        ("network: {egress: [{fqdn: '*', ports: [22]}]}", [], public(22), None),
        (
            "network: {egress: [{fqdn: 172.31.0.1, ports: [22]}]}",
            [],
            connections(["pod"], ["office"], 22),
            None,
        ),
        ("network: {egress: [fqdn: llm.models.svc]}", ["--allow-list", "ports"], set(), "inside the cluster"),
        ("network: {egress_mode: deny_all, egress: [fqdn: '*']}", [], set(), "opens nothing"),
        ("network: {egress_mode: allow_all, egress: [fqdn: a.com]}", [], public(*PORTS), "limits nothing"),
        (
            "sandboxes: {agent: {network: {egress: [fqdn: '*']}}, tool: {network: {egress_mode: deny_all}}}",
            [],
            public(443),
            "may reach whatever any of them allows",
        ),
    ],
)
def test_egress_is_what_the_file_says_or_a_warning_tells_how_it_differs(
    tmp_path, agent_yaml, flags, expected, warning
):
    manifests = render(tmp_path, agent_yaml, *flags)
    assert way_out(manifests) == expected
    assert warning in manifests.warnings if warning else manifests.warnings == ""


def test_azures_node_service_is_not_among_the_public_addresses(tmp_path):
    policy = render(tmp_path, "network: {egress_mode: allow_all}").of_kind("NetworkPolicy")["claims-toolpod"]
    [public_addresses] = policy["spec"]["egress"][-1]["to"]
    assert "168.63.129.16/32" in public_addresses["ipBlock"]["except"]


def test_a_widened_list_is_marked_in_the_output_too(tmp_path):
    assert render(tmp_path, OPENAI, "--allow-list", "ports").text.startswith(
        "# Warning: The tool pod may reach"
    )


def test_cilium_gets_each_host_with_only_its_own_ports(tmp_path):
    hosts = (
        "network: {egress: [{fqdn: API.openai.com., ports: [443]}, {fqdn: '*.example.com', ports: [22, 80]}]}"
    )
    manifests = render(tmp_path, hosts, "--allow-list", "cilium", "--private-cidr", "198.51.100.7")
    [policy] = [each["spec"] for each in manifests.of_kind("CiliumNetworkPolicy").values()]
    pod = pod_of(manifests, "claims-toolpod")
    assert policy["endpointSelector"] == {"matchLabels": pod.labels}
    dns, *rules = policy["egress"]
    assert [(rule["toFQDNs"], [each["port"] for each in rule["toPorts"][0]["ports"]]) for rule in rules] == [
        ([{"matchName": "api.openai.com"}], ["443"]),
        ([{"matchPattern": "*.example.com"}], ["22", "80"]),
    ]
    assert policy["egressDeny"] == [{"toCIDR": ["169.254.0.0/16", "168.63.129.16/32", "198.51.100.7/32"]}]
    # DNS goes through Cilium's rule alone, or it would learn no addresses.
    assert dns["toPorts"][0]["rules"] == {"dns": [{"matchPattern": "*"}]}
    assert not allowed(manifests.of_kind("NetworkPolicy").values(), pod, ELSEWHERE["dns"], 53, "UDP")


def test_removing_the_last_host_replaces_the_cilium_policy(tmp_path):
    manifests = render(tmp_path, "network: {egress_mode: deny_all}", "--allow-list", "cilium")
    [only_rule] = manifests.of_kind("CiliumNetworkPolicy")["claims-toolpod"]["spec"]["egress"]
    assert "toFQDNs" not in only_rule
