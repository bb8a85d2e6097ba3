"""Agents with tools that are not functions, and with functions that give images and files."""

import base64
import os

import agents
from agents import (
    ApplyPatchResult,
    ApplyPatchTool,
    CustomTool,
    HostedMCPTool,
    LocalShellTool,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellResult,
    ShellTool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    function_tool,
)

from tests.plain.apps import common
from tests.plain.apps.common import Watch, block_until_open, effect, lookup, see, typed

PIXELS = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class WatchAnyTool(Watch):
    async def on_tool_start(self, context, agent, tool):
        see("on_tool_start", context, agent, tool=tool.name)

    async def on_tool_end(self, context, agent, tool, result):
        see("on_tool_end", context, agent, tool=tool.name, result=typed(result))


def make(*tools):
    return common.make("desk", *tools, hooks=WatchAnyTool())


desk = make(
    agents.WebSearchTool(search_context_size="low", user_location={"type": "approximate", "city": "Oslo"}),
    agents.FileSearchTool(["vs_1"], max_num_results=3, include_search_results=True),
    agents.ImageGenerationTool({"type": "image_generation", "quality": "low"}),
)
searcher = make(agents.WebSearchTool(), lookup)
analyst = make(agents.CodeInterpreterTool({"type": "code_interpreter", "container": {"type": "auto"}}))
in_a_container = make(ShellTool(environment={"type": "container_auto"}))


def _server(label, **config):
    # In the runtime this is a placeholder.
    token = f"Bearer {os.environ.get('OPENAI_API_KEY')}"
    address = {"server_url": f"https://{label}.example/mcp", "headers": {"Authorization": token}}
    return {"type": "mcp", "server_label": label, **address, **config}


def only_small_refunds(request):
    see("approval_callback", tool=request.data.name, arguments=request.data.arguments)
    return {"approve": True} if "5" in request.data.arguments else {"approve": False, "reason": "Too much."}


billing = make(HostedMCPTool(_server("billing", require_approval="always")))
trusting = make(HostedMCPTool(_server("billing", require_approval="never")))
by_callback = make(HostedMCPTool(_server("billing", require_approval="always"), only_small_refunds))


def run_commands(request):
    commands = request.data.action.commands
    effect("shell", commands=commands, timeout=request.data.action.timeout_ms)
    request.ctx_wrapper.context.notes.append(commands[0])
    if commands == ["crash"]:
        raise OSError("no such shell")
    if commands == ["hang"]:
        block_until_open("hang")
    if commands == ["text"]:
        return "only text"
    outcome = ShellCallOutcome("exit", 3)
    return ShellResult([ShellCommandOutput(f"ran {each}", "oops", outcome, each) for each in commands])


async def is_dangerous(context, action, call_id):
    see("needs_approval", context, commands=action.commands)
    return "rm" in action.commands


def only_ls(context, item):
    see("approval_callback", context, call=item.call_id)
    return {"approve": item.call_id == "ls", "reason": "Only ls."}


shell = make(ShellTool(run_commands, needs_approval=is_dangerous))
careful_shell = make(ShellTool(run_commands, needs_approval=True))
self_approving_shell = make(ShellTool(run_commands, needs_approval=True, on_approval=only_ls))


async def run_locally(request):
    effect("local_shell", command=request.data.action.command)
    return "done locally"


local_shell = make(LocalShellTool(run_locally))


class Editor:
    def create_file(self, operation):
        effect("create", path=operation.path, diff=operation.diff)
        return f"made {operation.path}"

    async def update_file(self, operation):
        effect("update", path=operation.path, diff=operation.diff)
        return ApplyPatchResult("failed", "the patch does not apply")

    def delete_file(self, operation):
        effect("delete", path=operation.path)
        raise PermissionError("it is read-only")


patcher = make(ApplyPatchTool(Editor(), needs_approval=lambda context, operation, id: operation.path == "a"))


async def run_sql(context, text):
    effect("sql", text=text, call=context.tool_call_id)
    if text == "nonsense":
        raise ValueError("bad syntax")
    return f"rows of {text}"


grammar = {"type": "grammar", "syntax": "regex", "definition": ".+"}
custom = make(
    CustomTool("sql", "Run SQL.", run_sql, grammar, needs_approval=lambda context, text, id: "DROP" in text)
)


def _finder(kind):
    @function_tool(name_override="find", defer_loading=True)
    def find(context: agents.tool_context.ToolContext, key: str) -> str:
        """Find one."""
        effect(f"find_{kind}", key=key, namespace=context.tool_namespace)
        return f"{kind} {key}"

    return agents.tool_namespace(name=kind, description=f"About {kind}.", tools=[find])


@function_tool(defer_loading=True)
def rare(key: str) -> str:
    """Is offered only once it has been searched for."""
    effect("rare", key=key)
    return key


@function_tool(allowed_callers=["programmatic"])
def stock(item: str) -> str:
    """Only a program calls it."""
    effect("stock", item=item)
    return "7"


deferring = make(*_finder("orders"), *_finder("people"), rare, agents.ToolSearchTool())
programmer = make(stock, agents.ProgrammaticToolCallingTool())


@function_tool
def scan(text: str) -> list[ToolOutputText | ToolOutputImage | ToolOutputFileContent]:
    """Gives a text, an image and a file."""
    effect("scan")
    return [
        ToolOutputText(text="the scan"),
        ToolOutputImage(image_url=f"data:image/png;base64,{base64.b64encode(PIXELS).decode()}"),
        ToolOutputFileContent(file_data=base64.b64encode(text[::-1].encode()).decode(), filename="scan.txt"),
    ]


scanner = make(scan)


def _starting(*tools):
    """An agent that runs another, whose tools are made while it runs."""

    @common.starting_with
    async def agent():
        await agents.Runner.run(
            agents.Agent("helper", model="scripted", tools=[make() for make in tools]), "Help"
        )

    return agent


with_a_new_search = _starting(lambda: agents.FileSearchTool(["vs_2"]))
with_a_new_server = _starting(lambda: HostedMCPTool(_server("other")))
with_a_new_shell = _starting(lambda: ShellTool(run_commands))


@agents.input_guardrail
async def slowly_tripping(context, agent, input):
    await common.wait_for("guardrail")
    return common.verdict(tripped=True)


@agents.output_guardrail
def tripping(context, agent, output):
    return common.verdict(tripped=True)


guarded_input = trusting.clone(input_guardrails=[slowly_tripping])
guarded_output = desk.clone(output_guardrails=[tripping])
