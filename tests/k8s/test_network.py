"""Who can reach whom, worked out from the NetworkPolicies."""

import functools
import itertools

import pytest

from tests.k8s.manifests import COLLECTOR, engine, render
from tests.k8s.reach import Host, allowed, cilium_allows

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
PRIVATE = ["client", "client with our labels", "dns", "system pod", "collector", "node", "office"]
DNS_PORTS = [(53, "UDP"), (53, "TCP")]
# Where each platform's documentation says that a pod's look-ups go.
NAME_SERVERS = {
    "kube-dns": ELSEWHERE["dns"],
    "GKE's cache on Dataplane V2": Host("10.1.2.3", "kube-system", {"k8s-app": "node-local-dns"}),
    "GKE's cache in the default Service range": Host("34.118.224.10"),
    "GKE's cache in a Service range of one's own": Host("10.52.0.10"),
    "NodeLocal DNSCache": Host("169.254.20.10"),
    "Cloud DNS for GKE": Host("169.254.169.254"),
    "LocalDNS on AKS": Host("169.254.10.11"),
    "LocalDNS on AKS with dnsPolicy Default": Host("169.254.10.10"),
    "EKS Auto Mode": Host("10.100.0.10"),
    "EKS Auto Mode in a VPC of 10.x": Host("172.20.0.10"),
}
CREDENTIALS = {"gke": {("169.254.169.254", 80), ("169.254.169.252", 988)}, "eks": {("169.254.170.23", 80)}}


def connections(sources, targets, *ports):
    return {
        (a, b, port if isinstance(port, tuple) else (port, "TCP"))
        for a in sources
        for b in targets
        for port in ports
    }


def possible(manifests, hosts):
    """Return every allowed connection that begins or ends in our namespace."""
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
        | connections(ours, PRIVATE, *DNS_PORTS)
        | connections(ours, ["collector"] if collecting else [], 4318)
        | connections(["free pod"], ["internet"], *PORTS)
    )
    assert possible([core, free, shut], ours | neighbours | ELSEWHERE) == expected


def egress_of(manifests):
    hosts = ELSEWHERE | {
        "pod": pod_of(manifests, "claims-toolpod"),
        "runtime": pod_of(manifests, "claims-runtime"),
    }
    return possible([manifests], hosts) - connections(["pod", "runtime"], PRIVATE, *DNS_PORTS)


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
    assert egress_of(manifests) == expected
    assert warning in manifests.warnings if warning else manifests.warnings == ""


def test_azures_node_service_is_not_among_the_public_addresses(tmp_path):
    policy = render(tmp_path, "network: {egress_mode: allow_all}").of_kind("NetworkPolicy")["claims-toolpod"]
    [public_addresses] = policy["spec"]["egress"][-1]["to"]
    assert "168.63.129.16/32" in public_addresses["ipBlock"]["except"]


def test_an_allow_list_that_is_widened_to_ports_has_a_warning_in_the_manifests(tmp_path):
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
    dns, rules = policy["egress"][:3], policy["egress"][3:]
    assert [(rule["toFQDNs"], [each["port"] for each in rule["toPorts"][0]["ports"]]) for rule in rules] == [
        ([{"matchName": "api.openai.com"}], ["443"]),
        ([{"matchPattern": "*.example.com"}], ["22", "80"]),
    ]
    # DNS goes through Cilium's rules alone, or it would learn no addresses.
    assert [rule["toPorts"][0]["rules"] for rule in dns] == [{"dns": [{"matchPattern": "*"}]}] * 3
    assert not allowed(manifests.of_kind("NetworkPolicy").values(), pod, ELSEWHERE["dns"], 53, "UDP")


def test_removing_the_last_host_replaces_the_cilium_policy(tmp_path):
    manifests = render(tmp_path, "network: {egress_mode: deny_all}", "--allow-list", "cilium")
    rules = manifests.of_kind("CiliumNetworkPolicy")["claims-toolpod"]["spec"]["egress"]
    assert not any("toFQDNs" in rule for rule in rules)


