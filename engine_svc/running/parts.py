"""What an attempt works with. All of it outlives the attempt."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agentengine._internal.settings import EngineSettings
from agentengine._internal.wire.runtime_pb2 import ModelRequest
from engine_svc.policies.enforcer import Enforcer
from engine_svc.running.journal import Journal
from engine_svc.running.work import Work
from engine_svc.store.records import Activity


@dataclass(frozen=True)
class Parts:
    journal: Journal
    work: Work
    settings: EngineSettings
    policies: Enforcer | None
    # Whether a policy may hold a response for review.
    may_review: bool


@dataclass(frozen=True)
class Dispatch:
    """Takes a call to its recorded outcome. A run's goes to the tool pods, and a replay's goes nowhere."""

    # Also given the scope's input after the history.
    model: Callable[[Activity, ModelRequest, Sequence[bytes]], Awaitable[Activity]]
    tool: Callable[[Activity], Awaitable[Activity]]
    # Told that a call is likely to follow.
    prepare: Callable[[], None] = lambda: None
