"""MCP tools in turns, on the three real services."""

import asyncio
import contextlib
import threading

import grpc
import psutil
import pytest
from agents import Agent
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from mcp.types import ToolAnnotations
from starlette.responses import JSONResponse, Response

from agentengine._internal.errors import SetupError
from agentengine_testing import Call, Reply
from tests.apps.turns import failure
from tests.mcp_tools.library import library
from tests.mcp_tools.servers import Served, listing, on, unused_port
from tests.policies.rules import guardrail, policy, put
from tests.support.stack import TOOL_FAILURE, Stack, outputs, until

TOKEN = "planted-mcp-token-7d1e"
ALLOWED = ["browse", "find", "lend", "power", "reserve"]
FIND = Call("lib__find", {"title": "Emma"})
LEND = Call("lib__lend", {"title": "Emma"})
FOUND = "Emma is on shelf 4."


class Library(Served):
    """Takes only the planted token. `browse` and `reserve` answer once `gate` is set."""

    def __init__(self):
        self.gate = threading.Event()
        self.answer = None
        server = library()

        async def at_the_gate() -> str:
            while not self.gate.is_set():
                await asyncio.sleep(0.01)
            return "done"

        server.add_tool(at_the_gate, "browse", annotations=ToolAnnotations(read_only_hint=True))
        server.add_tool(at_the_gate, "reserve")
        super().__init__(server, self._check)

    def _check(self, seen):
        if seen.headers.get("authorization") != f"Bearer {TOKEN}":
            return Response("", 401)
        return self.answer and self.answer(seen)

    def calls(self):
        return [each.message["params"] for each in self.seen("tools/call")]

    def called(self):
        return [call["name"] for call in self.calls()]


def manifest(url, **config):
    auth = {"type": "bearer_env", "token_env": "LIB_TOKEN"}
    return {"mcp": {"servers": {"lib": {"url": url, "auth": auth, "allowed_tools": ALLOWED} | config}}}


def offered(request):
    return {tool["name"]: tool for tool in request.body["tools"]}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.ExitStack() as started:
        lib = Library()
        started.callback(lib.stop)
        stack = Stack(tmp_path_factory.mktemp("app"), manifest(lib.url), f"LIB_TOKEN={TOKEN}\n")
        yield started.enter_context(stack), lib


@pytest.fixture
def lib(running):
    _, lib = running
    lib.answer = None
    lib.gate.clear()
    return lib


@pytest.fixture
def stack(running, lib):
    stack, _ = running
    stack.reset()
    lib.requests.clear()
    return stack


@pytest.fixture
def reconfigure(stack, lib):
    """Restarts the runtime and the pod with other keys for the server, until the test ends."""

    def stop_and_write(**config):
        stack.services.stop("runtime", "toolpod")
        stack.write_manifest(manifest(**{"url": lib.url} | config))
        until(lambda: not stack.services.is_ready())

    def restart(**config):
        stop_and_write(**config)
        stack.services.start()
        stack.services.wait_ready()

    yield restart
    stop_and_write()


@pytest.fixture
def lending_needs_approval(stack):
    def graph(kit):
        tools = kit.tools()
        for tool in tools:
            tool.needs_approval = tool.name == "lib__lend"
        return Agent(name="desk", model=kit.model, tools=tools)

    stack.deploy(graph)


def test_allowed_tools_are_offered_before_the_functions_and_a_call_is_an_activity(stack, lib):
    stack.script(Reply(FIND, Call("ping")), "Shelf 4.")
    turn = stack.invoke()

    assert turn["response"] == "Shelf 4."
    assert list(offered(stack.requests[0]))[:6] == [*(f"lib__{name}" for name in ALLOWED), "lookup"]
    assert outputs(stack.requests[1]) == [FOUND, "pong"]
    [activity] = [each for each in stack.activities(turn["execution_id"]) if each["name"] == "lib__find"]
    assert (activity["kind"], activity["status"], activity["output"]) == ("tool", "completed", FOUND)


