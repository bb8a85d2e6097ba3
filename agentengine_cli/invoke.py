"""`agentengine invoke`: one turn, or a chat."""

import contextlib
import getpass
import json
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from agentengine._internal.errors import SetupError
from agentengine._internal.executions import ACTIVE
from agentengine.client import Execution, errors
from agentengine.v1 import agent_service_pb2 as api
from agentengine_cli import items, outcomes, waits
from agentengine_cli.absence import mentioning_absence
from agentengine_cli.connection import Connection, explain
from agentengine_cli.terminal import note, say

Answers = Mapping[str, Mapping[str, Any]]
Context = Mapping[str, Any]


@dataclass
class _Talk:
    """One session on an engine."""

    engine: Connection
    session_id: str
    user_id: str
    # What goes with the next message.
    attachments: list[Path]
    save_folder: Path | None

    def turn(
        self,
        message: str,
        answers: Answers | None,
        context: Context | None,
        *,
        live: bool,
        as_json: bool = False,
    ) -> Execution:
        """Ctrl-C cancels the turn, which frees its session."""
        content: list[str | Path] = []
        if self.attachments and not answers:
            content, self.attachments, message = [message, *self.attachments], [], ""
        stream = self.engine.client.stream(
            message,
            content=content,
            resume_map=answers,
            context=context,
            session_id=self.session_id,
            user_id=self.user_id,
        )
        try:
            with mentioning_absence(self.engine, self.engine.app):
                turn = outcomes.follow(stream, live=live, as_json=as_json)
        except KeyboardInterrupt:
            stream.close()
            if self._cancel_running_turn():
                note("\nThe turn was cancelled.")
            raise
        if self.save_folder:
            items.save(turn.items, self.save_folder)
        elif not as_json:
            outcomes.offer_to_save(self.engine, turn)
        return turn

    def _cancel_running_turn(self) -> bool:
        with contextlib.suppress(errors.EngineError), self.engine.open(timeout=10, retry_seconds=0) as hasty:
            for turn in hasty.list_executions(session_id=self.session_id, user_id=self.user_id).page(1).items:
                return turn.status in ACTIVE and hasty.cancel(turn.execution_id)
        return False

    def latest(self) -> Execution | None:
        turns = self.engine.client.list_executions(session_id=self.session_id, user_id=self.user_id)
        return next(iter(turns.page(1).items), None)

    def command(self, *more: str) -> str:
        """The command that reaches this session again."""
        user = () if self.user_id == _login_name() else ("--user-id", self.user_id)
        return self.engine.command("invoke", "--session", self.session_id, *user, *more)


def invoke_command(
    engine: Connection,
    message: str | None,
    resume: str | None,
    *,
    context: str | None,
    attach: list[Path],
    save: Path | None,
    session: str,
    user_id: str | None,
    stream: bool,
    as_json: bool,
) -> int:
    answers = None if resume is None else _parse_answers(resume)
    fields = None if context is None else _parse_context(context)
    if answers and not session:
        raise SetupError("--resume needs the session that is suspended. Give it with --session.")
    if answers and attach:
        raise SetupError("--attach goes with a message, and --resume sends none. Send the file afterwards.")
    if save:
        items.make_folder(save)
    chatting = message is None and not answers and sys.stdin.isatty()
    if chatting and as_json:
        raise SetupError("--json shows one turn. Give a message.")
    if message is None and not answers and not chatting:
        message = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    talk = _Talk(
        engine,
        session or f"sess_{uuid.uuid4().hex}",
        _login_name() if user_id is None else user_id,
        attach,
        save,
    )
    if chatting:
        _chat(talk, fields)
        return 0
    turn = talk.turn(message or "", answers, fields, live=stream, as_json=as_json)
    if not as_json:
        _say_what_is_next(talk, turn, new_session=not session)
    return outcomes.exit_status(turn)


def _say_what_is_next(talk: _Talk, turn: Execution, new_session: bool) -> None:
    if turn.status == "suspended":
        for wait in turn.interrupts:
            waits.say_wait(wait)
        approvals = json.dumps({each.id: each.approval() for each in turn.interrupts})
        if reviews := any(each.kind == "review" for each in turn.interrupts):
            say(f"To read what is held, and decide:\n  {talk.command()}")
        refusal = "false or deny" if reviews else "false"
        say(f"To approve (or reject, with {refusal}):\n  {talk.command('--resume', approvals)}")
    elif turn.error_code == errors.InvalidInput.code:
        note("To set fields of the run context, give --context a JSON object.")
    elif turn.status == "error":
        outcomes.say_next_steps(talk.engine, turn)
    elif turn.status == "completed" and new_session:
        note(f"To continue: {talk.command()} MESSAGE")


def _chat(talk: _Talk, context: Context | None) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - gives input() editing and history

    turn = talk.latest()
    note(f"Session {talk.session_id}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            message, answers = "", None
            if turn is not None and turn.status == "suspended":
                answers = {each.id: waits.ask(talk.engine.client, each) for each in turn.interrupts}
            elif not (message := input("you> ")).strip():
                continue
            try:
                turn = talk.turn(message, answers, None if answers else context, live=True)
            except errors.EngineError as error:
                note(f"Error: {explain(talk.engine, error)}")
                turn = talk.latest()
            except KeyboardInterrupt:
                turn = talk.latest()
    note(f"\nTo come back: {talk.command()}")


def _parse_answers(text: str) -> Answers:
    advice = """Give an answer for each interrupt id, as in '{"ID": {"confirmed": true}}'."""
    try:
        request = json_format.Parse(f'{{"resume_map": {text}}}', api.InvokeRequest())
    except json_format.ParseError:
        raise SetupError(f"--resume is not a JSON object of answers. {advice}") from None
    if not request.resume_map:
        raise SetupError(f"--resume is empty. {advice}")
    return {key: json_format.MessageToDict(answer) for key, answer in request.resume_map.items()}


def _parse_context(text: str) -> Context:
    advice = """Write it in single quotes, as in '{"language": "Spanish"}'."""
    try:
        context = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"--context is not JSON: {error}. {advice}") from None
    if not isinstance(context, dict):
        raise SetupError(f"--context is not a JSON object. {advice}")
    return context


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""
