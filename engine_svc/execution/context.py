"""What an attempt works with. All of it outlives the attempt."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.input_deltas import Items
from agentengine._internal.wire.runtime_pb2 import ModelRequest
from engine_svc.execution.in_flight import InFlight
from engine_svc.execution.journal import Journal
from engine_svc.policies.enforcer import Enforcer
from engine_svc.store.records import Activity
from engine_svc.telemetry.turn_trace import TurnTrace


@dataclass
class Mail:
    """How many signals and answers an execution has received, as far as its owner knows."""

    count: int = 0
    on_arrival: Callable[[], None] = lambda: None

    def note(self, count: int) -> None:
        if count > self.count:
            self.count = count
            self.on_arrival()


@dataclass(frozen=True)
class ExecutionContext:
    """What all the code that works on one execution shares."""

    journal: Journal
    in_flight: InFlight
    settings: EngineSettings
    policies: Enforcer | None
    # JSON: the `FailedTurn`s that came just before this one, or nothing.
    failed_turns: bytes = b""
    mail: Mail = field(default_factory=Mail)
    # None unless the turn's spans are exported.
    trace: TurnTrace | None = None


@dataclass(frozen=True)
class ModelCall:
    activity: Activity
    request: ModelRequest
    # The input after the history.
    scope_items: Items
    # Whether a failure ends the turn, in place of being raised in the app's code.
    errors_are_fatal: bool


@dataclass(frozen=True)
class Dispatch:
    """Takes a call to its recorded outcome. A run's goes to the tool pods, and a replay's goes nowhere."""

    model: Callable[[ModelCall], Awaitable[Activity]]
    # For a tool call or a step.
    tool: Callable[[Activity], Awaitable[Activity]]
