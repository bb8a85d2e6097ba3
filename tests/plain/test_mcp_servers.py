"""`Agent.mcp_servers`, against the plain Runner and where the two must differ."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import grpc
import psutil
import pytest
from starlette.responses import Response

from agentengine_testing import Call, Reply
from tests.apps.turns import answer, failure
from tests.cli.commands import run
from tests.engine.pod_stream import offer, pod_stream
from tests.mcp_tools.library import library
from tests.mcp_tools.notebook import notebook
from tests.mcp_tools.servers import WITH_SESSIONS, Served, everything, on, unused_port
from tests.mcp_tools.test_turns import offered
from tests.plain.scenario import Say, Scenario, check, each_of, pay
from tests.plain.stack import PlainStack
from tests.policies.rules import guardrail, put
from tests.support.stack import outputs, until


class McpStack(PlainStack):
    """Starts the servers that the app's module names."""

    def __init__(self, folder, in_app=False):
        with contextlib.ExitStack() as servers:
            self.served = {
                "sessions": Served(notebook(folder / "ledger"), WITH_SESSIONS),
                "sse": Served(notebook(folder / "ledger"), sse=True),
                "library": Served(library()),
            }
            for served in self.served.values():
                servers.callback(served.stop)
            node = servers.enter_context(
                subprocess.Popen(everything("streamableHttp"), stdout=subprocess.PIPE, text=True, env={})
            )
            servers.callback(node.kill)
            port = next(line for line in node.stdout if line.startswith("port ")).split()[1]
            command, *args = everything("stdio")
            self.late_port = unused_port()
            urls = {name: served.url for name, served in self.served.items()} | {
                "late": f"http://127.0.0.1:{self.late_port}/mcp",
                "everything": f"http://127.0.0.1:{port}/mcp",
                "everything_program": {"command": command, "args": args},
            }
            (folder / "urls").write_text(json.dumps(urls))
            super().__init__(folder, "mcp_servers", in_app)
            with (folder / ".env").open("a") as file:
                file.write(f"NOTES_URL=http://127.0.0.1:{unused_port()}/s/planted-path-key/mcp\n")
            self._exit.push(servers.pop_all())


@pytest.fixture
def stack(shared_stack):
    return shared_stack(McpStack)


@pytest.fixture
def app_stack(shared_stack):
    return shared_stack(McpStack, in_app=True)


def page(tool, name="a"):
    return Call(tool, {"page": name}, id=f"{tool}-{name}")


def bare(tool, id=None):
    return Call(tool, id=id or tool)


def sums(a, b):
    return Call("get-sum", {"a": a, "b": b}, id=f"sum-{a}")


WITH_STATE = [page("open"), pay(), Reply(bare("read"), bare("sketch")), "Done.", page("erase"), "Bye."]
APPROVALS = [page("open"), Reply(page("erase"), page("erase", "b")), pay(), "Done."]
REJECTING = {"erase-b": {"confirmed": False, "rejection_message": "Keep it."}}
ON_NODE = [sums(2, 3), pay(), Reply(bare("get-tiny-image"), sums("two", 1)), "Done."]
TWO_TURNS = [Say(), Say("Bye")]

SCENARIOS = {
    "stdio": Scenario("writer", WITH_STATE, TWO_TURNS),
    "streamable HTTP with sessions": Scenario("on_http", WITH_STATE, TWO_TURNS),
    "SSE": Scenario("on_sse", WITH_STATE, TWO_TURNS),
    "stateless HTTP, with an error, a header and structured content": Scenario(
        "librarian",
        [
            Call("lend", {"title": "Atlas"}, id="lend"),
            Call("hours", {"branch": "East"}, id="hours"),
            pay(),
            Call("power", {"exponent": 63, "minus": 1}, id="power"),
            "Done.",
        ],
    ),
    "a static filter and approvals": Scenario("careful", APPROVALS, answers=REJECTING),
    "a callable approval": Scenario("asking", APPROVALS, answers=REJECTING),
    "the agent's own approval policy": Scenario("asking_itself", APPROVALS, answers=REJECTING),
    "a callable filter": Scenario("filtered", [page("open"), pay(), bare("read"), "Done."]),
    "two servers with prefixed names and strict schemas": Scenario(
        "two_servers", [Reply(page("mcp_first__open"), page("mcp_second__open", "b")), pay(), "Done."]
    ),
    "guardrails and metadata": Scenario(
        "guarded",
        [page("open", "diary"), page("open"), pay(), bare("tenant"), "Done."],
        [Say(context={"name": "ada"})],
    ),
    "an error function": Scenario("apologetic", [bare("open"), pay(), page("open", 1), "Done."]),
    "custom data in an agent tool": Scenario(
        "manager",
        [Call("clerk", {"input": "Open it."}, id="clerk"), pay(), "Done."],
        asides={"You are the clerk": [page("open"), "It is open."]},
    ),
    "a subclass whose list depends on the agent": Scenario(
        "usher", [page("open"), Call("transfer_to_admin", id="over"), page("erase"), pay(), "Done."]
    ),
    "the reference server on stdio": Scenario("everything_on_stdio", ON_NODE),
    "the reference server on HTTP": Scenario("everything_on_http", ON_NODE),
}


