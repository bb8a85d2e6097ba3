"""What `app.memory` returns. Each is a dataclass, so a tool can return it as it is."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from agentengine._internal.memory_requests import FoundMemory


@dataclass(frozen=True)
class Saved:
    """The result of a save. `acknowledged` is true if the memory has been stored on disk."""

    id: str
    has_embedding: bool
    acknowledged: bool


@dataclass(frozen=True)
class SavedFact(Saved):
    label: str


@dataclass(frozen=True)
class SavedEpisode(Saved):
    title: str


@dataclass(frozen=True)
class SavedTerm(Saved):
    domain: str
    term: str


@dataclass(frozen=True)
class SavedProcedure(Saved):
    procedure: str


@dataclass(frozen=True)
class Deleted:
    """The result of a delete. `deleted` is the number of memories that were erased."""

    deleted: int
    acknowledged: bool


@dataclass(frozen=True)
class Chunk:
    """One memory in the result of a search or a list."""

    id: str
    content: str
    # The memory's kind.
    source: str
    timestamp: datetime
    # This is None in a list, which has no query.
    similarity_score: float | None
    metadata: dict[str, Any]

    @classmethod
    def _from_found(cls, found: FoundMemory) -> Self:
        metadata = found.body.metadata | found.body.details | {"visibility": found.visibility}
        return cls(
            found.id, found.body.content, found.kind, _to_datetime(found.updated_at), found.score, metadata
        )


@dataclass(frozen=True)
class Context:
    """The result of `build_context`. `metadata` has `memory_ids`, `token_count` and `truncated`."""

    formatted_context: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class StoredMemory:
    """The fields that facts, terms and procedures share."""

    id: str
    content: str
    user_id: str | None
    visibility: str
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime

    @classmethod
    def _from_found(cls, found: FoundMemory, **extra_fields: Any) -> Self:
        created, updated = _to_datetime(found.created_at), _to_datetime(found.updated_at)
        owner, body = found.user_id or None, found.body
        return cls(
            found.id,
            body.content,
            owner,
            found.visibility,
            body.metadata,
            created,
            updated,
            **body.details,
            **extra_fields,
        )


@dataclass(frozen=True)
class Fact(StoredMemory):
    label: str
    text: str
    source: str
    agent_id: str | None


@dataclass(frozen=True)
class Term(StoredMemory):
    domain: str
    term: str
    definition: str
    related_terms: list[str]


@dataclass(frozen=True)
class Procedure(StoredMemory):
    procedure: str
    description: str
    steps: list[Any]
    tags: list[str]


def _to_datetime(microseconds: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)
