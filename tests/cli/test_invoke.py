"""`agentengine invoke`, against the insurance template on the real services."""

import json
import re
import shlex
import urllib.request

import pytest

from agentengine_cli.commands.create import create_app
from agentengine_testing import Call, Fail, Pause, Reply, ScriptedProvider
from tests.cli.commands import Terminal, clean_environment, point_at, run, the_error
from tests.support.forking import ForkedServices

HANDOFF = Call("transfer_to_claims")
CTRL_C, CTRL_D = "\x03", "\x04"


@pytest.fixture(scope="module")
def provider():
    with ScriptedProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def services(provider, tmp_path_factory):
    app = tmp_path_factory.mktemp("insurance app")
    create_app("insurance-agent-openai", "insurance", app)
    point_at(provider, app)
    with ForkedServices(app, environ=clean_environment(), engine_flags={"lease_seconds": 2}) as services:
        yield services


@pytest.fixture(autouse=True)
def empty_script(provider):
    provider.reset()


@pytest.fixture
def invoke(services):
    return lambda *arguments, **more: run("invoke", "--address", services.address, *arguments, **more)


@pytest.fixture
def terminal(services):
    return lambda *arguments: Terminal("invoke", "--address", services.address, *arguments)


def pay(claim_id):
    return Call("pay_claim", {"claim_id": claim_id, "amount": 5})


def tool_outputs(provider):
    return [item["output"] for item in provider.requests[-1].body["input"] if "output" in item]


def test_a_turn_prints_its_answer_and_how_to_continue(provider, invoke):
    provider.script(Call("look_up_policy", {"policy_id": "AUTO-1001"}), "It covers glass.", "Yes.")
    first = invoke("What is covered?")
    assert (first.returncode, first.stdout) == (0, "It covers glass.\n")

    _, *again, _ = shlex.split(first.stderr.removeprefix("To continue: "))
    assert run(*again, stdin="Vraiment, café?\n").stdout == "Yes.\n"
    asked = [item["content"] for item in provider.requests[-1].body["input"] if item.get("role") == "user"]
    assert asked == ["What is covered?", "Vraiment, café?"]


def test_json_is_the_http_apis_response_and_the_user_is_the_login_name(provider, services, invoke):
    provider.script("Hello \x1b\x9b.")
    answer = json.loads(invoke("Hi", "--json", "--app", "insurance", LOGNAME="ada").stdout)
    assert (answer["status"], answer["response"]) == ("completed", "Hello \x1b\x9b.")
    url = f"{services.http_url}/api/v1/executions?user_id=ada&session_id={answer['session_id']}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        [execution] = json.load(response)["executions"]
    assert answer.items() <= execution.items()


def test_json_with_stream_is_one_event_a_line(provider, invoke):
    provider.script("Hello.")
    events = [json.loads(line) for line in invoke("Hi", "--json", "--stream").stdout.splitlines()]
    assert [(each["chunk_type"], each["content"]) for each in events] == [
        ("text", "Hello."),
        ("done", "Hello."),
    ]


def test_a_stream_keeps_nested_text_and_calls_apart_from_the_answer(provider, invoke):
    provider.script(
        HANDOFF, Call("assess_risk", {"input": "glass"}), Reply("Low ", "risk."), Reply("O", "K.")
    )
    result = invoke("Claim it", "--stream")
    assert result.stdout == "OK.\n"
    assert "[front_desk hands off to claims]\n" in result.stderr
    assert "[consulting assessor]\n  assess_risk: Low risk.\n" in result.stderr


@pytest.mark.parametrize("megabytes", [5, 30])
def test_an_oversized_message_names_the_limit(invoke, megabytes):
    error = the_error(invoke(stdin="x" * megabytes * 1_000_000))
    assert "--max-message-bytes" in error
    assert error.endswith("(TOO_LARGE)")


def test_a_models_text_cannot_control_the_terminal(provider, invoke):
    provider.script(
        Call("look_up_policy", {"policy_id": "\x9b2J"}), "\x1b[2J\x1b]0;title\x07\r\u202e[bold]:smile: é"
    )
    result = invoke("Hi", "--stream")
    assert result.stdout == "\\x1b[2J\\x1b]0;title\\x07\\r\\u202e[bold]:smile: é\n"
    assert "\x9b" not in result.stderr


