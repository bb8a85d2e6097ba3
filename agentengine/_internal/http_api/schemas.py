"""The types of the JSON that the HTTP API returns.

Its OpenAPI description is generated from them, so their names and docstrings are public.
"""

from typing import Annotated, Any, NotRequired, TypedDict, get_args

from msgspec import Meta

from agentengine._internal.executions import ExecutionStatus

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
StatusName = Annotated[str, Meta(description=f"One of {', '.join(get_args(ExecutionStatus))}.")]
JsonSchema = Annotated[dict[str, Any], Meta(description="A JSON Schema.")]


class Warned(TypedDict):
    warnings: NotRequired[Annotated[list[str], Meta(description="The ignored parts of the request.")]]


class Success(Warned):
    success: bool


class TurnedAway(Success):
    """A request that was rejected."""

    error: str
    code: str
    blocking_execution_id: NotRequired[str]
    execution_id: NotRequired[str]


class Page(Success):
    count: int
    next_page_token: Annotated[str, Meta(description="Empty on the last page.")]


class Usage(TypedDict):
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    total_tokens: int
    cache_write_tokens: int
    cost_usd: NotRequired[Annotated[float, Meta(description="Absent if any model call has no price.")]]


class ToolCall(TypedDict):
    name: str
    args: Any
    call_id: str


class CompletedToolCall(ToolCall):
    status: str
    result: str
    truncated: NotRequired[bool]


class ReviewGuardrail(TypedDict):
    id: str
    name: str
    category: str


class Review(TypedDict):
    review_id: str
    reason: str
    allowed_decisions: list[str]
    guardrails: list[ReviewGuardrail]


class Question(TypedDict):
    prompt: str
    response_schema: Annotated[dict[str, Any], Meta(description="The JSON Schema of the answer's value.")]
    until: NotRequired[Time]


class Wait(TypedDict, total=False):
    """What an interrupt asks.

    An approval has `tool_call` and `response_schema`, a review has `guardrail_review`, and a question has
    `question`.
    """

    tool_call: ToolCall
    response_schema: JsonSchema
    guardrail_review: Review
    question: Question


class WaitingFor(TypedDict):
    kind: Annotated[str, Meta(description="timer or signal.")]
    name: NotRequired[str]
    until: NotRequired[Time]


class Item(TypedDict):
    """Content of a message or an answer, other than its text."""

    kind: Annotated[str, Meta(description="hosted_call, citation, image or file. Ignore any other.")]
    item: Annotated[
        dict[str, Any],
        Meta(description="The item, the annotation or the part, as in OpenAI's Responses API."),
    ]


class HeldResponse(TypedDict):
    text: str
    tool_calls: list[ToolCall]
    items: NotRequired[list[Item]]
    reasoning: NotRequired[str]


class CallState(TypedDict):
    status: Annotated[str, Meta(description="Its activity's status, or waiting during its approval.")]
    answered_by: NotRequired[str]
    on_behalf_of: NotRequired[str]
    edited_args: NotRequired[dict[str, Any]]


class MessageToolCall(TypedDict):
    id: str
    name: str
    args: Any
    state: NotRequired[CallState]


class TurnState(TypedDict):
    status: StatusName
    has_execution: Annotated[bool, Meta(description="False if it was imported, or its record is removed.")]
    error: NotRequired[str]
    error_code: NotRequired[str]
    queued: NotRequired[bool]


