"""The schema of agent.yaml, and the functions that load and check it."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)

from agentengine._internal.config.schedules import Schedules
from agentengine._internal.config.webhooks import Webhooks
from agentengine._internal.config.yaml_files import NestedValueError, WholeNumber, YamlFile
from agentengine._internal.errors import SetupError

MANIFEST_FILE = "agent.yaml"
# This variable replaces the file's entrypoint, and then the file may be missing. Commands use it to pass
# their entrypoint argument on.
ENTRYPOINT_VARIABLE = "AGENTENGINE_ENTRYPOINT"
_MODULE = r"[\w-]+(\.[\w-]+)*(?<!\.py)"
# A module with no attribute is accepted here, so that the loader's error can list the module's agents.
GIVEN_ENTRYPOINT = re.compile(rf"{_MODULE}(:\w+)?")
_ONE_LINE = r"\S([^\x00-\x1f]*\S)?"
# The files that are read from an app's folder without being named.
_APP_FILES = (MANIFEST_FILE, "policies.yaml", "tokens.yaml", ".env")
_MAX_UNKNOWN_KEYS_SHOWN = 20
# A variable in an MCP server's settings. Other clients also write `${env:NAME}` and `${NAME:-default}`.
MCP_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^}]*))?\}")
# Matches an unknown key of an MCP server that was probably meant to restrict its tools.
_RESTRICTS_TOOLS = re.compile(r"(?<!auto)ap+rov|^blo|exclud|disallow|deny|filter", re.IGNORECASE)
_APPROVAL_WORDS = {"always": True, "true": True, "yes": True, "never": False, "false": False, "no": False}


def _matching(pattern: str, expected: str) -> AfterValidator:
    """Return a validator that requires the text to match `pattern`, and describes it as `expected`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"should be {expected}.")
        return text

    return AfterValidator(check)


def _reject_oauth(auth_type: str) -> str:
    if auth_type == "oauth":
        raise ValueError("is oauth, and interactive sign-in is unsupported. Use client_credentials.")
    return auth_type


_REQUIRED_AUTH_KEYS = {
    "none": (),
    "bearer_env": ("token_env",),
    "client_credentials": ("client_id_env", "client_secret_env", "token_url"),
}

Entrypoint = Annotated[str, _matching(rf"{_MODULE}:\w+", "module:attribute, as in main:app")]
ClassName = Annotated[str, _matching(rf"{_MODULE}:\w+", "module:class, as in main:Customer")]
Framework = Annotated[str, _matching("openai-agents", "openai-agents: no other framework is supported")]
Label = Annotated[str, _matching(_ONE_LINE, "one line of text")]
Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_.-]*", "a variable's name, as in API_TOKEN")]
VariableGlob = Annotated[str, _matching(r"[\w.*?!\[\]-]+", "one variable's name or a glob, as in OPENAI_*")]
Url = Annotated[str, _matching(r"((?i:https?)://|\$\{)\S+", "a URL that begins with https:// or http://")]
Host = Annotated[
    str, _matching(r"\*|(\*\*\.|\*\.?)?[\w-]+(\.[\w-]+)*\.?", "a host name, as in *.example.com")
]
AuthType = Annotated[
    str,
    AfterValidator(_reject_oauth),
    _matching("|".join(_REQUIRED_AUTH_KEYS), "none, bearer_env or client_credentials"),
]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Section(BaseModel):
    """The base of each section. Unknown keys are retained, so that `_read_manifest` can report them."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class Durability(_Section):
    """The `durability` section: the limits of a turn, and how failures and long histories are handled."""

    max_turns: WholeNumber = Field(default=10, ge=1, lt=2**31)
    # This default applies only to an App, so read the setting with `continues_on_changed_agent`.
    on_changed_agent: Literal["fail", "continue"] = "fail"
    # None means `forget` for an App, and `remember` for a plain Agent.
    after_failure: Literal["remember", "forget"] | None = None
    wait_timeout_seconds: Seconds | None = None
    history_turns: WholeNumber | None = Field(default=None, ge=0, lt=2**31)
    reasoning: Literal["drop", "keep"] = "drop"
    # None means 0 for an App, and 120 for a plain Agent.
    model_retry_seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    summarize_after_tokens: WholeNumber | None = Field(default=None, ge=1, lt=2**31)

    def continues_on_changed_agent(self, is_app: bool) -> bool:
        """Return whether an open turn continues if its agent changes. By default, a plain Agent's does."""
        if is_app or "on_changed_agent" in self.model_fields_set:
            return self.on_changed_agent == "continue"
        return True

    def remembers_failed_turns(self, is_app: bool) -> bool:
        """Return whether the next turn is told of a failed one. By default, only a plain Agent's is."""
        return self.after_failure == "remember" if self.after_failure else not is_app