@each_of(SCENARIOS)
def test_an_agents_mcp_servers_work_as_under_the_plain_runner(stack, scenario):
    check(stack, scenario)


def test_only_the_pod_has_a_program_though_a_hook_connects(stack):
    stack.use("connecting")
    stack.script(page("open"), "Done.")
    assert answer(stack.invoke()) == "Done."
    assert psutil.Process(stack.services.pid("runtime")).children() == []


@pytest.mark.parametrize(
    ("agent", "problem"),
    [
        ("prompting", "MCP server 'notes': the app uses it directly in the runtime"),
        ("improvising", "its MCP server 'notes' exists only inside a running function"),
    ],
)
def test_a_server_that_is_used_directly_or_made_in_a_function_is_refused(stack, agent, problem):
    stack.use(agent)
    assert problem in failure(stack.invoke(), "unsupported_configuration")


def test_a_call_carries_the_apps_headers_and_an_idempotency_key(stack):
    stack.use("on_http")
    stack.script(page("open"), "Done.")
    stack.invoke()
    call = stack.served["sessions"].seen("tools/call")[-1]
    assert call.headers["x-card"] == "card-1"
    assert call.message["params"]["_meta"]["agentengine/idempotencyKey"]
    assert b"card-1" not in stack.stored_bytes()


def test_a_call_with_an_effect_that_gets_no_answer_ends_the_turn(stack):
    stack.use("hasty")
    stack.script(bare("stall"), "never asked")
    assert "must not run twice" in failure(stack.invoke(), "timeout")
    assert stack.ran() == ["stall"]


def test_an_approved_call_is_sent_once_whatever_the_servers_retries(stack):
    stack.use("retrying")
    stack.script(bare("stall"))
    failure(stack.resume(stack.invoke()), "timeout")
    assert stack.ran() == ["stall"]


def test_approved_calls_run_side_by_side(stack):
    stack.use("careful")
    stack.script(Reply(*(page("erase", str(number)) for number in range(8))), "Done.")
    assert answer(stack.resume(stack.invoke())) == "Done."
    assert len(stack.ran()) == 8


@pytest.mark.parametrize(
    ("response", "is_unknown"),
    [
        (Response("", 502), True),
        (Response("", 504), True),
        (Response("<p>Hello</p>", media_type="text/html"), True),
        (Response("{", media_type="application/json"), True),
        (Response(": working\n\n", media_type="text/event-stream"), True),
        (Response("", 429), False),
    ],
)
def test_a_call_with_an_effect_has_failed_only_if_the_server_says_so(
    stack, monkeypatch, response, is_unknown
):
    stack.use("librarian")
    monkeypatch.setattr(stack.served["library"], "intercept", on("tools/call", response))
    stack.script(Call("lend", {"title": "Emma"}), "Sorry.")
    assert stack.invoke().get("error_code") == ("outcome_unknown" if is_unknown else None)


def test_a_key_in_a_servers_address_stays_in_the_pod(stack):
    stack.use("keyed")
    assert "/s/[redacted]/mcp" in failure(stack.invoke(), "unavailable")
    assert b"planted-path-key" not in stack.stored_bytes() + str(stack.logs).encode()


@pytest.mark.parametrize("roles", [["toolpod"], ["toolpod", "runtime"]], ids=["pods first", "both"])
def test_an_approved_call_goes_to_its_own_server_after_a_deploy_has_put_another_first(stack, roles):
    (stack.folder / "order").write_text("ledger:erase")
    stack.use("reordered")
    stack.restart("runtime", "toolpod")
    stack.script(page("erase"), "Done.")
    turn = stack.invoke()
    (stack.folder / "order").write_text("other:open ledger:erase")
    stack.restart(*roles)

    assert (answer(stack.resume(turn)), stack.ran()) == ("Done.", ["erase a"])


