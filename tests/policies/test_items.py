"""Content policies on each kind of item that is not a message's text or a function's call."""

import base64
import json

import pytest

from agentengine_testing import Call, Citation, Hosted, Image, Reply
from tests.apps.turns import answer, failure
from tests.plain.apps.hosted import PIXELS
from tests.plain.stack import PlainStack
from tests.plain.test_hosted_tools import commands, sql
from tests.policies.rules import CARD, agree, guardrail, put, readable, review

SECRET = f"card {CARD}"
PRINTED = [{"stdout": SECRET, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]


def reply(*parts, **options):
    return Reply(*parts, "Done.", **options)


# The agent that has the tool, and a response with the card in that tool's item.
RESPONSES = {
    "a search's query": (
        "desk",
        reply(Hosted("web_search_call", action={"type": "search", "query": SECRET})),
    ),
    "a file search's result": ("desk", reply(Hosted("file_search_call", results=[{"text": SECRET}]))),
    "an image's prompt": ("desk", reply(Image(PIXELS, revised_prompt=SECRET))),
    "a citation": ("desk", Reply("Done.", Citation("https://example.com/", title=SECRET))),
    "code": ("analyst", reply(Hosted("code_interpreter_call", code=SECRET))),
    "code's output": (
        "analyst",
        reply(Hosted("code_interpreter_call", outputs=[{"type": "logs", "logs": SECRET}])),
    ),
    "a generated file": ("analyst", Reply("Done.", Citation(data=SECRET.encode()))),
    "a hosted shell's output": (
        "in_a_container",
        reply(commands("ls"), Hosted("shell_call_output", call_id="ls", output=PRINTED)),
    ),
    "an MCP call's arguments": (
        "trusting",
        reply(Hosted("mcp_call", server_label="billing", arguments=json.dumps({"card": CARD}))),
    ),
    "an MCP call's output": ("trusting", reply(Hosted("mcp_call", server_label="billing", output=SECRET))),
    "text that looks like an image": (
        "trusting",
        reply(Hosted("mcp_call", server_label="billing", output=f"data:image/png;base64,{CARD}")),
    ),
    "a list of MCP tools": (
        "trusting",
        reply(Hosted("mcp_list_tools", tools=[{"name": "a", "input_schema": {}, "description": SECRET}])),
    ),
    "a tool search": ("deferring", reply(Hosted("tool_search_call", arguments={"query": SECRET}))),
    "a program": (
        "programmer",
        reply(
            Hosted("program", call_id="p", code=SECRET), Hosted("program_output", call_id="p", result=SECRET)
        ),
    ),
}
each_response = pytest.mark.parametrize(("agent", "response"), RESPONSES.values(), ids=RESPONSES)


@pytest.fixture
def stack(shared_stack):
    stack = shared_stack(PlainStack, module="hosted")
    put(stack)
    return stack


def shows_the_card(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return CARD in text or base64.b64encode(SECRET.encode()).decode() in text


@each_response
def test_the_output_policies_read_each_kind_of_item(stack, agent, response):
    stack.use(agent)
    stack.script(*[response] * 4)
    assert shows_the_card(readable(stack, stack.invoke()["execution_id"]))

    put(stack, guardrail("modify", "llm_output"))
    changed = stack.invoke()
    put(stack, guardrail("block", "llm_output"))
    blocked = stack.invoke()
    put(stack, review(CARD))
    held = stack.invoke()

    assert answer(changed) == "Done."
    assert "blocked the model's response" in failure(blocked, "policy_denied")
    assert not any(shows_the_card(readable(stack, each["execution_id"])) for each in (changed, blocked))
    assert not shows_the_card(
        [stack.watch(held["execution_id"]).read_all()[:-1], stack.activities(held["execution_id"])]
    )
    assert shows_the_card(stack.resume(held, agree(held)) and readable(stack, held["execution_id"]))


@pytest.mark.parametrize("name", sorted(RESPONSES.keys() - {"a generated file"}))
def test_the_input_policies_read_each_kind_of_item_in_the_history(stack, name):
    agent, response = RESPONSES[name]
    stack.use(agent)
    stack.script(response, "Again.", "Bye.")
    session_id = stack.invoke()["session_id"]
    stack.invoke(session_id=session_id)

    put(stack, guardrail("modify", "llm_input"))

    assert answer(stack.invoke(session_id=session_id)) == "Bye."
    assert [shows_the_card(each.body) for each in stack.requests] == [False, True, False]


def test_an_item_of_an_unknown_type_fails_closed(stack):
    stack.use("desk")
    stack.script(*[reply(Hosted("hologram_call", text=SECRET))] * 2)
    assert answer(stack.invoke()) == "Done."

    put(stack, guardrail("modify", "llm_output"))

    assert "'hologram_call', which they cannot read" in failure(stack.invoke(), "policy_denied")


def test_a_reasoning_summary_is_redacted_and_the_rest_reaches_no_caller(stack):
    stack.use("desk", durability={"reasoning": "keep"})
    stack.restart("toolpod")
    put(stack, guardrail("modify", "llm_output"))
    stack.script(reply(reasoning=SECRET))

    stream = stack.stream()
    events = stream.read_all()

    assert [each["content"] for each in events if each["chunk_type"] == "reasoning"] == ["card [CARD]"]
    assert not any(word in readable(stack, stream.execution_id) for word in (CARD, "encrypted"))
    stack.use("desk")
    stack.restart("toolpod")


def test_a_file_in_a_tools_result_is_redacted_and_its_image_stays(stack):
    stack.use("scanner")
    put(stack, guardrail("modify", "tool_output"))
    stack.script(Call("scan", {"text": SECRET[::-1]}), "Done.")

    assert answer(stack.invoke()) == "Done."

    assert (stack.requests[-1].files, stack.requests[-1].images) == ([("scan.txt", b"card [CARD]")], [PIXELS])


def test_a_text_file_in_a_message_is_redacted_and_one_that_cannot_be_read_is_blocked(stack):
    def send(data):
        url = f"data:text/plain;base64,{base64.b64encode(data).decode()}"
        return stack.post("/invoke", content=[{"type": "input_file", "filename": "a.txt", "file_data": url}])

    stack.use("desk")
    put(stack, guardrail("modify", "llm_input"))
    stack.script("Done.")

    assert (answer(send(SECRET.encode())), stack.requests[-1].files) == ("Done.", [("a.txt", b"card [CARD]")])
    assert "not UTF-8" in failure(send(SECRET.encode("utf-16")), "policy_denied")


@pytest.mark.parametrize(
    ("agent", "call"), [("shell", commands("echo", SECRET)), ("custom", sql(f"GET {CARD}"))]
)
@pytest.mark.parametrize("stage", ["tool_input", "tool_output"])
def test_the_tool_policies_cover_a_shell_and_a_custom_tool(stack, agent, call, stage):
    stack.use(agent)
    put(stack, guardrail("modify", stage))
    stack.script(call, "Done.")

    assert answer(stack.invoke()) == "Done."

    [told] = stack.requests[-1].tool_outputs
    assert ("[CARD]" in told, CARD in told, shows_the_card(stack.ran())) == (
        True,
        False,
        stage == "tool_output",
    )


def test_a_redacted_answer_keeps_its_files(stack):
    stack.use("analyst")
    put(stack, guardrail("modify", "llm_output"))
    stack.script(Reply(f"See it, {SECRET}.", Citation("https://example.com/"), Citation(data=b"a,b")))

    [file] = stack.invoke()["items"]

    assert file["item"]["file_data"].endswith(base64.b64encode(b"a,b").decode())
    assert file["item"]["end_index"] == len("See it, card [CARD].")


@pytest.mark.parametrize("stage", ["tool_input", "llm_input"])
def test_a_hosted_mcp_call_that_a_policy_would_change_is_blocked(stack, stage):
    stack.use("billing")
    put(stack, guardrail("modify", stage))
    stack.script(Hosted("mcp_approval_request", server_label="billing", arguments=json.dumps({"card": CARD})))

    assert "The provider runs it as it is" in failure(stack.invoke(), "policy_denied")
