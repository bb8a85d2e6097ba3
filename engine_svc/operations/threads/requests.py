"""The inputs to a run of an AG-UI thread: the client's request, and the thread's stored state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentengine._internal.executions import OPEN
from agentengine._internal.items import Item
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.operations.threads.runs import ClientState
from engine_svc.store.exchanges import Exchange
from engine_svc.store.records import Execution, digest
from engine_svc.store.threads import Thread


class UserMessage(NamedTuple):
    """One of the user's messages in a run's request."""

    # `id` and `content` are digests. An edited message has the same id and a new content.
    id: str
    content: str
    parts: list[Item]


class Resume(NamedTuple):
    """A run's response to the open interrupts of a turn."""

    # The answers by interrupt id, as in `resume_map`.
    answers: dict[str, object]
    # Whether the run cancels an interrupt that cannot be rejected, which cancels the turn, and whether it
    # cancels every interrupt that it names.
    cancels_turn: bool
    cancels_all: bool


@dataclass(frozen=True)
class ThreadRequest:
    """An AG-UI run's request, in the engine's terms."""

    app: str
    user_id: str
    thread_id: str
    run_id: str
    # A digest of the run's message and resume. A repeat of the run has the same one.
    request_digest: str
    # The user's messages since the last answer, and all that came before them.
    messages: list[UserMessage]
    history: list[Item]
    # The id of the exchange that gave that answer. It is empty if another agent gave it, and None if there is
    # no answer.
    after: str | None
    # The ids of the interrupts that the run names, and a function that reads its answers to those that a turn
    # still has.
    resumed: frozenset[str]
    read_resume: Callable[[api.Execution], Resume]
    state: dict[str, Any]
    # AG-UI's `context`, as text that the model is given with the message.
    background: str
    warnings: list[str] = field(default_factory=list)

    @property
    def run_key(self) -> str:
        return digest(self.run_id.encode())


class LastExchange(NamedTuple):
    """A thread's last exchange, its turn, and whether the client has received that turn's end."""

    exchange: Exchange
    execution: Execution
    was_delivered: bool


@dataclass(frozen=True)
class StoredThread:
    """A thread's state, as read from the store."""

    key: str
    # The number for the thread's next exchange.
    number: int
    thread: Thread | None
    client: ClientState
    # This is None for a new thread, and also if retention has removed the exchange.
    last: LastExchange | None
    # The id of the thread's session, or the id to give its first one. It is empty if the engine has to
    # generate one.
    session_id: str

    @property
    def version(self) -> object:
        """A value that changes whenever the thread does.

        A request is evaluated again if this changes before its turn has begun.
        """
        return self.number, self.session_id, self.last and self.last.execution.status in OPEN
