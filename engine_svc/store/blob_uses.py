"""Tracks which rows of `session_blobs` are still in use, so that the others can be deleted.

A blob's `used_by` is an execution's id or one of the two constants below. Every write that refers to a blob
also stores it again, which raises `used_by` to the greatest value so far. Execution ids sort by age, and
before both constants. So a blob is unused once its `used_by` is less than the id of every execution that its
session still has.
"""

from engine_svc.store.database import Statement, statement

# The blob was stored before schema version 5, which began to record uses. Retention works out its real value.
UNKNOWN = "unknown"
# A committed turn refers to the blob. The value has the length of an execution's id, so that SQLite can
# update a large row in place.
CONVERSATION = "whole conversation".ljust(34, ".")

# The range makes PostgreSQL use the session's index; see listing.py.
EXECUTIONS_OF_SESSION = "FROM executions WHERE session_id BETWEEN :session_id AND :session_id"
IS_UNUSED = (
    "session_id = :session_id AND used_by < "
    f"COALESCE((SELECT id {EXECUTIONS_OF_SESSION} ORDER BY session_id, id LIMIT 1), '{UNKNOWN}')"
)


def put(session_sql: str, owner: str, digest: str, body: bytes, used_by: str) -> Statement:
    """Return the statement that inserts a blob, or raises its `used_by` if it exists.

    `session_sql` is an SQL expression that gives the session's id from the parameter `:owner`. On PostgreSQL
    the statement locks the row, so a delete of unused blobs either sees the new use or has already finished.
    """
    return statement(
        "INSERT INTO session_blobs (session_id, digest, body, used_by) "
        f"VALUES ({session_sql}, :digest, :body, :used_by) ON CONFLICT (session_id, digest) "
        "DO UPDATE SET used_by = excluded.used_by WHERE session_blobs.used_by < excluded.used_by",
        owner=owner,
        digest=digest,
        body=body,
        used_by=used_by,
    )