class Message(TypedDict):
    id: str
    role: Annotated[str, Meta(description="user, assistant or tool.")]
    content: str
    execution_id: str
    timestamp: Time | None
    tool_calls: NotRequired[list[MessageToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]
    items: NotRequired[list[Item]]
    reasoning: NotRequired[str]
    turn: NotRequired[Annotated[TurnState, Meta(description="With all_turns, on a turn's first message.")]]


class InterruptOutcome(TypedDict):
    """The current status of an interrupt's turn, and for an approval that of its call."""

    status: StatusName
    error_code: NotRequired[str]
    call_status: NotRequired[str]


class Interrupt(TypedDict):
    """Something that a person has to answer. Inside an execution it has only `id` and `value`."""

    id: str
    value: Wait
    held_response: NotRequired[HeldResponse]
    answer: NotRequired[dict[str, Any]]
    answered_by: NotRequired[str]
    answered_at: NotRequired[Time | None]
    execution_id: NotRequired[str]
    session_id: NotRequired[str]
    app: NotRequired[str]
    user_id: NotRequired[str]
    agent: NotRequired[str]
    kind: NotRequired[Annotated[str, Meta(description="approval, review or question.")]]
    asked_at: NotRequired[Time | None]
    deadline: NotRequired[Time]
    args_schema: NotRequired[Annotated[dict[str, Any], Meta(description="What edited arguments must fit.")]]
    messages: NotRequired[list[Message]]
    decision: NotRequired[Annotated[str, Meta(description="approved, rejected or answered.")]]
    outcome: NotRequired[InterruptOutcome]


class InterruptPage(Page):
    interrupts: list[Interrupt]
    total: Annotated[int, Meta(description="How many open ones match, on all pages.")]


class InterruptResponse(Success):
    interrupt: Interrupt


class SuspendContext(TypedDict, total=False):
    suspend_reason: str
    interrupts: list[Interrupt]
    suspend_payload: Wait
    resume_schema: JsonSchema


class Execution(Success, SuspendContext):
    """The record of one turn. `success` is false when it failed or was cancelled."""

    status: StatusName
    execution_id: str
    session_id: str
    response: str
    result: Annotated[str, Meta(description="The same text as response.")]
    usage: Usage
    app_version: str
    app: str
    user_id: str
    attempts: int
    message_preview: Annotated[str, Meta(description="The first 500 characters of the user's message.")]
    created_at: Time | None
    updated_at: Time | None
    error: NotRequired[str]
    error_code: NotRequired[str]
    completed_tool_calls: NotRequired[list[CompletedToolCall]]
    suspend_context: NotRequired[SuspendContext]
    output: NotRequired[Annotated[Any, Meta(description="The answer, for a workflow or an output_type.")]]
    waiting_for: NotRequired[list[WaitingFor]]
    items: NotRequired[list[Item]]
    queued: NotRequired[Annotated[bool, Meta(description="It is pending behind another turn.")]]
    failed_calls: NotRequired[int]


class ExecutionResponse(Success):
    execution: Execution


class ExecutionPage(Page):
    executions: list[Execution]


class Cancellation(Warned):
    execution_id: str
    cancelled: Annotated[bool, Meta(description="False when the turn had already completed or failed.")]
    status: StatusName


class EventMetadata(TypedDict, total=False):
    """Which fields it has depends on the event's chunk_type."""

    source: str
    tool_call_id: str
    drop: int
    tool_name: str
    args: Any
    status: str
    subagent_name: str
    from_agent: str
    to_agent: str
    name: Annotated[str, Meta(description="Of a progress event: the name that the app gave durable.emit.")]
    data: Annotated[Any, Meta(description="Of a progress event: any JSON value.")]
    suspend_context: SuspendContext
    error_code: str
    reason: str
    message: Annotated[str, Meta(description="Of a status event: its reason, in a sentence.")]
    wait_seconds: float
    kind: Annotated[str, Meta(description="Of an item event: hosted_call, citation, image or file.")]
    item: dict[str, Any]
    items: Annotated[list[Item], Meta(description="Of a done event: the answer's items.")]
    output: Annotated[Any, Meta(description="A tool_result's text, or on done the execution's output.")]
    message_id: Annotated[str, Meta(description="The same for all the text of one model response.")]
    warnings: list[str]
    waiting_for: list[WaitingFor]


class Event(TypedDict):
    """One event of a turn's stream.

    Its chunk_type is text, reset, tool_call, tool_result, subagent_start, subagent_end, handoff, progress,
    reasoning, status, item, done or error. Ignore any other.
    """

    chunk_type: str
    content: str
    metadata: EventMetadata
    execution_id: str


class PolicyMatch(TypedDict):
    name: str
    action: str
    stage: str


class Try(TypedDict):
    """An earlier try of a call, which gave no result."""

    error: str
    started_at: Time | None
    ended_at: Time | None
    usage: Usage | None


class Activity(TypedDict):
    """One model call, tool call, step or wait."""

    path: str
    scope: str
    kind: str
    name: str
    agent: str
    status: str
    tries: int
    input: Any
    output: Any
    usage: Usage | None
    started_at: Time | None
    ended_at: Time | None
    policy_matches: list[PolicyMatch]
    notes: Annotated[list[str], Meta(description="What an operator should know about it.")]
    call_id: NotRequired[str]
    error: NotRequired[str]
    answered_by: NotRequired[str]
    instructions: NotRequired[str]
    context: NotRequired[Annotated[Any, Meta(description="The run context when it was scheduled.")]]
    earlier_tries: NotRequired[list[Try]]
    last_try_at: NotRequired[Annotated[Time, Meta(description="When a model call was last sent again.")]]
    idempotency_key: NotRequired[str]
    original_input: NotRequired[Annotated[Any, Meta(description="The arguments that an approver replaced.")]]
    resolved_by: NotRequired[str]


class ActivityPage(Page):
    activities: list[Activity]


class App(TypedDict):
    name: str
    ready: bool
    is_workflow: NotRequired[bool]
    input_schema: NotRequired[JsonSchema]
    problem: NotRequired[str]


class Apps(Success):
    apps: list[App]
    caller: str
    permissions: list[str]
    problem: NotRequired[str]


class Session(TypedDict):
    session_id: str
    user_id: str
    app: str
    turns: int
    created_at: Time | None
    open_execution_id: str | None
    message_preview: str


class Branch(Success, Session):
    pass


class WholeSession(Session):
    agent: Annotated[str, Meta(description="The agent that answered last.")]
    context: Annotated[Any, Meta(description="The run context as the last completed turn left it.")]
    last_execution_id: str | None
    queued_execution_ids: list[str]


class SessionResponse(Success):
    session: WholeSession


class SessionPage(Page):
    sessions: list[Session]


class MessagePage(Page):
    messages: list[Message]


class DeletedUser(Success):
    deleted_sessions: int
    deleted_memories: int


class Memory(TypedDict):
    id: str
    kind: str
    user_id: str
    visibility: str
    content: str
    details: Any
    metadata: Any
    embedding_model: str | None
    created_at: Time | None
    updated_at: Time | None


class MemoryPage(Page):
    memories: list[Memory]
