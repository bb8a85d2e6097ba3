"""The rows of the store. Each field is a column."""

import hashlib
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from agentengine._internal.executions import TOOL_CALLS, ActivityKind, ExecutionStatus
from agentengine._internal.specs import MCP_LISTING, Result
from engine_svc.store import blob_uses, large_values
from engine_svc.store.database import Database, Statement
from engine_svc.store.mapping import Record, find, not_removed
from engine_svc.store.statuses import Status

EventKind = Literal[
    "text",
    "tool_call",
    "tool_result",
    "subagent_start",
    "subagent_end",
    "handoff",
    "progress",
    "reasoning",
    "status",
    "item",
    # The whole text of a model call, which was withheld until its output guardrails had passed it.
    "passed",
    # It told of an activity that has been taken out of the journal. It only keeps the others' numbers.
    "forgotten",
]
# How the path of a row begins that notes a span of the app's.
SPAN_PREFIX = "span:"


def now() -> int:
    return time.time_ns() // 1000


def new_id(prefix: str) -> str:
    """Unguessable, and sorted by age."""
    return f"{prefix}_{now():013x}{secrets.token_hex(8)}"


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def redacted(arguments: Mapping[str, object], fields: Collection[str]) -> dict[str, object]:
    """A call's arguments without the values of its tool's `redact_fields`."""
    return {name: "[REDACTED]" if name in fields else value for name, value in arguments.items()}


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
    # It was in use at this time, and perhaps later. Only retention moves it on, so that turns need not.
    used_at: int = 0

    def __post_init__(self) -> None:
        self.used_at = self.used_at or self.created_at

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id,)

    def insert(self, *, required: bool = True, only_if: str = not_removed("sessions", ":id")) -> Statement:
        """Also a conflict while rows of an earlier session with this id are left."""
        return super().insert(required=required, only_if=only_if)


class CallState(Struct, omit_defaults=True):
    """What became of a call. It stays with the conversation, which outlasts the call's activity."""

    status: str = "completed"
    answered_by: str = ""
    on_behalf_of: str = ""
    # JSON: the arguments that the approver gave in place of the model's.
    edited_args: str = ""


class CommittedTurn(Record):
    """What one completed turn added to its session's conversation."""

    table = "turns"
    visible_if = not_removed("sessions", "session_id")
    large_columns = ("items", "context", "summary")
    session_id: str
    number: int
    execution_id: str
    agent: str
    started_at: int
    committed_at: int
    # Separated by spaces, so that new ids can be kept unique without parsing the items.
    call_ids: str
    items: bytes
    # The run context as the turn left it, if the app keeps one.
    context: bytes | None = None
    # JSON: the `Summary` as the turn left it, if the app has long conversations summarized.
    summary: bytes | None = None
    # JSON: by call id, the `CallState` of each call that did not simply complete. Null in turns from before
    # schema version 6.
    calls: bytes | None = None

    @property
    def text_owner(self) -> large_values.Owner:
        return large_values.of_session(self.session_id)

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.session_id,)


