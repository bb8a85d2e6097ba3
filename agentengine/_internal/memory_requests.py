"""What a tool asks of the project's memory, and what the engine answers. They cross as JSON."""

import secrets
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Kind = Literal["semantic", "episodic", "taxonomic", "procedural"]
Visibility = Literal["private", "org"]
Count = Annotated[int, Meta(ge=0, le=1000)]
# Chosen by the pod, so that a write which is sent again takes effect once.
WriteId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Tags = Annotated[list[str], Meta(max_length=100)]

# The rest of a longer query is not read.
MAX_QUERY_CHARACTERS = 20_000

_NAMES = ("label", "title", "term", "procedure")
_SEARCHED_DETAILS = (*_NAMES, "summary", "description", "steps", "related_terms", "tags")


class Body(Struct):
    """What was saved."""

    content: str
    # What only some kinds have, such as a label, a title or steps.
    details: dict[str, Any]
    metadata: dict[str, Any]

    @property
    def text(self) -> str:
        """What a search looks in."""
        parts = [self.details.get(name) for name in _SEARCHED_DETAILS]
        flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
        return "\n".join(each for each in (*flat, self.content) if each and isinstance(each, str))


def name_in(details: dict[str, Any]) -> str:
    return next((details[key] for key in _NAMES if key in details), "")


class Embedding(Struct):
    model: str
    # Little-endian 32-bit floats, scaled to length 1.
    vector: bytes


class Among(Struct, frozen=True):
    """Which of the memories that the user may see. What is left empty narrows nothing."""

    kinds: list[Kind]
    visibility: Visibility | None = None
    session_id: str = ""
    domain: str = ""
    tags: Tags = []


class Save(Struct, tag=True):
    # The new memory's, and also the write's.
    id: Annotated[str, Meta(pattern=r"\Amem_[0-9a-f]{29}\Z")]
    kind: Kind
    visibility: Visibility
    body: Body
    # The label, term or procedure that it is looked up by.
    name: str = ""
    # Whether it takes the place of its owner's latest memory of that name.
    replace: bool = False
    session_id: str = ""
    domain: str = ""
    tags: Tags = []
    embedding: Embedding | None = None


class Search(Struct, tag=True):
    among: Among
    query: Annotated[str, Meta(max_length=MAX_QUERY_CHARACTERS)]
    top_k: Count
    similarity_threshold: float = 0.0
    embedding: Embedding | None = None
    # How many results to skip, for reading them in pages.
    offset: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class Latest(Struct, tag=True):
    among: Among
    limit: Count


class Get(Struct, tag=True):
    among: Among
    name: str


class Domains(Struct, tag=True):
    among: Among


class Unembedded(Struct, tag=True):
    """Asks for some memories that have no vector of this model."""

    among: Among
    model: str
    limit: Count


class SetEmbeddings(Struct, tag=True):
    # Each memory's id, the `updated_at` of the text that was embedded, and its vector.
    entries: list[tuple[str, int, Embedding]]


class Delete(Struct, tag=True):
    id: str
    write_id: WriteId = field(default_factory=lambda: secrets.token_hex(16))


class Forget(Struct, tag=True):
    write_id: WriteId = field(default_factory=lambda: secrets.token_hex(16))


Operation = Save | Search | Latest | Get | Domains | Unembedded | SetEmbeddings | Delete | Forget


class Found(Struct):
    id: str
    kind: Kind
    user_id: str
    visibility: Visibility
    created_at: int
    updated_at: int
    body: Body
    score: float | None = None


class Answer(Struct, omit_defaults=True):
    """An empty one is also what memory that is off answers."""

    # Whether a write is durable.
    acknowledged: bool = False
    id: str = ""
    has_embedding: bool = False
    deleted: int = 0
    found: list[Found] = []
    domains: list[str] = []
