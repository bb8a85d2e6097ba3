"""Works out what agent.yaml lets a tool pod reach, and how much of that a network policy can express."""

import ipaddress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from agentengine._internal.config.manifest import Manifest, Network
from agentengine._internal.errors import SetupError
from agentengine_cli.k8s.choices import AllowList, WorkloadIdentity

_HTTPS_PORT = 443
# The addresses at which clouds serve a node's credentials: link-local ones, and a public one on Azure.
METADATA_CIDRS = ("169.254.0.0/16", "168.63.129.16/32")
# The addresses of name servers that run on the node, which no pod selector matches. deploy/k8s/network.yaml
# has the same list.
_NODE_DNS = (
    # EKS Auto Mode and GKE's cache answer at an address of the Service range, which each cluster chooses.
    "10.0.0.0/8",
    "100.64.0.0/10",
    "172.16.0.0/12",
    "192.168.0.0/16",
    # This one is in GKE's default Service range, which is public.
    "34.118.224.10/32",
    # NodeLocal DNSCache's own address, and Cloud DNS for GKE.
    "169.254.20.10/32",
    "169.254.169.254/32",
    # The two addresses of LocalDNS on AKS.
    "169.254.10.10/31",
)
# The addresses and ports at which a pod gets credentials of its own. GKE's first address is for Dataplane V2.
# It is not opened for EKS, because on AWS it serves the node's credentials.
_IDENTITY = {
    WorkloadIdentity.GKE: {"169.254.169.254": {80}, "169.254.169.252": {988}},
    WorkloadIdentity.EKS: {"169.254.170.23": {80}},
}


@dataclass
class EgressPlan:
    """What the network policies open outside the cluster. `network.py` turns it into rules."""

    # Whether the cluster runs Cilium, which can allow a host by its name.
    cilium: bool
    # Whether every port of every public address is open.
    every_port: bool = False
    # The ports that are open at every public address.
    ports: set[int] = field(default_factory=set)
    # The open ports of single addresses, and of the host names that Cilium allows.
    addresses: dict[str, set[int]] = field(default_factory=dict)
    hosts: dict[str, set[int]] = field(default_factory=dict)
    # The public ranges that stay closed, because the operator gave them as `--private-cidr`.
    private: list[str] = field(default_factory=list)
    # The ranges whose port 53 is open to both roles.
    dns: list[str] = field(default_factory=list)
    # The ports of the addresses at which the operator lets the pod get its cloud credentials.
    identity: dict[str, set[int]] = field(default_factory=dict)
    # Each way in which the plan differs from what agent.yaml says.
    warnings: list[str] = field(default_factory=list)


def plan_egress(
    manifest: Manifest,
    allow_list: AllowList | None,
    private_cidrs: list[str],
    dns_cidrs: list[str],
    identity: WorkloadIdentity | None,
) -> EgressPlan:
    """Combine the `network` sections of agent.yaml and the command's flags into one plan."""
    plan = EgressPlan(
        allow_list is AllowList.CILIUM,
        private=[_parse_cidr(text, "--private-cidr") for text in private_cidrs],
        dns=[_parse_cidr(text, "--dns-cidr") for text in dns_cidrs or _NODE_DNS],
        identity=_IDENTITY[identity] if identity else {},
    )
    candidates = {
        "network": manifest.network,
        "sandboxes.agent.network": manifest.sandboxes.agent.network,
        "sandboxes.tool.network": manifest.sandboxes.tool.network,
    }
    sections = {key: section for key, section in candidates.items() if section}
    if not sections:
        plan.warnings.append(
            "agent.yaml has no network section, so the tool pod reaches nothing outside, not even a model "
            "provider. List hosts under network.egress, or set network.egress_mode to allow_all or deny_all."
        )
    if len({section.model_dump_json() for section in sections.values()}) > 1:
        plan.warnings.append(
            f"{' and '.join(sections)} differ. One tool pod runs every model and tool, "
            "so it may reach whatever any of them allows."
        )
    for key, section in sections.items():
        _add_section(plan, key, section)
    _warn_of_unreachable_webhooks(plan, manifest)
    if plan.cilium:
        _warn_of_denied_addresses(plan)
    else:
        _drop_host_names(plan, widen=allow_list is AllowList.PORTS)
    return plan


