"""The services' settings. Each field is a flag of its command, and `AGENTENGINE_<FLAG>`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

MIB = 1024 * 1024

T = TypeVar("T")


def setting(default: T, help_text: str) -> T:
    return field(default=default, metadata={"help": help_text})


@dataclass(frozen=True)
class EngineSettings:
    store: str = setting("sqlite:///.agentengine/engine.db", "Where to keep everything: sqlite:///FILE.")
    listen: str = setting("127.0.0.1:50051", "The address of the public gRPC API.")
    internal_listen: str = setting("127.0.0.1:50052", "The address that runtimes and tool pods call.")
    http_listen: str = setting("127.0.0.1:8000", "The address of the HTTP API.")
    advertise: str = setting("", "How other engines reach this one; --internal-listen when empty.")
    runtime: str = setting("127.0.0.1:50053", "The gRPC target of the app's runtimes.")
    toolpod: str = setting("127.0.0.1:50054", "The gRPC target of the app's tool pods.")
    policies: str = setting("", "A policy file, applied at the start if it differs from the last one.")

    max_message_bytes: int = setting(4 * MIB, "The largest user message, and the largest context.")
    max_tool_bytes: int = setting(16 * MIB, "The largest arguments, and the largest result, of a tool.")
    max_conversation_bytes: int = setting(64 * MIB, "The largest conversation.")
    max_memory_bytes: int = setting(256 * 1024, "The largest long-term memory, with its metadata.")
    max_json_depth: int = setting(100, "How deeply JSON may nest.")
    max_agent_depth: int = setting(16, "How deeply agent tools may nest.")
    model_silence_seconds: float = setting(300.0, "How long a provider's stream may be silent.")
    policy_seconds: float = setting(10.0, "How long the guardrails may take over one call's text.")

    lease_seconds: float = setting(6.0, "How long an engine, or a pod's claim on a call, lasts unrenewed.")
    stuck_seconds: float = setting(15.0, "How long a runtime or a model call may send no heartbeat.")
    toolpod_wait_seconds: float = setting(30.0, "How long a call waits for a tool pod to take it.")
    runtime_wait_seconds: float = setting(120.0, "How long a turn waits for a runtime to take it.")
    keepalive_seconds: float = setting(15.0, "How often a quiet HTTP event stream sends a comment.")


@dataclass(frozen=True)
class RuntimeSettings:
    dir: Path = setting(Path(), "The app's folder, which holds agent.yaml.")  # noqa: RUF009
    listen: str = setting("127.0.0.1:50053", "The address that engines call.")
    engine: str = setting("127.0.0.1:50052", "The gRPC target of the engines' internal port.")


@dataclass(frozen=True)
class ToolPodSettings:
    dir: Path = setting(Path(), "The app's folder, which holds agent.yaml.")  # noqa: RUF009
    listen: str = setting("127.0.0.1:50054", "The address that engines call.")
    engine: str = setting("127.0.0.1:50052", "The gRPC target of the engines' internal port.")
    max_mcp_pages: int = setting(100, "How many pages of tools one MCP server may list.")
    max_mcp_tools: int = setting(10_000, "How many tools one MCP server may list.")
