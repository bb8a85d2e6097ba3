"""`agentengine invoke`: one turn, or a chat."""

import contextlib
import functools
import json
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from msgspec import UNSET

from agentengine._internal.errors import SetupError
from agentengine._internal.executions import ACTIVE, OnBusy
from agentengine.client import App, Client, Execution, errors
from agentengine.v1 import agent_service_pb2 as api
from agentengine_cli.arguments.flags import login_name
from agentengine_cli.arguments.json_values import parse_json, parse_json_object
from agentengine_cli.output import items, turns, waits
from agentengine_cli.output.terminal import compact_json, escape_invisible, print_err, print_out
from agentengine_cli.remote.app_status import report_app_unavailable
from agentengine_cli.remote.engine import RemoteEngine, explain_error

Answers = Mapping[str, Mapping[str, Any]]
Context = Mapping[str, Any]

_CONTEXT_ADVICE = """Write it in single quotes, as in '{"language": "Spanish"}'."""
_INPUT_ADVICE = """Write it in single quotes, as in '{"topic": "tides"}' or '"tides"'."""


@dataclass
class _Conversation:
    """Runs and shows the turns of one session, with the options that `invoke` was given."""

    engine: RemoteEngine
    session_id: str
    user_id: str
    # The files to send with the next message.
    attachments: list[Path]
    save_folder: Path | None
    on_busy: OnBusy
    verbose: bool
    # The id of the turn that was last shown, and the cursor of its last event.
    last_shown: tuple[str, str] = ("", "")

    def run_turn(
        self,
        message: str,
        answers: Answers | None,
        context: Context | None,
        *,
        live: bool,
        input: object = UNSET,
        as_json: bool = False,
    ) -> Execution:
        """Send a message or answers, and show the turn until it ends or suspends.

        Ctrl-C cancels the turn, so that its session is free for the next one.
        """
        request = self.invoke_arguments(message, answers, context, input)
        if self.on_busy == "reject" or answers:
            stream = self.engine.client.stream(**request)
        else:
            # The turn is stored first, because a stream is silent while its turn is queued.
            started = self.engine.client.invoke(**request, wait=False)
            stream = self.engine.client.watch(started.execution_id)
            if started.queued and self.on_busy == "queue":
                print_err(f"[Queued as {started.execution_id}, behind the session's open turn]")
        try:
            with report_app_unavailable(self.engine, self.engine.app):
                turn, cursor = turns.follow(stream, live=live, as_json=as_json, verbose=self.verbose)
        except KeyboardInterrupt:
            stream.close()
            if self._cancel(stream.execution_id):
                print_err("\nThe turn was cancelled.")
            raise
        return self._finish_showing(turn, cursor, as_json)

    def invoke_arguments(
        self, message: str, answers: Answers | None, context: Context | None, input: object
    ) -> dict[str, Any]:
        """Return the arguments for the client's `invoke`. The attachments go with the first message only."""
        content: list[str | Path] = []
        if self.attachments and not answers:
            content, self.attachments, message = [message, *self.attachments], [], ""
        return {
            "message": message,
            "content": content,
            "input": input,
            "resume_map": answers,
            "context": context,
            "session_id": self.session_id,
            "user_id": self.user_id,
            "on_busy": "reject" if answers else self.on_busy,
        }

    def follow_after_wake(self, turn: Execution) -> Execution:
        """Follow a sleeping turn until it ends or suspends again."""
        cursor = self.last_shown[1] if self.last_shown[0] == turn.execution_id else ""
        woken = turns.follow_after_wake(self.engine, turn, cursor, verbose=self.verbose)
        return self._finish_showing(*woken, as_json=False)

    def _finish_showing(self, turn: Execution, cursor: str, as_json: bool) -> Execution:
        """Remember the cursor, and save the turn's images and files or say how to."""
        self.last_shown = turn.execution_id, cursor
        if self.save_folder:
            items.save(turn.items, self.save_folder)
        elif not as_json:
            turns.suggest_saving(self.engine, turn)
        return turn

    def _cancel(self, execution_id: str) -> bool:
        """Cancel the turn if it is pending or running, and return whether it was cancelled.

        The engine may have started a turn whose id has not arrived yet. That is the session's open turn.
        """
        with contextlib.suppress(errors.EngineError), self.engine.open(timeout=10, retry_seconds=0) as client:
            turn = client.get_execution(execution_id) if execution_id else self._latest_turn(client)
            return turn is not None and turn.status in ACTIVE and client.cancel(turn.execution_id)
        return False

    def latest_turn(self) -> Execution | None:
        """Return the session's open turn, or else its last. A queued turn has not begun, so it is neither."""
        return self._latest_turn(self.engine.client)

    def _latest_turn(self, client: Client) -> Execution | None:
        try:
            last = client.get_session(self.session_id, user_id=self.user_id).last_execution_id
            return client.get_execution(last) if last else None
        except errors.NotFound:
            return None

    def resume_command(self, *more: str) -> str:
        """Return the `invoke` command that continues this session."""
        user = () if self.user_id == login_name() else ("--user-id", self.user_id)
        return self.engine.command("invoke", "--session", self.session_id, *user, *more)