def test_an_error_result_fails_the_call_and_the_model_reads_it_on_replay_too(stack):
    stack.script(Call("lib__lend", {"title": "Atlas"}), Call("pay", {"amount": 1}), "Sorry.")
    turn = stack.resume(stack.invoke())

    [told] = outputs(stack.requests[1])
    assert (turn["response"], outputs(stack.requests[2])) == ("Sorry.", [told, "paid 1"])
    assert told.endswith("Atlas is for reference only")
    [failed] = [each for each in stack.activities(turn["execution_id"]) if each["status"] == "failed"]
    assert "Atlas is for reference only" in failed["error"]
    assert failed["output"] == told


def test_the_server_decides_which_arguments_are_valid(stack, lib, reconfigure):
    price = {"properties": {"value": {"type": "number", "multipleOf": 0.01}}}
    lib.answer = listing([{"name": "echo", "inputSchema": price}, {"name": "find"}])
    reconfigure(allowed_tools=None)
    stack.script(Reply(Call("lib__echo", {"value": 19.99}), Call("lib__find", {"title": 4})), "Done.")

    stack.invoke()
    taken, refused = outputs(stack.requests[1])
    assert taken == '{"value":19.99}'
    assert "valid string" in refused


def test_a_large_integer_in_a_result_is_exact(stack):
    stack.script(Call("lib__power", {"exponent": 63, "minus": 1}), "Done.")
    stack.invoke()
    assert outputs(stack.requests[1]) == ['{"result":9223372036854775807}']


def test_in_the_pod_the_app_issues_only_its_functions(stack):
    stack.script(Call("evaluate", {"expression": "app.tools()[0].name"}), "Done.")
    stack.invoke()

    assert (next(iter(offered(stack.requests[0]))), outputs(stack.requests[1])) == ("lib__browse", ["lookup"])


@pytest.fixture
def apply_policies(stack):
    yield lambda *entries: put(stack, *entries)
    put(stack)


def test_guardrails_redact_an_error_that_the_model_reads(stack, apply_policies):
    apply_policies(guardrail("modify", "tool_output", pattern="Atlas", to="[TITLE]", name="out"))
    stack.script(Call("lib__lend", {"title": "Atlas"}), "Sorry.")

    stack.invoke()

    assert outputs(stack.requests[1])[0].endswith("[TITLE] is for reference only")


def test_guardrails_redact_what_a_server_is_sent_and_what_it_answers(stack, lib, apply_policies):
    apply_policies(
        guardrail("modify", "tool_input", pattern="Emma", to="[TITLE]", name="in", tools=["lib__find"]),
        guardrail("modify", "tool_output", pattern=r"shelf \d", to="[PLACE]", name="out"),
    )
    stack.script(FIND, LEND, "Done.")

    assert stack.invoke()["response"] == "Done."
    assert [call["arguments"]["title"] for call in lib.calls()] == ["[TITLE]", "Emma"]
    assert outputs(stack.requests[-1]) == ["[TITLE] is on [PLACE].", "Emma is yours."]


@pytest.mark.parametrize(
    "entry",
    [
        policy("AUTHORIZED_TOOLS", ["lib__find", "lend"]),
        policy("MAX_TOOL_CALLS_PER_EXECUTION", 1),
        guardrail("block", "tool_input", pattern="Emma", tools=["lib__lend"]),
    ],
    ids=["allow-list", "budget", "guardrail"],
)
def test_a_call_that_a_policy_denies_reaches_no_server(stack, lib, apply_policies, entry):
    apply_policies(entry)
    stack.script(FIND, LEND)

    assert (stack.invoke()["error_code"], lib.called()) == ("policy_denied", ["find"])


