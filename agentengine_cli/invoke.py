"""`agentengine invoke`: one turn, or a chat."""

import contextlib
import getpass
import json
import shlex
import sys
from collections.abc import Callable, Mapping

from google.protobuf import json_format

from agentengine._internal.errors import SetupError
from agentengine._internal.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from agentengine_cli.conversation import Conversation, TurnedAway, ending, require_utf8
from agentengine_cli.terminal import note, one_line, say
from agentengine_cli.transcript import Transcript

Answers = Mapping[str, api.Answer]


def invoke_command(
    message: str | None,
    resume: str | None,
    *,
    address: str,
    app: str,
    session: str,
    user_id: str | None,
    stream: bool,
    as_json: bool,
) -> int:
    answers = None if resume is None else _parse_answers(resume)
    if answers and not session:
        raise SetupError("--resume needs the session that is suspended. Give it with --session.")
    chatting = message is None and not answers and sys.stdin.isatty()
    if chatting and as_json:
        raise SetupError("--json shows one turn. Give a message.")
    if message is None and not answers and not chatting:
        message = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    user_id = _login_name() if user_id is None else user_id
    for what, text in {
        "The message": message,
        "--session": session,
        "--user-id": user_id,
        "--app": app,
    }.items():
        require_utf8(what, text or "")

    with contextlib.closing(Conversation(address, app=app, session_id=session, user_id=user_id)) as talk:
        if chatting:
            _chat(talk)
            return 0
        if as_json:
            execution = _json_turn(talk, message or "", answers, stream)
        else:
            execution = _shown_turn(talk, message or "", answers, stream)
            _say_what_is_next(talk, execution, new_session=not session)
    return int(execution.status not in (api.EXECUTION_STATUS_COMPLETED, api.EXECUTION_STATUS_SUSPENDED))


def _follow(
    talk: Conversation, message: str, answers: Answers | None, show: Callable[[api.Event], None]
) -> api.Event:
    """Show each event, and return the last. Ctrl-C cancels the turn, which frees its session."""
    try:
        for event in talk.turn(message, answers):
            show(event)
            if ending(event) is not None:
                return event
    except KeyboardInterrupt:
        if talk.cancel_running_turn():
            note("\nThe turn was cancelled.")
        raise
    raise TurnedAway(f"The engine at {talk.address} ended the stream before the turn. Read its log.")


def _json_turn(talk: Conversation, message: str, answers: Answers | None, stream: bool) -> api.Execution:
    from agentengine._internal.http_shapes import event_json, execution_json

    def show(event: api.Event) -> None:
        if stream:
            say(json.dumps(event_json(event)))

    execution = ending(_follow(talk, message, answers, show))
    assert execution is not None
    if not stream:
        say(json.dumps(execution_json(execution), indent=2))
    return execution


def _shown_turn(talk: Conversation, message: str, answers: Answers | None, stream: bool) -> api.Execution:
    transcript = Transcript()
    try:
        last = _follow(talk, message, answers, transcript.show if stream else lambda event: None)
        if not stream:
            transcript.show(last)
    finally:
        transcript.end_line()
    execution = ending(last)
    assert execution is not None
    if execution.status == api.EXECUTION_STATUS_ERROR:
        reason = f": {last.error.reason}" if last.error.reason else ""
        note(f"Error: {execution.error} ({execution.error_code}{reason})")
    elif execution.status == api.EXECUTION_STATUS_CANCELLED:
        note("The turn was cancelled.")
    if ran := [each.call.name for each in execution.completed_tool_calls]:
        note(f"These tool calls did run: {', '.join(ran)}.")
    return execution


def _say_what_is_next(talk: Conversation, execution: api.Execution, new_session: bool) -> None:
    if execution.status == api.EXECUTION_STATUS_SUSPENDED:
        for interrupt in execution.interrupts:
            say(_approval_needed(interrupt))
        reviews = {each.id for each in execution.interrupts if each.HasField("guardrail_review")}
        approvals = json.dumps(
            {
                each.id: {"decision": "approve"} if each.id in reviews else {"confirmed": True}
                for each in execution.interrupts
            }
        )
        if reviews:
            say(f"To read what is held, and decide:\n  {_command(talk)}")
        refusal = "false or deny" if reviews else "false"
        say(f"To approve (or reject, with {refusal}):\n  {_command(talk, '--resume', approvals)}")
    elif execution.status == api.EXECUTION_STATUS_COMPLETED and new_session:
        note(f"To continue: {_command(talk)} MESSAGE")


def _chat(talk: Conversation) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - gives input() editing and history

    execution = talk.latest()
    note(f"Session {talk.session_id}. Ctrl-C cancels a turn, and Ctrl-D leaves.")
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            message, answers = "", None
            if execution is not None and execution.status == api.EXECUTION_STATUS_SUSPENDED:
                answers = {each.id: _ask(talk, execution, each) for each in execution.interrupts}
            elif not (message := input("you> ")).strip():
                continue
            try:
                require_utf8("The message", message)
                execution = _shown_turn(talk, message, answers, stream=True)
            except SetupError as error:
                note(f"Error: {error}")
                execution = talk.latest()
            except KeyboardInterrupt:
                execution = talk.latest()
    note(f"\nTo come back: {_command(talk)}")


def _ask(talk: Conversation, execution: api.Execution, interrupt: api.Interrupt) -> api.Answer:
    say(_approval_needed(interrupt))
    if interrupt.HasField("guardrail_review"):
        held = talk.interrupt(execution.execution_id, interrupt.id).held_response
        calls = [one_line(f"[calls {call.name} {call.args_json}]") for call in held.tool_calls]
        for line in (*held.text.splitlines(), *calls):
            say(f"  | {line}")
        decision = "approve" if _approves() else "deny"
        return api.Answer(decision=decision, reviewer_notes=_optional("Notes for the record?"))
    if _approves():
        return api.Answer(confirmed=True)
    return api.Answer(confirmed=False, rejection_message=_optional("What should the agent be told?"))


def _approves() -> bool:
    while (reply := input("Approve? [y/n] ").strip().lower()) not in ("y", "yes", "n", "no"):
        pass
    return reply.startswith("y")


def _optional(question: str) -> str | None:
    return input(f"{question} (optional) ").strip().encode(errors="replace").decode() or None


def _approval_needed(interrupt: api.Interrupt) -> str:
    if interrupt.HasField("guardrail_review"):
        return one_line(f"Review needed: {interrupt.guardrail_review.reason}")
    return one_line(f"Approval needed: {interrupt.tool_call.name} {interrupt.tool_call.args_json}")


def _command(talk: Conversation, *more: str) -> str:
    """The command that reaches this session again."""
    words = ["agentengine", "invoke", "--session", talk.session_id]
    for flag, value, default in (
        ("--address", talk.address, EngineSettings.listen),
        ("--app", talk.app, ""),
        ("--user-id", talk.user_id, _login_name()),
    ):
        if value != default:
            words += [flag, value]
    return shlex.join([*words, *more])


def _parse_answers(text: str) -> Answers:
    advice = """Give an answer for each interrupt id, as in '{"ID": {"confirmed": true}}'."""
    try:
        answers = json_format.Parse(f'{{"resume_map": {text}}}', api.InvokeRequest()).resume_map
    except json_format.ParseError:
        raise SetupError(f"--resume is not a JSON object of answers. {advice}") from None
    if not answers:
        raise SetupError(f"--resume is empty. {advice}")
    return answers


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""
