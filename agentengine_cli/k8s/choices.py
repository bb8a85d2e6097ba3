"""The values of `k8s render`'s flags. `--help` loads this module, so it must import nothing slow."""

from enum import StrEnum


class AllowList(StrEnum):
    CILIUM = "cilium"
    PORTS = "ports"


class WorkloadIdentity(StrEnum):
    GKE = "gke"
    EKS = "eks"
