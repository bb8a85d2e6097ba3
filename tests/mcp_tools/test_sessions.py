"""Sessions and the three transports of agent.yaml, as the pod's client keeps them."""

import asyncio
import gc
import json
import sys
from pathlib import Path

import psutil
import pytest
from starlette.responses import Response

from agentengine._internal.errors import SetupError
from tests.mcp_tools.notebook import notebook
from tests.mcp_tools.servers import WITH_SESSIONS, until, unused_port
from toolpod_svc.outcomes import CallFailed, CallLost

PROGRAM = {"command": sys.executable, "args": ["notebook.py"]}
BASIC = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")


@pytest.fixture(params=["streamable_http", "sse"])
def remote(request, serve):
    """Serves a notebook, and gives it with its keys for agent.yaml."""

    def start(**options):
        served = serve(notebook(), intercept=WITH_SESSIONS, sse=request.param == "sse", **options)
        return served, {"url": served.url, "transport": request.param}

    return start


async def test_a_turn_has_one_session_and_no_other_turn_shares_it(remote, pod):
    lib = pod(**remote()[1])
    opened = await asyncio.gather(*(lib.result("open", b'{"page": "%d"}' % n, turn=str(n)) for n in (1, 2)))
    read = await asyncio.gather(*(lib.result("read", b"{}", turn=turn) for turn in "121"))

    assert [each.output for each in read] == ["text of 1", "text of 2", "text of 1"]
    first, second = (each.result.mcp_session for each in opened)
    assert [each.result.mcp_session for each in read] == [first, second, first]
    assert first != second


# The mcp package's SSE server leaves a stream unclosed when it is stopped under a session.
@pytest.mark.filterwarnings("ignore:Unclosed <MemoryObjectSendStream:ResourceWarning")
async def test_a_server_that_has_restarted_gets_the_call_once_in_a_new_session(remote, pod):
    served, keys = remote()
    lib = pod(**keys)
    before = await lib.result("open", b'{"page": "a"}')
    await asyncio.to_thread(served.stop)
    gc.collect()
    remote(port=served.port)

    with pytest.raises(CallFailed, match="No page is open") as failure:
        await lib.call("read", b"{}")
    assert failure.value.mcp_session not in ("", before.result.mcp_session)


async def test_a_stateless_server_has_no_session_to_lose(serve, pod):
    assert (await pod(serve().url).result()).result.mcp_session == ""


async def test_past_the_limit_the_session_that_has_been_idle_longest_is_closed(serve, pod):
    served = serve(notebook(), intercept=WITH_SESSIONS)
    lib = pod(served.url, max_sessions=2)
    for turn in "1213":
        await lib.call("open", b'{"page": "a"}', turn=turn)
    await until(lambda: any(each.verb == "DELETE" for each in served.requests))

    assert await lib.call("read", b"{}", turn="1") == "text of a"
    with pytest.raises(CallFailed, match="No page is open"):
        await lib.call("read", b"{}", turn="2")


async def test_sse_gets_the_credentials_and_a_refusal_is_named(serve, pod, monkeypatch):
    def check(seen):
        return seen.headers.get("authorization") != "Bearer card-1" and Response("", 401)

    keys = {"url": serve(sse=True, intercept=check).url, "type": "sse"}
    monkeypatch.setenv("CARD", "card-1")
    lib = pod(**keys, auth={"type": "bearer_env", "token_env": "CARD"})
    assert await lib.call() == "Emma is on shelf 4."
    with pytest.raises(SetupError, match="'lib' refused the request with HTTP 401"):
        await pod(**keys).discover()
    assert "cannot be reached" in await pod(f"http://127.0.0.1:{unused_port()}/sse", type="sse").outage()


async def test_a_call_that_gets_no_answer_is_lost(remote, pod):
    with pytest.raises(CallLost, match="no answer in 2 s") as lost:
        await pod(**remote()[1], timeout_seconds=2).call("stall", b"{}")
    assert lost.value.timed_out


async def test_a_program_gets_only_the_variables_that_it_is_given(pod, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "planted-key")
    monkeypatch.setenv("SHELF", "4")
    variables = {"PLACE": "shelf ${SHELF}", "MODE": "${NO_SUCH_VARIABLE:-quiet}", "LC_CTYPE": "C.UTF-8"}
    about = json.loads(await pod(**PROGRAM, env=variables).call("about", b"{}"))

    given = {name: value for name, value in about["env"].items() if name not in BASIC}
    assert given == {"PLACE": "shelf 4", "MODE": "quiet", "LC_CTYPE": "C.UTF-8"}
    assert about["cwd"] == str(Path(__file__).parent)


async def test_a_program_that_exits_loses_its_call_and_is_started_again(pod):
    lib = pod(**PROGRAM)
    first = await lib.result("open", b'{"page": "a"}')
    assert await lib.call("read", b"{}", turn="another") == "text of a"
    with pytest.raises(CallLost, match="'lib' ended before it answered"):
        await lib.call("exit", b"{}")

    assert (await lib.result("open", b'{"page": "b"}')).result.mcp_session != first.result.mcp_session


async def test_a_program_that_died_while_idle_costs_no_call(pod):
    lib = pod(**PROGRAM)
    server = psutil.Process(json.loads(await lib.call("about", b"{}"))["pid"])
    server.kill()
    await until(lambda: not server.is_running())
    assert await lib.call("open", b'{"page": "a"}') == "opened a"


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"command": "no-such-program"}, "its command, 'no-such-program', is no program"),
        ({"command": "python notebook.py"}, "its arguments belong under args"),
        (PROGRAM | {"cwd": "nowhere"}, "nowhere', is not a folder"),
        (PROGRAM | {"env": {"KEY": "${NO_SUCH_VARIABLE}"}}, "needs the variable NO_SUCH_VARIABLE"),
    ],
)
async def test_a_programs_wrong_setting_is_named(pod, keys, fault):
    with pytest.raises(SetupError, match=f"'lib' .*{fault}"):
        await pod(**keys).discover()


async def test_a_program_that_fails_as_it_starts_counts_as_down(pod):
    assert "'lib' ended before it answered" in await pod(command=sys.executable, args=["-c", "1"]).outage()
