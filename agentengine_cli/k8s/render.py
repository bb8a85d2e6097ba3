"""`agentengine k8s render`: prints an app's manifests as YAML."""

import contextlib
import re
import sys
import textwrap
from pathlib import Path

import yaml

from agentengine._internal.config.manifest import MANIFEST_FILE, Manifest, load_manifest
from agentengine._internal.errors import SetupError
from agentengine_cli.checks.requirements import requirement_warnings
from agentengine_cli.k8s.choices import AllowList, WorkloadIdentity
from agentengine_cli.k8s.egress import plan_egress
from agentengine_cli.k8s.network import network_policies
from agentengine_cli.k8s.release import (
    RUNTIME,
    TOOLPOD,
    Json,
    Release,
    parse_collector,
    validate_image,
    validate_namespace,
)
from agentengine_cli.k8s.workloads import workload_resources
from agentengine_cli.local.environments import enter_runtime_environment
from agentengine_cli.output.terminal import print_err, print_out

_ROLES = (RUNTIME, TOOLPOD)


class _Dumper(yaml.SafeDumper):
    """Writes a repeated value in full, and not as a YAML alias."""

    def ignore_aliases(self, data: object) -> bool:
        return True


# This makes the dumper quote strings such as `y`, `1e3` and `0o7`. PyYAML reads them as text, but Kubernetes
# does not.
_Dumper.add_implicit_resolver("!ambiguous", re.compile(r"[yYnN]$|[0-9]"), list("yYnN0123456789"))


def render_command(
    directory: Path,
    *,
    image: str,
    namespace: str,
    allow_list: AllowList | None,
    private_cidrs: list[str],
    dns_cidrs: list[str],
    workload_identity: WorkloadIdentity | None,
    collector: str | None,
    tls: bool,
) -> None:
    # This shell's variables are ignored, because the pods will not have them.
    manifest = load_manifest(directory, environ={})
    plan = plan_egress(manifest, allow_list, private_cidrs, dns_cidrs, workload_identity)
    release = Release(
        image=validate_image(image),
        namespace=validate_namespace(namespace),
        collector=None if collector is None else parse_collector(collector),
        tls=tls,
        manifest=manifest,
        app=manifest.name or _name_in_code(directory.resolve(), manifest),
    )
    for warning in [*manifest.warnings, *requirement_warnings(directory), *plan.warnings]:
        print_err(f"Warning: {warning}")
    # Policies come first, so that no pod starts without its own.
    resources = [each for role in _ROLES for each in network_policies(release, role, plan)]
    resources += [each for role in _ROLES for each in workload_resources(release, role)]
    print_out(_header_comment(release, plan.warnings) + _as_yaml(*resources), end="")


def _name_in_code(directory: Path, manifest: Manifest) -> str:
    """Import the app and return the name that its `App` gives, for an agent.yaml that has no name."""
    enter_runtime_environment(directory, manifest)
    from agentengine_adapter.loader import load_app

    with contextlib.redirect_stdout(sys.stderr):
        loaded = load_app(directory, manifest, "aer")
    if loaded.app_object is None:
        raise SetupError(
            f"{directory / MANIFEST_FILE}: name is missing. Without it the app is named after its folder, "
            f"which has another name in the image. Add a line such as `name: {loaded.name}`."
        )
    return loaded.name


def _header_comment(release: Release, warnings: list[str]) -> str:
    """Return a YAML comment with the warnings, the Secrets that are needed, and the entry for apps.yaml."""
    secrets = [f"{release.prefix}-secrets", f"{release.prefix}-service-tokens"]
    secrets += [f"{release.name(role)}-tls" for role in _ROLES if release.tls]
    targets = {role.name: f"dns:///{release.name(role)}:{role.port}" for role in _ROLES}
    text = "".join(f"Warning: {warning}\n" for warning in warnings)
    text += f"These need the Secrets {', '.join(secrets)}, and this in the engine's apps.yaml:\n"
    return textwrap.indent(text + _as_yaml({"apps": {release.app: targets}}), "# ")


def _as_yaml(*documents: Json) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)
