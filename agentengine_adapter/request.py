"""The request that a running tool serves."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ToolRequest:
    user_id: str | None
    session_id: str
    execution_id: str
    context: dict[str, Any]
    idempotency_key: str
    # The engine's limit, or 0 where it is not known.
    max_memory_bytes: int = 0


current_request: ContextVar[ToolRequest | None] = ContextVar("current_request", default=None)
