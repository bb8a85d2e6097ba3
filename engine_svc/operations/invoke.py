"""Starts a turn, or resumes one. Each write is conditional, and a lost race is read and judged again."""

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
from engine_svc.operations import answers, content, lookup
from engine_svc.operations.edits import Edits
from engine_svc.operations.subscriptions import Begun, begin_answered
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

# The statements to add to the write that starts or resumes a turn. It is given the ids of the session and of
# the execution, and the number of the request's first event.
AlsoWrite = Callable[[str, str, int], list[Statement]]


@dataclass(frozen=True)
class Invocation:
    message: str = ""
    session_id: str = ""
    user_id: str = ""
    # As the client sent it; `answers` judges its form.
    resume_map: object = None
    idempotency_key: str = ""
    context: dict[str, Any] = field(default_factory=dict)
    app: str = ""
    wait: bool = True
    # The parts of the message. Once they are checked, `message` is their text.
    content: list[dict[str, Any]] = field(default_factory=list)
    # A workflow's input, which may be any JSON value.
    input: object = msgspec.UNSET
    on_busy: str = "reject"

    @property
    def given(self) -> list[str]:
        """Which of the ways to begin a turn it uses."""
        ways = {"message": self.message, "content": self.content, "input": self.input is not msgspec.UNSET}
        return [name for name, is_used in ways.items() if is_used]

    @property
    def resumes(self) -> bool:
        return self.resume_map is not None and not (self.given and self.resume_map == {})

    def digest(self) -> str:
        sent = [self.message, self.resume_map if self.resumes else None, self.context]
        # Keys that the first release stored have no place for content or input.
        added = [[self.input]] if "input" in self.given else self.content
        return digest(msgspec.json.encode([*sent, *added], order="sorted"))


