"""The network policies of an app. Each denies, in both directions, whatever it does not list."""

from collections.abc import Iterable

from agentengine_cli.k8s.egress import Outside
from agentengine_cli.k8s.release import ENGINE_PORT, TOOLPOD, Json, Release, Role, component_labels

# Where clouds serve a node's credentials: link-local addresses, and a public one on Azure.
_METADATA = ("169.254.0.0/16", "168.63.129.16/32")
# These hold a cluster's pods, Services and nodes, and the networks around it. IPv6 has no such ranges,
# since pods get global addresses there, so it is never opened.
_NOT_PUBLIC = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    *_METADATA,
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
)
_DNS_NAMESPACE = "kube-system"
_DNS_LABELS = {"k8s-app": "kube-dns"}


def policies(release: Release, role: Role, outside: Outside) -> list[Json]:
    engines = {"podSelector": {"matchLabels": component_labels("engine")}}
    egress = [_rule(engines, [ENGINE_PORT])]
    # Also with no hosts, so that applying it closes those that an earlier deploy listed.
    by_name = role is TOOLPOD and outside.cilium
    # Beside a plain rule for DNS, Cilium's rule would have no effect, and it would learn no addresses.
    if not by_name:
        dns = _namespace(_DNS_NAMESPACE) | {"podSelector": {"matchLabels": _DNS_LABELS}}
        egress.append({"to": [dns], "ports": [{"port": 53, "protocol": kind} for kind in ("UDP", "TCP")]})
    if release.collector:
        egress.append(_rule(_namespace(release.collector.namespace), [release.collector.port]))
    if role is TOOLPOD:
        egress += _address_rules(outside)
    spec = {
        "podSelector": {"matchLabels": release.labels(role)},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [engines], "ports": [{"port": role.port, "protocol": "TCP"}]}],
        "egress": egress,
    }
    plain = release.resource(role, "networking.k8s.io/v1", "NetworkPolicy", spec=spec)
    return [plain, _cilium_policy(release, outside)] if by_name else [plain]


def _address_rules(outside: Outside) -> list[Json]:
    rules = [_rule({"ipBlock": {"cidr": f"{each}/32"}}, ports) for each, ports in outside.addresses.items()]
    public = {"ipBlock": {"cidr": "0.0.0.0/0", "except": [*_NOT_PUBLIC, *outside.private]}}
    if outside.every_port:
        rules.append({"to": [public]})
    elif outside.ports:
        rules.append(_rule(public, outside.ports))
    return rules


def _cilium_policy(release: Release, outside: Outside) -> Json:
    # Cilium learns a name's addresses from the answers that pass this rule.
    dns = {
        "toEndpoints": [{"matchLabels": {"k8s:io.kubernetes.pod.namespace": _DNS_NAMESPACE} | _DNS_LABELS}],
        "toPorts": [
            {"ports": [{"port": "53", "protocol": "ANY"}], "rules": {"dns": [{"matchPattern": "*"}]}}
        ],
    }
    hosts = [
        {
            "toFQDNs": [{"matchPattern" if "*" in host else "matchName": host}],
            "toPorts": [{"ports": [{"port": str(port), "protocol": "TCP"} for port in sorted(ports)]}],
        }
        for host, ports in outside.hosts.items()
    ]
    spec = {
        "endpointSelector": {"matchLabels": release.labels(TOOLPOD)},
        "egress": [dns, *hosts],
        # Whoever runs a listed name's DNS chooses its addresses.
        "egressDeny": [{"toCIDR": [*_METADATA, *outside.private]}],
    }
    return release.resource(TOOLPOD, "cilium.io/v2", "CiliumNetworkPolicy", spec=spec)


def _namespace(name: str) -> Json:
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


def _rule(peer: Json, ports: Iterable[int]) -> Json:
    return {"to": [peer], "ports": [{"port": port, "protocol": "TCP"} for port in sorted(ports)]}
