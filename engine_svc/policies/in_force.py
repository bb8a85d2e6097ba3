"""The set of policies that new turns begin with, and those that earlier turns keep."""

import logging
from pathlib import Path

from agentengine._internal.user_files import read_text
from engine_svc.policies.document import PolicySet, read_file
from engine_svc.store import changes
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Blob, digest, read_blob

log = logging.getLogger(__name__)


async def current_digest(db: Database) -> str:
    """Empty when there are no policies."""
    ((key,),) = await db.read("SELECT digest FROM policies")
    return str(key)


async def stored(db: Database, key: str) -> bytes:
    """The JSON of the set that has this digest."""
    return await read_blob(db, key) if key else b"{}"


async def apply(db: Database, policies: PolicySet) -> None:
    key, keep = _kept(policies)
    await db.write(keep, changes.set_policies(key))


async def apply_file(db: Database, path: Path) -> None:
    """A file that was applied last time is left alone, so that a restart undoes no later change."""
    key, keep = _kept(read_file(path))
    if (
        await db.try_write(keep, changes.set_policies_from_file(key, digest(read_text(path).encode())))
        and key
    ):
        log.info("Applied the policy file")


def _kept(policies: PolicySet) -> tuple[str, Statement]:
    body = policies.model_dump_json(exclude_unset=True).encode()
    blob = Blob(digest(body), body)
    return blob.digest if policies.guardrails or policies.policies else "", blob.insert(required=False)
