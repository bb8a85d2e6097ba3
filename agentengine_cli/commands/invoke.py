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
class _Talk:
    """One session on an engine."""

    engine: RemoteEngine
    session_id: str
    user_id: str
    # What goes with the next message.
    attachments: list[Path]
    save_folder: Path | None
    on_busy: OnBusy
    verbose: bool
    # The turn that was last shown, and where its events ended.
    shown: tuple[str, str] = ("", "")

    def turn(
        self,
        message: str,
        answers: Answers | None,
        context: Context | None,
        *,
        live: bool,
        input: object = UNSET,
        as_json: bool = False,
    ) -> Execution:
        """Ctrl-C cancels the turn, which frees its session."""
        request = self.request(message, answers, context, input)
        if self.on_busy == "reject" or answers:
            stream = self.engine.client.stream(**request)
        else:
            # The turn is stored first, because a stream is silent while its turn is queued.
            begun = self.engine.client.invoke(**request, wait=False)
            stream = self.engine.client.watch(begun.execution_id)
            if begun.queued and self.on_busy == "queue":
                print_err(f"[Queued as {begun.execution_id}, behind the session's open turn]")
        try:
            with report_app_unavailable(self.engine, self.engine.app):
                turn, cursor = turns.follow(stream, live=live, as_json=as_json, verbose=self.verbose)
        except KeyboardInterrupt:
            stream.close()
            if self._cancel(stream.execution_id):
                print_err("\nThe turn was cancelled.")
            raise
        return self._after_showing(turn, cursor, as_json)

    def request(
        self, message: str, answers: Answers | None, context: Context | None, input: object
    ) -> dict[str, Any]:
        """The arguments of the client's `invoke`. A message uses the attachments up."""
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

    def wake(self, turn: Execution) -> Execution:
        """Follow a sleeping turn until it ends or suspends again."""
        cursor = self.shown[1] if self.shown[0] == turn.execution_id else ""
        woken = turns.follow_after_wake(self.engine, turn, cursor, verbose=self.verbose)
        return self._after_showing(*woken, as_json=False)

    def _after_showing(self, turn: Execution, cursor: str, as_json: bool) -> Execution:
        self.shown = turn.execution_id, cursor
        if self.save_folder:
            items.save(turn.items, self.save_folder)
        elif not as_json:
            turns.suggest_saving(self.engine, turn)
        return turn

    def _cancel(self, execution_id: str) -> bool:
        """With no id yet, the engine may still have taken the turn. It is then the session's open one."""
        with contextlib.suppress(errors.EngineError), self.engine.open(timeout=10, retry_seconds=0) as hasty:
            turn = hasty.get_execution(execution_id) if execution_id else self._latest(hasty)
            return turn is not None and turn.status in ACTIVE and hasty.cancel(turn.execution_id)
        return False

    def latest(self) -> Execution | None:
        """The session's open turn, or else its last. A queued one has not begun, so it is neither."""
        return self._latest(self.engine.client)

    def _latest(self, client: Client) -> Execution | None:
        try:
            last = client.get_session(self.session_id, user_id=self.user_id).last_execution_id
            return client.get_execution(last) if last else None
        except errors.NotFound:
            return None

    def command(self, *more: str) -> str:
        """The command that reaches this session again."""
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
    is_bare = message is None and input is None and not answers
    app = _app(engine) if is_bare else None
    takes_nothing = bool(app and app.is_workflow and app.input_schema is None)
    chatting = is_bare and sys.stdin.isatty() and not (takes_nothing and (as_json or no_wait))
    if chatting and (as_json or no_wait):
        flag = "--json shows" if as_json else "--no-wait starts"
        raise SetupError(f"{flag} one turn. Give a message, or --input for a workflow.")
    if is_bare and not chatting and not takes_nothing:
        message = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    talk = _Talk(
        engine,
        session or f"sess_{uuid.uuid4().hex}",
        login_name() if user_id is None else user_id,
        attach,
        save,
        on_busy,
        verbose,
    )
    if chatting:
        return _chat(talk, fields, one_turn=takes_nothing)
    if no_wait:
        request = talk.request(message or "", answers, fields, value)
        send = functools.partial(engine.client.invoke, **request, wait=False)
        return turns.send_and_report(engine, engine.app, send, no_wait=True, as_json=as_json)
    turn = talk.turn(message or "", answers, fields, input=value, live=stream or verbose, as_json=as_json)
    if not as_json:
        _print_next_steps(talk, turn, can_continue=bool(message or attach) and not session)
    return turns.exit_status(turn)