def invoke_command(
    engine: RemoteEngine,
    message: str | None,
    resume: str | None,
    *,
    input: str | None,
    context: str | None,
    attach: list[Path],
    save: Path | None,
    session: str,
    user_id: str | None,
    on_busy: OnBusy,
    no_wait: bool,
    stream: bool,
    verbose: bool,
    as_json: bool,
) -> int:
    """Check the flags, run one turn or a chat, and return the exit status."""
    answers = None if resume is None else _parse_answers(resume)
    fields = None if context is None else parse_json_object(context, "--context", _CONTEXT_ADVICE)
    value = UNSET if input is None else parse_json(input, "--input", _INPUT_ADVICE)
    if input is not None and (message is not None or answers or attach):
        raise SetupError("--input takes the place of a message, --attach and --resume. Give only one.")
    if answers and not session:
        raise SetupError("--resume needs the session that is suspended. Give it with --session.")
    if answers and attach:
        raise SetupError("--attach goes with a message, and --resume sends none. Send the file afterwards.")
    if answers and on_busy != "reject":
        raise SetupError("--on-busy goes with a message, and --resume sends none. Leave it out.")
    if no_wait and (stream or verbose or save):
        raise SetupError("--no-wait shows no answer, so it takes no --stream, --verbose or --save.")
    if save:
        items.make_folder(save)
    has_no_input = message is None and input is None and not answers
    app = _find_app(engine) if has_no_input else None
    needs_no_input = bool(app and app.is_workflow and app.input_schema is None)
    is_chat = has_no_input and sys.stdin.isatty() and not (needs_no_input and (as_json or no_wait))
    if is_chat and (as_json or no_wait):
        flag = "--json shows" if as_json else "--no-wait starts"
        raise SetupError(f"{flag} one turn. Give a message, or --input for a workflow.")
    if has_no_input and not is_chat and not needs_no_input:
        message = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    conversation = _Conversation(
        engine,
        session or f"sess_{uuid.uuid4().hex}",
        login_name() if user_id is None else user_id,
        attach,
        save,
        on_busy,
        verbose,
    )
    if is_chat:
        return _chat(conversation, fields, one_turn=needs_no_input)
    if no_wait:
        request = conversation.invoke_arguments(message or "", answers, fields, value)
        send = functools.partial(engine.client.invoke, **request, wait=False)
        return turns.send_and_report(engine, engine.app, send, no_wait=True, as_json=as_json)
    turn = conversation.run_turn(
        message or "", answers, fields, input=value, live=stream or verbose, as_json=as_json
    )
    if not as_json:
        _print_next_steps(conversation, turn, can_continue=bool(message or attach) and not session)
    return turns.exit_status(turn)


