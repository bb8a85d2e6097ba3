"""What the platform adds to tools that are not functions: the record, approvals, limits and lost services."""

import base64

import pytest

from agentengine_testing import Call, Citation, Fail, Hosted, Image, Pause, RawEvents, Reply
from tests.apps.turns import answer, calls, failure
from tests.cli.commands import run
from tests.plain.apps.hosted import PIXELS
from tests.plain.test_hosted_tools import commands, refund
from tests.policies.rules import agree, policy, put, readable, review
from tests.support.stack import API_KEY, kinds, until

MODULE = "hosted"

SEARCH = Hosted("web_search_call", action={"type": "search", "query": "weather"})
ASKS = refund("mcp_approval_request", 5, id="mcpr_5")
REFUNDS = refund("mcp_call", 5, approval_request_id="mcpr_5", output="refunded")


@pytest.fixture
def stack(stack):
    stack.services.engine_flags |= {"lease_seconds": 2}
    yield stack
    put(stack)


def test_citations_and_images_reach_the_stream_the_answer_and_the_history(stack):
    stack.use("desk")
    stack.script(Reply(SEARCH, "Sunny.", Citation("https://example.com/sun"), Image(PIXELS)))

    stream = stack.stream()
    events = stream.read_all()

    search, citation, image = (each["metadata"] for each in events if each["chunk_type"] == "item")
    assert (search["kind"], search["item"]["action"]["query"]) == ("hosted_call", "weather")
    assert (citation["kind"], citation["item"]["url"]) == ("citation", "https://example.com/sun")
    assert (image["kind"], base64.b64decode(image["item"]["result"])) == ("image", PIXELS)
    assert kinds(stack.watch(stream.execution_id).read_all()) == ["item", "text", "item", "item", "done"]
    assert [each["kind"] for each in stack.execution(stream.execution_id)["items"]] == ["citation", "image"]
    shown = [
        each["kind"] for message in stack.history(stream.session_id) for each in message.get("items", ())
    ]
    assert shown == ["hosted_call", "citation", "image"]
    [recorded, _] = calls(stack, {"execution_id": stream.execution_id})
    assert (recorded["path"], recorded["name"]) == ("model:0/hosted:0", "web_search")


def test_a_file_that_code_made_reaches_the_caller_and_is_not_sent_back(stack):
    stack.use("analyst")
    stack.script(
        Reply(Hosted("code_interpreter_call"), "See it.", Citation(data=b"a,b", filename="t.csv")), "Bye."
    )

    turn = stack.invoke()
    stack.invoke(session_id=turn["session_id"])

    [file] = [each["item"] for each in turn["items"]]
    assert (file["filename"], base64.b64decode(file["file_data"].rpartition(",")[2])) == ("t.csv", b"a,b")
    assert "file_data" not in str(stack.requests[-1].body)


def test_an_output_guardrail_holds_back_citations_and_images(stack):
    stack.use("guarded_output")
    stack.script(Reply(SEARCH, "Sunny.", Citation("https://example.com/sun"), Image(PIXELS)))

    stream = stack.stream()

    assert kinds(stream.read_all()) == ["error"]
    assert "items" not in stack.execution(stream.execution_id)


def test_a_hosted_mcp_call_waits_in_the_inbox_across_a_restart(stack):
    stack.use("billing")
    stack.script(ASKS, Reply(REFUNDS, "Done."))

    turn = stack.invoke()
    replayed = run("replay", "--address", stack.services.address, "--dir", stack.folder, **stack.environ)
    stack.restart()

    [wait] = turn["interrupts"]
    assert wait["value"]["tool_call"] == {"name": "refund", "args": {"amount": 5}, "call_id": "mcpr_5"}
    assert replayed.stdout == "Replayed 1 execution: none would break.\n"
    assert answer(stack.resume(turn)) == "Done."
    [call] = calls(stack, turn)
    assert (call["name"], call["status"], call["output"]) == ("refund", "completed", "refunded")
    # The provider gets the server's credential, which only the pod has.
    assert stack.requests[-1].body["tools"][0]["headers"] == {"Authorization": f"Bearer {API_KEY}"}
    assert API_KEY.encode() not in stack.stored_bytes()


def test_a_providers_error_does_not_show_a_servers_credential(stack):
    stack.use("trusting")
    stack.script(Fail(424, f"The server refused Bearer {API_KEY}"))

    turn = stack.invoke()

    assert "The server refused" in turn["error"] and API_KEY not in readable(stack, turn["execution_id"])


