"""Every limit of the manual, with a way to pass it. The quick test and `benchmarks/limits.py` both use it.

A row's `prepare` takes a `Rig` and a size. It is a generator that sets up, yields a function, and then tidies
up. The function tries that size and gives the text of the outcome, so only the refusal is measured.
"""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import grpc
from google.protobuf import struct_pb2

from agentengine._internal.errors import SetupError
from agentengine._internal.manifest import load_manifest
from agentengine._internal.settings import MIB, EngineSettings, RuntimeSettings, ToolPodSettings
from agentengine._internal.user_files import read_dotenv
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine._internal.wire.toolpod_pb2 import ListToolsRequest
from agentengine.client import Client, errors
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import policy_service_pb2 as policy_api
from agentengine_testing import Call, Citation, Pause, RawEvents, Reply
from tests.apps.graphs import nested
from tests.limits.stack import head
from tests.support.stack import until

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


# Values of an exact size.


def lists(size):
    """JSON of this many bytes, of the kind that grows most when it is parsed."""
    count, rest = divmod(size - len('{"a":[[]]}'), 3)
    return b'{"a%s":[%s[]]}' % (b"a" * rest, b"[]," * count)


def context_of(item, size):
    """An encoded request whose context is a list of this item, and takes this many bytes as JSON."""
    count, rest = divmod(size - len('{"a":[]}') + 1, len(json.dumps(item)) + 1)
    (one := struct_pb2.ListValue()).append(item)
    entry = field(1, b"a" * (rest + 1)) + field(2, field(6, one.SerializeToString() * count))
    return field(api.InvokeRequest.CONTEXT_FIELD_NUMBER, field(1, entry))


def field(number, value):
    length, varint = len(value), b""
    while length > 127:
        length, varint = length >> 7, varint + bytes([length & 127 | 128])
    return bytes([number << 3 | 2]) + varint + bytes([length]) + value


def deep(levels):
    return b'{"a":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"


def file_part(size):
    part = {"type": "input_file", "file_data": ""}
    return part | {"file_data": "A" * (size - len(json.dumps([part], separators=",:")))}


def policies(size):
    guardrail = {"name": "a", "action": "block", "config": {"match_patterns": [{"value": "a"}]}}
    return {"guardrails": [guardrail | {"description": "x" * size}]}


def patterns(count):
    """In guardrails that are each within the limit."""
    values = [{"value": rf"\bsecret{number}\d+"} for number in range(count)]
    return {
        "guardrails": [
            {
                "name": f"g{start}",
                "action": "block",
                "config": {"match_patterns": values[start : start + 500]},
            }
            for start in range(0, count, 500)
        ]
    }


# Ways to try a size.


def http(route, body=lambda size: b""):
    """`route` may be a function of the size too. It and `body` are called before anything is measured."""

    def prepare(rig, size):
        made = body(size)
        made = made if isinstance(made, bytes) else json.dumps(made).encode()
        line = route(size) if callable(route) else route
        start = head(line, "Connection: close", f"Content-Length: {len(made)}")
        yield lambda: rig.stack.exchange(start, made).decode()

    return prepare


def raw(request):
    def prepare(rig, size):
        made = request(size)
        yield lambda: rig.stack.exchange(made).decode()

    return prepare


def rpc(method, request=lambda size: b"", metadata=lambda size: (), compression=None):
    def prepare(rig, size):
        made = request(size)
        made = made if isinstance(made, bytes) else made.SerializeToString()
        service = "" if "/" in method else "agentengine.v1.AgentService/"
        call = rig.stack.channel.unary_unary(f"/{service}{method}")
        yield lambda: status_of(partial(call, made, metadata=metadata(size), compression=compression))

    return prepare


def status_of(call):
    try:
        answer = call()
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return f"OK: {answer[:1000]}"


def turn(*steps):
    def prepare(rig, size):
        rig.stack.script(*(step(size) for step in steps))
        yield lambda: rig.stack.invoke().get("error", "OK")

    return prepare


def evaluate(expression):
    return Call("evaluate", {"expression": expression})


def made_earlier(rig, expression):
    """Have the tool make a value and keep it, so that the making is not measured."""
    rig.stack.script(evaluate(f"setattr(app, 'kept', [{expression}])"), "Made.")
    assert rig.stack.invoke()["response"] == "Made."
    return "app.kept.pop()"


