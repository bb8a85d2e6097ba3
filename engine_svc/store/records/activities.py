"""The records of an execution's journal and of its stream of events."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from agentengine._internal.executions import TOOL_CALLS, ActivityKind
from agentengine._internal.specs import MCP_LISTING, ResultDetails
from engine_svc.store import large_values
from engine_svc.store.database import Statement
from engine_svc.store.mapping import Record, not_removed
from engine_svc.store.records.helpers import digest
from engine_svc.store.statuses import ActivityStatus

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
    # The event's activity has been deleted from the journal. The row remains so that later events keep their
    # numbers.
    "forgotten",
]
# The path prefix of the rows that record the app's own spans.
SPAN_PREFIX = "span:"


class PolicyMatch(Struct, omit_defaults=True):
    """Records that a policy matched a call, and its action. It never holds the text that matched."""

    name: str
    action: str
    stage: str = ""


class EarlierTry(Struct):
    """A try of a tool call or a step that gave no result. A model call's tries are activities instead."""

    error: str
    started_at: int | None
    ended_at: int


class Detail(Struct, omit_defaults=True):
    """The fields that only some kinds of activity have. They are stored as JSON in `Activity.detail`."""

    matches: list[PolicyMatch] = []
    notes: list[str] = []
    # These are set once the runtime has scheduled the activity: the sequence of the last outcome that the
    # code had been given, the digest of the run context, and the runtime's fingerprint of its step or run.
    after: int | None = None
    context: str = ""
    fingerprint: str = ""
    # Whether it belongs to a guardrail's or a callback's own run, and so is in no stream.
    hidden: bool = False
    # Whether a guardrail has yet to pass it, so that no caller may see its outcome.
    guarded: bool = False
    # Whether it is under workflow code. A wait is then open while the turn runs, and a step counts as a tool
    # call.
    in_workflow: bool = False

    # These fields are for a model call. `spec` is the digest of its `ModelSpec`. Its input is the last
    # `history_turns` committed turns, `kept_items` items of the previous call's input, and `Activity.input`.
    spec: str = ""
    history_turns: int = 0
    kept_items: int = 0
    # Whether callers get its text only once output guardrails have passed it.
    withheld: bool = False
    # The `ModelOutput` that a policy held for review. Only a reviewer is shown it.
    held: bytes = b""
    # The paths of the calls in its response.
    calls: list[str] = []
    # The id of the try whose text was recorded, so that a reader knows whether the deltas that it has are
    # still valid.
    stream: str = ""
    # Input, cached, output and reasoning tokens.
    usage: tuple[int, int, int, int] | None = None
    cache_write_tokens: int = 0
    # The cost in nanodollars, if the model has a price.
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
    # The kinds of the display items that it has beside its text, and whether it has a reasoning summary.
    shown: list[str] = []
    has_reasoning: bool = False
    # The text that callers had been given when it failed or was cancelled.
    draft: str = ""

    # These fields are for a model call's failed try: whether it hit a rate limit, and the delay that follows.
    rate_limited: bool = False
    wait_seconds: float = 0
    # When that try began. Its `started_at` is set only if it may have had an effect.
    sent_at: int | None = None

    # These fields are for a call that a model made. They describe the tool as it was offered to the model.
    target: str = ""
    mcp_server: str = ""
    needs_approval: bool = False
    repeatable: bool = True
    # Whether the provider runs the tool, instead of a pod.
    hosted: bool = False
    redact_fields: list[str] = []
    # The digest of its run's context, if that is not the turn's, and the JSON of its `CallSite`.
    own_context: str = ""
    site: str = ""
    # The model's own arguments, if an approver has replaced them. The activity's input is what runs.
    original_input: str = ""
    earlier_tries: list[EarlierTry] = []
    # The name of the token whose holder resolved its unknown outcome by hand.
    resolved_by: str = ""

    # These fields are for a wait.
    answered_by: str = ""
    on_behalf_of: str = ""
    # The answer's note. It is not in the activity's output, because that goes to the runtime and to exports.
    note: str | None = None
    # When a timer fires or a wait times out, by the execution's clock.
    until: int | None = None
    # The number of the signal that a wait has taken.
    signal: int = 0


