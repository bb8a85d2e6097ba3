"""`agentengine sessions`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from agentengine_cli.arguments.flags import AsJson, Limit, PageToken, Yes, login_name
from agentengine_cli.output.pages import print_page
from agentengine_cli.output.terminal import confirm, print_err, print_json, print_out
from agentengine_cli.remote.engine import RemoteEngine, client_command, warn_if_app_unknown

if TYPE_CHECKING:
    from agentengine.client import Session

sessions = typer.Typer(help="Show, import, branch and erase conversations.", no_args_is_help=True)

SessionId = Annotated[str, Argument(metavar="SESSION", help="As `sessions list` shows it.")]


@sessions.command("list")
@client_command
def list_sessions(
    engine: RemoteEngine,
    user_id: Annotated[str, Option(help="Only this user's.")] = "",
    limit: Limit = 20,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """List sessions, newest first."""
    from agentengine_cli.output.listings import print_sessions

    page = engine.client.list_sessions(user_id=user_id).page(limit, page_token)
    print_page(page, "sessions", as_json, print_sessions)
    warn_if_app_unknown(engine)


@sessions.command()
@client_command
def show(engine: RemoteEngine, session_id: SessionId, as_json: AsJson = False) -> None:
    """Show a session's agent, its run context, and its open and queued turns."""
    from agentengine_cli.output.listings import print_session

    session = engine.client.get_session(session_id)
    if as_json:
        print_json({"success": True, "session": session.to_dict()})
    else:
        print_session(session)


@sessions.command()
@client_command
def history(
    engine: RemoteEngine,
    session_id: SessionId,
    all_turns: Annotated[
        bool,
        Option("--all-turns", help="Add failed, cancelled and open turns, and what became of each call."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print a session's completed turns, oldest first."""
    from agentengine.client import Page
    from agentengine_cli.output.listings import print_history

    messages = list(engine.client.history(session_id, all_turns=all_turns))
    print_page(Page(messages, ""), "messages", as_json, print_history)


@sessions.command("import")
@client_command
def import_session(
    engine: RemoteEngine,
    file: Annotated[
        Path, Argument(help="Items of OpenAI's Responses API, as JSON or JSON Lines; - for a pipe.")
    ],
    session: Annotated[str, Option(help="The new session's id; made up by default.")] = "",
    user_id: Annotated[str | None, Option(help="Whose it is; your login name by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a session with a conversation that took place elsewhere, and print its id."""
    from agentengine_cli.arguments.conversation_files import read_items

    user_id = login_name() if user_id is None else user_id
    items = read_items(Path("/dev/stdin") if str(file) == "-" else file)
    made = engine.client.import_session(items, session_id=session, user_id=user_id)
    _print_new_session(engine, made, as_json)


@sessions.command()
@client_command
def branch(
    engine: RemoteEngine,
    session_id: SessionId,
    execution: Annotated[str, Option(help="The completed turn to start after; the last by default.")] = "",
    as_json: AsJson = False,
) -> None:
    """Start a new session from the end of a turn, and print its id."""
    _print_new_session(engine, engine.client.branch(session_id, execution_id=execution), as_json)


def _print_new_session(engine: RemoteEngine, made: "Session", as_json: bool) -> None:
    if as_json:
        print_json({"success": True, **made.to_dict()})
    else:
        print_out(made.session_id)
        again = engine.command("invoke", "--session", made.session_id, "--user-id", made.user_id)
        print_err(f"To continue: {again}")


@sessions.command()
@client_command
def delete(engine: RemoteEngine, session_id: SessionId, yes: Yes = False, as_json: AsJson = False) -> None:
    """Erase a session, with its executions. Its branches stay."""
    confirm(f"Erase session {session_id} and all its turns?", yes)
    engine.client.delete_session(session_id)
    if as_json:
        print_json({"success": True})
    else:
        print_out(f"Deleted {session_id}.")
