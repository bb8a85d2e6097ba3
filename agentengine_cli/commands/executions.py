"""`agentengine executions`: lists and shows turns, and answers, signals, retries and cancels them."""

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from agentengine._internal.errors import SetupError
from agentengine._internal.executions import OPEN, ExecutionStatus
from agentengine_cli.arguments.flags import AsJson, Limit, NoWait, PageToken, SaveFolder, Verbose, Yes
from agentengine_cli.arguments.json_values import parse_json, parse_json_object, parse_tool_args
from agentengine_cli.arguments.times import Since, Until, parse_time
from agentengine_cli.output.pages import print_page, read_full_page
from agentengine_cli.output.terminal import confirm, escape_invisible, print_err, print_json, print_out
from agentengine_cli.remote.engine import RemoteEngine, client_command, warn_if_app_unknown

if TYPE_CHECKING:
    from agentengine.client import Execution, Interrupt

executions = typer.Typer(help="Show, answer, signal, retry and cancel turns.", no_args_is_help=True)

ExecutionId = Annotated[str, Argument(metavar="EXECUTION", help="As `executions list` shows it.")]


@executions.command("list")
@client_command
def list_executions(
    engine: RemoteEngine,
    status: Annotated[ExecutionStatus | None, Option(help="Only those with this status.")] = None,
    has_interrupts: Annotated[
        bool,
        Option("--has-interrupts", help="Only those with an approval, a review or a question to answer."),
    ] = False,
    session: Annotated[str, Option(help="Only this session's turns.")] = "",
    user_id: Annotated[str, Option(help="Only this user's turns.")] = "",
    search: Annotated[
        str,
        Option(
            metavar="TEXT", help="The start of a turn's, session's or user's id, or words of the message."
        ),
    ] = "",
    since: Since = "",
    until: Until = "",
    limit: Limit = 20,
    page_token: PageToken = "",
    as_json: AsJson = False,
) -> None:
    """List turns, newest first."""
    from agentengine_cli.output.listings import print_executions

    listing = engine.client.list_executions(
        status=status,
        session_id=session,
        user_id=user_id,
        has_interrupts=has_interrupts,
        q=search,
        since=parse_time(since, "--since"),
        until=parse_time(until, "--until"),
    )
    print_page(read_full_page(listing, limit, page_token), "executions", as_json, print_executions)
    warn_if_app_unknown(engine)


