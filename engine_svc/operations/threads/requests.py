"""What a run of a thread asks for, and what the store already has of that thread."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentengine._internal.executions import OPEN
from agentengine._internal.items import Item
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.operations.threads.runs import ClientRecord
from engine_svc.store.exchanges import Exchange
from engine_svc.store.records import Execution, digest
from engine_svc.store.threads import Thread


class UserMessage(NamedTuple):
    # Both are digests. A message that has been edited keeps its id.
    id: str
    content: str
    parts: list[Item]


class Resume(NamedTuple):
    # As in `resume_map`.
    answers: dict[str, object]
    # Whether it gives up a wait that has no rejection, and whether it gives up all that it names.
    cancels_turn: bool
    cancels_all: bool


@dataclass(frozen=True)
class ThreadRequest:
    app: str
    user_id: str
    thread_id: str
    run_id: str
    # The digest of what a repeat of this run has too.
    asked: str
    # The user's messages since the last answer, and all that came before them.
    messages: list[UserMessage]
    history: list[Item]
    # The exchange that gave that answer. It is empty if another agent did, and None if there is no answer.
    after: str | None
    # The ids of the interrupts that it names, and what it says to those that a turn still has.
    resumed: frozenset[str]
    read_resume: Callable[[api.Execution], Resume]
    state: dict[str, Any]
    # Text for the model, beside the message.
    background: str
    warnings: list[str] = field(default_factory=list)

    @property
    def run_key(self) -> str:
        return digest(self.run_id.encode())


class LastExchange(NamedTuple):
    """A thread's last exchange."""

    exchange: Exchange
    execution: Execution
    was_delivered: bool


@dataclass(frozen=True)
class KnownThread:
    """What the store has of a thread."""

    key: str
    # The number for its next exchange.
    number: int
    thread: Thread | None
    client: ClientRecord
    # None also if retention has removed it.
    last: LastExchange | None
    # The thread's session, or the id for its first. It is empty if the engine has to make one up.
    session_id: str

    @property
    def version(self) -> object:
        """A request has to be placed again if this changes before its turn has begun."""
        return self.number, self.session_id, self.last and self.last.execution.status in OPEN