@pytest.mark.parametrize("agent", ["trusting", "by_callback"])
def test_agent_yaml_makes_a_person_approve_a_servers_calls(stack, agent):
    stack.use(agent, tools={"billing": {"needs_approval": True, "redact_fields": ["amount"]}})
    stack.script(ASKS)

    turn = stack.invoke()

    assert turn["suspend_payload"]["tool_call"]["name"] == "refund"
    assert [call["input"] for call in calls(stack, turn)] == [{"amount": "[REDACTED]"}]
    assert stack.requests[0].body["tools"][0]["require_approval"] == "always"
    assert stack.seen("approval_callback") == []


def test_agent_yaml_makes_a_person_approve_a_shell_that_would_approve_itself(stack):
    stack.use("self_approving_shell", tools={"shell": {"needs_approval": True}})
    stack.script(commands("ls"), "Done.")

    turn = stack.invoke()

    assert (turn["interrupts"][0]["value"]["tool_call"]["args"], stack.ran()) == ({"commands": ["ls"]}, [])
    assert (answer(stack.resume(turn)), len(stack.ran())) == ("Done.", 1)


def test_an_approval_for_a_tool_that_the_provider_runs_unasked_is_refused(stack):
    stack.use("searcher", tools={"web_search": {"needs_approval": True}})

    assert "runs it without asking" in failure(stack.invoke(), "unsupported_configuration")


def lose_during_the_call(stack, role, *then):
    pause = Pause()
    stack.script(Reply("Working", pause), *then)
    turn = stack.invoke("Refund", wait=False)
    pause.wait_reached()
    stack.restart(role)
    return stack.settled(turn["execution_id"])


@pytest.mark.parametrize("role", ["toolpod", "engine"])
def test_a_lost_call_with_effects_runs_again_only_when_a_person_says_so(stack, role):
    stack.use("trusting")

    turn = lose_during_the_call(stack, role)

    assert "'billing' may have had an effect" in failure(turn, "outcome_unknown")
    assert (
        "rerun_unknown" in stack.http.post(f"/api/v1/executions/{turn['execution_id']}/retry", json={}).text
    )
    assert len(stack.requests) == 1
    stack.script("Done.")
    assert answer(stack.retry(turn["execution_id"], rerun_unknown=True)) == "Done."


def test_the_next_turn_is_told_of_a_lost_call_with_effects(stack):
    stack.use("trusting")
    turn = lose_during_the_call(stack, "toolpod", "Let me check.")

    stack.invoke("Well?", session_id=turn["session_id"])

    assert stack.requests[-1].user_messages == ["Refund", "Well?"]
    assert "unknown" in stack.requests[-1].tool_outputs[0]


@pytest.mark.parametrize(
    ("agent", "tools"), [("searcher", None), ("trusting", {"billing": {"on_unknown_outcome": "rerun"}})]
)
def test_a_lost_hosted_call_runs_again_if_it_is_harmless_or_marked_rerun(stack, agent, tools):
    stack.use(agent, tools=tools)

    assert answer(lose_during_the_call(stack, "toolpod", "Done.")) == "Done."


def test_a_call_with_effects_is_tried_again_after_a_rate_limit_and_not_after_a_cut_stream(stack):
    stack.use("trusting")
    stack.script(Fail(429, headers={"retry-after-ms": "1"}), Reply("Work", cut=True))

    failure(stack.invoke(), "outcome_unknown")

    assert len(stack.requests) == 2


def test_a_lost_shell_command_does_not_run_again(stack):
    stack.use("shell")
    stack.restart("engine")
    stack.script(commands("hang"))
    turn = stack.invoke(wait=False)
    until(stack.ran)

    stack.restart("toolpod")

    failure(stack.settled(turn["execution_id"]), "outcome_unknown")
    assert len(stack.ran()) == 1


def test_no_hosted_tool_is_offered_before_the_input_guardrails_pass(stack):
    stack.use("guarded_input")
    turn = stack.invoke(wait=False)
    until(stack.ran)

    stack.open_gate("guardrail")

    failure(stack.settled(turn["execution_id"]), "policy_denied")
    assert stack.requests == []


@pytest.mark.parametrize(
    ("agent", "allowed", "denied"),
    [
        ("searcher", "web_search", "web_search"),
        ("trusting", "billing", "billing"),
        ("trusting", "hosted_mcp", "billing"),
    ],
)
def test_an_allow_list_stops_a_hosted_tool_before_it_is_offered(stack, agent, allowed, denied):
    stack.use(agent)
    put(stack, policy("AUTHORIZED_TOOLS", ["pay"]))

    assert repr(denied) in failure(stack.invoke(), "policy_denied")
    assert stack.requests == []
    put(stack, policy("AUTHORIZED_TOOLS", [allowed]))
    stack.script("Done.")
    assert answer(stack.invoke()) == "Done."


