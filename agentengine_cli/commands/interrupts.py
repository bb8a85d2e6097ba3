"""`agentengine interrupts`."""

from typing import Annotated, Literal

import typer
from typer import Option

from agentengine_cli.arguments.times import Since, Until, parse_time
from agentengine_cli.output.terminal import note
from agentengine_cli.remote.connection import (
    AsJson,
    Connection,
    Limit,
    PageToken,
    client_command,
    full_page,
    mention_unknown_app,
    say_page,
)

interrupts = typer.Typer(help="List approvals, reviews and questions.", no_args_is_help=True)


@interrupts.command("list")
@client_command
def list_interrupts(
    engine: Connection,
    status: Annotated[Literal["open", "answered"], Option(help="Which to list.")] = "open",
    kind: Annotated[Literal["approval", "review", "question"] | None, Option(help="Only this kind.")] = None,
    execution: Annotated[str, Option(help="Only this turn's.")] = "",
    user_id: Annotated[str, Option(help="Only this user's.")] = "",
    since: Since = "",
    until: Until = "",
    limit: Limit = 20,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """List what waits for a person, oldest first; or who answered what, newest first."""
    from agentengine_cli.output.interrupt_listing import say_interrupts

    listing = engine.client.list_interrupts(
        status=status,
        kind=kind,
        execution_id=execution,
        user_id=user_id,
        since=parse_time(since, "--since"),
        until=parse_time(until, "--until"),
    )
    page = full_page(listing, limit, page_token)
    say_page(page, "interrupts", as_json, say_interrupts, total=page.total)
    if status == "open" and page.items and not as_json:
        note(f"Showing {len(page.items):,} of {page.total:,} open.")
        if not engine.only_audits:
            first = page.items[0]
            command = engine.command("executions", "answer", first.execution_id, first.id)
            note(f"To be asked about the first (or add --approve, --reject or --value):\n  {command}")
    mention_unknown_app(engine)
