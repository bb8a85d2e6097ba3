"""Starts a turn, queues one, or resumes one. Every turn begins here.

`Owner.take_ownership` in `execution.owner` is next: it makes the write, and starts the turn's executor.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.executions import ON_BUSY, OPEN, as_text
from engine_svc.access.callers import Caller
from engine_svc.apps import Apps
from engine_svc.execution.owner import Owner
from engine_svc.operations import lookup
from engine_svc.operations.control import answers, content
from engine_svc.operations.control.edits import EditValidator
from engine_svc.operations.streaming.subscriptions import StartedTurn
from engine_svc.policies import in_force
from engine_svc.store import changes, session_queue
from engine_svc.store.database import Database, Statement
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, IdempotencyKey, Session, WholeExecution, digest, new_id, now
from engine_svc.store.remover import Remover
from engine_svc.telemetry import spans
from engine_svc.transcript import read_transcript
from engine_svc.validation import check_id, check_json, check_label, check_size, invalid

PREVIEW_LENGTH = 500

# A function that returns more statements for the write that starts or resumes a turn. Its arguments are the
# session's id, the execution's id, and the number of the request's first event.
ExtraStatements = Callable[[str, str, int], list[Statement]]


@dataclass(frozen=True)
class Invocation:
    """A request to start or resume a turn, in the same form for every API."""

    message: str = ""
    session_id: str = ""
    user_id: str = ""
    # The answers by interrupt id, as the client sent them. The `answers` module validates them.
    resume_map: object = None
    idempotency_key: str = ""
    context: dict[str, Any] = field(default_factory=dict)
    app: str = ""
    wait: bool = True
    # The parts of the message. After validation, `message` holds their text.
    content: list[dict[str, Any]] = field(default_factory=list)
    # A workflow's input, which may be any JSON value.
    input: object = msgspec.UNSET
    on_busy: str = "reject"

    @property
    def input_fields(self) -> list[str]:
        """Which of the fields `message`, `content` and `input` the request sets."""
        fields = {"message": self.message, "content": self.content, "input": self.input is not msgspec.UNSET}
        return [name for name, is_used in fields.items() if is_used]

    @property
    def resumes(self) -> bool:
        """Whether the request resumes a turn. An empty `resume_map` beside a message is ignored."""
        return self.resume_map is not None and not (self.input_fields and self.resume_map == {})

    def digest(self) -> str:
        """Return a digest of the request's content, to detect an idempotency key that is used for another."""
        sent = [self.message, self.resume_map if self.resumes else None, self.context]
        # Content or input is appended only if present, so that the digests that the first release stored
        # still match.
        added = [[self.input]] if "input" in self.input_fields else self.content
        return digest(msgspec.json.encode([*sent, *added], order="sorted"))