class Invoking:
    def __init__(self, db: Database, owner: Owner, apps: Apps, settings: EngineSettings) -> None:
        self._db, self._owner, self._apps, self._settings = db, owner, apps, settings
        self._edits = Edits(db, settings)
        # The digest of the policies last seen in force. A turn's first write checks it.
        self._policies = ""

    async def begin(self, request: Invocation, caller: Caller) -> Begun:
        # Who may resume a turn depends on the kinds of its waits.
        if not request.resumes:
            caller.require("Starting a turn", "invoke")
        request = self.checked(request)
        if request.app:
            lookup.check_app(request.app, caller)
        while True:
            session = await find(self._db, Session, id=request.session_id) if request.session_id else None
            if session:
                lookup.check_owner(session, request.user_id, caller)
            app = await self.app_for(request, session, caller)
            user_id = session.user_id if session else request.user_id
            keep_key = functools.partial(_keep_key, request, app, user_id)
            try:
                begun = await self._join(request, app, user_id) or await self.try_begin(
                    replace(request, app=app), session, caller, keep_key
                )
            except RequestError:
                # What stands in the way may be this same request, sent a moment earlier.
                if not (begun := await self._join(request, app, user_id)):
                    raise
            if begun:
                return begun

    async def try_begin(
        self, request: Invocation, session: Session | None, caller: Caller, also: AlsoWrite
    ) -> Begun | None:
        """One try of a checked request that names its app, on the session as read. None if it lost a race."""
        begun = await (
            self._resume(request, session, caller, also)
            if request.resumes
            else self._start(request, session, also)
        )
        if not begun:
            user_id = session.user_id if session else request.user_id
            await Remover(self._db).make_way(
                request.session_id, request.app, user_id, request.idempotency_key
            )
        return begun

    async def start_with(self, request: Invocation, also: AlsoWrite) -> Begun | None:
        """Start a turn of the engine's own, in a new session. None if the write lost a race."""
        return await self._start(self.checked(request), None, also)

    def checked(self, request: Invocation) -> Invocation:
        if request.session_id:
            check_id("session_id", request.session_id)
        check_label("user_id", request.user_id)
        check_label("The idempotency key", request.idempotency_key)
        if request.on_busy not in ON_BUSY:
            raise invalid(f"on_busy is {request.on_busy[:40]!r}. Use reject, queue or interrupt.")
        if request.message and request.content:
            raise invalid("The request has both message and content. Put the text in content, as a part.")
        # As in any other field, null counts as absent, unless the request has nothing else.
        if request.input is None and (len(request.given) > 1 or request.resume_map is not None):
            request = replace(request, input=msgspec.UNSET)
        if len(given := request.given) > 1:
            raise invalid(f"The request has both {given[0]} and input. Give one of them.")
        if request.resumes and given:
            raise invalid(
                f"The request has both {given[0]} and resume_map. Resume first, then send the message."
            )
        if request.content:
            parts = content.checked(request.content, self._settings)
            request = replace(request, message=content.text(parts), content=parts)
        if "input" in given:
            check_json("input", request.input, self._settings, as_text=True)
        check_size("The message", len(request.message.encode()), self._settings)
        check_json("context", request.context, self._settings)
        check_json("resume_map", request.resume_map, self._settings, as_text=True)
        return request

    async def _check_entrypoint(self, request: Invocation, app: str) -> None:
        """Only a workflow's turn can begin without a message."""
        if request.message or request.content or await self._apps.is_workflow(app):
            return
        if request.input not in (msgspec.UNSET, None):
            raise invalid(f"App {app!r} is an agent, and only a workflow takes input. Give message instead.")
        raise invalid(
            "The request has no message. Give message or content, or resume_map for a suspended turn."
        )

    async def app_for(self, request: Invocation, session: Session | None, caller: Caller) -> str:
        """A request need not name its app if it continues a session."""
        name = request.app or (session.app if session and not self._apps.only else "")
        app = await lookup.app_for(self._apps, name, caller)
        if session and session.app != app:
            raise RequestError(
                RequestCode.PERMISSION_DENIED,
                f"Session {session.id} belongs to another app than {app!r}. Start a new session.",
            )
        return app

    async def _join(self, request: Invocation, app: str, user_id: str) -> Begun | None:
        key = request.idempotency_key
        first = await find(self._db, IdempotencyKey, app=app, user_id=user_id, key=key) if key else None
        if first is None:
            return None
        if first.digest != request.digest() or request.session_id not in ("", first.session_id):
            raise RequestError(
                RequestCode.IDEMPOTENCY_CONFLICT,
                f"Idempotency key {key!r} was first used with other content. Give a new request a new key.",
            )
        return Begun(await lookup.execution_of(self._db, first.execution_id), first.first_event)

    async def _start(self, request: Invocation, session: Session | None, also: AlsoWrite) -> Begun | None:
        app = request.app
        await self._check_entrypoint(request, app)
        if session and session.busy:
            return await self._enqueue(request, session, also)
        execution_id, is_new = new_id("exec"), session is None
        if session is None:
            session_id = request.session_id or new_id("sess")
            session = Session(session_id, app, request.user_id, now(), execution_id, busy=1)
            take_session = session.insert()
        else:
            take_session = changes.occupy(session, execution_id)
        execution, size = self._new_execution(execution_id, request, session)
        execution.owner, execution.previous = self._owner.id, "" if is_new else session.last_execution
        if self._owner.starts_at_once(app, session.user_id):
            execution.status = "running"
        write = [take_session, changes.begin_execution(execution), *also(session.id, execution_id, 0)]
        if run := await self._owner.take(write, execution, size, session if is_new else None):
            return Begun(execution, 0, run)
        self._policies = await in_force.current_digest(self._db)
        return None

    async def _enqueue(self, request: Invocation, session: Session, also: AlsoWrite) -> Begun | None:
        """`interrupt` joins the queue too, in the write that cancels the open turn. So the order holds."""
        if request.on_busy == "reject":
            raise lookup.busy(
                session, "Wait for it, answer it or cancel it first, or set on_busy to queue or interrupt."
            )
        if len(await session_queue.ids(self._db, session.id)) >= session_queue.MAX_LENGTH:
            raise lookup.busy(
                session,
                f"{session_queue.MAX_LENGTH} more wait behind it, which is the limit. "
                "Let some of them run, or cancel them.",
            )
        if request.wait:
            self._owner.capacity.check_watchers()
        execution, _ = self._new_execution(new_id("exec"), request, session)
        write = [*session_queue.append(session, execution), *also(session.id, execution.id, 0)]
        if request.on_busy == "queue":
            is_stored = await self._db.try_write(*write)
            self._owner.look_for_queued()
        else:
            ahead = await find(self._db, Execution, id=session.last_execution)
            is_stored = bool(ahead and ahead.status in OPEN and await self._owner.cancel(ahead, *write))
        return Begun(execution) if is_stored else None

    def _new_execution(self, key: str, request: Invocation, session: Session) -> tuple[WholeExecution, int]:
        """A pending one with no owner, and the size of its conversation."""
        parts = msgspec.json.encode(request.content) if request.content else None
        input = msgspec.json.encode(request.input) if "input" in request.given else None
        size = session.size + len(parts or input or request.message.encode())
        limit = self._settings.max_conversation_bytes
        if size > limit:
            message = over_limit(
                f"The conversation of session {session.id}", size, limit, "--max-conversation-bytes"
            )
            raise RequestError(RequestCode.TOO_LARGE, f"{message} A new session starts empty.")
        started = now()
        execution = WholeExecution(
            id=key,
            session_id=session.id,
            app=session.app,
            user_id=session.user_id,
            status="pending",
            owner="",
            epoch=1,
            created_at=started,
            updated_at=started,
            trace=spans.begin_turn(key),
            policies=self._policies,
            context=msgspec.json.encode(request.context),
            message_preview=(request.message or as_text(input) or content.names(request.content))[
                :PREVIEW_LENGTH
            ],
            message=request.message,
            content=parts,
            input=input,
        )
        return execution, size

    async def _resume(
        self, request: Invocation, session: Session | None, caller: Caller, also: AlsoWrite
    ) -> Begun | None:
        if not request.session_id:
            raise invalid("resume_map needs the session of the suspended turn. Give session_id.")
        if session is None:
            await lookup.session_of(self._db, request.session_id)
            return None  # it has only just begun, and whose it is has yet to be checked
        if not session.busy:
            raise answers.rejected(f"Session {session.id} has no suspended turn. Send a message instead.")
        if not isinstance(request.resume_map, dict):
            raise answers.rejected("resume_map is not an object. Map each interrupt's id to its answer.")
        execution = await self._owner.unless_overdue(
            await lookup.execution_of(self._db, session.last_execution)
        )
        transcript = await read_transcript(self._db, execution.id)
        write, resumes = await answers.record_answers(
            execution, transcript, request.resume_map, caller, self._owner.id, self._edits, whole=True
        )
        write += answers.record_context(execution, transcript, request.context, caller)
        first_event = len(transcript.events)
        write += also(session.id, execution.id, first_event)
        return await begin_answered(self._db, self._owner, execution, write, resumes, first_event)


def _keep_key(
    request: Invocation, app: str, user_id: str, session_id: str, execution_id: str, first_event: int
) -> list[Statement]:
    if not (key := request.idempotency_key):
        return []
    return [
        IdempotencyKey(app, user_id, key, request.digest(), session_id, execution_id, first_event).insert()
    ]
