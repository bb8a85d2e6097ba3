"""The structures that the services exchange as JSON. Many are stored, so a new field needs a default."""

from typing import Any, Literal

from msgspec import Struct

from agentengine._internal.json_changes import Change


class ToolSpec(Struct, omit_defaults=True):
    """A tool's definition for the model, and how the engine handles a call to it."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool
    # A hosted tool is one that the provider runs, and a workflow tool's body runs in the runtime.
    kind: Literal["tool", "agent", "handoff", "hosted", "workflow"]
    # What the call goes to: the name of an App's function, the tool's name on its MCP server, the location at
    # which a tool was found, or the agent that takes the call.
    target: str
    mcp_server: str = ""
    needs_approval: bool = False
    # Whether a call may run again after its outcome is lost. It is False for an MCP tool that is not
    # annotated read-only or idempotent, and for a hosted tool with effects.
    rerunnable: bool = True
    redact_fields: list[str] = []
    # The tool's other fields that are sent to the model, if they are set.
    options: dict[str, Any] = {}
    # The tool's type in the Responses API. For any type but a function, the pod offers the model its own copy
    # of the tool, if it has one.
    type: str = "function"


# These hosted tools only find or call other tools, so their calls do not count as tool calls.
HOSTED_HELPERS = ("tool_search", "programmatic_tool_calling")


def is_location(target: str) -> bool:
    """Return whether a function tool's target is a location in the app, and not an `@app.tool`'s name."""
    return ":" in target or "." in target


class OutputSchema(Struct):
    """The JSON Schema that a model's answer must fit, from the agent's `output_type`."""

    name: str
    schema: dict[str, Any]
    strict: bool


class ModelSpec(Struct, omit_defaults=True):
    """Everything in a model request except its input."""

    agent: str
    # The id of the model from `app.llm`. If it is empty, the model is `model_at`, or else the one named
    # `model`.
    llm_id: str
    instructions: str | None
    # Function tools and agent tools in the agent's order, then handoffs.
    tools: list[ToolSpec]
    # The `ModelSettings` fields that are set. In the pod, they override those of `app.llm`.
    settings: dict[str, Any]
    output_schema: OutputSchema | None = None
    # Whether the agent was given `model_settings`, which turns off the SDK's defaults for its model.
    explicit_settings: bool = False
    # The model's name. None means the SDK's default model.
    model: str | None = None
    # Where the pod finds the `Model`, or the `ModelProvider` that is asked for `model`.
    model_at: str = ""
    provider_at: str = ""
    # Where the pod finds the client for `model`, and that model's API, if the app made the model at run time.
    client_at: str = ""
    api: str = ""
    # Where the pod finds the `ModelSettings` whose `POD_SETTINGS` apply. Each overrides the one before it.
    settings_at: list[str] = []
    # The settings that are the SDK's defaults, which some models leave out.
    implicit_settings: list[str] = []
    # Whether the defaults come instead from the model that `provider_at` gives. Only the pod calls that
    # provider.
    provider_defaults: bool = False
    prompt: dict[str, Any] | None = None
    # The parts that callbacks decide, which may differ on a replay: `instructions` and `tools`.
    dynamic: list[str] = []
    # Whether the settings tell the Runner how many times to retry.
    runner_retries: bool = False

    def __post_init__(self) -> None:
        # The first release stored the reasoning effort under a key of its own.
        if effort := self.settings.pop("reasoning_effort", None):
            self.settings["reasoning"] = {"effort": effort}


# These settings can hold a secret or an address, so the pod takes them from its own copy of the app.
POD_SETTINGS = ("extra_headers", "extra_query", "extra_args", "extra_body")


class CallSite(Struct, omit_defaults=True):
    """The data for a tool's `ToolContext`, other than the call and the run context."""

    agent: str = ""
    # Where the pod finds the agent, if it can.
    agent_at: str = ""
    # The run's requests so far, then its input, cached, output and reasoning tokens.
    usage: tuple[int, int, int, int, int] = (0, 0, 0, 0, 0)
    cache_write_tokens: int = 0
    tool_input: Any = None
    namespace: str | None = None
    # The digest of an MCP tool's definition, if an approval holds only for that one.
    definition: str = ""


