"""The records of a session and of its committed turns."""

from msgspec import Struct

from engine_svc.store import large_values
from engine_svc.store.database import Statement
from engine_svc.store.mapping import Record, not_removed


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
