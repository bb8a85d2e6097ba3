"""Values that are stored once and found by their digest."""

from engine_svc.store import blob_uses, large_values
from engine_svc.store.database import Database, Statement
from engine_svc.store.mapping import Record, find, not_removed


class Blob(Record):
    """A value that holds no user's data, stored once: a set of policies, or what a runtime pinned."""

    table = "blobs"
    digest: str
    body: bytes

    @property
    def touches(self) -> tuple[str, ...]:
        return ()  # it never changes, and no write depends on whether it is there


async def read_blob(db: Database, key: str) -> bytes:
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
    def text_owner(self) -> large_values.Owner:
        return large_values.of_session(self.session_id, self.used_by)

    def insert(self, *, required: bool = False, only_if: str = "") -> Statement:
        """A row with the same key only has this use noted."""
        put = blob_uses.put(":owner", self.session_id, self.digest, self.body, self.used_by)
        return self.pack(put.touching(self.session_id))


async def read_session_blob(db: Database, session_id: str, key: str) -> bytes | None:
    """None if the session has been deleted. The first release kept its specs with the shared blobs."""
    blob = await find(db, SessionBlob, session_id=session_id, digest=key) or await find(db, Blob, digest=key)
    return blob.body if blob else None
