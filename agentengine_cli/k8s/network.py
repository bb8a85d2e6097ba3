"""The network policies of an app. Each denies, in both directions, whatever it does not list."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network
from itertools import pairwise

from agentengine_cli.k8s.egress import METADATA_CIDRS, EgressPlan
from agentengine_cli.k8s.release import ENGINE_PORT, TOOLPOD, Json, Release, Role, component_labels

# These ranges hold a cluster's pods, Services and nodes, and the networks around it. IPv6 has no such ranges,
# because pods get global addresses there, so IPv6 is never opened.
_NOT_PUBLIC = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    *METADATA_CIDRS,
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
)
_DNS_NAMESPACE = "kube-system"
_DNS_PODS = {
    "matchExpressions": [{"key": "k8s-app", "operator": "In", "values": ["kube-dns", "node-local-dns"]}]
}
_DNS_PORT = 53
_LAST_PORT = 65535


def network_policies(release: Release, role: Role, plan: EgressPlan) -> list[Json]:
    """Return the role's NetworkPolicy and, for a tool pod on Cilium, its CiliumNetworkPolicy."""
    engines = {"podSelector": {"matchLabels": component_labels("engine")}}
    egress = [_egress_rule(engines, [ENGINE_PORT])]
    # The Cilium policy is made even with no hosts, so that it closes those that an earlier deploy opened.
    uses_cilium = role is TOOLPOD and plan.cilium
    # With Cilium there is no plain rule for DNS. It would override Cilium's own, and Cilium would then learn
    # no addresses.
    if not uses_cilium:
        servers = [_namespace_selector(_DNS_NAMESPACE) | {"podSelector": _DNS_PODS}]
        servers += [{"ipBlock": {"cidr": each}} for each in plan.dns]
        ports = [{"port": _DNS_PORT, "protocol": kind} for kind in ("UDP", "TCP")]
        egress.append({"to": servers, "ports": ports})
    if release.collector:
        egress.append(
            _egress_rule(_namespace_selector(release.collector.namespace), [release.collector.port])
        )
    if role is TOOLPOD:
        egress += _address_rules(plan)
    spec = {
        "podSelector": {"matchLabels": release.labels(role)},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [engines], "ports": [{"port": role.port, "protocol": "TCP"}]}],
        "egress": egress,
    }
    standard = release.resource(role, "networking.k8s.io/v1", "NetworkPolicy", spec=spec)
    return [standard, _cilium_policy(release, plan)] if uses_cilium else [standard]


def _address_rules(plan: EgressPlan) -> list[Json]:
    addresses = [*plan.addresses.items(), *plan.identity.items()]
    rules = [_egress_rule({"ipBlock": {"cidr": f"{each}/32"}}, ports) for each, ports in addresses]
    public = {"ipBlock": {"cidr": "0.0.0.0/0", "except": [*_NOT_PUBLIC, *plan.private]}}
    if plan.every_port:
        rules.append({"to": [public]})
    elif plan.ports:
        rules.append(_egress_rule(public, plan.ports))
    return rules


def _cilium_policy(release: Release, plan: EgressPlan) -> Json:
    # Cilium learns a name's addresses from the DNS answers that pass these rules. It treats the node's own
    # addresses as the entity `host`, which no CIDR matches.
    dns_pods = _DNS_PODS | {"matchLabels": {"k8s:io.kubernetes.pod.namespace": _DNS_NAMESPACE}}
    servers: list[Json] = [{"toEndpoints": [dns_pods]}, {"toCIDR": plan.dns}, {"toEntities": ["host"]}]
    dns = {"ports": [{"port": str(_DNS_PORT), "protocol": "ANY"}], "rules": {"dns": [{"matchPattern": "*"}]}}
    egress = [server | {"toPorts": [dns]} for server in servers]
    egress += [
        {"toFQDNs": [{"matchPattern" if "*" in host else "matchName": host}]} | _cilium_ports(ports)
        for host, ports in plan.hosts.items()
    ]
    if plan.identity:
        egress.append({"toEntities": ["host"]} | _cilium_ports(set().union(*plan.identity.values())))
    spec = {
        "endpointSelector": {"matchLabels": release.labels(TOOLPOD)},
        "egress": egress,
        "egressDeny": _cilium_denials(plan),
    }
    return release.resource(TOOLPOD, "cilium.io/v2", "CiliumNetworkPolicy", spec=spec)


def _cilium_ports(ports: set[int]) -> Json:
    return {"toPorts": [{"ports": [{"port": str(port), "protocol": "TCP"} for port in sorted(ports)]}]}


def _cilium_denials(plan: EgressPlan) -> list[Json]:
    """Return rules that deny the metadata and private addresses, since a listed name could resolve to one.

    A denial overrides every other rule, so these leave out the ports of DNS and of the pod's credentials.
    """
    ranges: list[Json] = []
    for cidr in (*METADATA_CIDRS, *plan.private):
        exceptions = [f"{each}/32" for each in plan.identity if IPv4Address(each) in IPv4Network(cidr)]
        ranges.append({"cidr": cidr, "except": exceptions} if exceptions else {"cidr": cidr})
    return [
        {"toCIDRSet": ranges} | _all_ports_except({_DNS_PORT}),
        *(
            {"toCIDRSet": [{"cidr": f"{address}/32"}]} | _all_ports_except({_DNS_PORT, *ports})
            for address, ports in plan.identity.items()
        ),
    ]


def _all_ports_except(ports: set[int]) -> Json:
    # Some releases of Cilium deny too much when a denial's protocol is ANY.
    spans = [
        {"port": str(low + 1), "endPort": high - 1, "protocol": kind}
        for low, high in pairwise([0, *sorted(ports), _LAST_PORT + 1])
        for kind in ("TCP", "UDP")
    ]
    return {"toPorts": [{"ports": spans}]}


def _namespace_selector(name: str) -> Json:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


def _egress_rule(peer: Json, ports: Iterable[int]) -> Json:
    return {"to": [peer], "ports": [{"port": port, "protocol": "TCP"} for port in sorted(ports)]}
