"""What crosses between the services as JSON. Much of it is stored too, so a new field needs a default."""

from typing import Any, Literal

from msgspec import Struct

from agentengine._internal.json_changes import Change


class ToolSpec(Struct, omit_defaults=True):
    """A tool as the model is offered it, and what the engine does with a call to it."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool
    # A hosted tool is one that the provider runs, and a workflow tool's body runs in the runtime.
    kind: Literal["tool", "agent", "handoff", "hosted", "workflow"]
    # An App's function, the tool's name on its MCP server, where a tool was found, or the agent that
    # takes the call.
    target: str
    mcp_server: str = ""
    needs_approval: bool = False
    # False for an MCP tool that is not annotated read-only or idempotent, and for a hosted tool with effects.
    rerunnable: bool = True
    redact_fields: list[str] = []
    # The tool's other fields that a model is told of, where they are set.
    options: dict[str, Any] = {}
    # The tool's type in the Responses API. For any but a function, the pod offers its own copy if it has one.
    type: str = "function"


# These hosted tools only find or call other tools, so their calls do not count as tool calls.
HOSTED_HELPERS = ("tool_search", "programmatic_tool_calling")


def is_location(target: str) -> bool:
    """Whether a function tool's target says where it was found, and is not the name of an `@app.tool`."""
    return ":" in target or "." in target


class OutputSchema(Struct):
    name: str
    schema: dict[str, Any]
    strict: bool


class ModelSpec(Struct, omit_defaults=True):
    """A model request, but for its input."""

    agent: str
    # The model from `app.llm`. When empty, the model is `model_at`, or else the one called `model`.
    llm_id: str
    instructions: str | None
    # Function tools and agent tools in the agent's order, then handoffs.
    tools: list[ToolSpec]
    # The `ModelSettings` fields that are set. The pod lays them over those of `app.llm`.
    settings: dict[str, Any]
    output_schema: OutputSchema | None = None
    # Whether the agent was given `model_settings`, which turns off the SDK's defaults for its model.
    explicit_settings: bool = False
    # None stands for the SDK's default model.
    model: str | None = None
    # Where the pod finds the `Model`, or the `ModelProvider` that is asked for `model`.
    model_at: str = ""
    provider_at: str = ""
    # Where it finds the client for `model`, and that model's API, if the app made the model as it ran.
    client_at: str = ""
    api: str = ""
    # Where it finds the `ModelSettings` whose `POD_SETTINGS` apply, each over the one before.
    settings_at: list[str] = []
    # The settings that are the SDK's defaults, which some models leave out.
    implicit_settings: list[str] = []
    # Whether the defaults are instead those of the model that `provider_at` gives, which only the pod asks.
    provider_defaults: bool = False
    prompt: dict[str, Any] | None = None
    # The parts that callbacks decide, which may differ on a replay: `instructions` and `tools`.
    dynamic: list[str] = []
    # Whether the settings say how often the Runner is to try again.
    runner_retries: bool = False

    def __post_init__(self) -> None:
        # The first release stored the effort under a name of its own.
        if effort := self.settings.pop("reasoning_effort", None):
            self.settings["reasoning"] = {"effort": effort}


# These can hold a secret or an address, so the pod takes them from its own copy of the app.
POD_SETTINGS = ("extra_headers", "extra_query", "extra_args", "extra_body")


class CallSite(Struct, omit_defaults=True):
    """What a tool's `ToolContext` holds, beside the call and the run context."""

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


class Raised(Struct, omit_defaults=True):
    """An activity's error that is raised in the app's code."""

    # The exception's class. The runtime only looks it up in a table of its own.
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


class Result(Struct, omit_defaults=True):
    """What an activity gives the runtime, beside its output."""

    # A tool's return value, as JSON text. Empty if it is the output itself, or has no JSON form.
    value: str = ""
    # Whether the value is a list of the SDK's text, image and file parts, which the model gets as they are.
    is_parts: bool = False
    # What a tool did to the run context.
    changes: list[Change] = []
    # What an operator should know, such as a change to the context that could not be kept.
    notes: list[str] = []
    raised: Raised | None = None
    # By file id, a data URL of each file that a model call's hosted tools made.
    files: dict[str, str] = {}
    # The pod's name for the session that an MCP call used, if the server may keep state in it.
    mcp_session: str = ""
    # JSON: what an MCP server's `custom_data_extractor` gave.
    custom_data: str = ""
    # An approval's: the JSON that replaces its call's arguments, and the sentence that tells the model so.
    edited_args: str = ""
    notice: str = ""
    # Those of the pod's secrets that a tool's output quotes. The engine keeps them out of spans.
    secrets: list[str] = []


class WaitSpec(Struct, omit_defaults=True):
    """A timer, a wait for a signal or a question, as the code asks for it."""

    # When it ends: after so many seconds, or at a time in microseconds since 1970.
    seconds: float | None = None
    until: int | None = None
    prompt: str | None = None
    # The JSON Schema of the answer or the signal's data.
    schema: dict[str, Any] | None = None


class RememberedCall(Struct):
    call_id: str
    name: str
    arguments: str
    output: str
    changes: list[Change]


class FailedTurn(Struct):
    """A turn that failed or was cancelled after a tool had run, as the next turn is told of it."""

    message: str
    context: dict[str, Any]
    calls: list[RememberedCall]
    # The parts of the message, if it came as parts.
    content: list[dict[str, Any]] = []


class Summary(Struct, omit_defaults=True):
    """What a model is given in place of a session's first turns."""

    text: str = ""
    # How many turns it stands for.
    turns: int = 0
    # The tokens that the provider counted in the session's last model call.
    tokens: int = 0
    # The items that a workflow's `durable.session()` has removed: for each stretch, the number of its first
    # item in the whole conversation, and of the one after its last.
    removed: list[tuple[int, int]] = []
    # A turn's number, and how many items come before that turn. Items are numbered from it, so that the
    # earlier turns need not be read.
    counted: tuple[int, int] = (0, 0)


class McpTool(Struct, omit_defaults=True):
    """A tool of a server in agent.yaml."""

    # `<server>__<tool>`, made valid for model providers.
    name: str
    server: str
    name_on_server: str
    description: str
    parameters: dict[str, Any]
    rerunnable: bool
    # Why its server could not be listed, if it only stands in for that server's tools.
    outage: str = ""


# A step whose name starts with this lists the tools of a server in `Agent.mcp_servers`.
MCP_LISTING = "mcp:"


class McpListing(Struct, omit_defaults=True):
    """That step's argument and its result."""

    digest: str = ""
    # Left out if they are those that the digest in the argument stands for.
    tools: list[dict[str, Any]] | None = None
    # The pod's identity for the server that listed them.
    server: str = ""
