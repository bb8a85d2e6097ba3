"""`agentengine agent validate`: checks an app in this process, with no service running."""

from pathlib import Path

from agentengine._internal.config.manifest import load_manifest
from agentengine_cli.checks.requirements import requirement_warnings
from agentengine_cli.checks.secrets import secret_warnings, webhook_warnings
from agentengine_cli.local.environments import enter_runtime_environment
from agentengine_cli.local.services import POLICY_FILE
from agentengine_cli.output.terminal import print_err, print_out
from engine_svc.policies.document import read_file


def validate_command(directory: Path, max_agent_depth: int) -> None:
    directory = directory.resolve()
    manifest = load_manifest(directory)
    secrets = [*secret_warnings(directory, needs_key=False), *webhook_warnings(directory)]
    for warning in (*manifest.warnings, *requirement_warnings(directory), *secrets):
        print_err(f"Warning: {warning}")
    if (directory / POLICY_FILE).exists():
        read_file(directory / POLICY_FILE)
    enter_runtime_environment(directory, manifest)

    from agentengine_adapter.app_warnings import app_warnings
    from agentengine_adapter.loader import load_app
    from runtime_svc.validation import validate_app

    agents = validate_app(directory, manifest, max_agent_depth)
    for warning in app_warnings(load_app(directory, manifest, "aer"), mcp_tools=None):
        print_err(f"Warning: {warning}")
    print_out(f"The app is valid. Its agents: {', '.join(agents)}." if agents else "The app is valid.")