def reach_of(manifests, deployment):
    """Return a function that says whether that Deployment's pods reach a host's port."""
    arguments = (manifests.of_kind("NetworkPolicy").values(), pod_of(manifests, deployment))
    if cilium := manifests.of_kind("CiliumNetworkPolicy").get(deployment):
        return functools.partial(cilium_allows, cilium["spec"], *arguments)
    return functools.partial(allowed, *arguments)


def test_names_resolve_on_each_platform_and_its_name_server_opens_no_other_port(tmp_path):
    plain = render(tmp_path, OPENAI, name="plain")
    cilium = render(tmp_path, OPENAI, "--allow-list", "cilium", "--private-cidr", "34.118.224.0/20")
    by_cilium = reach_of(cilium, "claims-toolpod")
    everyone = [reach_of(engine(tmp_path), "agentengine"), reach_of(cilium, "claims-runtime"), by_cilium]
    everyone += [reach_of(plain, "plain-runtime"), reach_of(plain, "plain-toolpod")]

    for reaches, (platform, server) in itertools.product(everyone, NAME_SERVERS.items()):
        assert [port for port in [*PORTS, (80, "TCP")] if reaches(server, *port)] == DNS_PORTS, platform
        assert not reaches(ELSEWHERE["internet"], 53, "UDP")
    assert by_cilium(Host("169.254.20.10", on_node=True), 53, "UDP")


@pytest.mark.parametrize("form", ["ports", "cilium"])
def test_dns_is_narrowed_to_the_address_that_the_operator_gives(tmp_path, form):
    manifests = render(tmp_path, OPENAI, "--allow-list", form, "--dns-cidr", "10.100.0.10")
    for deployment in ("claims-runtime", "claims-toolpod"):
        reaches = reach_of(manifests, deployment)
        assert [name for name, server in NAME_SERVERS.items() if reaches(server, 53, "UDP")] == [
            "kube-dns",
            "GKE's cache on Dataplane V2",
            "EKS Auto Mode",
        ]


@pytest.mark.parametrize("form", ["ports", "cilium"])
@pytest.mark.parametrize("cloud", [None, "gke", "eks"])
def test_only_the_tool_pod_gets_to_the_credentials_of_only_the_cloud_that_was_asked_for(
    tmp_path, form, cloud
):
    flags = ["--allow-list", form, "--private-cidr", "198.51.100.0/24"]
    flags += ["--workload-identity", cloud] if cloud else []
    ports = [1, 52, 54, 79, 80, 81, 443, 987, 988, 989, 65535]
    manifests = render(tmp_path, f"network: {{egress: [{{fqdn: a.example.com, ports: {ports}}}]}}", *flags)
    addresses = ["169.254.169.254", "169.254.169.252", "169.254.170.23", "168.63.129.16", "198.51.100.7"]
    pod, runtime = reach_of(manifests, "claims-toolpod"), reach_of(manifests, "claims-runtime")
    if form == "cilium":
        # Check the worst case, in which the listed name resolves to those addresses.
        pod = functools.partial(pod, name="a.example.com")
        assert pod(Host("169.254.170.23", on_node=True), 80) == bool(cloud)

    def opened(reaches):
        return {(address, port) for address in addresses for port in ports if reaches(Host(address), port)}

    assert (opened(pod), opened(runtime)) == (CREDENTIALS.get(cloud, set()), set())
    assert pod(ELSEWHERE["internet"], 443)


def test_a_listed_address_that_cilium_denies_gets_a_warning(tmp_path):
    listed = ("network: {egress: [{fqdn: 169.254.170.23, ports: [80]}]}", "--allow-list", "cilium")
    assert "add --workload-identity" in render(tmp_path, *listed).warnings
    assert render(tmp_path, *listed, "--workload-identity", "eks", name="other").warnings == ""