class Activity(Record):
    """One entry of an execution's journal: something that the code awaits, and then its outcome."""

    table = "activities"
    visible_if = not_removed("executions", "execution_id")
    large_columns = ("input", "output", "result")
    execution_id: str
    path: str
    # The order in which the execution's activities appeared.
    position: int
    # The path of the run or agent tool that it is in. It is empty for the main run.
    scope: str
    kind: ActivityKind
    name: str
    agent: str
    call_id: str = ""
    status: str = ActivityStatus.PENDING
    tries: int = 1
    # For a call that a pod runs: who has claimed it, a counter that the claim and each renewal raise, and
    # whether the call may run again if the claim expires.
    claimant: str = ""
    renewals: int = 0
    rerunnable: int = 0
    started_at: int | None = None
    ended_at: int | None = None
    # The code is set when the outcome fails the turn.
    error_code: str = ""
    error: str = ""
    detail: bytes = b"{}"
    input: bytes = b""
    output: bytes = b""
    # Its position in the order of completion, from 1. It gets one when an attempt is first given its outcome.
    # Release 0.1.0 recorded none, so its activities get theirs when an attempt first asks for them.
    sequence: int = 0
    # JSON: a `ResultDetails`.
    result: bytes | None = None
    # When it got its sequence, by the execution's clock.
    delivered_at: int = 0

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)

    @property
    def blob_scope(self) -> large_values.BlobScope:
        return large_values.of_execution(self.execution_id)

    def pack(self, write: Statement) -> Statement:
        if self.kind in ("model", "value"):
            return super().pack(write)
        return pack_call(write, self.execution_id)

    @property
    def details(self) -> Detail:
        """The decoded `detail`. Each access decodes it again, so changes to the result are not stored."""
        return msgspec.json.decode(self.detail, type=Detail)

    @property
    def results(self) -> ResultDetails:
        """The decoded `result`."""
        return msgspec.json.decode(self.result, type=ResultDetails) if self.result else ResultDetails()

    @property
    def is_app_span(self) -> bool:
        """Whether the row only records one of the app's own spans. A replay does not need such a row."""
        return self.kind == "value" and self.path.startswith(SPAN_PREFIX)

    @property
    def parent_path(self) -> str:
        """The path of an approval's call, or of the model call that a review, a try or a tool is under."""
        return self.path.rpartition("/")[0]

    @property
    def idempotency_key(self) -> str:
        """The key that the tool is given. It is the same for every try of the call."""
        return digest(self.execution_id.encode(), self.path.encode())

    @property
    def is_unfinished_model_call(self) -> bool:
        """Whether this is a running model call. Such a row is only for display, and no replay uses it."""
        return self.kind == "model" and self.status == ActivityStatus.RUNNING

    @property
    def is_tool_call(self) -> bool:
        """Whether the policies on tools apply to this activity."""
        if self.kind == "step":
            return self.details.in_workflow and not self.name.startswith(MCP_LISTING)
        return self.kind in TOOL_CALLS

    def last_sent_at(self, failed_tries: Iterable["Activity"]) -> int:
        """Return when a model call's last try was or will be sent: after the delay of the try before it."""
        retry_times = ((each.ended_at or 0) + int(each.details.wait_seconds * 1e6) for each in failed_tries)
        return max([self.started_at or 0, *retry_times])

    def detail_with(self, **values: object) -> bytes:
        """Return the JSON of `detail` with these fields replaced."""
        return msgspec.json.encode(msgspec.structs.replace(self.details, **values))


def pack_call(write: Statement, execution_id: str) -> Statement:
    """Like `Activity.pack`, for a call.

    Its input and output are packed as texts, because a model's items contain them as JSON strings.
    """
    return large_values.pack(write, large_values.of_execution(execution_id), ["result"], ["input", "output"])


class Event(Record):
    """One entry of an execution's event stream. Its content is rebuilt from its activity."""

    table = "events"
    visible_if = not_removed("executions", "execution_id")
    execution_id: str
    number: int
    kind: EventKind
    # The path of the activity. For an `item`, a `@` and the item's number follow.
    path: str

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)