class RaisedError(Struct, omit_defaults=True):
    """An activity's error, which the runtime raises as an exception in the app's code."""

    # The name of the exception's class. The runtime only looks it up in its own table.
    type: str
    message: str = ""
    # A provider's HTTP status.
    status: int = 0
    # The `error_code` of the turn, if the code does not catch the error.
    code: str = ""
    # What the SDK's retry policies read: the provider's own code, its id for the request, and its advice.
    provider_code: str = ""
    request_id: str = ""
    retry_after: float | None = None
    should_retry: bool | None = None
    # Whether the provider finds the input too long for the model.
    too_long: bool = False


class ResultDetails(Struct, omit_defaults=True):
    """The details of an activity's outcome that the runtime gets in addition to the output."""

    # A tool's return value, as JSON text. It is empty if it equals the output, or has no JSON form.
    value: str = ""
    # Whether the value is a list of the SDK's text, image and file parts, which the model gets as they are.
    is_parts: bool = False
    # The changes that a tool made to the run context.
    changes: list[Change] = []
    # Notes for an operator, such as that a change to the context could not be stored.
    notes: list[str] = []
    raised: RaisedError | None = None
    # By file id, a data URL of each file that a model call's hosted tools made.
    files: dict[str, str] = {}
    # The pod's name for the session that an MCP call used, if the server may keep state in it.
    mcp_session: str = ""
    # The JSON that an MCP server's `custom_data_extractor` returned.
    custom_data: str = ""
    # For an approval: the JSON that replaces its call's arguments, and the sentence that tells the model so.
    edited_args: str = ""
    notice: str = ""
    # The pod's secrets that occur in a tool's output. The engine removes them from spans.
    secrets: list[str] = []


class WaitSpec(Struct, omit_defaults=True):
    """A timer, a wait for a signal or a question, as the code asks for it."""

    # When the wait ends: after this many seconds, or at a time in microseconds since 1970.
    seconds: float | None = None
    until: int | None = None
    prompt: str | None = None
    # The JSON Schema of the answer or the signal's data.
    schema: dict[str, Any] | None = None


class RememberedCall(Struct):
    """A tool call that ran in a failed turn."""

    call_id: str
    name: str
    arguments: str
    output: str
    changes: list[Change]


class FailedTurn(Struct):
    """A turn that failed or was cancelled after a tool had run. The next turn is told about it."""

    message: str
    context: dict[str, Any]
    calls: list[RememberedCall]
    # The parts of the message, if it came as parts.
    content: list[dict[str, Any]] = []


class Summary(Struct, omit_defaults=True):
    """The summary that a model is given in place of a session's first turns."""

    text: str = ""
    # How many turns the summary replaces.
    turns: int = 0
    # The tokens that the provider counted in the session's last model call.
    tokens: int = 0
    # The ranges of items that a workflow's `durable.session()` has removed. Each is (start, end), with the
    # end excluded, and counts items from the start of the whole conversation.
    removed: list[tuple[int, int]] = []
    # A turn's number, and how many items come before that turn. Item numbers are computed from this pair, so
    # that the earlier turns need not be read.
    counted: tuple[int, int] = (0, 0)


class McpTool(Struct, omit_defaults=True):
    """A tool of an MCP server that agent.yaml names."""

    # `<server>__<tool>`, made valid for model providers.
    name: str
    server: str
    name_on_server: str
    description: str
    parameters: dict[str, Any]
    rerunnable: bool
    # If this entry is only a placeholder for a server whose tools could not be listed: the reason.
    outage: str = ""


# A step whose name starts with this lists the tools of a server in `Agent.mcp_servers`.
MCP_LISTING = "mcp:"


class McpListing(Struct, omit_defaults=True):
    """The argument and the result of a step that lists an MCP server's tools."""

    digest: str = ""
    # The tools, or None if they match the digest in the step's argument.
    tools: list[dict[str, Any]] | None = None
    # The pod's identity for the server that listed them.
    server: str = ""
