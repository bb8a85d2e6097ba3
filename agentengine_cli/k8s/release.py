"""What is being deployed, and the names that it has in the cluster."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.config.settings import RuntimeSettings, ToolPodSettings
from agentengine._internal.errors import SetupError

Json = dict[str, Any]

# These must match the engine's manifests in deploy/k8s.
ENGINE_SERVICE = "agentengine-internal"
ENGINE_PORT = 50052

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
# A Service's name begins with a letter, and must have room for `-runtime`.
_PREFIX = re.compile(r"[a-z]([a-z0-9-]{0,53}[a-z0-9])?")
_IMAGE = re.compile(
    r"([A-Za-z0-9.-]+(:\d+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*(:\w[\w.-]{0,127})?(@\w+:[0-9a-f]{32,})?", re.ASCII
)
_COLLECTOR = re.compile(rf"https?://{_LABEL}\.({_LABEL})\.svc(?:\.[a-z0-9.-]+)?:([0-9]{{1,5}})/?")


@dataclass(frozen=True)
class Role:
    """One of an app's two services, with its port and the resources that it requests."""

    name: str
    port: int
    drain_seconds: float
    # The memory is enough for 1,000 streams. The autoscaler's target, 80% of the CPU, is reached before that.
    cpu_request: str
    memory_request: str


RUNTIME = Role("runtime", 50053, RuntimeSettings.drain_seconds, "100m", "384Mi")
TOOLPOD = Role("toolpod", 50054, ToolPodSettings.drain_seconds, "300m", "640Mi")


@dataclass(frozen=True)
class Collector:
    """An OTLP collector that is a Service in the cluster."""

    url: str
    namespace: str
    port: int


@dataclass(frozen=True)
class Release:
    """One deploy of an app: its image and options, and the names and labels of its objects."""

    app: str
    manifest: Manifest
    image: str
    namespace: str
    collector: Collector | None
    tls: bool

    @property
    def prefix(self) -> str:
        """The start of each object's name: the app's name, made valid for Kubernetes.

        A name that had to be changed gets a hash, so that `My_App` differs from `my-app`.
        """
        if _PREFIX.fullmatch(self.app):
            return self.app
        letters = unicodedata.normalize("NFKD", self.app).encode("ascii", "ignore").decode().lower()
        words = re.sub(r"[^a-z0-9]+", "-", letters).lstrip("0123456789-")[:40].rstrip("-")
        return f"{words or 'app'}-{hashlib.sha256(self.app.encode()).hexdigest()[:8]}"

    def name(self, role: Role) -> str:
        return f"{self.prefix}-{role.name}"

    def labels(self, role: Role) -> Json:
        return component_labels(role.name) | {"app.kubernetes.io/name": self.prefix}

    def resource(self, role: Role, api_version: str, kind: str, **fields: Any) -> Json:
        metadata = {"name": self.name(role), "namespace": self.namespace, "labels": self.labels(role)}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def component_labels(component: str) -> Json:
    return {"app.kubernetes.io/part-of": "agentengine", "app.kubernetes.io/component": component}


def validate_image(image: str) -> str:
    if not _IMAGE.fullmatch(image):
        raise SetupError(
            f"--image is {image!r}, which is not an image's name. Write it as in "
            "registry.example.com/team/app:1.0, with no scheme or space, and with the path in lower case."
        )
    return image


def validate_namespace(namespace: str) -> str:
    if not re.fullmatch(_LABEL, namespace):
        raise SetupError(
            f"--namespace is {namespace!r}, which is not a namespace's name. "
            "Use up to 63 lower-case letters, digits and -, with a letter or digit at each end."
        )
    return namespace


def parse_collector(url: str) -> Collector:
    match = _COLLECTOR.fullmatch(url)
    if not match or not 0 < int(match[2]) < 65536:
        raise SetupError(
            "--collector must name a Service in the cluster and its port, so that a network policy can "
            "open it. Write it as in http://otel-collector.observability.svc:4318."
        )
    return Collector(url, match[1], int(match[2]))
