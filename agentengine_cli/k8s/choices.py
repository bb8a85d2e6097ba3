"""The values of `k8s render`'s flags. `--help` loads this module, so it must import nothing slow."""

from enum import StrEnum


class AllowList(StrEnum):
    """How the host names under `egress` are opened: by name with Cilium, or by their ports at any address."""

    CILIUM = "cilium"
    PORTS = "ports"


class WorkloadIdentity(StrEnum):
    """The cloud whose credential service on the node a tool pod may reach."""

    GKE = "gke"
    EKS = "eks"
