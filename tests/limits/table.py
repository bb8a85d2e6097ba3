"""Every limit of the manual, with a way to pass it. The quick test and `benchmarks/limits.py` both use it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import grpc

from agentengine._internal.config.settings import MIB, EngineSettings, RuntimeSettings, ToolPodSettings
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import policy_service_pb2 as policy_api
from agentengine_testing import Call
from tests.limits import attempts
from tests.limits.attempts import http, raw, rpc
from tests.limits.stack import head
from tests.limits.values import context_of, deep, field, file_part, lists, patterns, policies

DEFAULTS = {
    field.name: field.default
    for kind in (EngineSettings, RuntimeSettings, ToolPodSettings)
    for field in fields(kind)
}

# The settings that have no row, and why.
NOT_TRIED = {
    "max_running_turns": "A turn past it waits. The row of max_queued_turns passes both.",
    "max_attempts": "A runtime declines past it, and the turn waits for another.",
    "max_calls": "A pod declines past it, and the call waits for another.",
    "max_mcp_sessions": "Nothing is refused: the session that has been idle longest is closed.",
    "model_silence_seconds": "It limits time, and waiting takes no CPU.",
    "policy_seconds": "It limits CPU time, to more than the target.",
}


@dataclass(frozen=True)
class Row:
    name: str
    # A setting's name, or the number that the manual gives.
    limit: str | int
    # One of `attempts.py`.
    prepare: Callable
    # A pattern that the refusal's text has.
    refusal: str
    # False where nothing can be ten times the limit, since a step past it ends the turn.
    tenfold: bool = True
    # False for what is too large for the quick test.
    quick: bool = True

    def sizes(self, settings):
        limit = settings[self.limit] if isinstance(self.limit, str) else self.limit
        return [limit + 1, *[10 * limit] * self.tenfold]

    def prepared(self, rig, size):
        return contextlib.contextmanager(self.prepare)(rig, size)


MESSAGE = "--max-message-bytes"
# Far past its limit, gRPC refuses a request itself.
OR_GRPC = "|RESOURCE_EXHAUSTED: .*larger than max"
EXECUTION = "/api/v1/executions/exec_0"
POLICIES = "agentengine.v1.PolicyService/ApplyPolicies"

ROWS = [
    # Requests.
    Row("message, HTTP", "max_message_bytes", http("POST /invoke", lambda n: {"message": "x" * n}), MESSAGE),
    Row(
        "message, gRPC",
        "max_message_bytes",
        rpc("Invoke", lambda n: api.InvokeRequest(message="x" * n)),
        MESSAGE + OR_GRPC,
    ),
    Row(
        "message, gRPC with gzip",
        "max_message_bytes",
        rpc("Invoke", lambda n: api.InvokeRequest(message="x" * n), compression=grpc.Compression.Gzip),
        MESSAGE + OR_GRPC,
    ),
    *(
        Row(
            f"{name} of empty lists, HTTP",
            "max_message_bytes",
            http("POST /invoke", lambda n, name=name: b'{"%s":%s}' % (name.encode(), lists(n))),
            MESSAGE,
        )
        for name in ("context", "input", "resume_map")
    ),
    Row(
        "context of text, gRPC",
        "max_message_bytes",
        rpc("Invoke", lambda n: api.InvokeRequest(context={"a": "x" * (n - len('{"a":""}'))})),
        MESSAGE + OR_GRPC,
    ),
    *(
        Row(
            f"context of {name}, gRPC",
            "max_message_bytes",
            rpc("Invoke", partial(context_of, item)),
            MESSAGE + OR_GRPC,
        )
        for name, item in {"empty lists": [], "letters": "a"}.items()
    ),
    Row(
        "input of empty lists, gRPC",
        "max_message_bytes",
        rpc("Invoke", lambda n: api.InvokeRequest(input_json=lists(n))),
        MESSAGE + OR_GRPC,
    ),
    Row(
        "resume_map of empty lists, gRPC",
        "max_message_bytes",
        rpc(
            "Invoke",
            lambda n: api.InvokeRequest(
                resume_map={str(key): api.Answer(answer_json=lists(n // 20 + 1)) for key in range(20)}
            ),
        ),
        MESSAGE + OR_GRPC,
    ),
    # Only punctuation counts here, and `lists` has up to three letters.
    Row(
        "import of empty lists, HTTP",
        "max_message_bytes",
        http("POST /api/v1/sessions", lambda n: b'{"items":%s}' % lists(n + 3)),
        f"{MESSAGE}|--max-content-bytes",
    ),
    Row(
        "import of empty lists, gRPC",
        "max_message_bytes",
        rpc("ImportSession", lambda n: api.ImportSessionRequest(items_json=lists(n + 3))),
        f"{MESSAGE}|--max-content-bytes{OR_GRPC}",
    ),
    Row(
        "chat completion of empty lists",
        "max_message_bytes",
        http("POST /v1/chat/completions", lambda n: b'{"messages":%s}' % lists(n + 3)),
        f"{MESSAGE}|--max-content-bytes",
    ),
    Row(
        "AG-UI run of empty lists",
        "max_message_bytes",
        http("POST /ag-ui/shop", lambda n: b'{"messages":%s}' % lists(n + 3)),
        f"{MESSAGE}|--max-content-bytes",
    ),
    Row(
        "chat completion's messages",
        10_000,
        http(
            "POST /v1/chat/completions",
            lambda n: {"model": "shop", "messages": [{"role": "user", "content": "a"}] * (n + 1)},
        ),
        "the limit is 10,000",
        quick=False,
    ),
    Row(
        "AG-UI run's entries",
        20_000,
        http("POST /ag-ui/shop", lambda n: {"messages": [{"role": "user", "content": "a"}] * n}),
        "the limit is 20,000|--max-message-bytes",
        quick=False,
    ),
    Row(
        "import's items",
        10_000,
        http("POST /api/v1/sessions", lambda n: {"items": [{"role": "user", "content": "a"}] * n}),
        "the limit is 10,000",
        quick=False,
    ),
    Row(
        "answer of empty lists, HTTP",
        "max_message_bytes",
        http(f"POST {EXECUTION}/interrupts/a", lists),
        MESSAGE,
    ),
    Row(
        "signal of empty lists, HTTP",
        "max_message_bytes",
        http(f"POST {EXECUTION}/signals/a", lists),
        MESSAGE,
    ),
    Row(
        "signal of empty lists, gRPC",
        "max_message_bytes",
        rpc("SendSignal", lambda n: api.SendSignalRequest(name="a", data_json=lists(n))),
        MESSAGE + OR_GRPC,
    ),
    Row(
        "content, HTTP",
        "max_content_bytes",
        http("POST /invoke", lambda n: {"content": [file_part(n)]}),
        "--max-content-bytes",
    ),
    Row(
        "content, gRPC",
        "max_content_bytes",
        rpc("Invoke", lambda n: api.InvokeRequest(content=[file_part(n)])),
        "--max-content-bytes" + OR_GRPC,
    ),
    Row("parts, HTTP", 2000, http("POST /invoke", lambda n: {"content": [{}] * n}), "2,000"),
    Row("parts, gRPC", 2000, rpc("Invoke", lambda n: api.InvokeRequest(content=[{}] * n)), "2,000"),
    Row("fields, gRPC", 30_000, rpc("Invoke", lambda n: field(15, b"") * n), "more than 30,000 fields"),
    Row(
        "depth of a context",
        "max_json_depth",
        http("POST /invoke", lambda n: b'{"context":%s}' % deep(n)),
        "--max-json-depth",
    ),
    Row("depth of a context, Python client", 32, attempts.client_context, "context .*(deep|32)"),
    Row("session id", 128, http("POST /invoke", lambda n: {"session_id": "x" * n}), "1 to 128"),
    Row("user id", 256, http("POST /invoke", lambda n: {"user_id": "x" * n}), "at most 256"),
    Row(
        "idempotency key",
        256,
        rpc("Invoke", lambda n: api.InvokeRequest(idempotency_key="x" * n)),
        "most 256",
    ),
    Row("signal's name", 128, http(lambda n: f"POST {EXECUTION}/signals/{'x' * n}"), "1 to 128"),
    Row("page size", 1000, http(lambda n: f"GET /api/v1/executions?limit={n}"), "at most 1,000"),
    Row("policies, HTTP", MIB, http("PUT /api/v1/policies", policies), "1,048,576|The request is"),
    Row(
        "policies, gRPC",
        MIB,
        rpc(POLICIES, lambda n: policy_api.PolicySet(**policies(n))),
        "1,048,576" + OR_GRPC,
    ),
    Row("patterns", 1000, http("PUT /api/v1/policies", patterns), "patterns, and the limit is 1,000"),
    # Connections.
    Row(
        "header", 65_536, raw(lambda n: head("GET /", "A: " + "x" * (n - len(head("GET /", "A: "))))), " 431 "
    ),
    Row("URL", 65_536, raw(lambda n: head("GET /" + "x" * (n - len(head("GET /"))))), " 431 "),
    Row("number of headers", 200, raw(lambda n: head("GET /", *["A: 1"] * (n - 1))), " 431 "),
    Row("metadata, gRPC", 16_384, rpc("ListApps", metadata=lambda n: [("a", "x" * n)]), "metadata size"),
    Row("health check, gRPC", 65_536, rpc("grpc.health.v1.Health/Check", bytes), "65,536"),
    # Turns.
    Row("tool's result, text", "max_tool_bytes", attempts.tool_result("'x' * {size}"), "--max-tool-bytes"),
    Row(
        "tool's result, rows",
        "max_tool_bytes",
        attempts.tool_result("['x' * 97] * ({size} // 100 + 1)"),
        "--max-tool-b",
    ),
    Row("tool's arguments", "max_tool_bytes", attempts.tool_arguments, "--max-tool-bytes"),
    Row(
        "depth of arguments",
        "max_json_depth",
        attempts.turn(lambda n: Call("keep", deep(n).decode())),
        "--max-json-d",
    ),
    Row("depth of agents", "max_agent_depth", attempts.agent_depth, "--max-agent-depth"),
    Row(
        "conversation",
        "max_conversation_bytes",
        attempts.conversation,
        "--max-conversation-bytes",
        tenfold=False,
    ),
    Row("export", "max_export_bytes", attempts.export, "--max-export-bytes", tenfold=False),
    Row("turn", "max_turn_bytes", attempts.turn_bytes, "--max-turn-bytes", tenfold=False),
    *(
        Row(
            f"run context, {shape}",
            "max_tool_bytes",
            partial(attempts.run_context, shape),
            "context.*--max-tool-bytes",
        )
        for shape in ("text", "rows")
    ),
    Row("response's files", "max_tool_bytes", attempts.cited_file, "bytes that are left for files"),
    Row("signals", "max_signals", attempts.signal_count, "--max-signals"),
    Row("signals' data", "max_conversation_bytes", attempts.signal_bytes, "signals .*--max-conversation"),
    Row(
        "memory of text",
        "max_memory_bytes",
        attempts.memory("save_semantic(label='a', text={value})", "'x' * {size}"),
        "--max-memory-bytes",
    ),
    Row(
        "memory of empty lists",
        "max_memory_bytes",
        attempts.memory(
            "save_semantic(label='a', text='a', metadata=dict(a={value}))", "[[]] * ({size} // 3)"
        ),
        "--max-memory-bytes",
    ),
    Row("memory's top_k", 1000, attempts.memory("search_semantic('a', top_k={size})"), "1000|1,000"),
    Row(
        "procedure's tags",
        100,
        attempts.memory("save_procedure(procedure='a', description='a', content='a', tags=['a'] * {size})"),
        "100",
    ),
    Row(
        "MCP pages",
        "max_mcp_pages",
        attempts.mcp_list(lambda n, page: (attempts.mcp_tools([page]), page + 1 < n)),
        "--max-mcp-pages",
    ),
    Row(
        "MCP tools",
        "max_mcp_tools",
        attempts.mcp_list(lambda n, _: (attempts.mcp_tools(range(n)), False)),
        "--max-mcp-tools",
    ),
    Row(
        "MCP list",
        64 * MIB,
        attempts.mcp_list(lambda n, _: (attempts.mcp_tools([0], description="x" * n), False)),
        "67,108,864 bytes",
        quick=False,
    ),
    # Capacity.
    Row("queued turns", "max_queued_turns", attempts.queued_turns, "--max-queued-turns"),
    Row("one user's turns", "max_turns_per_user", attempts.users_turns, "--max-turns-per-user"),
    Row("watchers", "max_watchers", attempts.watchers, "--max-watchers"),
    Row("held bytes", "max_held_bytes", attempts.held_bytes, "--max-held-bytes"),
    # Files.
    Row(
        "agent.yaml", 256 * 1024, attempts.user_file("agent.yaml", lambda n: "#" * n), "the limit is 262,144"
    ),
    Row(".env", 256 * 1024, attempts.user_file(".env", lambda n: "#" * n), "the limit is 262,144"),
    Row("spaces in .env", 1000, attempts.user_file(".env", lambda n: f"A={' ' * n}b"), "1,000 spaces"),
    Row("YAML's values", 100_000, attempts.manifest(lambda n: attempts.aliases("1", n)), "100,000 values"),
    Row(
        "YAML's characters",
        1_000_000,
        attempts.manifest(lambda n: attempts.aliases("x" * 100, n // 100)),
        "1,000,000 char",
    ),
    Row("YAML's depth", 100, attempts.manifest(lambda n: "x-a: " + "[" * n + "]" * n), "100 levels"),
    Row(
        "schedule's name",
        64,
        attempts.manifest(lambda n: f"schedules: [{{name: {'x' * n}, cron: 0 6 * * *, message: a}}]"),
        "64",
    ),
]
