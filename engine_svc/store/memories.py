"""A memory's row, and the statements that write it.

Each of them touches all of the owner's memories, so one user's writes take turns and other users' do not.
"""

from collections.abc import Sequence

import msgspec

from agentengine._internal.memory_requests import Body, Embedding, Kind, Save, Visibility
from engine_svc.store.database import Database, Statement, required, statement
from engine_svc.store.mapping import Record
from engine_svc.store.records import digest, now
from engine_svc.store.words import words_of

# A shelf holds what is searched together: one user's private memories, or all that the project shares.
# Each is a number of 13 digits.
FIRST_SHELF = 2**40
ORG_SHELF = 2**41

# What the user `:user_id` may see.
VISIBLE = "(visibility = 'org' OR user_id = :user_id)"


class Memory(Record):
    """The columns that readers are shown."""

    table = "memories"
    id: str
    kind: Kind
    user_id: str
    visibility: Visibility
    created_at: int
    updated_at: int
    model: str
    body: bytes

    @property
    def saved(self) -> Body:
        return msgspec.json.decode(self.body, type=Body)


def shelf_of(user_id: str, visibility: Visibility) -> int:
    """Two users may share a number. It only finds rows quickly; `user_id` says whose they are."""
    return ORG_SHELF if visibility == "org" else FIRST_SHELF + int(digest(user_id.encode()), 16) % FIRST_SHELF


def name_key(kind: Kind, domain: str, name: str) -> str:
    return digest(kind.encode(), domain.encode(), name.encode())


def slot_of(user_id: str, save: Save) -> str:
    """What an owner's latest memory of a name holds alone, so that two saves at once leave one memory."""
    if not save.name:
        return save.id
    return digest(user_id.encode(), name_key(save.kind, save.domain, save.name).encode())


def tag_key(tag: str) -> str:
    return digest(tag.encode())


def put(db: Database, user_id: str, save: Save) -> list[Statement]:
    """An id that is taken changes nothing."""
    slot, time, body = slot_of(user_id, save), now(), msgspec.json.encode(save.body)
    embedding = save.embedding or Embedding("", b"")
    fixed = {
        "id": save.id,
        "slot": slot,
        "user_id": user_id,
        "kind": save.kind,
        "domain": save.domain,
        "name_key": name_key(save.kind, save.domain, save.name),
        "created_at": time,
    }
    replaced = {
        "visibility": save.visibility,
        "shelf": shelf_of(user_id, save.visibility),
        "session_id": save.session_id,
        "updated_at": time,
        "size": len(body),
        "model": embedding.model,
        "tag_keys": " ".join(map(tag_key, save.tags)),
        "vector": embedding.vector,
        "words": " ".join(words_of(save.body.text)),
        "body": body,
    }
    values = fixed | replaced
    is_new = "NOT EXISTS (SELECT 1 FROM memories WHERE id = :id)"
    step_aside = statement(
        f"UPDATE memories SET slot = id WHERE slot = :slot AND {is_new}", slot=slot, id=save.id
    )
    write = statement(
        f"INSERT INTO memories ({', '.join(values)}) SELECT :{', :'.join(values)} WHERE {is_new} "
        f"ON CONFLICT (slot) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in replaced)}",
        **values,
    )
    shelves = _shelves(user_id)
    statements = [
        *([] if save.replace else [step_aside]),
        *db.text_index.remove(slot, shelves),
        write,
        *db.text_index.add(slot, shelves),
    ]
    return [each.touching(_owned_by(user_id), save.id) for each in statements]


def erase(db: Database, memory: Memory) -> list[Statement]:
    """Fenced by the memory still being on the shelf where the caller saw it."""
    shelf = shelf_of(memory.user_id, memory.visibility)
    sql = "DELETE FROM memories WHERE id = :id AND shelf = :shelf"
    statements = [required(sql, id=memory.id, shelf=shelf), *db.text_index.purge([shelf])]
    return [each.touching(_owned_by(memory.user_id)) for each in statements]


def erase_owned(db: Database, user_id: str) -> list[Statement]:
    """Those that the user shared with the project too."""
    delete = Statement("DELETE FROM memories WHERE user_id = :user_id", {"user_id": user_id}, slow=True)
    return [each.touching(_owned_by(user_id)) for each in (delete, *db.text_index.purge(_shelves(user_id)))]


async def set_embeddings(db: Database, user_id: str, entries: Sequence[tuple[str, int, Embedding]]) -> None:
    """Each entry has a memory's id and its `updated_at`. One that has changed or is not visible is left."""
    if not entries:
        return
    # A shared memory may be another user's.
    ids = {f"id{index}": memory_id for index, (memory_id, _, _) in enumerate(entries)}
    owners = await db.read(f"SELECT DISTINCT user_id FROM memories WHERE id IN (:{', :'.join(ids)})", **ids)
    touched = [_owned_by(owner) for (owner,) in owners]
    sql = (
        "UPDATE memories SET model = :model, vector = :vector "
        f"WHERE id = :id AND updated_at = :seen AND {VISIBLE}"
    )
    updates = (
        statement(sql, model=made.model, vector=made.vector, id=memory_id, seen=seen, user_id=user_id)
        for memory_id, seen, made in entries
    )
    await db.write(*(each.touching(*touched) for each in updates))


async def count_owned(db: Database, user_id: str) -> int:
    ((count,),) = await db.read("SELECT COUNT(*) FROM memories WHERE user_id = :user_id", user_id=user_id)
    return int(count)


def _owned_by(user_id: str) -> str:
    return f"memories of {user_id}"


def _shelves(user_id: str) -> list[int]:
    return [shelf_of(user_id, "private"), ORG_SHELF]
