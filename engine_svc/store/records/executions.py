"""The records of an execution, of the requests and signals that it was sent, and of the engines."""

from typing import ClassVar

from agentengine._internal.executions import ExecutionStatus
from engine_svc.store import large_values
from engine_svc.store.mapping import Record, not_removed
from engine_svc.store.records.helpers import now


class Execution(Record):
    """The durable record of a turn, without the request that began it. `WholeExecution` adds that."""

    table = "executions"
    visible_if = not_removed("sessions", "session_id")
    large_columns: ClassVar[tuple[str, ...]] = ("long_response",)
    long_texts: ClassVar[tuple[str, ...]] = ("response",)
    id: str
    session_id: str
    app: str
    user_id: str
    status: ExecutionStatus
    # The id of the engine that runs it. It is empty if none does.
    owner: str
    # The epoch grows with each change of owner or status, and fences the owner's writes.
    epoch: int
    created_at: int
    updated_at: int
    app_version: str = ""
    attempts: int = 0
    # How many writes its owners have made. They build on each other, so none may follow one that failed.
    writes: int = 0
    # Failed model calls that a retry took out of the journal. Budgets still count them.
    forgotten_calls: int = 0
    # The digest of the blob that later attempts must see unchanged, such as the list of MCP tools.
    pinned: str = ""
    # The digest of the policies that it began with; empty for none.
    policies: str = ""
    # How long it has not been working: queued, suspended, or failed before a retry.
    idle: int = 0
    # While it is suspended: when it fails for having waited too long.
    wait_deadline: int | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    # The W3C trace context of the parent span. Its executors share it, so their spans form one trace
    # whichever engines run them.
    trace: str = ""
    error_code: str = ""
    error: str = ""
    # The start of the message, so that a list need not read the whole.
    message_preview: str = ""
    response: str = ""
    # The execution that came before it in its session.
    previous: str = ""
    # Whether its app stores a run context with the session, as the runtime last said.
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
    # While it is suspended: when it is due to wake, for a timer or a signal.
    wake_at: int | None = None
    # How far its clock is ahead of the real one, because timers were skipped.
    skipped: int = 0
    # How often it has been taken from a lost engine since it last recorded anything new.
    takeovers: int = 0
    # When it last ended. Retention clears this for a failed turn that it has to retain.
    ended_at: int | None = None
    # While it is pending behind its session's open turn: its position in the queue, from 1.
    queued: int = 0
    # How long it waited in that queue.
    queued_for: int = 0
    cache_write_tokens: int = 0
    # The cost in nanodollars. None if any of its model calls has no price, or it is from before schema
    # version 7.
    cost: int | None = 0
    long_response: bytes | None = None

    @property
    def blob_scope(self) -> large_values.BlobScope:
        return large_values.of_session(self.session_id, self.id)

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id, self.session_id)

    @property
    def started_at(self) -> int:
        """When the turn began, after any time in its session's queue."""
        return self.created_at + self.queued_for

    def clock(self) -> int:
        """Return the present time on the execution's clock, by which its timers fire."""
        return now() + self.skipped


class WholeExecution(Execution):
    """An execution together with the request that began it, which may be large."""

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
    """Maps a client's idempotency key to the request that first used it, and to that request's execution."""

    table = "idempotency_keys"
    visible_if = f"{not_removed('sessions', 'session_id')} AND {not_removed('executions', 'execution_id')}"
    app: str
    user_id: str
    key: str
    digest: str
    session_id: str
    execution_id: str
    # The number of the first event in the request's stream.
    first_event: int

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.key, self.session_id)


class Signal(Record):
    """A signal that a client has sent to a turn. The row remains after a wait has taken the signal."""

    table = "signals"
    visible_if = not_removed("executions", "execution_id")
    execution_id: str
    name: str
    # Its position among all the signals and answers that the execution has received.
    number: int
    # The request's idempotency key, if it had one.
    key: str
    # When it was sent, by the execution's clock.
    sent_at: int
    data: bytes


class Engine(Record):
    """An engine's lease. The lease expires when `heartbeats` stops growing."""

    table = "engines"
    id: str
    address: str
    heartbeats: int = 0
