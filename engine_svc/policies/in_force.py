"""The set of policies that new turns begin with, and those that earlier turns keep."""

import logging
from pathlib import Path

from engine_svc.policies.document import EmptyFileError, PolicySet, read_file
from engine_svc.store import changes, reads
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Blob, digest, read_blob

log = logging.getLogger(__name__)


async def current_digest(db: Database) -> str:
    """Empty when there are no policies."""
    return await reads.policies_digest(db)


async def stored(db: Database, key: str) -> bytes:
    """The JSON of the set that has this digest."""
    return await read_blob(db, key) if key else b"{}"


async def apply(db: Database, policies: PolicySet) -> None:
    key, keep = _kept(policies)
    await db.write(keep, changes.set_policies(key))


async def apply_file(db: Database, path: Path) -> None:
    """A file that was applied last time is left alone, so that a restart undoes no later change."""
    file = read_file(path)
    file_digest = digest(file.text.encode())
    if file.is_empty:
        if not await db.try_write(changes.record_empty_policy_file(file_digest)):
            raise EmptyFileError(path)
        return
    key, keep = _kept(file.policies)
    if await db.try_write(keep, changes.set_policies_from_file(key, file_digest)) and key:
        log.info("Applied the policy file")


def _kept(policies: PolicySet) -> tuple[str, Statement]:
    body = policies.model_dump_json(exclude_unset=True).encode()
    blob = Blob(digest(body), body)
    return blob.digest if policies.has_entries else "", blob.insert(required=False)
