"""The record of a long-term memory, and the statements that write it.

A partition (the column `shelf`) holds the memories that are searched together: one user's private ones, or
all that the project shares. The upsert key (the column `slot`) is unique, and decides which memory a save
replaces.

Each write locks all of its user's memories. So one user's writes run one after another, and do not delay
those of other users.
"""

from collections.abc import Sequence

import msgspec

from agentengine._internal.memory_requests import Body, Embedding, Kind, Save, Visibility
from engine_svc.store.database import Database, Statement, required, statement
from engine_svc.store.mapping import Record
from engine_svc.store.memory_words import words_of
from engine_svc.store.records import digest, now

# Every partition is a number of 13 digits. Users' partitions lie between these two.
FIRST_PARTITION = 2**40
ORG_PARTITION = 2**41

# An SQL condition: the user `:user_id` may see the memory.
VISIBLE = "(visibility = 'org' OR user_id = :user_id)"


class Memory(Record):
    """A long-term memory. The record has only the columns that readers need."""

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
    def decoded_body(self) -> Body:
        """The decoded `body`."""
        return msgspec.json.decode(self.body, type=Body)


def partition_of(user_id: str, visibility: Visibility) -> int:
    """Return the partition of a user's memories that have this visibility.

    Two users may share a partition. It only makes searches fast, and `user_id` decides whose a memory is.
    """
    return (
        ORG_PARTITION
        if visibility == "org"
        else FIRST_PARTITION + int(digest(user_id.encode()), 16) % FIRST_PARTITION
    )


def name_key(kind: Kind, domain: str, name: str) -> str:
    return digest(kind.encode(), domain.encode(), name.encode())


def upsert_key_of(user_id: str, save: Save) -> str:
    """Return the upsert key of a save.

    Only a user's latest memory of each name has that name's key, so two concurrent saves leave one memory. A
    memory without a name uses its id.
    """
    if not save.name:
        return save.id
    return digest(user_id.encode(), name_key(save.kind, save.domain, save.name).encode())


def tag_key(tag: str) -> str:
    return digest(tag.encode())


def put(db: Database, user_id: str, save: Save) -> list[Statement]:
    """Return the statements that save and index a memory. They store nothing new if its id exists.

    With `save.replace`, the user's latest memory of the same name is overwritten. Without it, that memory
    stays, and gives up its upsert key to the new one.
    """
    upsert_key, time, body = upsert_key_of(user_id, save), now(), msgspec.json.encode(save.body)
    embedding = save.embedding or Embedding("", b"")
    on_insert = {
        "id": save.id,
        "slot": upsert_key,
        "user_id": user_id,
        "kind": save.kind,
        "domain": save.domain,
        "name_key": name_key(save.kind, save.domain, save.name),
        "created_at": time,
    }
    on_update = {
        "visibility": save.visibility,
        "shelf": partition_of(user_id, save.visibility),
        "session_id": save.session_id,
        "updated_at": time,
        "size": len(body),
        "model": embedding.model,
        "tag_keys": " ".join(map(tag_key, save.tags)),
        "vector": embedding.vector,
        "words": " ".join(words_of(save.body.text)),
        "body": body,
    }
    values = on_insert | on_update
    is_new = "NOT EXISTS (SELECT 1 FROM memories WHERE id = :id)"
    release_key = statement(
        f"UPDATE memories SET slot = id WHERE slot = :slot AND {is_new}", slot=upsert_key, id=save.id
    )
    write = statement(
        f"INSERT INTO memories ({', '.join(values)}) SELECT :{', :'.join(values)} WHERE {is_new} "
        f"ON CONFLICT (slot) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in on_update)}",
        **values,
    )
    partitions = _partitions_of_user(user_id)
    statements = [
        *([] if save.replace else [release_key]),
        *db.text_index.remove(upsert_key, partitions),
        write,
        *db.text_index.add(upsert_key, partitions),
    ]
    return [each.touching(_lock_id(user_id), save.id) for each in statements]


def erase(db: Database, memory: Memory) -> list[Statement]:
    """Return the statements that delete a memory.

    Fenced by its partition being the one that the caller saw.
    """
    partition = partition_of(memory.user_id, memory.visibility)
    sql = "DELETE FROM memories WHERE id = :id AND shelf = :shelf"
    statements = [required(sql, id=memory.id, shelf=partition), *db.text_index.purge([partition])]
    return [each.touching(_lock_id(memory.user_id)) for each in statements]


def erase_owned(db: Database, user_id: str) -> list[Statement]:
    """Return the statements that delete all of a user's memories, including those shared with the project."""
    delete = Statement("DELETE FROM memories WHERE user_id = :user_id", {"user_id": user_id}, slow=True)
    return [
        each.touching(_lock_id(user_id))
        for each in (delete, *db.text_index.purge(_partitions_of_user(user_id)))
    ]


async def set_embeddings(db: Database, user_id: str, entries: Sequence[tuple[str, int, Embedding]]) -> None:
    """Write the vectors of memories. Each entry is (memory's id, its `updated_at`, embedding).

    A memory is skipped if it has changed since that time, or if the user may not see it.
    """
    if not entries:
        return
    # A shared memory may be another user's.
    ids = {f"id{index}": memory_id for index, (memory_id, _, _) in enumerate(entries)}
    owners = await db.read(f"SELECT DISTINCT user_id FROM memories WHERE id IN (:{', :'.join(ids)})", **ids)
    touched = [_lock_id(owner) for (owner,) in owners]
    sql = (
        "UPDATE memories SET model = :model, vector = :vector "
        f"WHERE id = :id AND updated_at = :seen AND {VISIBLE}"
    )
    updates = (
        statement(
            sql, model=embedding.model, vector=embedding.vector, id=memory_id, seen=seen, user_id=user_id
        )
        for memory_id, seen, embedding in entries
    )
    await db.write(*(each.touching(*touched) for each in updates))


async def count_owned(db: Database, user_id: str) -> int:
    """Count a user's own memories, private and shared."""
    ((count,),) = await db.read("SELECT COUNT(*) FROM memories WHERE user_id = :user_id", user_id=user_id)
    return int(count)


def _lock_id(user_id: str) -> str:
    """Return the id for `Statement.touches` that stands for all of a user's memories."""
    return f"memories of {user_id}"


def _partitions_of_user(user_id: str) -> list[int]:
    return [partition_of(user_id, "private"), ORG_PARTITION]
