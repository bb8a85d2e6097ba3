"""The ways in which the rows of `table.py` try a size.

Each is, or makes, a generator that takes a `Rig` and a size. It sets up, yields a function, and tidies up.
The function tries that size and gives the text of the outcome, so only the refusal is measured.
"""

import contextlib
import json
from functools import partial

import grpc

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.user_files import read_dotenv
from agentengine._internal.errors import SetupError
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine._internal.wire.toolpod_pb2 import ListToolsRequest
from agentengine.client import Client, errors
from agentengine_testing import Call, Citation, Pause, RawEvents, Reply
from tests.apps.graphs import nested
from tests.limits.stack import head
from tests.limits.values import deep
from tests.support.stack import until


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
