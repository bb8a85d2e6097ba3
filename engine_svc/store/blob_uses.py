"""What still needs each row of `session_blobs`.

Every write that refers to a blob also stores it, and so raises its `used_by` to the greatest of its users.
Executions' ids sort by age, and before the two values below. So a blob is unused once its `used_by` is less
than the id of every execution that its session still has.
"""

from engine_svc.store.database import Statement, statement

# Stored before schema version 5, when uses were not noted. Retention works them out.
UNKNOWN = "unknown"
# A turn refers to it. This is as long as an execution's id, so that SQLite changes a large row in place.
CONVERSATION = "whole conversation".ljust(34, ".")

# The range makes PostgreSQL use the session's index; see listing.py.
EXECUTIONS_OF_SESSION = "FROM executions WHERE session_id BETWEEN :session_id AND :session_id"
IS_UNUSED = (
    "session_id = :session_id AND used_by < "
    f"COALESCE((SELECT id {EXECUTIONS_OF_SESSION} ORDER BY session_id, id LIMIT 1), '{UNKNOWN}')"
)


def put(session_sql: str, owner: str, digest: str, body: bytes, used_by: str) -> Statement:
    """Store a blob, or note a use of it. `session_sql` gives the session's id from `:owner`.

    On PostgreSQL this locks the row. A delete of unused blobs then either sees the use, or has gone first.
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