def _app(engine: RemoteEngine, name: str = "") -> App | None:
    """The app that is named, or the only one."""
    name = name or engine.app
    apps = [each for each in engine.client.list_apps().apps if name in ("", each.name)]
    return apps[0] if len(apps) == 1 else None


def _print_next_steps(talk: _Talk, turn: Execution, can_continue: bool) -> None:
    if turn.interrupts:
        _print_waits(talk, turn)
    elif turn.error_code == errors.InvalidInput.code:
        if (app := _app(talk.engine, turn.app)) and app.input_schema is not None:
            print_err(
                escape_invisible(
                    f"--input takes JSON that fits this schema: {compact_json(app.input_schema)}"
                )
            )
        print_err("To set fields of the run context, give --context a JSON object.")
    elif turn.status in ("error", "suspended"):
        turns.print_next_steps(talk.engine, turn)
    elif turn.status == "completed" and can_continue:
        print_err(f"To continue: {talk.command()} MESSAGE")


def _print_waits(talk: _Talk, turn: Execution) -> None:
    if to_approve := [each for each in turn.interrupts if each.kind != "question"]:
        for wait in to_approve:
            waits.print_interrupt(wait)
        approvals = json.dumps({each.id: each.approval() for each in to_approve})
        if reviews := any(each.kind == "review" for each in to_approve):
            print_out(f"To read what is held, and decide:\n  {talk.command()}")
        refusal = "false or deny" if reviews else "false"
        print_out(f"To approve (or reject, with {refusal}):\n  {talk.command('--resume', approvals)}")
    for wait in turn.interrupts:
        if wait.kind == "question":
            turns.print_question(talk.engine, turn, wait)
    turns.print_timers_and_signals(talk.engine, turn)


def _chat(talk: _Talk, context: Context | None, one_turn: bool) -> int:
    """With `one_turn` it asks for no message, and leaves when the session's open turn, or a new one, ends."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - gives input() editing and history

    turn = talk.latest()
    print_err(f"Session {talk.session_id}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
    if one_turn and (turn is None or turn.status != "suspended"):
        turn = talk.turn("", None, context, live=True)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            message, answers = "", None
            if turn is not None and turns.is_asleep(turn):
                turn = talk.wake(turn)
                continue
            if turn is not None and turn.interrupts:
                answers = {each.id: waits.ask(talk.engine.client, each) for each in turn.interrupts}
            elif turn is not None and one_turn:
                turns.print_next_steps(talk.engine, turn, saved=True)
                return turns.exit_status(turn)
            elif not (message := input("you> ")).strip():
                continue
            try:
                turn = talk.turn(message, answers, None if answers else context, live=True)
            except errors.EngineError as error:
                print_err(f"Error: {explain_error(talk.engine, error)}")
                turn = talk.latest()
            except KeyboardInterrupt:
                turn = talk.latest()
    print_err(f"\nTo come back: {talk.command()}")
    return 0


def _parse_answers(text: str) -> Answers:
    advice = """Give an answer for each interrupt id, as in '{"ID": {"confirmed": true}}'."""
    answers = parse_json(text, "--resume", advice)
    if not isinstance(answers, dict) or not all(map(_is_answer, answers.values())):
        raise SetupError(f"--resume is not a JSON object of answers. {advice}")
    if not answers:
        raise SetupError(f"--resume is empty. {advice}")
    return answers


def _is_answer(given: object) -> bool:
    if not isinstance(given, dict):
        return False
    try:
        # The engine judges the two fields that hold any JSON.
        json_format.ParseDict({name: given[name] for name in given.keys() - {"answer", "args"}}, api.Answer())
    except json_format.ParseError:
        return False
    return True
