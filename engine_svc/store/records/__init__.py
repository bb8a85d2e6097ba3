"""The main records of the store. A record is one row, and each of its fields is a column.

Times and durations are in microseconds unless a name says otherwise, and times count from 1970.
"""

from engine_svc.store.records.activities import (
    SPAN_PREFIX,
    Activity,
    Detail,
    EarlierTry,
    Event,
    EventKind,
    PolicyMatch,
    pack_call,
)
from engine_svc.store.records.blobs import Blob, SessionBlob, read_blob, read_session_blob
from engine_svc.store.records.executions import Engine, Execution, IdempotencyKey, Signal, WholeExecution
from engine_svc.store.records.helpers import digest, new_id, now, redacted
from engine_svc.store.records.sessions import CallState, CommittedTurn, Session

__all__ = [
    "SPAN_PREFIX",
    "Activity",
    "Blob",
    "CallState",
    "CommittedTurn",
    "Detail",
    "EarlierTry",
    "Engine",
    "Event",
    "EventKind",
    "Execution",
    "IdempotencyKey",
    "PolicyMatch",
    "Session",
    "SessionBlob",
    "Signal",
    "WholeExecution",
    "digest",
    "new_id",
    "now",
    "pack_call",
    "read_blob",
    "read_session_blob",
    "redacted",
]
