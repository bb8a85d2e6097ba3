"""Shows a turn while it runs and when it ends, and suggests the commands that can be run on it next."""

import contextlib
import functools
import json
import logging
import time
from collections.abc import Callable

from agentengine._internal.executions import ACTIVE, OPEN, POD_CALLS
from agentengine.client import Activity, Execution, Interrupt, Stream, errors
from agentengine_cli.output.items import describe
from agentengine_cli.output.terminal import (
    escape_invisible,
    json_without_base64,
    print_err,
    print_json,
    print_out,
)
from agentengine_cli.output.transcript import Transcript
from agentengine_cli.output.waits import answer_format, print_interrupt, print_waiting_for, with_held_response
from agentengine_cli.remote.app_status import report_app_unavailable
from agentengine_cli.remote.engine import RemoteEngine

_POLL_SECONDS = 0.5


def exit_status(turn: Execution) -> int:
    return int(turn.status in ("error", "cancelled"))


def follow(stream: Stream, *, live: bool, as_json: bool, verbose: bool = False) -> tuple[Execution, str]:
    """Read a turn's events until it ends or suspends, and return the turn and the last cursor.

    With `live`, each event is printed. Without it, only status events and the result are.
    """
    transcript, log, cursor = Transcript(verbose), logging.getLogger("agentengine.client"), ""

    def end_line_before_log(record: logging.LogRecord) -> bool:
        transcript.end_line()
        return True

    def read() -> Execution:
        nonlocal cursor
        for event in stream:
            cursor = event.cursor
            if live and as_json:
                print_out(json.dumps(event.to_dict()))
            elif not as_json and (live or event.execution or event.kind == "status"):
                transcript.show(event)
        return stream.result()

    with contextlib.ExitStack() as cleanup:
        log.addFilter(end_line_before_log)
        cleanup.callback(log.removeFilter, end_line_before_log)
        cleanup.callback(transcript.end_line)
        turn, failure = _catch_failure(read)
    if not as_json:
        _print_ending(turn, failure)
    elif not live:
        print_json(turn.to_dict())
    return turn, cursor


def is_asleep(turn: Execution) -> bool:
    """Return whether the turn is suspended for timers and signals only."""
    return turn.status == "suspended" and not turn.interrupts


def follow_after_wake(
    engine: RemoteEngine, turn: Execution, cursor: str, *, as_json: bool = False, verbose: bool = False
) -> tuple[Execution, str]:
    """Wait until a sleeping turn wakes, and then show it from the cursor until it ends or suspends."""
    if not as_json:
        print_timers_and_signals(engine, turn)
        print_err("It is followed here when it wakes. Ctrl-C leaves it waiting.")
    latest = turn
    while is_asleep(latest) and latest.attempts == turn.attempts:
        time.sleep(_POLL_SECONDS)
        latest = engine.client.get_execution(turn.execution_id)
    with report_app_unavailable(engine, turn.app):
        stream = engine.client.watch(turn.execution_id, cursor=cursor)
        return follow(stream, live=True, as_json=as_json, verbose=verbose)


def send_and_report(
    engine: RemoteEngine, app: str, send: Callable[[], Execution], *, no_wait: bool, as_json: bool
) -> int:
    """Call `send`, which starts or continues a turn, print the turn's state, and return the exit status."""
    with contextlib.nullcontext() if no_wait else report_app_unavailable(engine, app):
        turn, failure = _catch_failure(send)
    if as_json:
        print_json(turn.to_dict())
    else:
        if turn.response:
            print_out(turn.response)
        elif turn.status == "completed":
            print_err("The turn completed.")
        for item in turn.items:
            print_err(f"[{escape_invisible(describe(item))}]")
        _print_ending(turn, failure)
        print_next_steps(engine, turn)
    return exit_status(turn)


def _catch_failure(run: Callable[[], Execution]) -> tuple[Execution, str]:
    """Return the turn that `run` gives, and its error message, which is empty unless it failed."""
    try:
        return run(), ""
    except errors.TurnFailed as failure:
        cause = ": ".join(filter(None, (failure.code, failure.details.get("reason"))))
        return failure.execution, f"{failure} ({cause})" if cause else str(failure)


def _print_ending(turn: Execution, failure: str) -> None:
    for warning in turn.warnings:
        print_err(escape_invisible(f"Warning: {warning}"))
    if failure:
        print_err(f"Error: {failure}")
    elif turn.status == "cancelled":
        print_err("The turn was cancelled.")
    if tool_names := [each.call.name for each in turn.completed_tool_calls]:
        print_err(f"These tool calls did run: {', '.join(tool_names)}.")


def _suggest_command(
    engine: RemoteEngine, turn: Execution, purpose: str, subcommand: str, *arguments: str
) -> None:
    """Print an `executions` command for the turn. A read-only token is offered only `watch`."""
    if subcommand == "watch" or not engine.is_read_only:
        print_err(f"{purpose}:\n  {engine.command('executions', subcommand, turn.execution_id, *arguments)}")