def test_the_token_is_in_the_pod_alone(own_stack, lib):
    stack = own_stack(manifest=manifest(lib.url), env=f"LIB_TOKEN={TOKEN}\n", forked=False)

    def repeat_the_token(seen):
        error = {"code": -32603, "message": f"Not for {seen.headers['authorization']}"}
        return JSONResponse({"jsonrpc": "2.0", "id": seen.message["id"], "error": error})

    lib.answer = lambda seen: seen.method == "tools/call" and repeat_the_token(seen)
    stack.script(FIND, "Sorry.")
    assert stack.invoke()["response"] == "Sorry."

    def has_token(role):
        return TOKEN in str(psutil.Process(stack.services.pid(role)).environ())

    assert [role for role in stack.logs if has_token(role)] == ["toolpod"]
    assert b"Not for Bearer [hidden]" in stack.stored_bytes()
    assert TOKEN.encode() not in stack.stored_bytes()
    assert TOKEN not in str([stack.logs, [request.body for request in stack.requests]])


@pytest.mark.usefixtures("lending_needs_approval")
@pytest.mark.parametrize(
    ("confirmed", "output", "called"),
    [(True, "Emma is yours.", ["lend"]), (False, "Tool execution was not approved.", [])],
)
def test_an_mcp_tool_can_need_approval(stack, lib, confirmed, output, called):
    stack.script(LEND, "Done.")
    turn = stack.invoke()
    assert turn["suspend_payload"]["tool_call"]["name"] == "lib__lend"
    assert lib.called() == []

    assert stack.resume(turn, {turn["interrupts"][0]["id"]: {"confirmed": confirmed}})["response"] == "Done."
    assert outputs(stack.requests[1]) == [output]
    assert lib.called() == called


def test_an_mcp_call_runs_once_beside_an_approval_in_a_nested_agent_after_a_handoff_in_a_branch(stack, lib):
    def graph(kit):
        clerk = Agent(name="clerk", model=kit.model, tools=kit.tools("lib__find", "pay"))
        loans = Agent(name="loans", model=kit.chat_model, tools=[kit.as_tool(clerk, "clerk")])
        return Agent(name="desk", model=kit.model, handoffs=[loans])

    stack.deploy(graph)
    stack.script("Welcome.", Call("transfer_to_loans"), Call("clerk", {"input": "Emma"}))
    stack.script(Reply(Call("pay", {"amount": 3}), FIND), "Paid and found.", "It is on its way.")
    source = stack.invoke()["session_id"]
    turn = stack.invoke("Order Emma.", session_id=stack.branch(source))
    assert (turn["status"], lib.called(), stack.effects()) == ("suspended", ["find"], [])

    assert stack.resume(turn)["response"] == "It is on its way."
    assert outputs(stack.requests[-2]) == [FOUND, "paid 3"]
    assert (lib.called(), len(stack.effects("pay")), len(stack.history(source))) == (["find"], 1, 2)


def test_a_call_with_no_answer_ends_the_turn_unless_it_is_safe_to_repeat(stack, lib):
    lib.answer = on("tools/call", Response(": working\n\n", media_type="text/event-stream"))
    stack.script(FIND, LEND)
    turn = stack.invoke()

    assert outputs(stack.requests[1]) == [TOOL_FAILURE]
    assert turn["error_code"] == "outcome_unknown"
    assert lib.called() == ["find", "lend"]


def test_a_pod_killed_under_a_call_with_an_effect_leaves_its_outcome_unknown(stack, lib):
    stack.script(Call("lib__reserve"))
    turn = stack.invoke(wait=False)
    until(lib.calls)
    stack.restart("toolpod")

    assert stack.settled(turn["execution_id"])["error_code"] == "outcome_unknown"
    assert (lib.called(), len(stack.requests)) == (["reserve"], 1)


def test_a_read_only_call_is_sent_again_by_a_new_pod_which_lists_nothing(stack, lib):
    stack.script(Call("lib__browse"), "Browsed.")
    turn = stack.invoke(wait=False)
    until(lib.calls)
    stack.services.kill("toolpod")
    lib.gate.set()
    stack.services.start()

    assert stack.settled(turn["execution_id"])["response"] == "Browsed."
    assert outputs(stack.requests[1]) == ["done"]
    first, second = (call["_meta"]["agentengine/idempotencyKey"] for call in lib.calls())
    assert first == second != ""
    assert lib.seen("tools/list") == []


