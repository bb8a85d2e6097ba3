"""Model calls and their tokens, added up by user, day, app and model. The totals outlast executions.

A call is added in the write that records it, and so exactly once. Each engine adds to rows of its own, so
that none waits for another's commit.
"""

from datetime import UTC, datetime

from engine_svc.store.database import Statement, statement
from engine_svc.store.records import Execution, now

_COUNTS = ("calls", "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
_KEY = "user_id, day, app, model, engine"
_INSERT = f"INSERT INTO usage_totals ({_KEY}, {', '.join(_COUNTS)})"
_OR_ADD = f"ON CONFLICT ({_KEY}) DO UPDATE SET " + ", ".join(
    f"{name} = usage_totals.{name} + excluded.{name}" for name in _COUNTS
)
_ADD = f"{_INSERT} VALUES (:user_id, :day, :app, :model, :engine, :{', :'.join(_COUNTS)}) {_OR_ADD}"


def add(user_id: str, time: int, app: str, model: str, engine: str, usage: tuple[int, ...]) -> Statement:
    day = datetime.fromtimestamp(time // 1_000_000, UTC).date().isoformat()
    counts = dict(zip(_COUNTS, (1, *usage), strict=True))
    return statement(_ADD, user_id=user_id, day=day, app=app, model=model, engine=engine, **counts)


def add_call(execution: Execution, model: str, usage: tuple[int, ...] | None) -> list[Statement]:
    """For the execution's owner. A call that the provider neither answered nor charged for has no usage."""
    if usage is None:
        return []
    return [
        add(execution.user_id, now(), execution.app, model, execution.owner, usage).touching(execution.id)
    ]


def anonymize(user_id: str) -> list[Statement]:
    """Move a user's totals to those of the turns that name no user."""
    sums = ", ".join(f"SUM({name})" for name in _COUNTS)
    theirs = "FROM usage_totals WHERE user_id = :user_id"
    move = f"{_INSERT} SELECT '', day, app, model, '', {sums} {theirs} GROUP BY day, app, model {_OR_ADD}"
    return [statement(sql, user_id=user_id) for sql in (move, f"DELETE {theirs}")]
