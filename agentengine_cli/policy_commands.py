"""`agentengine policies`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from agentengine._internal.settings import EngineSettings
from agentengine_cli.memory_commands import Address, AsJson
from agentengine_cli.terminal import say

if TYPE_CHECKING:
    from agentengine.v1.policy_service_pb2 import PolicySet

policies = typer.Typer(help="Set and show the project's policies.", no_args_is_help=True)

_TIMEOUT_SECONDS = 60


@policies.command()
def apply(
    file: Annotated[Path, Argument(help="The policy file.")] = Path("policies.yaml"),
    address: Address = EngineSettings.listen,
    as_json: AsJson = False,
) -> None:
    """Replace the policies with those in a file. Turns that have begun keep theirs."""
    from engine_svc.policies.document import read_file

    applied = _ask(address, read_file(file).message())
    counts = f"Guardrails: {len(applied.guardrails)}. Allow-lists and budgets: {len(applied.policies)}."
    say(_json(applied) if as_json else f"Applied {file}. {counts}")


@policies.command("list")
def list_policies(address: Address = EngineSettings.listen, as_json: AsJson = False) -> None:
    """Print the policies in force, as a policy file."""
    import yaml

    from engine_svc.policies import document

    in_force = _ask(address, None)
    if as_json:
        say(_json(in_force))
    else:
        say(yaml.safe_dump(document.as_json(in_force), sort_keys=False, allow_unicode=True), end="")


def _ask(address: str, replacement: "PolicySet | None") -> "PolicySet":
    import grpc

    from agentengine.v1.policy_service_pb2 import GetPoliciesRequest
    from agentengine.v1.policy_service_pb2_grpc import PolicyServiceStub
    from agentengine_cli.conversation import engine_channel, explain

    with engine_channel(address) as channel:
        engine = PolicyServiceStub(channel)
        try:
            if replacement is None:
                return engine.GetPolicies(GetPoliciesRequest(), timeout=_TIMEOUT_SECONDS)
            return engine.ApplyPolicies(replacement, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            raise explain(error, address) from None


def _json(policy_set: "PolicySet") -> str:
    from engine_svc.policies.document import as_json

    return json.dumps({"success": True, **as_json(policy_set)}, indent=2)