class ToolSettings(_Section):
    """The settings for the tools of one name. They can add a need for approval, but never remove one."""

    needs_approval: bool = False
    on_unknown_outcome: Literal["rerun", "fail"] | None = None
    timeout: Seconds | None = None
    redact_fields: list[str] = []


_NO_TOOL_SETTINGS = ToolSettings()


class McpAuth(_Section):
    """How the tool pod authenticates to a remote MCP server."""

    type: AuthType = "none"
    token_env: Variable | None = None
    client_id_env: Variable | None = None
    client_secret_env: Variable | None = None
    token_url: Url | None = None
    scope: str | None = None

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        if "type" not in self.model_fields_set and (self.token_env or self.client_id_env):
            raise ValueError("has no type. Add `type: bearer_env` or `type: client_credentials`.")
        if missing := [key for key in _REQUIRED_AUTH_KEYS[self.type] if getattr(self, key) is None]:
            raise ValueError(f"has type {self.type}, and lacks {' and '.join(missing)}. Add what it lacks.")
        return self


def _parse_approvals(value: object) -> bool | dict[str, bool]:
    """Parse `require_approval`, in any of the SDK's forms or as a list of names."""

    def flag(word: object) -> bool:
        if (known := _APPROVAL_WORDS.get(str(word).lower())) is None:
            raise ValueError("should be always, never, a list of tools, or `tool: always` lines.")
        return known

    def names(listed: object) -> list[str]:
        listed = listed.get("tool_names") if isinstance(listed, dict) else listed
        if not (isinstance(listed, list) and all(isinstance(name, str) for name in listed)):
            raise ValueError("should list tools by name, as in `always: {tool_names: [first, second]}`.")
        return listed

    if isinstance(value, list):
        return dict.fromkeys(names(value), True)
    if not isinstance(value, dict):
        return flag(value)
    if not (value.keys() <= {"always", "never"} and any(isinstance(v, dict | list) for v in value.values())):
        return {name: flag(word) for name, word in value.items()}
    always, never = (names(value.get(key, [])) for key in ("always", "never"))
    if both := set(always) & set(never):
        raise ValueError(f"has {min(both)} under both always and never. Remove one.")
    return dict.fromkeys(never, False) | dict.fromkeys(always, True)


def _normalize_transport(name: object) -> object:
    """Convert the names that other MCP clients have for streamable HTTP to ours."""
    return "streamable_http" if name in ("http", "streamable-http", "streamableHttp") else name


Transport = Annotated[Literal["streamable_http", "sse", "stdio"], BeforeValidator(_normalize_transport)]


class McpServer(_Section):
    """One entry of `mcp.servers`: a remote server with a `url`, or a local one with a `command`."""

    # Other MCP clients call this key `type`. Both are optional, so use the property below that combines them.
    transport: Transport | None = None
    type: Transport | None = None
    url: Url = ""
    headers: dict[str, str] = {}
    allow_http: bool = False
    auth: McpAuth = Field(default_factory=McpAuth)
    command: Label = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    # None allows every tool.
    allowed_tools: list[str] | None = None
    blocked_tools: list[str] = []
    require_approval: Annotated[bool | dict[str, bool], BeforeValidator(_parse_approvals)] = False
    # The agents that get the server's tools. None means the entrypoint if it is a plain Agent, and no agent
    # of an App.
    agents: list[str] | None = None
    timeout_seconds: Seconds = 30.0

    @model_validator(mode="after")
    def _check_transport_keys(self) -> Self:
        local, remote = ("command", "args", "env", "cwd"), ("url", "headers", "auth")
        own, others = (local, remote) if self.effective_transport == "stdio" else (remote, local)
        for key in filter(self.model_fields_set.__contains__, others):
            raise NestedValueError(
                f"has `{key}`, which a {self.effective_transport} server does not take. Give it either "
                "a url and any headers, or a command and any args and env.",
                key,
            )
        if not getattr(self, own[0]):
            raise ValueError(
                "has no url and no command. Add the server's address, or the program that starts it."
            )
        return self

    @property
    def effective_transport(self) -> str:
        """The transport that the file names, or else the one that follows from its other keys."""
        return self.transport or self.type or ("stdio" if self.command else "streamable_http")

    @property
    def variables(self) -> Iterator[str]:
        """The names of the tool pod's environment variables that this server's settings read."""
        auth = self.auth
        yield from filter(None, [auth.token_env, auth.client_id_env, auth.client_secret_env])
        remote = (self.url, auth.token_url or "", *self.headers.values())
        for text in (*remote, self.command, self.cwd, *self.args, *self.env.values()):
            yield from (match["name"] for match in MCP_VARIABLE.finditer(text))

    def allows(self, tool: str) -> bool:
        return (self.allowed_tools is None or tool in self.allowed_tools) and tool not in self.blocked_tools

    def needs_approval(self, tool: str) -> bool:
        policy = self.require_approval
        return policy if isinstance(policy, bool) else policy.get(tool, False)


