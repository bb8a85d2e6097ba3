"""`agentengine memory` and `agentengine users`: show and erase what is stored about users."""

import dataclasses
from typing import Annotated

import typer
from typer import Argument, Option

from agentengine_cli.arguments.flags import AsJson, Limit, PageToken, Yes
from agentengine_cli.output.pages import print_page
from agentengine_cli.output.terminal import confirm, one_line, print_json, print_out
from agentengine_cli.remote.engine import RemoteEngine, client_command

memory = typer.Typer(help="Show and erase long-term memories.", no_args_is_help=True)
users = typer.Typer(help="Erase users.", no_args_is_help=True)


@memory.command("list")
@client_command
def list_memories(
    engine: RemoteEngine,
    user_id: Annotated[str, Option(help="Only what this user owns; everyone's by default.")] = "",
    limit: Limit = 20,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """List memories, newest first."""
    from agentengine_cli.output.listings import print_memories

    page = engine.client.list_memories(user_id=user_id).page(limit, page_token)
    print_page(page, "memories", as_json, print_memories)


@memory.command("delete")
@client_command
def delete_memory(
    engine: RemoteEngine,
    memory_id: Annotated[str, Argument(metavar="ID", help="As `memory list` shows it.")],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase one memory."""
    confirm(f"Erase memory {memory_id}?", yes)
    engine.client.delete_memory(memory_id)
    if as_json:
        print_json({"success": True})
    else:
        print_out(f"Deleted {memory_id}.")


@users.command("delete")
@client_command
def delete_user(
    engine: RemoteEngine,
    user_id: Annotated[str, Argument(help="The user to erase.")],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase a user's sessions, branches and memories, in every app."""
    confirm(f"Erase all the sessions and memories of {user_id}, in every app?", yes)
    erased = engine.client.delete_user(user_id)
    if as_json:
        print_json({"success": True, **dataclasses.asdict(erased)})
    elif not (erased.deleted_sessions or erased.deleted_memories):
        print_out(one_line(f"User {user_id} has no sessions or memories, so nothing was erased."))
    else:
        counts = f"Sessions: {erased.deleted_sessions}. Memories: {erased.deleted_memories}."
        print_out(one_line(f"Deleted user {user_id}. {counts}"))
