"""The services' settings. Each field is a flag of its command, and a variable `AGENTENGINE_<FLAG>`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

MIB = 1024 * 1024

T = TypeVar("T")


def setting(default: T, help_text: str) -> T:
    """Declare a settings field, with the description that `--help` shows."""
    return field(default=default, metadata={"help": help_text})


@dataclass(frozen=True)
class ServiceSettings:
    """The settings that all three services have."""

    tls_cert: str = setting("", "The PEM certificate chain with which every port serves TLS.")
    tls_key: str = setting("", "The certificate's private key.")
    tls_ca: str = setting(
        "", "The PEM authority that signed the other services' certificates. With it, calls use TLS."
    )
    log_format: str = setting("text", "The log's format: text, or json for one object per line.")
    max_held_bytes: int = setting(
        256 * MIB, "How many bytes of requests and conversations the service holds at once."
    )
    drain_seconds: float = setting(20.0, "How long the service may take to finish its work after SIGTERM.")


@dataclass(frozen=True)
class EngineSettings(ServiceSettings):
    store: str = setting(
        "sqlite:///.agentengine/engine.db", "The database: sqlite:///FILE, or postgresql://..."
    )
    listen: str = setting("127.0.0.1:50051", "The address of the public gRPC API.")
    internal_listen: str = setting("127.0.0.1:50052", "The address that runtimes and tool pods call.")
    http_listen: str = setting("127.0.0.1:8000", "The address of the HTTP API.")
    advertise: str = setting(
        "", "The address at which other engines reach this one. By default, --internal-listen."
    )
    runtime: str = setting("127.0.0.1:50053", "The gRPC target of the app's runtimes.")
    toolpod: str = setting("127.0.0.1:50054", "The gRPC target of the app's tool pods.")
    config: str = setting("", "A file of apps and their targets, in place of --runtime and --toolpod.")
    tokens: str = setting("", "The file of clients' tokens. Changes to it take effect without a restart.")
    allow_origin: list[str] | None = setting(None, "An origin whose pages may call the HTTP API. Repeatable.")  # noqa: RUF009
    service_key: str = setting("", "The engines' secret, from which the services' tokens are made.")
    second_service_key: str = setting("", "A second key to accept while --service-key is being rotated.")
    tls_peer_name: str = setting("", "The name in other engines' certificates, if not their address.")
    policies: str = setting("", "A policy file, applied at the start if it differs from the last one.")
    console_url: str = setting("", "The console's URL, for links. By default, the request's host.")
    retain_executions_days: float = setting(
        0.0, "How long an ended turn's record is retained. 0 means for ever."
    )
    retain_sessions_days: float = setting(0.0, "How long an unused session is retained. 0 means for ever.")

    max_message_bytes: int = setting(4 * MIB, "The largest user message, and the largest context.")
    max_content_bytes: int = setting(32 * MIB, "The largest user message that has images or files.")
    max_tool_bytes: int = setting(16 * MIB, "The largest arguments, and the largest result, of a tool.")
    max_conversation_bytes: int = setting(64 * MIB, "The largest conversation.")
    max_turn_bytes: int = setting(512 * MIB, "The most that one turn's inputs and results may add up to.")
    max_memory_bytes: int = setting(256 * 1024, "The largest long-term memory, with its metadata.")
    max_export_bytes: int = setting(
        128 * MIB, "The largest recording that can be exported, with its conversation."
    )
    max_json_depth: int = setting(100, "How deeply JSON may nest.")
    max_agent_depth: int = setting(16, "How deeply agent tools may nest.")
    max_signals: int = setting(10_000, "How many signals one turn may be sent.")
    model_silence_seconds: float = setting(300.0, "How long a provider's stream may be silent.")
    policy_seconds: float = setting(10.0, "How long the guardrails may take to check one call's text.")

    max_running_turns: int = setting(1000, "How many turns this engine runs at once.")
    max_queued_turns: int = setting(1000, "How many more turns may wait to run. Further ones get OVERLOADED.")
    max_turns_per_user: int = setting(
        0, "How many turns one user may have on this engine at once. 0 means no limit."
    )
    max_watchers: int = setting(10_000, "How many clients may watch turns on this engine at once.")

    lease_seconds: float = setting(
        6.0, "How long an engine's lease, or a pod's claim on a call, lasts without renewal."
    )
    store_wait_seconds: float = setting(60.0, "How long a request waits while the store is unavailable.")
    stuck_seconds: float = setting(15.0, "How long a runtime or a model call may send no heartbeat.")
    toolpod_wait_seconds: float = setting(30.0, "How long a call waits while no tool pod is up.")
    runtime_wait_seconds: float = setting(120.0, "How long a turn waits while no runtime is up.")
    client_wait_seconds: float = setting(60.0, "How long a client may take to send, or leave data unread.")
    webhook_retry_seconds: float = setting(48 * 3600.0, "How long a webhook delivery is retried.")
    keepalive_seconds: float = setting(15.0, "How often a quiet HTTP event stream sends a comment.")


@dataclass(frozen=True)
class AppServiceSettings(ServiceSettings):
    """The settings of the two services that load an app: the runtime and the tool pod."""

    dir: Path = setting(Path(), "The app's folder, which holds agent.yaml.")  # noqa: RUF009
    engine: str = setting("127.0.0.1:50052", "The gRPC target of the engines' internal port.")
    service_token: str = setting(
        "", "The token that `agentengine tokens service` printed for this role and app."
    )
    # The default is longer than a tool's default timeout, so that a running tool can finish.
    drain_seconds: float = setting(620.0, "How long the service may take to finish its work after SIGTERM.")


@dataclass(frozen=True)
class RuntimeSettings(AppServiceSettings):
    listen: str = setting("127.0.0.1:50053", "The address that engines call.")
    max_attempts: int = setting(1000, "How many turns this runtime runs at once. It declines more.")


@dataclass(frozen=True)
class ToolPodSettings(AppServiceSettings):
    listen: str = setting("127.0.0.1:50054", "The address that engines call.")
    max_calls: int = setting(1000, "How many model and tool calls this pod runs at once. It declines more.")
    max_mcp_pages: int = setting(100, "How many pages of tools one MCP server may list.")
    max_mcp_sessions: int = setting(400, "How many MCP sessions this pod keeps open for turns.")
    max_mcp_tools: int = setting(10_000, "How many tools one MCP server may list.")