class Mcp(_Section):
    servers: dict[str, McpServer] = {}


class Egress(_Section):
    fqdn: Host
    ports: list[Annotated[WholeNumber, Field(ge=1, le=65535)]] = []


class Network(_Section):
    egress_mode: Literal["deny_all", "allow_list", "allow_all"] | None = None
    egress: list[Egress] = []


class Sandbox(_Section):
    secrets: list[VariableGlob] = []
    tools: list[str] = []
    network: Network | None = None


class Sandboxes(_Section):
    agent: Sandbox = Field(default_factory=Sandbox)
    tool: Sandbox = Field(default_factory=Sandbox)


class Features(_Section):
    memory: bool = False
    durable_workflow: Any = None
    guardrails: Any = None


class Embeddings(_Section):
    provider: Literal["openai", "fastembed"]
    model: Label | None = None


class Scaling(_Section):
    replicas: WholeNumber | None = Field(default=None, ge=1, le=10_000)


class Manifest(_Section):
    """The contents of an app's agent.yaml."""

    entrypoint: Entrypoint
    context: ClassName | None = None
    tools: dict[str, ToolSettings] = {}
    name: Label | None = None
    version: Label | None = None
    description: str | None = None
    framework: Framework | None = None
    memory: bool = False
    embeddings: Embeddings | None = None
    features: Features = Field(default_factory=Features)
    durability: Durability = Field(default_factory=Durability)
    schedules: Schedules = Field(default_factory=list)
    webhooks: Webhooks = Field(default_factory=list)
    safety_identifier: bool = False
    runtime_env: list[Variable] = []
    mcp: Mcp = Field(default_factory=Mcp)
    sandboxes: Sandboxes = Field(default_factory=Sandboxes)
    network: Network | None = None
    scaling: Scaling = Field(default_factory=Scaling)
    # These keys are accepted and ignored.
    agent_card: Any = None
    a2a: Any = None
    build: Any = None
    config: Any = None
    playground: Any = None
    required_secrets: Any = None

    _contents: dict[str, Any] = PrivateAttr(default_factory=dict)
    _warnings: list[str] = PrivateAttr(default_factory=list)

    @property
    def contents(self) -> dict[str, Any]:
        """The whole file, as parsed YAML."""
        return self._contents

    @property
    def warnings(self) -> list[str]:
        return self._warnings

    def entrypoint_source(self, directory: Path) -> Path:
        """Return the path that an error message about the entrypoint should name."""
        return directory / MANIFEST_FILE

    def tool_settings(self, name: str) -> ToolSettings:
        return self.tools.get(name) or _NO_TOOL_SETTINGS

    @property
    def memory_on(self) -> bool:
        return self.memory or self.features.memory

    @property
    def granted_secrets(self) -> list[str]:
        """The names and globs of the variables that the tool pod gets. An empty list means all."""
        listed = self.sandboxes.agent.secrets + self.sandboxes.tool.secrets
        return listed + self.webhook_variables if listed else []

    @property
    def webhook_variables(self) -> list[str]:
        return [name for webhook in self.webhooks for name in webhook.variables]


class _WithGivenEntrypoint(Manifest):
    """The manifest of an app whose entrypoint does not come from its file."""

    entrypoint: str = ""

    def entrypoint_source(self, directory: Path) -> Path:
        return directory


