"""Finds what a request names, and holds the request to its user."""

import re

from agentengine._internal.errors import RequestCode, RequestError
from engine_svc.store.database import Database
from engine_svc.store.records import Execution, Session, find

_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_LABEL = re.compile(r"[^\x00-\x1f\x7f]{0,256}")


def invalid(message: str) -> RequestError:
    return RequestError(RequestCode.INVALID_REQUEST, message)


def busy(session: Session, advice: str) -> RequestError:
    return RequestError(
        RequestCode.SESSION_BUSY,
        f"Session {session.id} has a running or suspended turn, {session.last_execution}. {advice}",
        blocking_execution_id=session.last_execution,
    )


def check_id(field: str, value: str) -> None:
    if not _ID.fullmatch(value):
        raise invalid(f"{field} is {value[:140]!r}. Use 1 to 128 letters, digits, _ or -.")


def check_label(field: str, value: str) -> None:
    if not _LABEL.fullmatch(value):
        raise invalid(f"{field} is {value[:40]!r}. Use at most 256 characters, and no control characters.")


def check_user(owned: Session | Execution, user_id: str) -> None:
    """A request that names nobody acts as the session's user."""
    if user_id and user_id != owned.user_id:
        raise RequestError(
            RequestCode.PERMISSION_DENIED,
            f"{type(owned).__name__} {owned.id} belongs to another user. "
            "Give its own user_id, or start a new session.",
        )


async def session_of(db: Database, session_id: str, user_id: str) -> Session:
    check_id("session_id", session_id)
    session = await find(db, Session, id=session_id)
    if session is None:
        raise RequestError(RequestCode.NOT_FOUND, f"There is no session {session_id}. Check the id.")
    check_user(session, user_id)
    return session


async def check_session_filter(db: Database, session_id: str, user_id: str) -> None:
    check_id("session_id", session_id)
    if session := await find(db, Session, id=session_id):
        check_user(session, user_id)


async def execution_of(db: Database, execution_id: str, user_id: str) -> Execution:
    execution = await find(db, Execution, id=execution_id) if _ID.fullmatch(execution_id) else None
    if execution is None:
        raise RequestError(
            RequestCode.NOT_FOUND, f"There is no execution {execution_id[:140]!r}. Check the id."
        )
    check_user(execution, user_id)
    return execution