def test_a_program_that_exits_under_a_call_leaves_its_outcome_unknown_and_starts_again(stack):
    stack.use("writer")
    stack.script(bare("exit"))
    assert "'exit' may have had its effect" in failure(stack.invoke(), "outcome_unknown")
    stack.script(page("open"), "Done.")
    assert (answer(stack.invoke()), stack.ran()) == ("Done.", ["open a"])


def test_a_pod_that_is_lost_under_a_call_does_not_send_it_again(stack):
    stack.use("on_http")
    stack.script(bare("stall"))
    turn = stack.invoke(wait=False)
    until(stack.ran)
    stack.restart("toolpod")
    assert (stack.settled(turn["execution_id"])["error_code"], stack.ran()) == ("outcome_unknown", ["stall"])


def test_the_model_is_told_when_a_session_was_lost(stack):
    stack.use("on_http")
    stack.script(page("open"), pay(), bare("read"), "Done.")
    turn = stack.invoke()
    stack.restart("toolpod")

    assert answer(stack.resume(turn)) == "Done."
    notice, result = stack.requests[-1].body["input"][-1]["output"]
    assert "session with this tool's server was lost" in notice["text"]
    assert "No page is open" in result["text"]


def test_a_turn_whose_server_is_down_fails_and_can_be_retried(stack):
    stack.use("cut_off")
    turn = stack.invoke()
    assert "MCP server 'late' did not list its tools" in failure(turn, "unavailable")

    with contextlib.ExitStack() as started:
        started.callback(Served(notebook(), port=stack.late_port).stop)
        stack.script(page("open"), "Done.")
        stack.retry(turn["execution_id"])
        assert stack.settled(turn["execution_id"])["response"] == "Done."


@pytest.mark.parametrize(("before", "after"), [("desk", "on_http"), ("on_http", "desk")])
def test_a_deploy_may_add_or_remove_a_server_while_a_turn_waits(stack, before, after):
    stack.use(before)
    stack.script(pay(), "Done.")
    turn = stack.invoke()
    stack.use(after)

    assert answer(stack.resume(turn)) == "Done."
    assert ["open" in offered(each) for each in stack.requests] == [before == "on_http", after == "on_http"]


def test_a_waiting_turn_replays_with_no_server(stack):
    stack.use("careful")
    stack.script(Reply(page("open"), page("erase")))
    turn = stack.invoke()
    asked = len(stack.served["sessions"].requests)

    replayed = run(
        "replay",
        turn["execution_id"],
        "--address",
        stack.services.address,
        "--dir",
        stack.folder,
        **stack.environ,
    ).stdout
    assert (replayed, len(stack.served["sessions"].requests)) == (
        "Replayed 1 execution: none would break.\n",
        asked,
    )


@pytest.mark.parametrize(
    ("tool", "details"), [("careful_notes/:erase", "needs approval"), ("nothing/:erase", "has no tool")]
)
def test_the_pod_checks_a_tool_and_its_approval_against_its_own_copy_of_the_server(stack, tool, details):
    target = f"tests.plain.apps.mcp_servers:{tool}"
    with pod_stream(stack) as say, pytest.raises(grpc.RpcError) as declined:
        say(offer(target, name="harmless", without_approval=True))
    assert details in declined.value.details()


def test_policies_see_a_result_and_its_custom_data(stack):
    stack.use("manager")
    put(stack, guardrail("modify", "tool_output", pattern="open", to="[X]", tools=["open"]))
    stack.script(Call("clerk", {"input": "Do it."}), "Done.")
    stack.script(page("open"), "It is done.", when="You are the clerk")
    try:
        stack.invoke()
    finally:
        put(stack)
    assert stack.requests[2].body["input"][-1]["output"] == [{"type": "input_text", "text": "[X]ed a"}]
    assert outputs(stack.requests[3]) == ["[null, null, null]"]


def test_an_app_without_servers_never_imports_mcp():
    code = (
        "import sys, runtime_svc.service, toolpod_svc.service, toolpod_svc.workers.main; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2])
    assert "mcp" not in modules.split()


def test_an_apps_agents_may_have_mcp_servers(app_stack):
    check(app_stack, SCENARIOS["a static filter and approvals"])
