"""The records of a session and of its committed turns."""

from msgspec import Struct

from engine_svc.store import large_values
from engine_svc.store.database import Statement
from engine_svc.store.mapping import Record, not_removed


class Session(Record):
    """One user's conversation with one app. It runs at most one turn at a time."""

    table = "sessions"
    id: str
    app: str
    user_id: str
    created_at: int
    last_execution: str = ""
    # Whether the last execution is still open, and so holds the session.
    busy: int = 0
    # The number of committed turns, and the size of their items in bytes.
    turns: int = 0
    size: int = 0
    state: bytes = b""
    # A lower bound on when the session was last used. Only retention advances it, so that turns need not
    # write it.
    used_at: int = 0

    def __post_init__(self) -> None:
        self.used_at = self.used_at or self.created_at

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id,)

    def insert(self, *, required: bool = True, only_if: str = not_removed("sessions", ":id")) -> Statement:
        """Like `Record.insert`, but this also conflicts while a session with this id is being removed."""
        return super().insert(required=required, only_if=only_if)


class CallState(Struct, omit_defaults=True):
    """How a call ended. It is stored with the committed turn, which outlasts the call's activity."""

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
    # The ids of its calls, separated by spaces, so that new ids can be made unique without parsing the items.
    call_ids: str
    items: bytes
    # The run context as the turn left it, if the app stores one.
    context: bytes | None = None
    # JSON: the `Summary` as the turn left it, if the app has long conversations summarized.
    summary: bytes | None = None
    # JSON: by call id, the `CallState` of each call that did not simply complete. Null in turns from before
    # schema version 6.
    calls: bytes | None = None

    @property
    def blob_scope(self) -> large_values.BlobScope:
        return large_values.of_session(self.session_id)

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.session_id,)
