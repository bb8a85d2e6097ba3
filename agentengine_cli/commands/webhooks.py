"""`agentengine webhooks`: lists and resends the deliveries that have not succeeded."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from agentengine._internal.errors import SetupError
from agentengine_cli.arguments.flags import AsJson, Limit, PageToken
from agentengine_cli.output.pages import print_page
from agentengine_cli.output.terminal import print_err, print_json, print_out
from agentengine_cli.remote.engine import RemoteEngine, client_command, warn_if_app_unknown

webhooks = typer.Typer(help="Show and resend events that have not reached a webhook.", no_args_is_help=True)


@webhooks.command("list")
@client_command
def list_deliveries(
    engine: RemoteEngine,
    status: Annotated[Literal["pending", "failed"] | None, Option(help="Only with this status.")] = None,
    execution_id: Annotated[str, Option(help="Only those of this execution.")] = "",
    limit: Limit = 20,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """List the deliveries that are pending or have failed, newest first."""
    from agentengine_cli.output.listings import print_deliveries

    listing = engine.client.list_webhook_deliveries(status=status, execution_id=execution_id)
    page = listing.page(limit, page_token)
    print_page(page, "deliveries", as_json, print_deliveries)
    if not page.items:
        warn_if_app_unknown(engine)


@webhooks.command("resend")
@client_command
def resend(
    engine: RemoteEngine,
    delivery_id: Annotated[str, Argument(metavar="[ID]", help="As `webhooks list` shows it.")] = "",
    failed: Annotated[bool, Option("--failed", help="In place of an id: all that have failed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try a delivery again from its first try. This does not wait for the receiver."""
    if bool(delivery_id) == failed:
        raise SetupError("Give either a delivery's id, or --failed for all that have failed.")
    ids = (
        [each.id for each in engine.client.list_webhook_deliveries(status="failed")]
        if failed
        else [delivery_id]
    )
    resent = []
    for each in reversed(ids):
        resent.append(engine.client.resend_webhook_delivery(each).to_dict())
        if not as_json:
            print_out(f"Resending {each}.")
    if as_json:
        print_json({"success": True, **({"deliveries": resent} if failed else {"delivery": resent[0]})})
    elif not ids:
        print_err("No delivery has failed.")
