"""The Kubernetes objects that run one role of an app."""

import math
import re

from agentengine_cli.k8s.release import ENGINE_PORT, ENGINE_SERVICE, TOOLPOD, Json, Release, Role
from agentengine_cli.k8s.secrets import SECRET_PREFIX

_USER_ID = 10001
_TLS_FOLDER = "/etc/agentengine/tls"
_GRANTED_FOLDER = "/etc/agentengine/granted"
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_EXIT_SECONDS = 10
# A rollout waits this long, because engines must find a new replica in DNS before an old one stops.
_DISCOVERY_SECONDS = 60


def workload_resources(release: Release, role: Role) -> list[Json]:
    """Return the role's ServiceAccount, Service, Deployment, autoscaler and disruption budget."""
    labels = release.labels(role)
    min_replicas = release.manifest.scaling.replicas or 2
    service = {
        "clusterIP": "None",
        # Engines check each replica's health themselves, and still need to reach one that is draining.
        "publishNotReadyAddresses": True,
        "selector": labels,
        "ports": [{"name": "grpc", "port": role.port, "targetPort": "grpc"}],
    }
    deployment = {
        "minReadySeconds": _DISCOVERY_SECONDS,
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "50%"}},
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": _pod_spec(release, role)},
    }
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}
    autoscaler = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": release.name(role)},
        "minReplicas": min_replicas,
        "maxReplicas": max(10, 2 * min_replicas),
        "metrics": [{"type": "Resource", "resource": cpu}],
    }
    budget = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": labels},
    }
    return [
        release.resource(role, "v1", "ServiceAccount", automountServiceAccountToken=False),
        release.resource(role, "v1", "Service", spec=service),
        release.resource(role, "apps/v1", "Deployment", spec=deployment),
        release.resource(role, "autoscaling/v2", "HorizontalPodAutoscaler", spec=autoscaler),
        release.resource(role, "policy/v1", "PodDisruptionBudget", spec=budget),
    ]


def _pod_spec(release: Release, role: Role) -> Json:
    volumes: list[Json] = [{"name": "tmp", "emptyDir": {}}]
    mounts: list[Json] = [{"name": "tmp", "mountPath": "/tmp"}]
    if release.tls:
        # Each role has its own key, so that a runtime cannot impersonate a tool pod.
        volumes.append({"name": "tls", "secret": {"secretName": f"{release.name(role)}-tls"}})
        mounts.append({"name": "tls", "mountPath": _TLS_FOLDER, "readOnly": True})
    container = {
        "name": role.name,
        "image": release.image,
        "command": ["agentengine", role.name],
        "ports": [{"name": "grpc", "containerPort": role.port}],
        "env": _environment(release, role),
        "startupProbe": _probe(release, role, "live", periodSeconds=5, failureThreshold=60),
        "livenessProbe": _probe(release, role, "live", periodSeconds=20, failureThreshold=3),
        "readinessProbe": _probe(release, role, "ready", periodSeconds=10),
        "resources": {
            "requests": {"cpu": role.cpu_request, "memory": role.memory_request},
            # The limit equals the engine's, because one replica may be given all the turns that an engine
            # holds.
            "limits": {"memory": "4Gi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    pod = {
        "serviceAccountName": release.name(role),
        "automountServiceAccountToken": False,
        # Service links are off. Those of a Service named agentengine are AGENTENGINE_* variables, which would
        # be read as flags.
        "enableServiceLinks": False,
        # This keeps the service from being process 1, which would miss a SIGTERM while it starts, and would
        # inherit its tools' orphans.
        "shareProcessNamespace": True,
        # No preStop hook is needed, because engines stop sending work as soon as the health changes.
        "terminationGracePeriodSeconds": math.ceil(role.drain_seconds) + _EXIT_SECONDS,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER_ID,
            "runAsGroup": _USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": release.labels(role)}}],
        "containers": [container],
        "volumes": volumes,
    }
    if role is TOOLPOD:
        _grant_secrets(release, pod)
    return pod


def _grant_secrets(release: Release, pod: Json) -> None:
    """Give the pod's container the keys of the app's Secret that agent.yaml grants.

    The container's own variables win. Grants with globs need an init container, which `secrets.py` describes.
    """
    [container] = pod["containers"]
    secret = {"name": f"{release.prefix}-secrets"}
    grants = list(dict.fromkeys([*release.manifest.granted_secrets, *release.manifest.runtime_env]))
    if not release.manifest.granted_secrets or "*" in grants:
        container["envFrom"] = [{"secretRef": secret}]
    elif all(_PLAIN_NAME.fullmatch(name) for name in grants):
        already_set = {each["name"] for each in container["env"]}
        # Each key is optional, because a granted name may be missing from .env too.
        container["env"] += [
            {"name": name, "valueFrom": {"secretKeyRef": secret | {"key": name, "optional": True}}}
            for name in grants
            if name not in already_set
        ]
    else:
        file, mount = f"{_GRANTED_FOLDER}/secrets.json", {"name": "granted", "mountPath": _GRANTED_FOLDER}
        init_container = {
            "name": "secrets",
            "command": _module_command("secrets", "choose", file, *grants),
            "envFrom": [{"prefix": SECRET_PREFIX, "secretRef": secret}],
            "volumeMounts": [mount],
        }
        inherited = {key: container[key] for key in ("image", "resources", "securityContext")}
        pod["initContainers"] = [init_container | inherited]
        pod["volumes"].append({"name": "granted", "emptyDir": {"medium": "Memory"}})
        container["volumeMounts"].append(mount | {"readOnly": True})
        container["command"] = _module_command("secrets", "run", file, *container["command"])


def _environment(release: Release, role: Role) -> list[Json]:
    values = {
        "AGENTENGINE_LISTEN": f"0.0.0.0:{role.port}",
        "AGENTENGINE_ENGINE": f"dns:///{ENGINE_SERVICE}:{ENGINE_PORT}",
        "AGENTENGINE_LOG_FORMAT": "json",
    }
    if release.tls:
        values["AGENTENGINE_TLS_CERT"] = f"{_TLS_FOLDER}/tls.crt"
        values["AGENTENGINE_TLS_KEY"] = f"{_TLS_FOLDER}/tls.key"
        values["AGENTENGINE_TLS_CA"] = f"{_TLS_FOLDER}/ca.crt"
    if collector := release.collector:
        values["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    token = {"name": f"{release.prefix}-service-tokens", "key": role.name}
    return [
        *({"name": name, "value": value} for name, value in values.items()),
        {"name": "AGENTENGINE_SERVICE_TOKEN", "valueFrom": {"secretKeyRef": token}},
    ]


def _probe(release: Release, role: Role, kind: str, **timing: int) -> Json:
    command = _module_command("probe", kind, f"127.0.0.1:{role.port}")
    if release.tls:
        command += [f"{_TLS_FOLDER}/ca.crt", release.name(role)]
    return {"exec": {"command": command}, "timeoutSeconds": 10, **timing}


def _module_command(name: str, *arguments: str) -> list[str]:
    # -P leaves the app's folder off sys.path, so that its modules cannot hide the ones that this imports.
    return ["python", "-P", "-m", f"agentengine_cli.k8s.{name}", *arguments]