def print_question(engine: RemoteEngine, turn: Execution, question: Interrupt) -> None:
    print_interrupt(question)
    form = answer_format(question)
    purpose, value = ("To answer yes (or no)", "yes") if form == "yes|no" else ("To answer", form)
    _suggest_command(engine, turn, purpose, "answer", question.id, "--value", value)


def print_timers_and_signals(engine: RemoteEngine, turn: Execution) -> None:
    for wait in turn.waiting_for:
        print_waiting_for(wait)
    for name in dict.fromkeys(each.name for each in turn.waiting_for if each.kind == "signal"):
        _suggest_command(
            engine, turn, f"To send {name}, with any data as JSON after its name", "signal", name
        )
    if turn.status == "suspended" and any(each.until for each in turn.waiting_for):
        _suggest_command(engine, turn, "To skip to the next timer or timeout", "skip-timer")


def print_next_steps(engine: RemoteEngine, turn: Execution, gap: bool = False, saved: bool = False) -> None:
    """Print what the turn waits for or why it failed, with the commands that would continue it.

    `gap` puts an empty line first. `saved` leaves out the suggestion to save its images and files.
    """
    suggest = functools.partial(_suggest_command, engine, turn)
    can_be_retried, unknown = _can_be_retried(engine, turn), _unknown_calls(engine, turn)
    if gap and (turn.status in OPEN or can_be_retried or unknown):
        print_out("")
    for call in unknown:
        _print_unknown_call(call)
    for interrupt in turn.interrupts:
        if interrupt.kind == "question":
            print_question(engine, turn, interrupt)
            continue
        with contextlib.suppress(errors.PermissionDenied):
            interrupt = with_held_response(engine.client, interrupt)
        print_interrupt(interrupt)
        suggest("To approve (or reject, with --reject)", "answer", interrupt.id, "--approve")
    print_timers_and_signals(engine, turn)
    if not saved:
        suggest_saving(engine, turn)
    if turn.queued:
        suggest("The turn is queued behind another of its session. To follow it", "watch")
    elif turn.status in ACTIVE:
        suggest("The turn goes on. To follow it", "watch")
    elif is_asleep(turn):
        suggest("The turn wakes by itself. To follow it", "watch")
    elif can_be_retried:
        _suggest_retries(engine, turn, unknown)


def _unknown_calls(engine: RemoteEngine, turn: Execution) -> list[Activity]:
    """Return a failed turn's calls whose outcome is unknown.

    The list is empty for a token that may not read activities, since it may not resolve them either.
    """
    if turn.status != "error":
        return []
    try:
        return [each for each in engine.client.list_activities(turn.execution_id) if each.status == "unknown"]
    except (errors.PermissionDenied, errors.NotFound):
        return []


def _print_unknown_call(call: Activity) -> None:
    """Print all that a person needs to find out whether the call had its effect."""
    arguments = "" if call.kind == "model" else f" {json_without_base64(call.input)}"
    print_err(escape_invisible(f"Outcome unknown: {call.name}{arguments}"))
    print_err(escape_invisible(f"  Path: {call.path}"))
    if call.idempotency_key:
        print_err(f"  Idempotency key: {call.idempotency_key}")


def _suggest_retries(engine: RemoteEngine, turn: Execution, unknown: list[Activity]) -> None:
    suggest = functools.partial(_suggest_command, engine, turn)
    # Only tool calls and steps can be resolved. A model call is unknown if its hosted tools may have had an
    # effect, but a person cannot give its result.
    if paths := [call.path for call in unknown if call.kind in POD_CALLS]:
        for purpose, outcome in (
            ("If it went through, give its result", {"output": "RESULT"}),
            ("If it did not, and must not run again", {"error": "REASON"}),
        ):
            suggest(purpose, "retry", "--resolved", json.dumps(dict.fromkeys(paths, outcome)))
    if unknown or any(each.status == "unknown" for each in turn.completed_tool_calls):
        suggest("A call may have had its effect. If it may run again", "retry", "--rerun-unknown")
    else:
        suggest("To continue from where it failed, once the cause is fixed", "retry")


def suggest_saving(engine: RemoteEngine, turn: Execution) -> None:
    if any(item.data for item in turn.items):
        command = engine.command("executions", "show", turn.execution_id, "--save", ".")
        print_err(f"To save the answer's images and files:\n  {command}")


def _can_be_retried(engine: RemoteEngine, turn: Execution) -> bool:
    """Return whether the engine would accept a retry: no policy denied the turn, and no turn follows it."""
    if turn.status != "error" or turn.error_code == "policy_denied":
        return False
    try:
        session = engine.client.get_session(turn.session_id)
    except (errors.PermissionDenied, errors.NotFound):
        return False
    return session.last_execution_id == turn.execution_id and not session.queued_execution_ids
