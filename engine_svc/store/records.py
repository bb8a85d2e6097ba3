"""The rows of the store. Each field is a column."""

import functools
import hashlib
import secrets
import time
from typing import ClassVar, Literal, TypeVar

import msgspec
from msgspec import Struct

from agentengine._internal.executions import ActivityKind, ExecutionStatus
from engine_svc.store.database import Database, Statement

EventKind = Literal["text", "tool_call", "tool_result", "subagent_start", "subagent_end", "handoff"]

# Of an activity. A tool call that its pod cancelled is offered again, or becomes unknown.
UNFINISHED = ("pending", "running", "cancelled")


def now() -> int:
    return time.time_ns() // 1000


def new_id(prefix: str) -> str:
    """Unguessable, and sorted by age."""
    return f"{prefix}_{now():013x}{secrets.token_hex(8)}"


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


class Record(Struct):
    table: ClassVar[str]

    @property
    def touches(self) -> tuple[str, ...] | None:
        """What inserting it touches; see `Statement`."""
        return None

    def insert(self, *, required: bool = True, only_if: str = "") -> Statement:
        """A row with the same key makes it a conflict, or with `required=False` is left as it is."""
        sql = _insert_sql(type(self), only_if)
        return Statement(sql, msgspec.structs.asdict(self), required, False, self.touches)


R = TypeVar("R", bound=Record)


@functools.cache
def _insert_sql(kind: type[Record], only_if: str) -> str:
    names = kind.__struct_fields__
    values = f":{', :'.join(names)}"
    row = f"SELECT {values} WHERE {only_if}" if only_if else f"VALUES ({values})"
    return f"INSERT INTO {kind.table} ({', '.join(names)}) {row} ON CONFLICT DO NOTHING"


async def select(db: Database, kind: type[R], clauses: str, /, **parameters: object) -> list[R]:
    rows = await db.read(
        f"SELECT {', '.join(kind.__struct_fields__)} FROM {kind.table} {clauses}", **parameters
    )
    return [kind(*row) for row in rows]


async def find(db: Database, kind: type[R], /, **key: object) -> R | None:
    found = await select(db, kind, "WHERE " + " AND ".join(f"{name} = :{name}" for name in key), **key)
    return found[0] if found else None


class Engine(Record):
    table = "engines"
    id: str
    address: str
    heartbeats: int = 0


class Session(Record):
    table = "sessions"
    id: str
    app: str
    user_id: str
    created_at: int
    last_execution: str = ""
    # Whether the last execution is running or suspended.
    busy: int = 0
    turns: int = 0
    size: int = 0
    state: bytes = b""

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id,)


class Turn(Record):
    """What one completed turn added to its session's conversation."""

    table = "turns"
    session_id: str
    number: int
    execution_id: str
    agent: str
    started_at: int
    committed_at: int
    # Separated by spaces, so that new ids can be kept unique without parsing the items.
    call_ids: str
    items: bytes

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.session_id,)


class Execution(Record):
    """A turn's record, without the request that began it."""

    table = "executions"
    id: str
    session_id: str
    app: str
    user_id: str
    status: ExecutionStatus
    owner: str
    # Grows with each change of owner or status, and fences the owner's writes.
    epoch: int
    created_at: int
    updated_at: int
    app_version: str = ""
    attempts: int = 0
    # How many writes its owners have made. They build on each other, so none may follow one that failed.
    writes: int = 0
    # Failed model calls that a retry took out of the journal. Budgets still count them.
    forgotten_calls: int = 0
    # The digest of what the runtime pinned.
    pinned: str = ""
    # The digest of the policies that it began with; empty for none.
    policies: str = ""
    # How long it has stood suspended, or failed before a retry.
    idle: int = 0
    wait_deadline: int | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    # What its runs' spans go under, so that they make one trace whichever engines run them.
    trace: str = ""
    error_code: str = ""
    error: str = ""
    # The start of the message, so that a list need not read the whole.
    message_preview: str = ""
    response: str = ""

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id, self.session_id)


class WholeExecution(Execution):
    context: bytes = b"{}"
    message: str = ""


class IdempotencyKey(Record):
    table = "idempotency_keys"
    app: str
    user_id: str
    key: str
    digest: str
    session_id: str
    execution_id: str
    # Where the request's stream begins.
    first_event: int

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.key, self.session_id)


class PolicyMatch(Struct, omit_defaults=True):
    """What a policy did to a call. It never holds the text that matched."""

    name: str
    action: str
    stage: str = ""


class Detail(Struct, omit_defaults=True):
    """What only some kinds of activity have."""

    matches: list[PolicyMatch] = []
    # A model call.
    spec: str = ""
    history_turns: int = 0
    kept_items: int = 0
    withheld: bool = False
    # The `ModelOutput` that a policy held for review. Only a reviewer is shown it.
    held: bytes = b""
    # The paths of the calls in its response.
    calls: list[str] = []
    # Names the try whose text was recorded, so that a reader knows whether what it has still stands.
    stream: str = ""
    # Input, cached, output and reasoning tokens.
    usage: tuple[int, int, int, int] | None = None
    # A call that a model made, with the facts of the tool that it was offered.
    target: str = ""
    mcp_server: str = ""
    needs_approval: bool = False
    repeatable: bool = True
    redact_fields: list[str] = []
    # A wait.
    answered_by: str = ""
    # The answer's note. It is not in the activity's output, because that goes to the runtime and to exports.
    note: str | None = None


class Activity(Record):
    table = "activities"
    execution_id: str
    path: str
    # The order in which the execution's activities appeared.
    position: int
    scope: str
    kind: ActivityKind
    name: str
    agent: str
    call_id: str = ""
    status: str = "pending"
    tries: int = 1
    claimant: str = ""
    renewals: int = 0
    rerunnable: int = 0
    started_at: int | None = None
    ended_at: int | None = None
    # Set when the outcome fails the turn.
    error_code: str = ""
    error: str = ""
    detail: bytes = b"{}"
    input: bytes = b""
    output: bytes = b""

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)

    @property
    def details(self) -> Detail:
        return msgspec.json.decode(self.detail, type=Detail)


class Event(Record):
    """A place in an execution's stream. What it says is rebuilt from the activity."""

    table = "events"
    execution_id: str
    number: int
    kind: EventKind
    path: str

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)


class Blob(Record):
    """Stored once, however many executions use it: instructions, tool lists, settings and policies."""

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
