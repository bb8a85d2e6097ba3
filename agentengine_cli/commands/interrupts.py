"""`agentengine interrupts`: lists the waits that a person answers."""

from typing import Annotated, Literal

import typer
from typer import Option

from agentengine_cli.arguments.flags import AsJson, Limit, PageToken
from agentengine_cli.arguments.times import Since, Until, parse_time
from agentengine_cli.output.pages import print_page, read_full_page
from agentengine_cli.output.terminal import print_err
from agentengine_cli.remote.engine import RemoteEngine, client_command, warn_if_app_unknown

interrupts = typer.Typer(help="List approvals, reviews and questions.", no_args_is_help=True)


@interrupts.command("list")
@client_command
def list_interrupts(
    engine: RemoteEngine,
    status: Annotated[Literal["open", "answered"], Option(help="Which to list.")] = "open",
    kind: Annotated[Literal["approval", "review", "question"] | None, Option(help="Only this kind.")] = None,
    execution: Annotated[str, Option(help="Only those of this turn.")] = "",
    user_id: Annotated[str, Option(help="Only those of this user.")] = "",
    since: Since = "",
    until: Until = "",
    limit: Limit = 20,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """List what waits for a person, oldest first; or who answered what, newest first."""
    from agentengine_cli.output.listings import print_interrupts

    listing = engine.client.list_interrupts(
        status=status,
        kind=kind,
        execution_id=execution,
        user_id=user_id,
        since=parse_time(since, "--since"),
        until=parse_time(until, "--until"),
    )
    page = read_full_page(listing, limit, page_token)
    print_page(page, "interrupts", as_json, print_interrupts, total=page.total)
    if status == "open" and page.items and not as_json:
        print_err(f"Showing {len(page.items):,} of {page.total:,} open.")
        if not engine.is_read_only:
            first = page.items[0]
            command = engine.command("executions", "answer", first.execution_id, first.id)
            print_err(f"To be asked about the first (or add --approve, --reject or --value):\n  {command}")
    warn_if_app_unknown(engine)
