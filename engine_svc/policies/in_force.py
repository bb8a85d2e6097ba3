"""Stores sets of policies by digest, and sets the one in force.

A new turn begins with the set in force, and keeps that set until it ends.
"""

import logging
from pathlib import Path

from engine_svc.policies.document import EmptyFileError, PolicySet, read_file
from engine_svc.store import changes, reads
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Blob, digest, read_blob

log = logging.getLogger(__name__)


async def current_digest(db: Database) -> str:
    """Read the digest of the set in force. It is empty when there are no policies."""
    return await reads.policies_digest(db)


async def read_json(db: Database, key: str) -> bytes:
    """Read the JSON of the set that has this digest."""
    return await read_blob(db, key) if key else b"{}"


async def apply(db: Database, policies: PolicySet) -> None:
    """Store a set of policies and put it in force."""
    key, insert_blob = _as_blob(policies)
    await db.write(insert_blob, changes.set_policies(key))


async def apply_file(db: Database, path: Path) -> None:
    """Put a file's policies in force, unless it is the file that was applied last.

    That exception is so that a restart does not undo a later change. Raises `EmptyFileError` if an empty file
    would remove policies.
    """
    file = read_file(path)
    file_digest = digest(file.text.encode())
    if file.is_empty:
        if not await db.try_write(changes.record_empty_policy_file(file_digest)):
            raise EmptyFileError(path)
        return
    key, insert_blob = _as_blob(file.policies)
    if await db.try_write(insert_blob, changes.set_policies_from_file(key, file_digest)) and key:
        log.info("Applied the policy file")


def _as_blob(policies: PolicySet) -> tuple[str, Statement]:
    """Return the set's digest, which is empty for an empty set, and the statement that stores its blob."""
    body = policies.model_dump_json(exclude_unset=True).encode()
    blob = Blob(digest(body), body)
    return blob.digest if policies.has_entries else "", blob.insert(required=False)
