"""The requests that a tool sends to the project's long-term memory, and the engine's reply.

They are sent as JSON, and each request is tagged with the name of its class.
"""

import secrets
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Kind = Literal["semantic", "episodic", "taxonomic", "procedural"]
Visibility = Literal["private", "org"]
Count = Annotated[int, Meta(ge=0, le=1000)]
# The pod chooses a write's id, so that a write which is sent again takes effect only once.
WriteId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Tags = Annotated[list[str], Meta(max_length=100)]

# A longer query is truncated to this length.
MAX_QUERY_CHARACTERS = 20_000

_NAMES = ("label", "title", "term", "procedure")
_SEARCHED_DETAILS = (*_NAMES, "summary", "description", "steps", "related_terms", "tags")


class Body(Struct):
    """The saved content of a memory."""

    content: str
    # The fields that only some kinds of memory have, such as a label, a title or steps.
    details: dict[str, Any]
    metadata: dict[str, Any]

    @property
    def text(self) -> str:
        """The text that a search matches against."""
        parts = [self.details.get(name) for name in _SEARCHED_DETAILS]
        flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
        return "\n".join(each for each in (*flat, self.content) if each and isinstance(each, str))


def name_in(details: dict[str, Any]) -> str:
    """Return a memory's label, title, term or procedure name, or "" if it has none."""
    return next((details[key] for key in _NAMES if key in details), "")


class Embedding(Struct):
    model: str
    # Little-endian 32-bit floats, scaled to length 1.
    vector: bytes


class MemoryFilter(Struct, frozen=True):
    """A filter on the memories that the user may see. A field that is left empty matches everything."""

    kinds: list[Kind]
    visibility: Visibility | None = None
    session_id: str = ""
    domain: str = ""
    tags: Tags = []


class Save(Struct, tag=True):
    """Stores a new memory."""

    # The id of the new memory, which is also the id of the write.
    id: Annotated[str, Meta(pattern=r"\Amem_[0-9a-f]{29}\Z")]
    kind: Kind
    visibility: Visibility
    body: Body
    # The label, term or procedure name by which the memory is looked up.
    name: str = ""
    # Whether the memory replaces its owner's latest memory of that name.
    replace: bool = False
    session_id: str = ""
    domain: str = ""
    tags: Tags = []
    embedding: Embedding | None = None


class Search(Struct, tag=True):
    """Finds the memories that best match a query."""

    among: MemoryFilter
    query: Annotated[str, Meta(max_length=MAX_QUERY_CHARACTERS)]
    top_k: Count
    similarity_threshold: float = 0.0
    embedding: Embedding | None = None
    # How many results to skip, for reading them in pages.
    offset: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class Latest(Struct, tag=True):
    """Lists the newest memories."""

    among: MemoryFilter
    limit: Count


class Get(Struct, tag=True):
    """Looks a memory up by its name."""

    among: MemoryFilter
    name: str


class Domains(Struct, tag=True):
    """Lists the domains that the memories have."""

    among: MemoryFilter


class Unembedded(Struct, tag=True):
    """Lists some memories that have no vector from this embedding model."""

    among: MemoryFilter
    model: str
    limit: Count


class SetEmbeddings(Struct, tag=True):
    """Stores vectors for existing memories."""

    # Each memory's id, the `updated_at` of the text that was embedded, and its vector.
    entries: list[tuple[str, int, Embedding]]


class Delete(Struct, tag=True):
    """Erases one memory."""

    id: str
    write_id: WriteId = field(default_factory=lambda: secrets.token_hex(16))


class Forget(Struct, tag=True):
    """Erases the user's memories."""

    write_id: WriteId = field(default_factory=lambda: secrets.token_hex(16))


Operation = Save | Search | Latest | Get | Domains | Unembedded | SetEmbeddings | Delete | Forget


class FoundMemory(Struct):
    """A memory that a request has found."""

    id: str
    kind: Kind
    user_id: str
    visibility: Visibility
    created_at: int
    updated_at: int
    body: Body
    score: float | None = None


class MemoryReply(Struct, omit_defaults=True):
    """The engine's reply to any request. When memory is turned off, the reply is empty."""

    # Whether a write is durable.
    acknowledged: bool = False
    id: str = ""
    has_embedding: bool = False
    deleted: int = 0
    found: list[FoundMemory] = []
    domains: list[str] = []