def test_a_failed_turn_exits_non_zero_with_its_code_and_the_calls_that_ran(provider, invoke):
    provider.script(Call("look_up_policy", {"policy_id": "AUTO-1001"}), Fail(400, "No such model"))
    result = invoke("Hi")
    assert (result.returncode, result.stdout) == (1, "")
    assert "No such model" in result.stderr
    assert "(llm_invocation_failed)\nThese tool calls did run: look_up_policy." in result.stderr


def test_the_templates_guardrail_rejects_a_card_number(provider, invoke):
    result = invoke("Pay it to 4111 1111 1111 1111")
    assert (result.returncode, provider.requests) == (1, [])
    assert "policy_denied" in result.stderr
    assert "no_card_numbers" in result.stderr


def test_a_suspended_turn_prints_the_command_that_resumes_it(provider, invoke):
    provider.script(HANDOFF, pay(404), "No such claim.")
    waiting = invoke("Pay it", "--session", "waits")
    needed, _, command = waiting.stdout.splitlines()
    assert waiting.returncode == 0
    assert json.loads(needed.removeprefix("Approval needed: pay_claim ")) == {"claim_id": 404, "amount": 5}

    assert the_error(invoke("Hello?", "--session", "waits")).endswith("(SESSION_BUSY)")
    assert run(*shlex.split(command)[1:]).stdout == "No such claim.\n"
    assert "The claim is unknown" in tool_outputs(provider)[-1]


def test_the_chat_asks_for_each_approval_and_takes_up_where_it_was_left(provider, terminal):
    provider.script(HANDOFF, Reply(pay(404), pay(405)), "Neither was paid.")
    with terminal("--session", "chat") as chat:
        chat.expect("you> ")
        chat.type("Pay both\n")
        chat.expect(r"Approve\? \[y/n\] ")
        chat.type(CTRL_D)
        assert chat.exit_status() == 0

    with terminal("--session", "chat") as chat:
        for prompt, keys in [
            (r"Approval needed: pay_claim .*404.*\nApprove\? ", "\n"),
            (r"Approve\? ", "y\n"),
            (r"Approval needed: pay_claim .*405.*\nApprove\? ", "n\n"),
            (r"\(optional\) ", "Too soon\n"),
            (r"Neither was paid.\nyou> ", CTRL_D),
        ]:
            chat.expect(prompt)
            chat.type(keys)
        assert chat.exit_status() == 0
    _, approved, rejected = tool_outputs(provider)
    assert ("The claim is unknown" in approved, rejected) == (True, "Too soon")


def test_the_chat_keeps_outer_spaces_and_spells_out_direction_marks_in_calls(provider, terminal):
    provider.script(Call("look_up_policy", {"policy_id": "a\u202eb\u200fc"}), "No such policy.")
    with terminal("--user-id", " ada ") as chat:
        chat.expect("you> ")
        chat.type("  Hi  \n")
        chat.expect("No such policy.\nyou> ")
        chat.type(CTRL_D)
        assert chat.exit_status() == 0
    assert provider.requests[0].user_messages == ["  Hi  "]
    assert r'[calling look_up_policy {"policy_id": "a\u202eb\u200fc"}]' in chat.output
    assert "--user-id ' ada '" in chat.output


def test_ctrl_c_in_the_chat_cancels_the_turn_and_frees_the_session(provider, terminal):
    provider.script(Reply("Thinking", Pause()), "Here I am.")
    with terminal() as chat:
        chat.expect("you> ")
        chat.type("Hi\n")
        chat.expect("Thinking")
        chat.type(CTRL_C)
        chat.expect(r"The turn was cancelled\.\s+you> ")
        chat.type("Hello?\n")
        chat.expect("Here I am.\nyou> ")


@pytest.mark.parametrize(("role", "end"), [("toolpod", "kill"), ("engine", "kill"), ("engine", "stop")])
def test_a_stream_outlives_a_service_and_says_what_to_disregard(provider, services, terminal, role, end):
    provider.script(Reply("Hel", Pause()), "Hi.")
    with terminal("Hello", "--stream", "--session", f"{end}-{role}") as stream:
        stream.expect("Hel")
        getattr(services, end)(role)
        services.start(role)
        assert stream.exit_status() == 0, stream.output
    lost = r"\[.* Trying again for up to 60 s\.\]\n" if role == "engine" else ""
    # The command may also notice that the app is down, depending on how long the restart takes.
    shown = re.sub(r"\[Waiting for a runtime and a tool pod of .*\]\n", "", stream.output)
    assert re.fullmatch(
        rf"Hel\n({lost})+\[the model starts over: disregard its last 3 characters\]\nHi.\n", shown
    )
