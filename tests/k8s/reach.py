"""Works out from NetworkPolicies whether a connection is allowed."""

from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network


@dataclass(frozen=True)
class Host:
    """A pod or, with no namespace, a machine outside the cluster."""

    address: str
    namespace: str | None = None
    labels: dict = field(default_factory=dict)
    # Whether the address is one that the pod's own node has.
    on_node: bool = False


def allowed(policies, source, target, port, protocol="TCP"):
    return _lets(policies, source, "Egress", target, port, protocol) and _lets(
        policies, target, "Ingress", source, port, protocol
    )


def cilium_allows(spec, policies, source, target, port, protocol="TCP", name=""):
    """Like `allowed`, but with a CiliumNetworkPolicy's `spec` too. `name` is the target's DNS name."""

    def matches(rule):
        ports = [each | {"port": int(each["port"])} for each in rule["toPorts"][0]["ports"]]
        ports = [each | {"protocol": protocol} if each["protocol"] == "ANY" else each for each in ports]
        return _is_cilium_peer(rule, target, name) and any(_is_port(each, port, protocol) for each in ports)

    plain = not target.on_node and allowed(policies, source, target, port, protocol)
    return not any(map(matches, spec["egressDeny"])) and (plain or any(map(matches, spec["egress"])))


def _is_cilium_peer(rule, host, name):
    [(kind, peers)] = [(key, value) for key, value in rule.items() if key != "toPorts"]
    if kind == "toEntities":
        return peers == ["host"] and host.on_node
    if kind == "toEndpoints":
        labels = host.labels | {"k8s:io.kubernetes.pod.namespace": host.namespace}
        return any(selects(each, labels) for each in peers)
    # Addresses and names match neither a pod nor a node.
    if host.namespace or host.on_node:
        return False
    if kind == "toFQDNs":
        return {"matchName": name} in peers
    blocks = {"toCIDR": [{"cidr": each} for each in peers], "toCIDRSet": peers}[kind]
    return any(_is_peer({"ipBlock": each}, None, host) for each in blocks)


def _lets(policies, host, direction, other, port, protocol):
    specs = [
        each["spec"]
        for each in policies
        if each["metadata"]["namespace"] == host.namespace
        and direction in each["spec"]["policyTypes"]
        and selects(each["spec"]["podSelector"], host.labels)
    ]
    peers = "to" if direction == "Egress" else "from"
    # A missing or empty list of peers, or of ports, means all of them.
    return not specs or any(
        (not rule.get(peers) or any(_is_peer(peer, host.namespace, other) for peer in rule[peers]))
        and (not rule.get("ports") or any(_is_port(each, port, protocol) for each in rule["ports"]))
        for spec in specs
        for rule in spec.get(direction.lower(), [])
    )


def _is_port(entry, port, protocol):
    first = entry.get("port", 1)
    last = entry.get("endPort", entry.get("port", 65535))
    return entry.get("protocol", "TCP") == protocol and first <= port <= last


def _is_peer(peer, own_namespace, host):
    if block := peer.get("ipBlock"):
        # An address block matches pods too, because it does with some network plugins.
        address = ip_address(host.address)
        excepted = any(address in ip_network(each) for each in block.get("except", []))
        return address in ip_network(block["cidr"]) and not excepted
    if host.namespace is None:
        return False
    if "namespaceSelector" in peer:
        placed = selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": host.namespace})
    else:
        placed = host.namespace == own_namespace
    return placed and selects(peer.get("podSelector", {}), host.labels)


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "In" for each in expressions), "Teach this function the operator."
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in expressions
    )
