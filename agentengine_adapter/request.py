"""The request that a running tool serves."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ToolRequest:
    """What a tool can learn about its turn, for example through `App.get_current_user_id`."""

    user_id: str | None
    session_id: str
    execution_id: str
    context: dict[str, Any]
    idempotency_key: str
    # The engine's limit on the size of a memory, or 0 if it is not known.
    max_memory_bytes: int = 0


current_request: ContextVar[ToolRequest | None] = ContextVar("current_request", default=None)