class Invoker:
    """Turns an `Invocation` into a durable execution, and hands it to this engine's `Owner` to run.

    Each write is conditional. If one loses a race, the session is read and the request is checked again.
    """

    def __init__(self, db: Database, owner: Owner, apps: Apps, settings: EngineSettings) -> None:
        self._db, self._owner, self._apps, self._settings = db, owner, apps, settings
        self._edit_validator = EditValidator(db, settings)
        # The digest of the policies that were last seen in force. A turn's first write fails if it is out of
        # date, and it is then read again.
        self._policies_digest = ""

    async def begin(self, request: Invocation, caller: Caller) -> StartedTurn:
        """Start or resume a turn, or join the one that the request's idempotency key has already begun."""
        # Permission to resume is checked later, because it depends on the kinds of the turn's interrupts.
        if not request.resumes:
            caller.require("Starting a turn", "invoke")
        request = self.validate(request)
        if request.app:
            lookup.check_app(request.app, caller)
        while True:
            session = await find(self._db, Session, id=request.session_id) if request.session_id else None
            if session:
                lookup.check_access(session, request.user_id, caller)
            app = await self.resolve_app(request, session, caller)
            user_id = session.user_id if session else request.user_id
            store_key = functools.partial(_store_idempotency_key, request, app, user_id)
            try:
                started = await self._join_by_key(request, app, user_id) or await self.try_begin(
                    replace(request, app=app), session, caller, store_key
                )
            except RequestError:
                # The cause may be this same request, sent a moment earlier. If so, join its turn.
                if not (started := await self._join_by_key(request, app, user_id)):
                    raise
            if started:
                return started

    async def try_begin(
        self, request: Invocation, session: Session | None, caller: Caller, extra_statements: ExtraStatements
    ) -> StartedTurn | None:
        """Try once to start or resume a turn, on the session as it was read. Return None after a lost race.

        The request must be validated, and must name its app.
        """
        started = await (
            self._resume(request, session, caller, extra_statements)
            if request.resumes
            else self._start(request, session, extra_statements)
        )
        if not started:
            user_id = session.user_id if session else request.user_id
            # The conflict may be with a removal that still holds the session's id or the idempotency key.
            await Remover(self._db).finish_conflicting(
                request.session_id, request.app, user_id, request.idempotency_key
            )
        return started

    async def start_internal(
        self, request: Invocation, extra_statements: ExtraStatements
    ) -> StartedTurn | None:
        """Start a turn that has no caller, such as a schedule's, in a new session.

        Return None if the write lost a race.
        """
        return await self._start(self.validate(request), None, extra_statements)

    def validate(self, request: Invocation) -> Invocation:
        """Check the request's fields and limits, and return it in normalized form."""
        if request.session_id:
            check_id("session_id", request.session_id)
        check_label("user_id", request.user_id)
        check_label("The idempotency key", request.idempotency_key)
        if request.on_busy not in ON_BUSY:
            raise invalid(f"on_busy is {request.on_busy[:40]!r}. Use reject, queue or interrupt.")
        if request.message and request.content:
            raise invalid("The request has both message and content. Put the text in content, as a part.")
        # A null `input` counts as absent, as in any other field, unless the request has nothing else.
        if request.input is None and (len(request.input_fields) > 1 or request.resume_map is not None):
            request = replace(request, input=msgspec.UNSET)
        if len(input_fields := request.input_fields) > 1:
            raise invalid(f"The request has both {input_fields[0]} and input. Give one of them.")
        if request.resumes and input_fields:
            raise invalid(
                f"The request has both {input_fields[0]} and resume_map. Resume first, then send the message."
            )
        if request.content:
            parts = content.validate_parts(request.content, self._settings)
            request = replace(request, message=content.text(parts), content=parts)
        if "input" in input_fields:
            check_json("input", request.input, self._settings, as_text=True)
        check_size("The message", len(request.message.encode()), self._settings)
        check_json("context", request.context, self._settings)
        check_json("resume_map", request.resume_map, self._settings, as_text=True)
        return request

    async def _check_entrypoint(self, request: Invocation, app: str) -> None:
        """Reject a request that has no message, unless the app is a workflow."""
        if request.message or request.content or await self._apps.is_workflow(app):
            return
        if request.input not in (msgspec.UNSET, None):
            raise invalid(f"App {app!r} is an agent, and only a workflow takes input. Give message instead.")
        raise invalid(
            "The request has no message. Give message or content, or resume_map for a suspended turn."
        )

    async def resolve_app(self, request: Invocation, session: Session | None, caller: Caller) -> str:
        """Return the name of the request's app, and check that the session belongs to that app.

        A request need not name its app if it continues a session.
        """
        name = request.app or (session.app if session and not self._apps.only else "")
        app = await lookup.resolve_app(self._apps, name, caller)
        if session and session.app != app:
            raise RequestError(
                RequestCode.PERMISSION_DENIED,
                f"Session {session.id} belongs to another app than {app!r}. Start a new session.",
            )
        return app

    async def _join_by_key(self, request: Invocation, app: str, user_id: str) -> StartedTurn | None:
        """Return the turn that an earlier request with the same idempotency key began, if there is one."""
        key = request.idempotency_key
        first = await find(self._db, IdempotencyKey, app=app, user_id=user_id, key=key) if key else None
        if first is None:
            return None
        if first.digest != request.digest() or request.session_id not in ("", first.session_id):
            raise RequestError(
                RequestCode.IDEMPOTENCY_CONFLICT,
                f"Idempotency key {key!r} was first used with other content. Give a new request a new key.",
            )
        return StartedTurn(await lookup.get_execution(self._db, first.execution_id), first.first_event)

    async def _start(
        self, request: Invocation, session: Session | None, extra_statements: ExtraStatements
    ) -> StartedTurn | None:
        """Take the session and create the execution in one write, or queue it if the session is busy."""
        app = request.app
        await self._check_entrypoint(request, app)
        if session and session.busy:
            return await self._enqueue(request, session, extra_statements)
        execution_id, is_new = new_id("exec"), session is None
        if session is None:
            session_id = request.session_id or new_id("sess")
            session = Session(session_id, app, request.user_id, now(), execution_id, busy=1)
            take_session = session.insert()
        else:
            take_session = changes.occupy_session(session, execution_id)
        execution, size = self._new_execution(execution_id, request, session)
        execution.owner, execution.previous = self._owner.id, "" if is_new else session.last_execution
        if self._owner.starts_at_once(app, session.user_id):
            execution.status = "running"
        write = [
            take_session,
            changes.begin_execution(execution),
            *extra_statements(session.id, execution_id, 0),
        ]
        if executor := await self._owner.take_ownership(write, execution, size, session if is_new else None):
            return StartedTurn(execution, 0, executor)
        self._policies_digest = await in_force.current_digest(self._db)
        return None

    async def _enqueue(
        self, request: Invocation, session: Session, extra_statements: ExtraStatements
    ) -> StartedTurn | None:
        """Apply `on_busy` to a request whose session is busy.

        With `interrupt`, the turn joins the queue too, in the write that cancels the open turn. That
        preserves the order of the queue.
        """
        if request.on_busy == "reject":
            raise lookup.busy_error(
                session, "Wait for it, answer it or cancel it first, or set on_busy to queue or interrupt."
            )
        if len(await session_queue.ids(self._db, session.id)) >= session_queue.MAX_LENGTH:
            raise lookup.busy_error(
                session,
                f"{session_queue.MAX_LENGTH} more wait behind it, which is the limit. "
                "Let some of them run, or cancel them.",
            )
        if request.wait:
            self._owner.capacity.check_watchers()
        execution, _ = self._new_execution(new_id("exec"), request, session)
        write = [*session_queue.append(session, execution), *extra_statements(session.id, execution.id, 0)]
        if request.on_busy == "queue":
            is_stored = await self._db.try_write(*write)
            self._owner.request_sweep()
        else:
            open_turn = await find(self._db, Execution, id=session.last_execution)
            is_stored = bool(
                open_turn and open_turn.status in OPEN and await self._owner.cancel(open_turn, *write)
            )
        return StartedTurn(execution) if is_stored else None

    def _new_execution(
        self, execution_id: str, request: Invocation, session: Session
    ) -> tuple[WholeExecution, int]:
        """Return a pending execution with no owner, and the size of its conversation."""
        parts = msgspec.json.encode(request.content) if request.content else None
        input = msgspec.json.encode(request.input) if "input" in request.input_fields else None
        size = session.size + len(parts or input or request.message.encode())
        limit = self._settings.max_conversation_bytes
        if size > limit:
            message = over_limit(
                f"The conversation of session {session.id}", size, limit, "--max-conversation-bytes"
            )
            raise RequestError(RequestCode.TOO_LARGE, f"{message} A new session starts empty.")
        created_at = now()
        execution = WholeExecution(
            id=execution_id,
            session_id=session.id,
            app=session.app,
            user_id=session.user_id,
            status="pending",
            owner="",
            epoch=1,
            created_at=created_at,
            updated_at=created_at,
            trace=spans.begin_turn(execution_id),
            policies=self._policies_digest,
            context=msgspec.json.encode(request.context),
            message_preview=(request.message or as_text(input) or content.attachment_names(request.content))[
                :PREVIEW_LENGTH
            ],
            message=request.message,
            content=parts,
            input=input,
        )
        return execution, size

    async def _resume(
        self, request: Invocation, session: Session | None, caller: Caller, extra_statements: ExtraStatements
    ) -> StartedTurn | None:
        """Record `resume_map` and `context` on the session's open turn, and let the turn go on."""
        if not request.session_id:
            raise invalid("resume_map needs the session of the suspended turn. Give session_id.")
        if session is None:
            await lookup.get_session(self._db, request.session_id)
            # The session was created a moment ago. Try again, so that the caller's access is checked.
            return None
        if not session.busy:
            raise answers.invalid_resume(
                f"Session {session.id} has no suspended turn. If its waits were answered elsewhere, "
                "the turn has already gone on. Read its result, or send a message instead."
            )
        if not isinstance(request.resume_map, dict):
            raise answers.invalid_resume(
                "resume_map is not an object. Map each interrupt's id to its answer."
            )
        execution = await self._owner.fail_if_overdue(
            await lookup.get_execution(self._db, session.last_execution)
        )
        transcript = await read_transcript(self._db, execution.id)
        write, resumes = await answers.build_write(
            execution,
            transcript,
            request.resume_map,
            caller,
            self._owner.id,
            self._edit_validator,
            require_all=True,
        )
        write += answers.build_context_write(execution, transcript, request.context, caller)
        first_event = len(transcript.events)
        write += extra_statements(session.id, execution.id, first_event)
        return await answers.commit(self._db, self._owner, execution, write, resumes, first_event)


def _store_idempotency_key(
    request: Invocation, app: str, user_id: str, session_id: str, execution_id: str, first_event: int
) -> list[Statement]:
    """Return the statement that stores the request's idempotency key, if it has one."""
    if not (key := request.idempotency_key):
        return []
    return [
        IdempotencyKey(app, user_id, key, request.digest(), session_id, execution_id, first_event).insert()
    ]