def tool_result(expression):
    def prepare(rig, size):
        rig.stack.script(evaluate(made_earlier(rig, expression.format(size=size))))
        yield lambda: rig.stack.invoke().get("error", "OK")

    return prepare


def tool_arguments(rig, size):
    """They come in large deltas. The provider would repeat them at the end, and is cut off before that."""
    call = {"type": "function_call", "id": "fc", "call_id": "call", "name": "lookup", "arguments": ""}
    delta = {"type": "response.function_call_arguments.delta", "item_id": "fc", "output_index": 0}
    full, rest = divmod(size, 32 * 1024)
    deltas = [json.dumps(delta | {"delta": "x" * 32 * 1024})] * full + [delta | {"delta": "x" * rest}]
    added = {"type": "response.output_item.added", "output_index": 0, "item": call}
    rig.stack.script(RawEvents(added, *deltas))
    yield lambda: rig.stack.invoke().get("error", "OK")


def memory(call, value="None"):
    def prepare(rig, size):
        made = made_earlier(rig, value.format(size=size))
        rig.stack.script(evaluate(f"app.memory.{call.format(size=size, value=made)}"), "Done.")

        def attempt():
            activities = rig.stack.activities(rig.stack.invoke(user_id="ann")["execution_id"])
            return next(each.get("error", "OK") for each in activities if each["kind"] == "tool")

        yield attempt

    return prepare


