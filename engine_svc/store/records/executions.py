"""The records of an execution, of the requests and signals that it was sent, and of the engines."""

from typing import ClassVar

from agentengine._internal.executions import ExecutionStatus
from engine_svc.store import large_values
from engine_svc.store.mapping import Record, not_removed
from engine_svc.store.records.helpers import now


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


class Engine(Record):
    table = "engines"
    id: str
    address: str
    heartbeats: int = 0