def test_an_allow_list_stops_a_shell(stack):
    stack.use("shell")
    put(stack, policy("AUTHORIZED_TOOLS", ["pay"]))
    stack.script(commands("ls"))

    assert ("'shell'" in failure(stack.invoke(), "policy_denied"), stack.ran()) == (True, [])


def test_hosted_calls_use_the_budget_of_tool_calls(stack):
    stack.use("searcher")
    put(stack, policy("MAX_TOOL_CALLS_PER_EXECUTION", 3))
    lookup = Call("lookup", {"item": "tea"})
    stack.script(Reply(SEARCH, lookup), Reply(SEARCH, lookup))

    assert "MAX_TOOL_CALLS_PER_EXECUTION" in failure(stack.invoke(), "policy_denied")
    assert [each.body["max_tool_calls"] for each in stack.requests] == [3, 1]
    assert stack.ran() == ["lookup tea"]


def test_with_the_budget_spent_the_model_answers_without_hosted_tools(stack):
    stack.use("searcher")
    put(stack, policy("MAX_TOOL_CALLS_PER_EXECUTION", 2))
    stack.script(Reply(SEARCH, Call("lookup", {"item": "tea"})), "Done.")

    assert answer(stack.invoke()) == "Done."
    assert stack.requests[-1].tool_names == ["lookup", "pay"]


def test_a_provider_that_ignores_the_budget_fails_the_turn(stack):
    stack.use("searcher")
    put(stack, policy("MAX_TOOL_CALLS_PER_EXECUTION", 1))
    stack.script(Reply(SEARCH, SEARCH, "Done."))

    assert "MAX_TOOL_CALLS_PER_EXECUTION" in failure(stack.invoke(), "policy_denied")


def test_a_search_tool_may_be_made_in_a_running_function(stack):
    stack.use("with_a_new_search")
    stack.script("Helped.", "Done.")

    assert answer(stack.invoke()) == "Done."
    assert stack.requests[0].body["tools"] == [{"type": "file_search", "vector_store_ids": ["vs_2"]}]


@pytest.mark.parametrize("agent", ["with_a_new_server", "with_a_new_shell"])
def test_a_hosted_server_or_a_shell_may_not_be_made_in_a_running_function(stack, agent):
    stack.use(agent)

    assert "module level" in failure(stack.invoke(), "unsupported_configuration")
    assert stack.requests == []


def test_a_hosted_mcp_tool_may_have_a_name_that_no_function_could(stack):
    stack.use("billing")
    stack.script(Hosted("mcp_approval_request", server_label="billing", name="billing.refund"), "Done.")
    assert answer(stack.resume(stack.invoke())) == "Done."


@pytest.mark.parametrize("is_held", [False, True])
def test_a_hosted_calls_result_is_recorded_beside_a_tool_search_and_after_a_review(stack, is_held):
    stack.use("trusting")
    put(stack, *[review()] * is_held)
    search = Hosted("tool_search_call"), Hosted("tool_search_output")
    stack.script(Reply(*search, refund("mcp_call", 5, output="refunded"), "It is risky."))

    turn = stack.invoke()
    turn = stack.resume(turn, agree(turn)) if is_held else turn

    put(stack)
    assert [(call["input"], call["output"]) for call in calls(stack, turn)] == [({"amount": 5}, "refunded")]


@pytest.mark.parametrize("confirmed", [True, False])
def test_agent_yaml_makes_a_person_approve_a_local_shell(stack, confirmed):
    stack.use("local_shell", tools={"local_shell": {"needs_approval": True}})
    stack.script(Hosted("local_shell_call"), "Done.")
    turn = stack.invoke()
    assert stack.ran() == []

    assert answer(stack.resume(turn, {turn["interrupts"][0]["id"]: {"confirmed": confirmed}})) == "Done."
    assert (len(stack.ran()), "not approved" in stack.requests[1].tool_outputs[0]) == (
        confirmed,
        not confirmed,
    )


def test_a_context_length_error_inside_a_stream_is_no_unknown_outcome(stack):
    stack.use("analyst", durability={"summarize_after_tokens": 100_000})
    error = {"code": "context_length_exceeded", "message": "The input is too long."}
    refusal = RawEvents(
        {"type": "response.created", "response": {"output": []}},
        {"type": "response.failed", "response": {"output": [], "error": error}},
    )
    stack.script("Hello.", refusal, "A summary.", "Done.")
    assert answer(stack.invoke(session_id=stack.invoke()["session_id"])) == "Done."
