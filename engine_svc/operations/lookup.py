"""Finds the app, session, execution or exchange that a request names, and checks access to it.

A request may reach only the apps of its token and, if it names a user, only that user's records.
"""

from typing import Protocol

from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import READ_PERMISSIONS, Caller
from engine_svc.apps import Apps
from engine_svc.store.answer_log import LoggedAnswer
from engine_svc.store.database import Database
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session
from engine_svc.validation import check_id, check_label, is_id


class ExecutionRequest(Protocol):
    """Any request that names an execution."""

    execution_id: str
    user_id: str


class SessionRequest(Protocol):
    """Any request that names a session."""

    session_id: str
    user_id: str


def busy_error(session: Session, advice: str) -> RequestError:
    return RequestError(
        RequestCode.SESSION_BUSY,
        f"Session {session.id} has a running or suspended turn, {session.last_execution}. {advice}",
        blocking_execution_id=session.last_execution,
    )


def no_interrupt_error(execution: Execution, interrupt_id: str) -> RequestError:
    return RequestError(
        RequestCode.NOT_FOUND,
        f"Execution {execution.id} has no interrupt {interrupt_id[:80]!r}. Check the id.",
    )


def check_access(record: Session | Execution, user_id: str, caller: Caller) -> None:
    """Check that the caller may use the record's app, and that the record belongs to `user_id`."""
    check_access_to(f"{type(record).__name__} {record.id}", record, user_id, caller)


def check_access_to(
    subject: str, record: Session | Execution | LoggedAnswer, user_id: str, caller: Caller
) -> None:
    """Like `check_access`, with `subject` as the record's name in an error.

    A request that names no user acts as the record's user.
    """
    caller.require_app(record.app, subject)
    if user_id and user_id != record.user_id:
        raise RequestError(
            RequestCode.PERMISSION_DENIED,
            f"{subject} belongs to another user. Give its own user_id, or start a new session.",
        )


def check_app(app: str, caller: Caller) -> None:
    check_label("app", app)
    caller.require_app(app, f"App {app!r}")


def check_readable(execution: api.Execution, caller: Caller) -> None:
    """Require permission to read, unless the execution has an open interrupt to answer."""
    if not execution.interrupts:
        caller.require(
            f"Execution {execution.execution_id} has no open interrupt, so reading it", *READ_PERMISSIONS
        )


def apps_to_list(app: str, caller: Caller) -> frozenset[str] | None:
    """Return the apps that a listing is restricted to, or None for all apps."""
    if not app:
        return caller.apps
    check_app(app, caller)
    return frozenset([app])


async def resolve_app(apps: Apps, name: str, caller: Caller) -> str:
    """Return the app for a new turn or session. A request need not name it if its token has only one."""
    if not name and not apps.only and len(usable := list(filter(caller.may_use, apps.served()))) == 1:
        name = usable[0]
    app = (await apps.backend_for_request(name)).app
    caller.require_app(app, "This engine's app")
    return app


async def authorized_session(db: Database, request: SessionRequest, caller: Caller) -> Session:
    """Return the request's session, if the caller and the user may access it."""
    session = await get_session(db, request.session_id)
    check_access(session, request.user_id, caller)
    return session


async def authorized_execution(db: Database, request: ExecutionRequest, caller: Caller) -> Execution:
    """Return the request's execution, if the caller and the user may access it."""
    execution = await get_execution(db, request.execution_id)
    check_access(execution, request.user_id, caller)
    return execution


async def authorized_exchange(db: Database, exchange_id: str, user_id: str, caller: Caller) -> Exchange:
    """Return the exchange, if the caller and the user may access its execution."""
    exchange = await find(db, Exchange, id=exchange_id) if is_id(exchange_id) else None
    if exchange is None:
        raise RequestError(
            RequestCode.NOT_FOUND,
            f"There is no response with the id {exchange_id[:140]!r}. Check the id. "
            "It may also have been deleted, or removed for its age.",
        )
    check_access(await get_execution(db, exchange.execution_id), user_id, caller)
    return exchange


async def check_session_filter(db: Database, request: SessionRequest, caller: Caller) -> None:
    """Check access to the session that a listing is filtered by. The session need not exist."""
    check_id("session_id", request.session_id)
    if session := await find(db, Session, id=request.session_id):
        check_access(session, request.user_id, caller)


async def get_session(db: Database, session_id: str) -> Session:
    """Return the session, or raise NOT_FOUND. This does not check access."""
    check_id("session_id", session_id)
    session = await find(db, Session, id=session_id)
    if session is None:
        raise RequestError(RequestCode.NOT_FOUND, f"There is no session {session_id}. Check the id.")
    return session


async def get_execution(db: Database, execution_id: str) -> Execution:
    """Return the execution, or raise NOT_FOUND. This does not check access."""
    execution = await find(db, Execution, id=execution_id) if is_id(execution_id) else None
    if execution is None:
        causes = "Check the id. It may also have been deleted, or removed for its age."
        raise RequestError(RequestCode.NOT_FOUND, f"There is no execution {execution_id[:140]!r}. {causes}")
    return execution
