"""`agentengine policies`: sets and shows the policies in force."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from agentengine_cli.arguments.flags import AsJson
from agentengine_cli.output.terminal import escape_controls, print_err, print_json, print_out
from agentengine_cli.remote.engine import RemoteEngine, client_command

policies = typer.Typer(help="Set and show the project's policies.", no_args_is_help=True)


@policies.command()
@client_command
def apply(
    engine: RemoteEngine,
    file: Annotated[Path, Argument(help="The policy file.")] = Path("policies.yaml"),
    as_json: AsJson = False,
) -> None:
    """Replace the policies with those in a file. Turns that have begun keep the old ones."""
    from engine_svc.policies.document import EmptyFileError, read_file

    policy_file = read_file(file)
    if policy_file.is_empty:
        # An empty file never removes policies. Nothing is sent, in case someone applies a set meanwhile.
        applied = engine.client.get_policies()
        if any(applied.values()):
            raise EmptyFileError(file)
    else:
        applied = engine.client.apply_policies(policy_file.policies.model_dump(exclude_unset=True))
    if engine.app:
        print_err(f"The policies are the whole project's, so they apply to other apps than {engine.app} too.")
    if as_json:
        print_json({"success": True, **applied})
    else:
        guardrails, others = len(applied["guardrails"]), len(applied["policies"])
        prices = f" Prices: {len(applied['prices'])}." if "prices" in applied else ""
        print_out(f"Applied {file}. Guardrails: {guardrails}. Allow-lists and budgets: {others}.{prices}")


@policies.command("list")
@client_command
def list_policies(engine: RemoteEngine, as_json: AsJson = False) -> None:
    """Print the policies in force, as a policy file."""
    import yaml

    in_force = engine.client.get_policies()
    if as_json:
        print_json({"success": True, **in_force})
    else:
        text = yaml.safe_dump(in_force, sort_keys=False, allow_unicode=True)
        # Escaping control characters for the terminal would change a pattern. YAML's own escapes do not.
        print_out(
            text if escape_controls(text) == text else yaml.safe_dump(in_force, sort_keys=False), end=""
        )