def load_manifest(directory: Path, environ: Mapping[str, str] = os.environ) -> Manifest:
    """Read the app's agent.yaml, or raise `SetupError`. An entrypoint in `environ` replaces the file's."""
    entrypoint = environ.get(ENTRYPOINT_VARIABLE)
    if entrypoint and not GIVEN_ENTRYPOINT.fullmatch(entrypoint):
        raise SetupError(f"{ENTRYPOINT_VARIABLE} should be module:attribute, as in support:triage.")
    path = directory / MANIFEST_FILE
    misnamed = dict(_misnamed_files(directory))
    if MANIFEST_FILE in misnamed:
        raise SetupError(misnamed[MANIFEST_FILE])
    if path.exists():
        manifest = _read_manifest(YamlFile(path), _WithGivenEntrypoint if entrypoint else Manifest)
    elif not entrypoint:
        raise SetupError(
            f"There is no {MANIFEST_FILE} in {directory.resolve()}. "
            "Name the app's folder with --dir, or make an app with `agentengine create`. "
            "For code that you have, name its agent, as in `agentengine dev up support:triage` "
            "or `agentengine replay --entrypoint support:triage`, "
            "or write the file, with a line such as `entrypoint: support:triage`."
        )
    elif directory.is_dir():
        manifest = _WithGivenEntrypoint()
    else:
        raise SetupError(f"There is no folder {directory.resolve()}. Name the app's folder with --dir.")
    manifest._warnings += misnamed.values()
    return manifest.model_copy(update={"entrypoint": entrypoint}) if entrypoint else manifest


def check_folder_name(directory: Path) -> None:
    """Raise `SetupError` if the folder's name is invalid as the name of an app that has no other."""
    name = directory.name
    # A name that is not UTF-8 has surrogates, which no message between the services can carry.
    if not re.fullmatch(_ONE_LINE, name) or re.search("[\ud800-\udfff]", name):
        raise SetupError(
            f"An app is named after its folder, and {name!a} cannot be a name: it must be one line of UTF-8 "
            f"text, with no space at either end. Rename the folder, or set `name` in an {MANIFEST_FILE}."
        )


def _read_manifest(file: YamlFile, model: type[Manifest]) -> Manifest:
    """Validate the file, and collect its warnings."""
    if model is Manifest and isinstance(file.contents, dict) and "entrypoint" not in file.contents:
        raise SetupError(f"{file.path}: entrypoint is missing. Add a line such as `entrypoint: main:app`.")
    manifest = file.validate(model, json_keys=("schedules.input", "schedules.context"))
    # Elsewhere an unknown key is a warning. Here a misspelled one would let a tool run without its approval,
    # run a turn at the wrong hour, or send a receiver every event.
    for section in ("tools", "schedules", "webhooks"):
        for problem in file.unknown_keys(getattr(manifest, section), [section]):
            raise SetupError(problem)
    for index in range(len(manifest.schedules)):
        for key in ("message", "input"):
            file.check_not_cut(["schedules", index, key])
    for name in (each.secret_env for each in manifest.webhooks if each.secret_env in manifest.runtime_env):
        raise SetupError(
            f"{file.where(['runtime_env'])} lists {name}, a webhook's secret, which only the tool pod may "
            "have. Remove it from this list."
        )
    for name, server in manifest.mcp.servers.items():
        for key in filter(_RESTRICTS_TOOLS.search, server.model_extra or ()):
            raise SetupError(
                f"{file.where(['mcp', 'servers', name, key])} is not a known key, so it limits nothing. "
                "Write require_approval, allowed_tools or blocked_tools."
            )
    manifest._contents = file.contents | ({"version": manifest.version} if manifest.version else {})
    manifest._warnings = list(islice(file.unknown_keys(manifest), _MAX_UNKNOWN_KEYS_SHOWN))
    if manifest.embeddings and not manifest.memory_on:
        manifest._warnings.append(f"{file.where(['embeddings'])} has no effect. Add `memory: true`.")
    if tools := manifest.sandboxes.agent.tools:
        manifest._warnings.append(
            f"{file.where(['sandboxes', 'agent', 'tools'])} lists {', '.join(tools)}. "
            "Like every tool, they run in the tool pod."
        )
    return manifest


def _misnamed_files(directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the expected name and a message for each app file that exists only under a similar name.

    A similar name has `.yml`, capital letters, or a `.txt` that an editor added.
    """
    for found in sorted(directory.glob("*")):
        expected_name = found.name.lower().removesuffix(".txt").replace(".yml", ".yaml")
        if expected_name in _APP_FILES and not (directory / expected_name).exists():
            yield expected_name, f"{found} is not read. Rename it to {expected_name}."
