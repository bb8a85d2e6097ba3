"""What the apps share: a run context, some tools, and ways to note what ran and what a callback saw."""

import dataclasses
import json
import os
import sys
import time
from pathlib import Path

from agents import Agent, AgentHooks, GuardrailFunctionOutput, RunContextWrapper, function_tool

from agentengine import durable


@dataclasses.dataclass
class Customer:
    name: str = "guest"
    seat: int = 0
    notes: list[str] = dataclasses.field(default_factory=list)


Context = RunContextWrapper[Customer]


def folder():
    return Path(os.environ["SHOP_FOLDER"])


def is_open(gate):
    return (folder() / "gates" / gate).exists()


def block_until_open(gate):
    while not is_open(gate):
        time.sleep(0.01)


def _append(name, entry):
    with (folder() / name).open("a") as file:
        file.write(json.dumps(entry, default=typed) + "\n")


def effect(tool, **arguments):
    _append("ledger", {"tool": tool, **arguments})


def see(what, context=None, agent=None, **details):
    """Note a callback's arguments."""
    if context is not None:
        usage = context.usage
        details["context"] = typed(context.context)
        details["usage"] = [usage.requests, usage.input_tokens, usage.output_tokens, usage.total_tokens]
        details["usage"] += [
            usage.input_tokens_details.cached_tokens,
            usage.input_tokens_details.cache_write_tokens,
            usage.output_tokens_details.reasoning_tokens,
        ]
    if agent is not None:
        details["agent"] = variable_of(agent)
    _append("seen", {"what": what, **details, "replaying": durable.is_replaying()})


def typed(value):
    return f"{type(value).__name__} {value!r}"


def variable_of(value):
    """The module-level name of this very object, which a copy does not have."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("tests.plain.apps.")]
    names = [name for module in modules for name, each in vars(module).items() if each is value]
    return min(names, default=f"a copy of {value.name}")


def without_ids(items):
    """The pod keeps no ids or nulls, nor the `provider_data` with a response's id and model."""
    if isinstance(items, str):
        return items
    dropped = ("id", "provider_data")
    return [
        {name: item[name] for name in item if name not in dropped and item[name] is not None}
        for item in items
    ]


class Watch(AgentHooks):
    async def on_start(self, context, agent):
        see("on_start", context, agent, input=without_ids(context.turn_input))

    async def on_end(self, context, agent, output):
        see("on_end", context, agent, output=typed(output))

    async def on_handoff(self, context, agent, source):
        see("on_handoff", context, agent, source=variable_of(source))

    async def on_tool_start(self, context, agent, tool):
        see(
            "on_tool_start",
            context,
            agent,
            tool=tool.name,
            call=[context.tool_call_id, context.tool_arguments],
        )

    async def on_tool_end(self, context, agent, tool, result):
        is_own = any(tool is each for each in agent.tools)
        see("on_tool_end", context, agent, tool=tool.name, is_own=is_own, result=typed(result))

    async def on_llm_start(self, context, agent, system_prompt, input_items):
        see("on_llm_start", context, agent, instructions=system_prompt, input=without_ids(input_items))

    async def on_llm_end(self, context, agent, response):
        kinds = [type(item).__name__ for item in response.output]
        see(
            "on_llm_end",
            context,
            agent,
            output=kinds,
            tokens=response.usage.total_tokens,
            raw=response.raw_usage,
        )


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    """Pay an amount."""
    effect("pay", amount=amount)
    return f"paid {amount}"


@function_tool
def lookup(item: str) -> str:
    """Look an item up."""
    effect("lookup", item=item)
    return f"value of {item}"


@function_tool
def remember(context: Context, note: str) -> str:
    """Add a note to the context."""
    effect("remember", note=note)
    context.context.notes.append(note)
    return f"{context.context.name} has {len(context.context.notes)} notes"


@function_tool
def held(context: Context, gate: str) -> str:
    """Runs until the test opens the gate, and then changes the context."""
    effect("held", gate=gate)
    block_until_open(gate)
    context.context.notes.append(gate)
    context.context.name = gate
    return f"passed {gate}"


def make(name, *tools, **options):
    """An agent that can also pay, and whose hooks note all that they see."""
    defaults = {"instructions": f"You are the {name}.", "model": "scripted", "hooks": Watch()}
    return Agent(name, tools=[*tools, pay], **defaults | options)


def verdict(tripped=False, info=None):
    return GuardrailFunctionOutput(info, tripped)


@durable.step
async def note(text: str) -> str:
    effect("note", text=text)
    return text


@durable.step
def wait_for(gate: str) -> str:
    effect("wait_for", gate=gate)
    block_until_open(gate)
    return gate


def starting_with(callback):
    """An agent whose `on_start` hook awaits this function, which takes nothing."""

    class Hooks(AgentHooks):
        async def on_start(self, context, agent):
            # The SDK calls this hook again when a run resumes.
            if not context.usage.requests:
                await callback()

    return make("desk", lookup, hooks=Hooks())