def _find_app(engine: RemoteEngine, name: str = "") -> App | None:
    """Return the app with this name or that of `--app`. With no name, return the engine's only app."""
    name = name or engine.app
    apps = [each for each in engine.client.list_apps().apps if name in ("", each.name)]
    return apps[0] if len(apps) == 1 else None


def _print_next_steps(conversation: _Conversation, turn: Execution, can_continue: bool) -> None:
    if turn.interrupts:
        _print_waits(conversation, turn)
    elif turn.error_code == errors.InvalidInput.code:
        if (app := _find_app(conversation.engine, turn.app)) and app.input_schema is not None:
            print_err(
                escape_invisible(
                    f"--input takes JSON that fits this schema: {compact_json(app.input_schema)}"
                )
            )
        print_err("To set fields of the run context, give --context a JSON object.")
    elif turn.status in ("error", "suspended"):
        turns.print_next_steps(conversation.engine, turn)
    elif turn.status == "completed" and can_continue:
        print_err(f"To continue: {conversation.resume_command()} MESSAGE")


def _print_waits(conversation: _Conversation, turn: Execution) -> None:
    if to_approve := [each for each in turn.interrupts if each.kind != "question"]:
        for interrupt in to_approve:
            waits.print_interrupt(interrupt)
        approvals = json.dumps({each.id: each.approval() for each in to_approve})
        if has_review := any(each.kind == "review" for each in to_approve):
            print_out(f"To read what is held, and decide:\n  {conversation.resume_command()}")
        how_to_reject = "false or deny" if has_review else "false"
        command = conversation.resume_command("--resume", approvals)
        print_out(f"To approve (or reject, with {how_to_reject}):\n  {command}")
    for interrupt in turn.interrupts:
        if interrupt.kind == "question":
            turns.print_question(conversation.engine, turn, interrupt)
    turns.print_timers_and_signals(conversation.engine, turn)


def _chat(conversation: _Conversation, context: Context | None, one_turn: bool) -> int:
    """Prompt for messages and answers, and run a turn for each, until Ctrl-D.

    `one_turn` is for a workflow that takes no input. The chat then asks for no message, and returns when the
    session's suspended turn, or else a new one, ends.
    """
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - gives input() editing and history

    turn = conversation.latest_turn()
    print_err(f"Session {conversation.session_id}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
    if one_turn and (turn is None or turn.status != "suspended"):
        turn = conversation.run_turn("", None, context, live=True)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            message, answers = "", None
            if turn is not None and turns.is_asleep(turn):
                turn = conversation.follow_after_wake(turn)
                continue
            if turn is not None and turn.interrupts:
                answers = {each.id: waits.ask(conversation.engine.client, each) for each in turn.interrupts}
            elif turn is not None and one_turn:
                turns.print_next_steps(conversation.engine, turn, saved=True)
                return turns.exit_status(turn)
            elif not (message := input("you> ")).strip():
                continue
            try:
                turn = conversation.run_turn(message, answers, None if answers else context, live=True)
            except errors.EngineError as error:
                print_err(f"Error: {explain_error(conversation.engine, error)}")
                turn = conversation.latest_turn()
            except KeyboardInterrupt:
                turn = conversation.latest_turn()
    print_err(f"\nTo come back: {conversation.resume_command()}")
    return 0


def _parse_answers(text: str) -> Answers:
    advice = """Give an answer for each interrupt id, as in '{"ID": {"confirmed": true}}'."""
    answers = parse_json(text, "--resume", advice)
    if not isinstance(answers, dict) or not all(map(_is_answer, answers.values())):
        raise SetupError(f"--resume is not a JSON object of answers. {advice}")
    if not answers:
        raise SetupError(f"--resume is empty. {advice}")
    return answers


def _is_answer(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    try:
        # These two fields can hold any JSON, so the engine validates them.
        json_format.ParseDict({name: value[name] for name in value.keys() - {"answer", "args"}}, api.Answer())
    except json_format.ParseError:
        return False
    return True