@executions.command()
@client_command
def show(
    engine: RemoteEngine,
    execution_id: ExecutionId,
    save: SaveFolder = None,
    verbose: Annotated[
        bool,
        Option("--verbose", "-v", help="Add the instructions, run context and idempotency key of each call."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a turn as a tree of its calls and waits."""
    from agentengine.client.errors import PermissionDenied
    from agentengine_cli.output import items
    from agentengine_cli.output.execution_tree import print_execution
    from agentengine_cli.output.turns import print_next_steps

    turn = engine.client.get_execution(execution_id)
    try:
        activities = list(engine.client.list_activities(execution_id))
    except PermissionDenied:
        activities = None
    if as_json:
        extra_fields = {} if activities is None else {"activities": [each.to_dict() for each in activities]}
        print_json({"success": True, "execution": turn.to_dict(), **extra_fields})
    else:
        print_execution(turn, activities, verbose)
        print_next_steps(engine, turn, gap=True, saved=bool(save))
    if save:
        items.save(turn.items, save)


@executions.command()
@client_command
def watch(
    engine: RemoteEngine,
    execution_id: ExecutionId,
    verbose: Verbose = False,
    as_json: Annotated[bool, Option("--json", help="Print the HTTP API's events, one a line.")] = False,
) -> int:
    """Follow a turn from its start, until it ends or needs a person. Ctrl-C leaves it running."""
    from agentengine_cli.output import turns
    from agentengine_cli.remote.app_status import report_app_unavailable

    with report_app_unavailable(engine, engine.client.get_execution(execution_id).app):
        turn, cursor = turns.follow(
            engine.client.watch(execution_id), live=True, as_json=as_json, verbose=verbose
        )
    while turns.is_asleep(turn):
        turn, cursor = turns.follow_after_wake(engine, turn, cursor, as_json=as_json, verbose=verbose)
    if not as_json:
        turns.print_next_steps(engine, turn)
    return turns.exit_status(turn)


@executions.command()
@client_command
def answer(
    engine: RemoteEngine,
    execution_id: ExecutionId,
    interrupt_id: Annotated[
        str, Argument(metavar="INTERRUPT", help="The wait, as `executions show` gives it.")
    ] = "",
    approve: Annotated[bool, Option("--approve", help="Let the call run, or release the response.")] = False,
    reject: Annotated[bool, Option("--reject", help="Reject the call or the response.")] = False,
    value: Annotated[
        str | None, Option(help="A question's answer: yes or no, text, or JSON, as its type needs.")
    ] = None,
    args: Annotated[
        str | None, Option(metavar="JSON", help="With --approve: arguments that replace all of the call's.")
    ] = None,
    note: Annotated[
        str, Option(help="Recorded with the answer. If a call is rejected, the model reads it.")
    ] = "",
    private_note: Annotated[
        str, Option(help="With --reject: a note that is recorded, and that no model reads.")
    ] = "",
    on_behalf_of: Annotated[str, Option(metavar="NAME", help="The person whom the token answers for.")] = "",
    answer_all: Annotated[
        bool, Option("--all", help="Give this answer to every wait that it applies to.")
    ] = False,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> int:
    """Approve or reject a wait, or answer a question. On a terminal, it can ask about each."""
    from agentengine_cli.output import turns
    from agentengine_cli.output.waits import ask, parse_answer

    answer_flags = approve + reject + (value is not None)
    is_interactive = not answer_flags
    if answer_flags > 1 or (is_interactive and (note or as_json or not sys.stdin.isatty())):
        raise SetupError("Give one of --approve and --reject, or --value for a question.")
    if interrupt_id and answer_all:
        raise SetupError("Give either an interrupt's id or --all.")
    if args is not None and (answer_all or not approve):
        raise SetupError(
            "--args approves one call with other arguments. Give its interrupt's id and --approve."
        )
    if private_note and not reject:
        raise SetupError("--private-note goes with --reject. No model reads the --note of another answer.")
    edited_args = None if args is None else parse_tool_args(args, "--args")
    if interrupt_id:
        _raise_if_answered(engine, execution_id, interrupt_id)
    suspended = engine.client.get_execution(execution_id)
    interrupts = _select_interrupts(suspended, interrupt_id, answer_all or is_interactive)
    if is_interactive:
        answers = [ask(engine.client, each, with_messages=True) for each in interrupts]
    elif value is not None:
        interrupts = _filter_by_kind(interrupts, questions=True)
        answers = [each.reply(parse_answer(each, value), note) for each in interrupts]
    else:
        interrupts = _filter_by_kind(interrupts, questions=False)
        answers = [
            each.approval(note, args=edited_args)
            if approve
            else each.rejection(note, private_note=private_note)
            for each in interrupts
        ]
    behalf_field = {"on_behalf_of": on_behalf_of} if on_behalf_of else {}

    def send() -> "Execution":
        for each, response in zip(interrupts, answers, strict=True):
            turn = engine.client.answer(execution_id, each.id, response | behalf_field, wait=not no_wait)
        return turn

    return turns.send_and_report(engine, suspended.app, send, no_wait=no_wait, as_json=as_json)


def _raise_if_answered(engine: RemoteEngine, execution_id: str, interrupt_id: str) -> None:
    """Raise an error that says who answered the interrupt, if someone already has.

    This reads the interrupt itself, because a token that may only answer cannot read a turn that has resumed.
    """
    from agentengine.client.errors import NotFound
    from agentengine_cli.output.layout import format_time
    from agentengine_cli.output.listings import format_answerer

    with contextlib.suppress(NotFound):
        interrupt = engine.client.get_interrupt(execution_id, interrupt_id)
        if interrupt.answered_at:
            who = format_answerer(interrupt.answered_by, (interrupt.answer or {}).get("on_behalf_of", ""))
            decision = escape_invisible(
                f"{interrupt.decision} by {who}, at {format_time(interrupt.answered_at)}"
            )
            raise SetupError(f"{interrupt.id} is already answered: {decision}.")


def _select_interrupts(turn: "Execution", interrupt_id: str, answer_all: bool) -> list["Interrupt"]:
    """Return the open interrupt with this id or, with `answer_all`, every open one."""
    if not turn.interrupts:
        state = "waits for a timer or a signal" if turn.waiting_for else f"is {turn.status}"
        raise SetupError(f"Execution {turn.execution_id} {state}, so it has no wait to answer.")
    # The only open interrupt is not a default, because it may not be the one that the operator has read.
    if selected := [
        each for each in turn.interrupts if each.id == interrupt_id or (answer_all and not interrupt_id)
    ]:
        return selected
    problem = f"{interrupt_id!r} is unknown or no longer open" if interrupt_id else "No wait is named"
    still_open = ", ".join(each.id for each in turn.interrupts)
    raise SetupError(f"{problem}. Give --all, or one of those that are open: {still_open}.")


def _filter_by_kind(interrupts: list["Interrupt"], questions: bool) -> list["Interrupt"]:
    """Return only the questions, or only the approvals and reviews. Raise if there are none."""
    if found := [each for each in interrupts if (each.kind == "question") == questions]:
        return found
    if questions:
        raise SetupError(f"{interrupts[0].id} is not a question. Give --approve or --reject.")
    raise SetupError(f"{interrupts[0].id} is a question. Give its answer with --value.")


@executions.command()
@client_command
def signal(
    engine: RemoteEngine,
    execution_id: ExecutionId,
    name: Annotated[str, Argument(help="The name that the app gives durable.wait_for_signal.")],
    data: Annotated[str, Argument(help="The signal's data, as JSON.")] = "{}",
    idempotency_key: Annotated[str, Option(help="A signal sent again with this key counts once.")] = "",
    as_json: AsJson = False,
) -> None:
    """Send an open turn a signal. It is stored until the turn waits for it."""
    value = parse_json(data, "The data", """Write it in single quotes, as in '{"amount": 4}' or '"text"'.""")
    turn = engine.client.signal(execution_id, name, value, idempotency_key=idempotency_key)
    if as_json:
        print_json(turn.to_dict())
    else:
        print_out(f"Sent {name} to {execution_id}.")
        print_err(f"To follow the turn:\n  {engine.command('executions', 'watch', execution_id)}")


@executions.command()
@client_command
def skip_timer(
    engine: RemoteEngine, execution_id: ExecutionId, no_wait: NoWait = False, as_json: AsJson = False
) -> int:
    """Move a suspended turn's clock forward to its next timer or timeout."""
    from agentengine_cli.output.turns import send_and_report

    return send_and_report(
        engine,
        engine.client.get_execution(execution_id).app,
        lambda: engine.client.skip_timer(execution_id, wait=not no_wait),
        no_wait=no_wait,
        as_json=as_json,
    )


@executions.command()
@client_command
def retry(
    engine: RemoteEngine,
    execution_id: ExecutionId,
    rerun_unknown: Annotated[
        bool, Option("--rerun-unknown", help="Let a call whose outcome is unknown run again.")
    ] = False,
    resolved: Annotated[
        str | None,
        Option(
            metavar="JSON",
            help='Give the outcomes of such calls: {"PATH": {"output": "paid"}, "PATH2": {"error": "why"}}.',
        ),
    ] = None,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> int:
    """Continue a failed turn. Calls that finished are not made again."""
    from agentengine_cli.output.turns import send_and_report

    advice = """Write it in single quotes, as in '{"PATH": {"output": "paid"}}'."""
    outcomes = {} if resolved is None else parse_json_object(resolved, "--resolved", advice)
    return send_and_report(
        engine,
        engine.client.get_execution(execution_id).app,
        lambda: engine.client.retry(
            execution_id, rerun_unknown=rerun_unknown, resolved=outcomes, wait=not no_wait
        ),
        no_wait=no_wait,
        as_json=as_json,
    )


@executions.command()
@client_command
def cancel(engine: RemoteEngine, execution_id: ExecutionId, yes: Yes = False, as_json: AsJson = False) -> int:
    """Cancel a running, suspended or queued turn."""
    if engine.client.get_execution(execution_id).status in OPEN:
        confirm(f"Cancel {execution_id}? It cannot be retried afterwards.", yes)
    cancelled = engine.client.cancel(execution_id)
    status = "cancelled" if cancelled else engine.client.get_execution(execution_id).status
    if as_json:
        print_json({"execution_id": execution_id, "cancelled": cancelled, "status": status})
    else:
        print_out(
            f"Cancelled {execution_id}." if cancelled else f"{execution_id} had already ended: {status}."
        )
    return int(not cancelled)
