"""Hosted, shell, patch and custom tools, against the plain Runner."""

from agentengine_testing import Call, Citation, Hosted, Image, Reply
from tests.plain.apps.hosted import PIXELS
from tests.plain.scenario import Say, Scenario, check, each_of, pay

MODULE = "hosted"

TWO_TURNS = [Say(), Say("Bye")]


def refund(kind, amount, **fields):
    return Hosted(kind, server_label="billing", name="refund", arguments=f'{{"amount":{amount}}}', **fields)


def commands(*given, **action):
    return Hosted("shell_call", call_id=given[0], action={"commands": list(given), **action})


def patch(kind, path):
    operation = {"type": f"{kind}_file", "path": path} | ({} if kind == "delete" else {"diff": "+Hi\n"})
    return Hosted("apply_patch_call", call_id=path, operation=operation)


def sql(text):
    return Hosted("custom_tool_call", call_id=text.split()[0], name="sql", input=text)


SCENARIOS = {
    "searches, citations and an image": Scenario(
        "desk",
        [
            Reply(Hosted("web_search_call"), "It is sunny.", Citation("https://example.com/sun"), pay()),
            Reply(Hosted("file_search_call"), Image(PIXELS), "Here.", Citation(type="file_citation")),
            "Bye.",
        ],
        TWO_TURNS,
    ),
    "code that makes a file": Scenario(
        "analyst",
        [
            Reply(Hosted("code_interpreter_call", outputs=[{"type": "logs", "logs": "4"}]), pay()),
            Reply("See the table.", Citation(data=b"a,b\n", filename="table.csv")),
            "Bye.",
        ],
        TWO_TURNS,
    ),
    "a hosted shell": Scenario(
        "in_a_container",
        [Reply(commands("ls"), Hosted("shell_call_output", call_id="ls"), pay()), "Done.", "Bye."],
        TWO_TURNS,
    ),
    "hosted MCP with approvals": Scenario(
        "billing",
        [
            Reply(
                Hosted("mcp_list_tools", server_label="billing"),
                refund("mcp_approval_request", 5, id="mcpr_small"),
                refund("mcp_approval_request", 9, id="mcpr_large"),
            ),
            Reply(refund("mcp_call", 5, approval_request_id="mcpr_small", output="refunded"), "Done."),
            "Bye.",
        ],
        TWO_TURNS,
        answers={"mcpr_large": {"confirmed": False, "rejection_message": "Too much."}},
    ),
    "hosted MCP with a callback": Scenario(
        "by_callback",
        [
            Reply(
                refund("mcp_approval_request", 5, id="mcpr_small"),
                refund("mcp_approval_request", 9, id="mcpr_large"),
            ),
            Reply(refund("mcp_call", 5, approval_request_id="mcpr_small"), pay()),
            "Done.",
        ],
    ),
    "a shell": Scenario(
        "shell",
        [
            commands("ls", "pwd", timeout_ms=500),
            Reply(commands("text"), commands("crash")),
            commands("rm", max_output_length=4),
            commands("cd", "rm"),
            "Done.",
            "Bye.",
        ],
        TWO_TURNS,
        answers={"cd": {"confirmed": False}},
    ),
    "a shell whose callback approves": Scenario(
        "self_approving_shell", [commands("ls"), commands("rm"), pay(), "Done."]
    ),
    "a local shell": Scenario(
        "local_shell", [Hosted("local_shell_call", call_id="one"), pay(), "Done.", "Bye."], TWO_TURNS
    ),
    "patches": Scenario(
        "patcher",
        [patch("update", "b"), patch("delete", "c"), patch("create", "a"), "Done.", "Bye."],
        TWO_TURNS,
    ),
    "a custom tool": Scenario(
        "custom", [sql("SELECT 1"), sql("nonsense"), sql("DROP TABLE t"), "Done.", "Bye."], TWO_TURNS
    ),
    "tool search and namespaces": Scenario(
        "deferring",
        [
            Reply(
                Hosted("tool_search_call"),
                Hosted("tool_search_output"),
                Call("find", {"key": "1"}, namespace="orders"),
                Call("find", {"key": "2"}, namespace="people"),
                Call("rare", {"key": "3"}, namespace="rare"),
            ),
            pay(),
            "Done.",
            "Bye.",
        ],
        TWO_TURNS,
    ),
    "a program that calls a function": Scenario(
        "programmer",
        [
            Reply(Hosted("program", call_id="count"), Call("stock", {"item": "tea"}, caller="count")),
            Hosted("program_output", call_id="count", result="7"),
            pay(),
            "Done.",
            "Bye.",
        ],
        TWO_TURNS,
    ),
    "an image and a file in a result": Scenario(
        "scanner", [Call("scan", {"text": "hello"}), pay(), "Done.", "Bye."], TWO_TURNS
    ),
}


@each_of(SCENARIOS)
def test_hosted_and_native_tools_run_as_under_the_plain_runner(stack, scenario):
    check(stack, scenario)


# An App runs the other scenarios through the same code as a plain agent.
@each_of(SCENARIOS, "searches, citations and an image", "hosted MCP with approvals", "a shell")
def test_in_an_app_hosted_and_native_tools_run_as_under_the_plain_runner(app_stack, scenario):
    check(app_stack, scenario)
