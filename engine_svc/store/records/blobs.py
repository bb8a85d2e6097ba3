"""Values that are stored once and found by their digest."""

from engine_svc.store import blob_uses, large_values
from engine_svc.store.database import Database, Statement
from engine_svc.store.mapping import Record, find, not_removed


class Blob(Record):
    """A value that all sessions share, such as a set of policies or a list of MCP tools.

    It has no user data.
    """

    table = "blobs"
    digest: str
    body: bytes

    @property
    def touches(self) -> tuple[str, ...]:
        return ()  # No lock is needed: a blob never changes, and no write is fenced by one.


async def read_blob(db: Database, key: str) -> bytes:
    """Read the shared blob that has this digest."""
    blob = await find(db, Blob, digest=key)
    assert blob, "blobs are never deleted"
    return blob.body


class SessionBlob(Record):
    """A value that is stored once in its session, and erased with it: a model's spec, or a run context.

    The table also holds the texts that large_values.py takes out of rows. Only that module reads those.
    """

    table = "session_blobs"
    visible_if = not_removed("sessions", "session_id")
    large_columns = ("body",)
    session_id: str
    digest: str
    body: bytes
    used_by: str = blob_uses.CONVERSATION

    @property
    def blob_scope(self) -> large_values.BlobScope:
        return large_values.of_session(self.session_id, self.used_by)

    def insert(self, *, required: bool = False, only_if: str = "") -> Statement:
        """Return the statement that inserts the blob. If it exists, only its `used_by` is raised."""
        put = blob_uses.put(":owner", self.session_id, self.digest, self.body, self.used_by)
        return self.pack(put.touching(self.session_id))


async def read_session_blob(db: Database, session_id: str, key: str) -> bytes | None:
    """Read the session's blob that has this digest, or None if the session has been deleted.

    This falls back to the shared blobs, where the first release stored model specs.
    """
    blob = await find(db, SessionBlob, session_id=session_id, digest=key) or await find(db, Blob, digest=key)
    return blob.body if blob else None