class Execution(Record):
    """A turn's record, without the request that began it."""

    table = "executions"
    visible_if = not_removed("sessions", "session_id")
    large_columns: ClassVar[tuple[str, ...]] = ("long_response",)
    long_texts: ClassVar[tuple[str, ...]] = ("response",)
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
    # The execution that came before it in its session.
    previous: str = ""
    # Whether its app keeps a run context with the session, as the runtime last said.
    keeps_context: int = 0
    # Whether its answer has citations, images or files, which are read from its activities.
    has_items: int = 0
    # How `response` gives the turn's `output`: `json` if it is that JSON, and `text` if it is that string.
    response_format: str = ""
    # Whether it has had a wait that is open while it runs.
    has_waits: int = 0
    # How many signals and answers it has been sent. Its owner reads them whenever this has grown.
    received: int = 0
    # How many of those are signals, and the size of their data. Both have limits.
    signals: int = 0
    signal_bytes: int = 0
    # While it is suspended: when it has to go on, for a timer or a signal.
    wake_at: int | None = None
    # How far its clock is ahead of the real one, because timers were skipped.
    skipped: int = 0
    # How often it has been taken from a lost engine since it last recorded anything new.
    takeovers: int = 0
    # When it last ended. Retention clears it for a failed turn that it has to keep.
    ended_at: int | None = None
    # While it is pending behind its session's open turn: its place in the queue, from 1.
    queued: int = 0
    # How long it stood in that queue.
    queued_for: int = 0
    cache_write_tokens: int = 0
    # In nanodollars. None if any of its model calls has no price, or it is from before schema version 7.
    cost: int | None = 0
    long_response: bytes | None = None

    @property
    def text_owner(self) -> large_values.Owner:
        return large_values.of_session(self.session_id, self.id)

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id, self.session_id)

    @property
    def started_at(self) -> int:
        return self.created_at + self.queued_for

    def clock(self) -> int:
        """The time by which its timers fire."""
        return now() + self.skipped


class WholeExecution(Execution):
    large_columns = ("long_response", "content", "input", "long_message")
    long_texts = ("response", "message")
    context: bytes = b"{}"
    message: str = ""
    # JSON: the parts of the message, if it came as parts. `message` is then their text.
    content: bytes | None = None
    # JSON: a workflow's input, if the request gave one.
    input: bytes | None = None
    long_message: bytes | None = None


class IdempotencyKey(Record):
    table = "idempotency_keys"
    visible_if = f"{not_removed('sessions', 'session_id')} AND {not_removed('executions', 'execution_id')}"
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


class Signal(Record):
    """What a client has sent to a turn. It stays here when a wait takes it."""

    table = "signals"
    visible_if = not_removed("executions", "execution_id")
    execution_id: str
    name: str
    # Its place among all that the execution has received.
    number: int
    # The request's idempotency key, if it had one.
    key: str
    # By the execution's clock.
    sent_at: int
    data: bytes


class PolicyMatch(Struct, omit_defaults=True):
    """What a policy did to a call. It never holds the text that matched."""

    name: str
    action: str
    stage: str = ""


class EarlierTry(Struct):
    """A try of a tool call or a step that gave no result. A model call has an activity for each."""

    error: str
    started_at: int | None
    ended_at: int


class Detail(Struct, omit_defaults=True):
    """What only some kinds of activity have."""

    matches: list[PolicyMatch] = []
    notes: list[str] = []
    # Set once the runtime has scheduled it: the sequence of the last outcome that the code had been given,
    # the digest of the run context, and the runtime's fingerprint of its step or run.
    after: int | None = None
    context: str = ""
    fingerprint: str = ""
    # It belongs to a guardrail's or a callback's own run, so it is in no stream.
    hidden: bool = False
    # A guardrail has yet to pass it, so no caller may see its outcome.
    guarded: bool = False
    # It is under workflow code. A wait is then open while the turn runs, and a step counts as a tool call.
    in_workflow: bool = False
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
    cache_write_tokens: int = 0
    # In nanodollars, if it has a price.
    cost: int | None = None
    # Who serves the model, such as `openai` or `aws`, and the model that answered. Empty if unknown.
    provider: str = ""
    response_model: str = ""
    # The provider's id for the response.
    response_id: str = ""
    # JSON: the usage as the provider gave it, if the settings ask for that.
    raw_usage: str = ""
    # The lengths of its text's deltas, if the code reads it as a stream.
    deltas: list[int] = []
    # The kind of each thing that it has for callers beside its text, and whether it has a reasoning summary.
    shown: list[str] = []
    has_reasoning: bool = False
    # The text that callers had been given when it failed or was cancelled.
    draft: str = ""
    # A model call's failed try: whether the provider limits the rate, and the wait before the next.
    rate_limited: bool = False
    wait_seconds: float = 0
    # When that try began. Its `started_at` is set only if it may have had an effect.
    sent_at: int | None = None
    # A call that a model made, with the facts of the tool that it was offered.
    target: str = ""
    mcp_server: str = ""
    needs_approval: bool = False
    repeatable: bool = True
    # The provider runs it, and no pod does.
    hosted: bool = False
    redact_fields: list[str] = []
    # The digest of its run's context, if that is not the turn's, and the JSON of its `CallSite`.
    own_context: str = ""
    site: str = ""
    # The model's own arguments, if an approver has replaced them. The activity's input is what runs.
    original_input: str = ""
    earlier_tries: list[EarlierTry] = []
    # The token that settled its unknown outcome by hand.
    resolved_by: str = ""
    # A wait.
    answered_by: str = ""
    on_behalf_of: str = ""
    # The answer's note. It is not in the activity's output, because that goes to the runtime and to exports.
    note: str | None = None
    # When a timer fires or a wait times out, by the execution's clock.
    until: int | None = None
    # The number of the signal that a wait has taken.
    signal: int = 0