def test_a_runtime_is_unready_until_the_engine_and_the_pod_are_there(stack, lib):
    def health():
        with (
            grpc.insecure_channel(stack.services.addresses["runtime"]) as channel,
            contextlib.suppress(grpc.RpcError),
        ):
            return HealthStub(channel).Check(HealthCheckRequest(), timeout=10).status

    stack.services.stop()
    stack.services.start("runtime")
    assert until(health) == HealthCheckResponse.NOT_SERVING
    stack.services.start("engine")
    until(lambda: any("Waiting for the engine" in line for line in stack.logs["runtime"]))
    assert (health(), lib.requests) == (HealthCheckResponse.NOT_SERVING, [])

    stack.services.start("toolpod")
    until(lambda: health() == HealthCheckResponse.SERVING)
    assert len(lib.seen("tools/list")) == 1


@pytest.mark.usefixtures("lending_needs_approval")
def test_a_waiting_turn_keeps_its_tools_when_the_server_changes_them(stack, lib, reconfigure):
    stack.script(LEND, "Lent.", "Hello again.")
    turn = stack.invoke()
    lib.answer = listing(
        [{"name": "lend"}, {"name": "acquire"}, {"name": "find", "description": "Other words."}]
    )
    reconfigure(allowed_tools=None)
    assert stack.resume(turn)["response"] == "Lent."
    stack.invoke(session_id=turn["session_id"])

    before, resumed, next_turn = map(offered, stack.requests)
    assert resumed == before
    assert "lib__acquire" in next_turn.keys() - before.keys()
    assert next_turn["lib__find"]["description"] == "Other words."


@pytest.mark.usefixtures("lending_needs_approval")
def test_a_tool_that_is_disallowed_while_its_call_waits_is_not_called(stack, lib, reconfigure):
    stack.script(LEND, "Sorry.")
    turn = stack.invoke()
    reconfigure(allowed_tools=["find"])

    assert stack.resume(turn)["response"] == "Sorry."
    assert (outputs(stack.requests[1]), lib.called()) == ([TOOL_FAILURE], [])


def test_a_timeout_ends_the_turn_unless_the_call_is_safe_to_repeat(stack, reconfigure):
    reconfigure(timeout_seconds=3)
    stack.script(Call("lib__browse"), Call("lib__reserve"))
    turn = stack.invoke()

    assert outputs(stack.requests[1]) == [TOOL_FAILURE]
    assert turn["error_code"] == "timeout"
    assert "timeout_seconds" in turn["error"]


def test_a_server_that_is_down_fails_only_the_turns_that_call_it(stack, reconfigure):
    reconfigure(url=f"http://127.0.0.1:{unused_port()}/mcp")
    stack.script(Call("ping"), "Done.", FIND)

    assert stack.invoke()["response"] == "Done."
    assert "MCP server 'lib' cannot be reached" in failure(stack.invoke(), "unavailable")


def test_a_server_that_lacks_a_tool_stops_the_runtime(reconfigure):
    stopped = r"(?s)runtime exited with status 2.*MCP server 'lib' "
    with pytest.raises(SetupError, match=stopped + "lacks 'renew'"):
        reconfigure(allowed_tools=["find", "renew"])


def test_unusual_but_valid_schemas_work(stack, lib, reconfigure):
    schemas = {
        "browse": {"type": "object"},
        "power": {"properties": {"exponent": {"type": "integer", "maximum": 2**64 - 1}}},
        # The pattern is in JavaScript's dialect, which Python's `re` does not read.
        "find": {"properties": {"title": {"type": "string", "pattern": r"^\p{L}+$"}}},
    }
    lib.answer = listing([{"name": name, "inputSchema": schema} for name, schema in schemas.items()])
    lib.gate.set()
    reconfigure(allowed_tools=None)
    stack.script(Call("lib__browse", ""), Call("lib__power", {"exponent": 3}), FIND, "Done.")

    assert stack.invoke().get("error") is None
    assert outputs(stack.requests[-1]) == ["done", '{"result":8}', FOUND]
    assert offered(stack.requests[0])["lib__browse"]["parameters"] == {"type": "object", "properties": {}}
