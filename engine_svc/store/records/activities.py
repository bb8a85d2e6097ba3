"""The records of an execution's journal and of its stream of events."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from agentengine._internal.executions import TOOL_CALLS, ActivityKind
from agentengine._internal.specs import MCP_LISTING, Result
from engine_svc.store import large_values
from engine_svc.store.database import Statement
from engine_svc.store.mapping import Record, not_removed
from engine_svc.store.records.helpers import digest
from engine_svc.store.statuses import Status

EventKind = Literal[
    "text",
    "tool_call",
    "tool_result",
    "subagent_start",
    "subagent_end",
    "handoff",
    "progress",
    "reasoning",
    "status",
    "item",
    # The whole text of a model call, which was withheld until its output guardrails had passed it.
    "passed",
    # It told of an activity that has been taken out of the journal. It only keeps the others' numbers.
    "forgotten",
]
# How the path of a row begins that notes a span of the app's.
SPAN_PREFIX = "span:"


class PolicyMatch(Struct, omit_defaults=True):
    """What a policy did to a call. It never holds the text that matched."""

    name: str
    action: str
    stage: str = ""


class EarlierTry(Struct):
    """A try of a tool call or a step that gave no result. A model call has an activity for each."""

    error: str
    started_at: int | None
    ended_at: int


class Detail(Struct, omit_defaults=True):
    """What only some kinds of activity have."""

    matches: list[PolicyMatch] = []
    notes: list[str] = []
    # Set once the runtime has scheduled it: the sequence of the last outcome that the code had been given,
    # the digest of the run context, and the runtime's fingerprint of its step or run.
    after: int | None = None
    context: str = ""
    fingerprint: str = ""
    # It belongs to a guardrail's or a callback's own run, so it is in no stream.
    hidden: bool = False
    # A guardrail has yet to pass it, so no caller may see its outcome.
    guarded: bool = False
    # It is under workflow code. A wait is then open while the turn runs, and a step counts as a tool call.
    in_workflow: bool = False
    # A model call.
    spec: str = ""
    history_turns: int = 0
    kept_items: int = 0
    withheld: bool = False
    # The `ModelOutput` that a policy held for review. Only a reviewer is shown it.
    held: bytes = b""
    # The paths of the calls in its response.
    calls: list[str] = []
    # Names the try whose text was recorded, so that a reader knows whether what it has still stands.
    stream: str = ""
    # Input, cached, output and reasoning tokens.
    usage: tuple[int, int, int, int] | None = None
    cache_write_tokens: int = 0
    # In nanodollars, if it has a price.
    cost: int | None = None
    # Who serves the model, such as `openai` or `aws`, and the model that answered. Empty if unknown.
    provider: str = ""
    response_model: str = ""
    # The provider's id for the response.
    response_id: str = ""
    # JSON: the usage as the provider gave it, if the settings ask for that.
    raw_usage: str = ""
    # The lengths of its text's deltas, if the code reads it as a stream.
    deltas: list[int] = []
    # The kind of each thing that it has for callers beside its text, and whether it has a reasoning summary.
    shown: list[str] = []
    has_reasoning: bool = False
    # The text that callers had been given when it failed or was cancelled.
    draft: str = ""
    # A model call's failed try: whether the provider limits the rate, and the wait before the next.
    rate_limited: bool = False
    wait_seconds: float = 0
    # When that try began. Its `started_at` is set only if it may have had an effect.
    sent_at: int | None = None
    # A call that a model made, with the facts of the tool that it was offered.
    target: str = ""
    mcp_server: str = ""
    needs_approval: bool = False
    repeatable: bool = True
    # The provider runs it, and no pod does.
    hosted: bool = False
    redact_fields: list[str] = []
    # The digest of its run's context, if that is not the turn's, and the JSON of its `CallSite`.
    own_context: str = ""
    site: str = ""
    # The model's own arguments, if an approver has replaced them. The activity's input is what runs.
    original_input: str = ""
    earlier_tries: list[EarlierTry] = []
    # The token that settled its unknown outcome by hand.
    resolved_by: str = ""
    # A wait.
    answered_by: str = ""
    on_behalf_of: str = ""
    # The answer's note. It is not in the activity's output, because that goes to the runtime and to exports.
    note: str | None = None
    # When a timer fires or a wait times out, by the execution's clock.
    until: int | None = None
    # The number of the signal that a wait has taken.
    signal: int = 0


class Activity(Record):
    table = "activities"
    visible_if = not_removed("executions", "execution_id")
    large_columns = ("input", "output", "result")
    execution_id: str
    path: str
    # The order in which the execution's activities appeared.
    position: int
    scope: str
    kind: ActivityKind
    name: str
    agent: str
    call_id: str = ""
    status: str = Status.PENDING
    tries: int = 1
    claimant: str = ""
    renewals: int = 0
    rerunnable: int = 0
    started_at: int | None = None
    ended_at: int | None = None
    # Set when the outcome fails the turn.
    error_code: str = ""
    error: str = ""
    detail: bytes = b"{}"
    input: bytes = b""
    output: bytes = b""
    # Its place in the order of completion, from 1. It gets one when an attempt is first given its outcome.
    sequence: int = 0
    # JSON: a `Result`.
    result: bytes | None = None
    # When it got its sequence, by the execution's clock.
    delivered_at: int = 0

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)

    @property
    def text_owner(self) -> large_values.Owner:
        return large_values.of_execution(self.execution_id)

    def pack(self, write: Statement) -> Statement:
        if self.kind in ("model", "value"):
            return super().pack(write)
        return pack_call(write, self.execution_id)

    @property
    def details(self) -> Detail:
        return msgspec.json.decode(self.detail, type=Detail)

    @property
    def results(self) -> Result:
        return msgspec.json.decode(self.result, type=Result) if self.result else Result()

    @property
    def is_app_span(self) -> bool:
        """Whether it only notes a span of the app's, and so is no part of what a replay needs."""
        return self.kind == "value" and self.path.startswith(SPAN_PREFIX)

    @property
    def parent_path(self) -> str:
        """The path of an approval's call, or of the model call that a review, a try or a tool is under."""
        return self.path.rpartition("/")[0]

    @property
    def idempotency_key(self) -> str:
        """The same for every try of a call."""
        return digest(self.execution_id.encode(), self.path.encode())

    @property
    def is_unfinished_model_call(self) -> bool:
        """Such a row is for people to see. It is no part of the journal, and no replay uses it."""
        return self.kind == "model" and self.status == Status.RUNNING

    @property
    def is_tool_call(self) -> bool:
        """Whether the policies on tools apply to it."""
        if self.kind == "step":
            return self.details.in_workflow and not self.name.startswith(MCP_LISTING)
        return self.kind in TOOL_CALLS

    def last_sent_at(self, failed_tries: Iterable["Activity"]) -> int:
        """When a model call's last try was sent, or will be: once the wait after the try before is over."""
        waits = ((each.ended_at or 0) + int(each.details.wait_seconds * 1e6) for each in failed_tries)
        return max([self.started_at or 0, *waits])

    def detail_with(self, **values: object) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self.details, **values))


def pack_call(write: Statement, execution_id: str) -> Statement:
    """Like `Activity.pack`, for a call. A model's items carry its arguments and its output as strings."""
    return large_values.pack(write, large_values.of_execution(execution_id), ["result"], ["input", "output"])


class Event(Record):
    """A place in an execution's stream. What it says is rebuilt from the activity."""

    table = "events"
    visible_if = not_removed("executions", "execution_id")
    execution_id: str
    number: int
    kind: EventKind
    # The activity's. For an `item`, a `@` and the item's number follow.
    path: str

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)