class Activity(Record):
    table = "activities"
    visible_if = not_removed("executions", "execution_id")
    large_columns = ("input", "output", "result")
    execution_id: str
    path: str
    # The order in which the execution's activities appeared.
    position: int
    scope: str
    kind: ActivityKind
    name: str
    agent: str
    call_id: str = ""
    status: str = Status.PENDING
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
    # Its place in the order of completion, from 1. It gets one when an attempt is first given its outcome.
    sequence: int = 0
    # JSON: a `Result`.
    result: bytes | None = None
    # When it got its sequence, by the execution's clock.
    delivered_at: int = 0

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)

    @property
    def text_owner(self) -> large_values.Owner:
        return large_values.of_execution(self.execution_id)

    def pack(self, write: Statement) -> Statement:
        if self.kind in ("model", "value"):
            return super().pack(write)
        return pack_call(write, self.execution_id)

    @property
    def details(self) -> Detail:
        return msgspec.json.decode(self.detail, type=Detail)

    @property
    def results(self) -> Result:
        return msgspec.json.decode(self.result, type=Result) if self.result else Result()

    @property
    def is_app_span(self) -> bool:
        """Whether it only notes a span of the app's, and so is no part of what a replay needs."""
        return self.kind == "value" and self.path.startswith(SPAN_PREFIX)

    @property
    def parent_path(self) -> str:
        """The path of an approval's call, or of the model call that a review, a try or a tool is under."""
        return self.path.rpartition("/")[0]

    @property
    def idempotency_key(self) -> str:
        """The same for every try of a call."""
        return digest(self.execution_id.encode(), self.path.encode())

    @property
    def is_unfinished_model_call(self) -> bool:
        """Such a row is for people to see. It is no part of the journal, and no replay uses it."""
        return self.kind == "model" and self.status == Status.RUNNING

    @property
    def is_tool_call(self) -> bool:
        """Whether the policies on tools apply to it."""
        if self.kind == "step":
            return self.details.in_workflow and not self.name.startswith(MCP_LISTING)
        return self.kind in TOOL_CALLS

    def last_sent_at(self, failed_tries: Iterable["Activity"]) -> int:
        """When a model call's last try was sent, or will be: once the wait after the try before is over."""
        waits = ((each.ended_at or 0) + int(each.details.wait_seconds * 1e6) for each in failed_tries)
        return max([self.started_at or 0, *waits])

    def detail_with(self, **values: object) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self.details, **values))


def pack_call(write: Statement, execution_id: str) -> Statement:
    """Like `Activity.pack`, for a call. A model's items carry its arguments and its output as strings."""
    return large_values.pack(write, large_values.of_execution(execution_id), ["result"], ["input", "output"])


class Event(Record):
    """A place in an execution's stream. What it says is rebuilt from the activity."""

    table = "events"
    visible_if = not_removed("executions", "execution_id")
    execution_id: str
    number: int
    kind: EventKind
    # The activity's. For an `item`, a `@` and the item's number follow.
    path: str

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)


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
