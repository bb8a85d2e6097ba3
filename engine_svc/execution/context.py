"""The objects that an execution's attempts and calls share. All of them outlive an attempt."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.input_deltas import EncodedItems
from agentengine._internal.wire.runtime_pb2 import ModelRequest
from engine_svc.execution.in_flight import InFlight
from engine_svc.execution.journal import Journal
from engine_svc.policies.enforcer import Enforcer
from engine_svc.store.records import Activity
from engine_svc.telemetry.turn_trace import TurnTrace

# A function that takes an activity to its outcome, or as far as it can go before a wait.
Advance = Callable[[], Awaitable[Activity]]
# What a runtime's `Schedule` is turned into: the activity as it stands, and the function that advances it.
Scheduled = tuple[Activity, Advance]


@dataclass
class ReceivedCounter:
    """Counts the signals and answers that an execution has received, as far as its owner knows."""

    count: int = 0
    on_increase: Callable[[], None] = lambda: None

    def update(self, count: int) -> None:
        if count > self.count:
            self.count = count
            self.on_increase()


@dataclass(frozen=True)
class ExecutionContext:
    """The state and settings that all the code working on one execution shares."""

    journal: Journal
    in_flight: InFlight
    settings: EngineSettings
    policies: Enforcer | None
    # The JSON of the `FailedTurn`s that came just before this turn. It is empty if there are none.
    failed_turns: bytes = b""
    received_counter: ReceivedCounter = field(default_factory=ReceivedCounter)
    # This is None unless the turn's spans are exported.
    trace: TurnTrace | None = None


@dataclass(frozen=True)
class ModelCall:
    """A model call that the runtime has scheduled, with what is needed to send it."""

    activity: Activity
    request: ModelRequest
    # The input items that follow the committed turns.
    scope_items: EncodedItems
    # Whether a failure ends the turn, instead of being raised in the app's code.
    errors_are_fatal: bool


@dataclass(frozen=True)
class Dispatcher:
    """The functions that take a call to its recorded outcome.

    An executor's functions send the call to a tool pod. A replayer's run nothing.
    """

    model: Callable[[ModelCall], Awaitable[Activity]]
    # This runs a tool call or a step.
    tool: Callable[[Activity], Awaitable[Activity]]