def long_session(rig, size):
    """A session whose conversation is a little under this size, and the turn that was its last."""
    step, last = rig.settings["max_message_bytes"] // 2, {"session_id": None}
    for length in [step] * (size // (step + 400)):
        rig.stack.script("Noted.")
        last = rig.stack.invoke("x" * length, session_id=last["session_id"])
        rig.stack.provider.reset()
        assert last["status"] == "completed", last
    return last


def conversation(rig, size):
    body = {"session_id": long_session(rig, size)["session_id"]}
    yield from http("POST /invoke", lambda _: body | {"message": "x" * rig.settings["max_message_bytes"]})(
        rig, 0
    )


def export(rig, size):
    """A result counts three times: in its call, in the next model call, and in the conversation."""
    calls = size // 3 // rig.settings["max_tool_bytes"] + 1
    rig.stack.script(Reply(*[evaluate(f"'x' * {size // 3 // calls}")] * calls), "Done.")
    execution_id = rig.stack.invoke()["execution_id"]
    yield lambda: rig.stack.http.get(f"/api/v1/executions/{execution_id}/recording").text[:1000]


def cited_file(rig, size):
    rig.stack.script(Reply("Done.", Citation(data=b"x" * (size * 3 // 4))))
    yield lambda: str(rig.stack.activities(rig.stack.invoke()["execution_id"])[0].get("notes"))


def run_context(shape, rig, size):
    with rig.serving("hoarder"):
        rig.stack.script(f"{shape} {size}", "Keep.")
        assert rig.stack.invoke()["status"] == "completed"
        yield lambda: rig.stack.invoke().get("error", "OK")


def turn_bytes(rig, size):
    """All steps but the last have run. Each counts for 1 KiB beside its result."""
    step = rig.settings["max_tool_bytes"] // 2
    with rig.serving("fill"):
        turn = rig.stack.invoke(f"{step - 1024} " * (size // (step + 100)) + str(step * 3 // 2), wait=False)
        until(lambda: rig.stack.effects("last"))

        def attempt():
            rig.stack.open_gate("last")
            return rig.stack.settled(turn["execution_id"]).get("error", "OK")

        yield attempt


def agent_depth(rig, size):
    rig.stack.deploy(lambda kit: nested(kit, size))
    yield lambda: rig.stack.invoke().get("error", "OK")


def signals(rig, sizes, fitting):
    rig.stack.script(Call("pay", {"amount": 1}))
    path = f"/api/v1/executions/{rig.stack.invoke()['execution_id']}/signals/go"
    data = {size: b'"%s"' % (b"x" * (size - 2)) for size in set(sizes)}
    assert sum(rig.stack.http.post(path, content=data[size]).is_success for size in sizes[:-1]) == fitting
    yield lambda: rig.stack.http.post(path, content=data[sizes[-1]]).text


def signal_count(rig, size):
    yield from signals(rig, [2] * size, rig.settings["max_signals"])


def signal_bytes(rig, size):
    step, limit = rig.settings["max_message_bytes"], rig.settings["max_conversation_bytes"]
    yield from signals(rig, [step] * (size // step) + [2], limit // step)


def turns(rig, count, fitting, user_id=""):
    """Each turn waits for its model, or for a place."""
    rig.stack.script(*[Reply(pause := Pause(), "Done.")] * fitting)
    start = partial(rig.stack.http.post, "/invoke", json={"message": "a", "user_id": user_id, "wait": False})
    waiting = [each.json() for each in (start() for _ in range(count - 1)) if each.is_success]
    assert len(waiting) == fitting
    until(lambda: len(rig.stack.requests) == min(fitting, rig.settings["max_running_turns"]))
    yield lambda: start().text
    pause.release()
    assert {rig.stack.settled(each["execution_id"])["status"] for each in waiting} == {"completed"}


def queued_turns(rig, size):
    running = rig.settings["max_running_turns"]
    yield from turns(rig, running + size, running + rig.settings["max_queued_turns"])


def users_turns(rig, size):
    yield from turns(rig, size, rig.settings["max_turns_per_user"], "batch")


def watchers(rig, size):
    rig.stack.script(Reply("Wait.", pause := Pause()))
    path = f"/api/v1/executions/{rig.stack.invoke(wait=False)['execution_id']}/events"
    with contextlib.ExitStack() as connected:
        for _ in range(limit := rig.settings["max_watchers"]):
            client = connected.enter_context(rig.stack.connect())
            client.sendall(head(f"GET {path}"))
            assert client.recv(4096).startswith(b"HTTP/1.1 200")
        assert {rig.stack.http.get(path).status_code for _ in range(size - limit - 1)} <= {503}
        yield lambda: rig.stack.exchange(head(f"GET {path}", "Connection: close")).decode()
    pause.release()


def held_bytes(rig, size):
    """Uploads that lack their last byte hold all but `part` of the limit. The rest are refused."""
    part = min((limit := rig.settings["max_held_bytes"]) // 8, rig.settings["max_content_bytes"])
    announcement = head("POST /invoke", f"Content-Length: {part + 100}", "Expect: 100-continue")
    upload = head("POST /invoke", f"Content-Length: {part + 100}", "Connection: close")

    def is_full():
        with rig.stack.connect() as client:
            client.sendall(announcement)
            return b" 503 " in client.recv(100)

    with contextlib.ExitStack() as connected:
        for _ in range(limit // part - 1):
            client = connected.enter_context(rig.stack.connect())
            client.sendall(head("POST /invoke", f"Content-Length: {part + 1}") + b" " * part)
        until(is_full)
        for _ in range((size - limit) // part):
            assert b" 503 " in rig.stack.exchange(upload, b" " * (part + 100))[:20]
        yield from http("POST /invoke", lambda _: b" " * (part + 100))(rig, size)


def mcp_list(page):
    """`page` gives a page of the server's list, from the size and the page's number."""

    def prepare(rig, size):
        first = page(size, 0)
        rig.mcp_page = lambda number: page(size, number) if number else first
        with grpc.insecure_channel(rig.stack.services.addresses["engine"]) as channel:
            call, metadata = EngineServiceStub(channel).ListTools, rig.stack.metadata_of("runtime")
            yield lambda: status_of(lambda: call(ListToolsRequest(), metadata=metadata).tools)
        rig.mcp_page = None

    return prepare


def mcp_tools(names, **more):
    return [{"name": f"tool{name}", "inputSchema": {"type": "object"}, **more} for name in names]


def user_file(name, text):
    def prepare(rig, size):
        (folder := rig.stack.folder / "files").mkdir(exist_ok=True)
        (folder / "agent.yaml").write_text("entrypoint: a:b\n")
        (folder / name).write_text(text(size))
        yield lambda: rig.call(read_files, folder)
        (folder / name).unlink()

    return prepare


def read_files(folder):
    try:
        load_manifest(folder, {})
        read_dotenv(folder / ".env", {})
    except SetupError as error:
        return str(error)
    return "OK"


def manifest(rest):
    return user_file("agent.yaml", lambda size: f"entrypoint: a:b\n{rest(size)}")


def aliases(item, count):
    """A list that holds `item` at least this many times once its aliases are expanded."""
    return f"x-a: &a [{', '.join([item] * 100)}]\nx-b: [{', '.join(['*a'] * (count // 100))}]"


def client_context(rig, size):
    yield lambda: rig.call(invoke_with_context, rig.stack.services.address, size)


def invoke_with_context(address, levels):
    with Client(address) as client:
        try:
            return client.invoke("hello", context=json.loads(deep(levels))).status
        except errors.EngineError as error:
            return str(error)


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
    Row("depth of a context, Python client", 32, client_context, "context .*(deep|32)"),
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
    Row("tool's result, text", "max_tool_bytes", tool_result("'x' * {size}"), "--max-tool-bytes"),
    Row(
        "tool's result, rows",
        "max_tool_bytes",
        tool_result("['x' * 97] * ({size} // 100 + 1)"),
        "--max-tool-b",
    ),
    Row("tool's arguments", "max_tool_bytes", tool_arguments, "--max-tool-bytes"),
    Row(
        "depth of arguments", "max_json_depth", turn(lambda n: Call("keep", deep(n).decode())), "--max-json-d"
    ),
    Row("depth of agents", "max_agent_depth", agent_depth, "--max-agent-depth"),
    Row("conversation", "max_conversation_bytes", conversation, "--max-conversation-bytes", tenfold=False),
    Row("export", "max_export_bytes", export, "--max-export-bytes", tenfold=False),
    Row("turn", "max_turn_bytes", turn_bytes, "--max-turn-bytes", tenfold=False),
    *(
        Row(
            f"run context, {shape}",
            "max_tool_bytes",
            partial(run_context, shape),
            "context.*--max-tool-bytes",
        )
        for shape in ("text", "rows")
    ),
    Row("response's files", "max_tool_bytes", cited_file, "bytes that are left for files"),
    Row("signals", "max_signals", signal_count, "--max-signals"),
    Row("signals' data", "max_conversation_bytes", signal_bytes, "signals .*--max-conversation"),
    Row(
        "memory of text",
        "max_memory_bytes",
        memory("save_semantic(label='a', text={value})", "'x' * {size}"),
        "--max-memory-bytes",
    ),
    Row(
        "memory of empty lists",
        "max_memory_bytes",
        memory("save_semantic(label='a', text='a', metadata=dict(a={value}))", "[[]] * ({size} // 3)"),
        "--max-memory-bytes",
    ),
    Row("memory's top_k", 1000, memory("search_semantic('a', top_k={size})"), "1000|1,000"),
    Row(
        "procedure's tags",
        100,
        memory("save_procedure(procedure='a', description='a', content='a', tags=['a'] * {size})"),
        "100",
    ),
    Row(
        "MCP pages",
        "max_mcp_pages",
        mcp_list(lambda n, page: (mcp_tools([page]), page + 1 < n)),
        "--max-mcp-pages",
    ),
    Row("MCP tools", "max_mcp_tools", mcp_list(lambda n, _: (mcp_tools(range(n)), False)), "--max-mcp-tools"),
    Row(
        "MCP list",
        64 * MIB,
        mcp_list(lambda n, _: (mcp_tools([0], description="x" * n), False)),
        "67,108,864 bytes",
        quick=False,
    ),
    # Capacity.
    Row("queued turns", "max_queued_turns", queued_turns, "--max-queued-turns"),
    Row("one user's turns", "max_turns_per_user", users_turns, "--max-turns-per-user"),
    Row("watchers", "max_watchers", watchers, "--max-watchers"),
    Row("held bytes", "max_held_bytes", held_bytes, "--max-held-bytes"),
    # Files.
    Row("agent.yaml", 256 * 1024, user_file("agent.yaml", lambda n: "#" * n), "the limit is 262,144"),
    Row(".env", 256 * 1024, user_file(".env", lambda n: "#" * n), "the limit is 262,144"),
    Row("spaces in .env", 1000, user_file(".env", lambda n: f"A={' ' * n}b"), "1,000 spaces"),
    Row("YAML's values", 100_000, manifest(lambda n: aliases("1", n)), "100,000 values"),
    Row("YAML's characters", 1_000_000, manifest(lambda n: aliases("x" * 100, n // 100)), "1,000,000 char"),
    Row("YAML's depth", 100, manifest(lambda n: "x-a: " + "[" * n + "]" * n), "100 levels"),
    Row(
        "schedule's name",
        64,
        manifest(lambda n: f"schedules: [{{name: {'x' * n}, cron: 0 6 * * *, message: a}}]"),
        "64",
    ),
]
