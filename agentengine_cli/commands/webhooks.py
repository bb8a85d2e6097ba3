"""`agentengine webhooks`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from agentengine._internal.errors import SetupError
from agentengine_cli.output.terminal import note, say
from agentengine_cli.remote.connection import (
    AsJson,
    Connection,
    Limit,
    PageToken,
    client_command,
    mention_unknown_app,
    say_json,
    say_page,
)

if TYPE_CHECKING:
    from agentengine.client import WebhookDelivery

webhooks = typer.Typer(help="Show and resend events that have not reached a webhook.", no_args_is_help=True)


@webhooks.command("list")
@client_command
def list_deliveries(
    engine: Connection,
    status: Annotated[Literal["pending", "failed"] | None, Option(help="Only with this status.")] = None,
    execution_id: Annotated[str, Option(help="Only this execution's.")] = "",
    limit: Limit = 20,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """List the deliveries that are pending or have failed, newest first."""
    listing = engine.client.list_webhook_deliveries(status=status, execution_id=execution_id)
    page = listing.page(limit, page_token)
    say_page(page, "deliveries", as_json, _say_deliveries)
    if not page.items:
        mention_unknown_app(engine)


@webhooks.command("resend")
@client_command
def resend(
    engine: Connection,
    delivery_id: Annotated[str, Argument(metavar="[ID]", help="As `webhooks list` shows it.")] = "",
    failed: Annotated[bool, Option("--failed", help="In place of an id: all that have failed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a delivery's tries again. It does not wait for the receiver."""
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
            say(f"Resending {each}.")
    if as_json:
        say_json({"success": True, **({"deliveries": resent} if failed else {"delivery": resent[0]})})
    elif not ids:
        note("No delivery has failed.")


def _say_deliveries(deliveries: "list[WebhookDelivery]") -> None:
    from agentengine_cli.output.tables import age, cell, say_table, status_cell

    rows = [
        {
            "DELIVERY": cell(each.id),
            "STATUS": status_cell(each.status),
            "AGE": cell(age(each.created_at)),
            "TRIES": cell(str(each.tries)),
            "APP": cell(each.app),
            "WEBHOOK": cell(each.webhook),
            "EVENT": cell(each.event),
            "EXECUTION": cell(each.execution_id),
            "ERROR": cell(each.error or "-"),
        }
        for each in deliveries
    ]
    say_table(rows, optional=["EXECUTION", "APP", "TRIES", "EVENT", "WEBHOOK"], text="ERROR")
