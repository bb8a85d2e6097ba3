"""`agentengine agent validate`."""

from pathlib import Path

from agentengine._internal.manifest import load_manifest
from agentengine_cli.as_runtime import become_runtime
from agentengine_cli.local_services import POLICY_FILE
from agentengine_cli.requirements import requirement_warnings
from agentengine_cli.secret_warnings import secret_warnings
from agentengine_cli.terminal import note, say
from agentengine_cli.webhook_checks import webhook_warnings
from engine_svc.policies.document import read_file


def validate_command(directory: Path, max_agent_depth: int) -> None:
    directory = directory.resolve()
    manifest = load_manifest(directory)
    secrets = [*secret_warnings(directory, needs_key=False), *webhook_warnings(directory)]
    for warning in (*manifest.warnings, *requirement_warnings(directory), *secrets):
        note(f"Warning: {warning}")
    if (directory / POLICY_FILE).exists():
        read_file(directory / POLICY_FILE)
    become_runtime(directory, manifest)

    from agent_engine_sdk_openai_agents._loader import load_app
    from agent_engine_sdk_openai_agents._tool_settings import unmatched_settings
    from runtime_svc.validation import validate_app

    agents = validate_app(directory, manifest, max_agent_depth)
    for warning in unmatched_settings(load_app(directory, manifest, "aer"), mcp_tools=None):
        note(f"Warning: {warning}")
    say(f"The app is valid. Its agents: {', '.join(agents)}." if agents else "The app is valid.")