def _add_section(plan: EgressPlan, key: str, section: Network) -> None:
    if section.egress_mode == "deny_all":
        if section.egress:
            plan.warnings.append(f"{key}.egress_mode is deny_all, so its egress list opens nothing.")
        return
    if section.egress_mode == "allow_all":
        plan.every_port = True
        if section.egress:
            plan.warnings.append(f"{key}.egress_mode is allow_all, so its egress list limits nothing.")
    elif not section.egress:
        plan.warnings.append(f"{key}.egress lists no host, so it opens nothing.")
    for entry in section.egress:
        host, ports = entry.fqdn.lower().removesuffix("."), entry.ports or [_HTTPS_PORT]
        if not host.isascii():
            raise SetupError(f"agent.yaml: {key}.egress has {host}, which is not ASCII. Write its xn-- form.")
        if host == "*":
            plan.ports.update(ports)
        elif _is_address(host):
            plan.addresses.setdefault(host, set()).update(ports)
        elif "." not in host or host.endswith((".svc", ".cluster.local")):
            plan.warnings.append(
                f"{host} is inside the cluster, so {key}.egress does not open it. Add a NetworkPolicy."
            )
        else:
            plan.hosts.setdefault(host, set()).update(ports)


def _warn_of_unreachable_webhooks(plan: EgressPlan, manifest: Manifest) -> None:
    """Warn of each webhook whose host the plan does not open, since listing a webhook opens nothing.

    A URL that contains a variable is skipped, because its host is not known here.
    """
    listed = plan.addresses | plan.hosts | {"*": plan.ports}
    for webhook in manifest.webhooks:
        if webhook.has_fixed_url and not plan.every_port:
            url = urlsplit(webhook.url)
            host = (url.hostname or "").encode("idna").decode().removesuffix(".")
            port = url.port or (_HTTPS_PORT if url.scheme == "https" else 80)
            if not any(fnmatchcase(host, name) and port in ports for name, ports in listed.items()):
                plan.warnings.append(
                    f"Webhook {webhook.name} needs port {port} of {host}, which network.egress does not "
                    "open. List it there, or add a NetworkPolicy if it is inside the cluster."
                )


def _warn_of_denied_addresses(plan: EgressPlan) -> None:
    denied = [ipaddress.IPv4Network(each) for each in (*METADATA_CIDRS, *plan.private)]
    for address, ports in plan.addresses.items():
        is_denied = any(ipaddress.IPv4Address(address) in each for each in denied)
        if is_denied and ports - plan.identity.get(address, set()):
            plan.warnings.append(
                f"The Cilium policy denies {address}, which is a metadata or --private-cidr address. "
                "For the pod's cloud credentials, add --workload-identity."
            )


def _drop_host_names(plan: EgressPlan, *, widen: bool) -> None:
    """Remove the host names from the plan, because a plain NetworkPolicy cannot express them.

    With `widen`, their ports are opened at every public address. Either way, a warning says what follows.
    """
    hosts, plan.hosts = plan.hosts, {}
    closed = {host: ports - plan.ports for host, ports in hosts.items() if ports - plan.ports}
    if plan.every_port or not closed:
        return
    names, ports = ", ".join(closed), set().union(*closed.values())
    wider = f"TCP port {', '.join(map(str, sorted(ports)))} of every public address"
    if widen:
        plan.ports |= ports
        plan.warnings.append(f"The tool pod may reach {wider}, and not only {names}.")
    else:
        plan.warnings.append(
            f"A NetworkPolicy cannot name hosts, so the tool pod cannot reach {names}. "
            f"Add `--allow-list cilium` if the cluster runs Cilium, or `--allow-list ports` to open {wider}."
        )


def _is_address(host: str) -> bool:
    try:
        ipaddress.IPv4Address(host)
    except ValueError:
        return False
    return True


def _parse_cidr(text: str, flag: str) -> str:
    try:
        network = ipaddress.IPv4Network(text, strict=False)
    except ValueError:
        network = None
    if network is None or network.prefixlen == 0:
        raise SetupError(
            f"{flag} is {text!r}. Give a part of the IPv4 addresses, as in 203.0.113.0/24, "
            "and repeat the flag for each one."
        )
    return str(network)
