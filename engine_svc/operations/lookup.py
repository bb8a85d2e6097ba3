"""Finds what a request names, and holds the request to its user and its token's apps."""

from typing import Protocol

from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import TO_READ, Caller
from engine_svc.apps import Apps
from engine_svc.store.answer_log import Answer
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session
from engine_svc.validation import check_id, check_label, is_id


class NamesExecution(Protocol):
    execution_id: str
    user_id: str


class NamesSession(Protocol):
    session_id: str
    user_id: str


def busy(session: Session, advice: str) -> RequestError:
    return RequestError(
        RequestCode.SESSION_BUSY,
        f"Session {session.id} has a running or suspended turn, {session.last_execution}. {advice}",
        blocking_execution_id=session.last_execution,
    )


def check_owner(owned: Session | Execution, user_id: str, caller: Caller) -> None:
    check_owned(f"{type(owned).__name__} {owned.id}", owned, user_id, caller)


def check_owned(subject: str, owned: Session | Execution | Answer, user_id: str, caller: Caller) -> None:
    """A request that names nobody acts as the session's user."""
    caller.require_app(owned.app, subject)
    if user_id and user_id != owned.user_id:
        raise RequestError(
            RequestCode.PERMISSION_DENIED,
            f"{subject} belongs to another user. Give its own user_id, or start a new session.",
        )


def check_app(app: str, caller: Caller) -> None:
    check_label("app", app)
    caller.require_app(app, f"App {app!r}")


def check_readable(execution: api.Execution, caller: Caller) -> None:
    if not execution.interrupts:
        caller.require(f"Execution {execution.execution_id} has no open interrupt, so reading it", *TO_READ)


def apps_to_list(app: str, caller: Caller) -> frozenset[str] | None:
    """None stands for all."""
    if not app:
        return caller.apps
    check_app(app, caller)
    return frozenset([app])


async def app_for(apps: Apps, name: str, caller: Caller) -> str:
    """The app for a new turn or session. A request need not name it if its token can use only one."""
    if not name and not apps.only and len(usable := list(filter(caller.may_use, apps.served()))) == 1:
        name = usable[0]
    app = (await apps.named(name)).app
    caller.require_app(app, "This engine's app")
    return app


async def session_for(db: Database, request: NamesSession, caller: Caller) -> Session:
    session = await session_of(db, request.session_id)
    check_owner(session, request.user_id, caller)
    return session


async def execution_for(db: Database, request: NamesExecution, caller: Caller) -> Execution:
    execution = await execution_of(db, request.execution_id)
    check_owner(execution, request.user_id, caller)
    return execution


async def check_session_filter(db: Database, request: NamesSession, caller: Caller) -> None:
    check_id("session_id", request.session_id)
    if session := await find(db, Session, id=request.session_id):
        check_owner(session, request.user_id, caller)


async def session_of(db: Database, session_id: str) -> Session:
    """Whoever it belongs to."""
    check_id("session_id", session_id)
    session = await find(db, Session, id=session_id)
    if session is None:
        raise RequestError(RequestCode.NOT_FOUND, f"There is no session {session_id}. Check the id.")
    return session


async def execution_of(db: Database, execution_id: str) -> Execution:
    """Whoever it belongs to."""
    execution = await find(db, Execution, id=execution_id) if is_id(execution_id) else None
    if execution is None:
        causes = "Check the id. It may also have been deleted, or removed for its age."
        raise RequestError(RequestCode.NOT_FOUND, f"There is no execution {execution_id[:140]!r}. {causes}")
    return execution
