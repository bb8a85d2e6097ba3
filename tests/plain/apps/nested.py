"""Agents that use other agents as tools, with each option of `as_tool`."""

import pydantic
from agents import (
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    RunHooks,
    input_guardrail,
    output_guardrail,
)
from openai import AsyncOpenAI

from tests.plain.apps.common import Context, lookup, make, remember, see, typed, variable_of, verdict

clerk = make("clerk", lookup, remember)


def asking(agent=clerk, **options):
    return make("desk", remember, agent.as_tool("ask", "Ask the clerk.", **options))


desk = asking()


async def extract(result):
    kinds = [type(each).__name__ for each in result.new_items]
    see("on_extract", result.context_wrapper, result.last_agent, items=kinds)
    return result.final_output.upper()


def on_stream(given):
    event = given["event"]
    details = {"call": given["tool_call"].call_id, "name": getattr(event, "name", event.type)}
    if event.type != "raw_response_event":
        see("streamed", None, given["agent"], **details)
    elif event.data.type == "response.output_text.delta":
        see("on_delta", None, given["agent"], delta=event.data.delta)


class WatchTheRun(RunHooks):
    async def on_agent_start(self, context, agent):
        see("on_agent_start", context, agent)

    async def on_tool_end(self, context, agent, tool, result):
        see("on_run_tool_end", context, agent, tool=variable_of(tool), result=typed(result))

    async def on_agent_end(self, context, agent, output):
        see("on_agent_end", context, agent, output=output)


def be_brief(data):
    data.model_data.instructions += f" Be brief with {data.context.name}."
    return data.model_data


gateway = RunConfig(
    model="other",
    model_provider=OpenAIProvider(
        openai_client=AsyncOpenAI(default_headers={"X-App-Client": "gateway"}), use_responses=False
    ),
    model_settings=ModelSettings(temperature=0.5, extra_headers={"X-App-Run": "nested"}),
    call_model_input_filter=be_brief,
    tool_error_formatter=lambda given: f"No: {given.kind} for {given.tool_name}",
)


def apologize(context, error):
    see("on_failure", context, error=type(error).__name__)
    return f"The clerk gave up: {type(error).__name__}"


async def is_risky(context, arguments, call_id):
    see("needs_approval", context, arguments=arguments, call=call_id)
    return "risky" in arguments["input"]


def has_notes(context: Context, agent):
    see("is_enabled", context, agent)
    return bool(context.context.notes)


class Order(pydantic.BaseModel):
    item: str
    count: int


def build_input(options):
    see("build_input", params=typed(options["params"]))
    return f"Get {options['params']}"


def from_the_order(context, agent):
    return f"You are the clerk, with {context.tool_input}."


extracting = asking(custom_output_extractor=extract)
streaming = asking(on_stream=on_stream)
hooked = asking(hooks=WatchTheRun())
configured = asking(run_config=gateway)
limited = asking(max_turns=1, failure_error_function=apologize)
unforgiving = asking(max_turns=1, failure_error_function=None)
approved = asking(needs_approval=is_risky)
gated = asking(is_enabled=has_notes)
order_clerk = clerk.clone(instructions=from_the_order)
with_schema = asking(order_clerk, parameters=Order, include_input_schema=True)
with_builder = asking(parameters=Order, input_builder=build_input)
manager = make("manager", clerk.as_tool("delegate", "Ask the clerk."))
two_levels = asking(manager)


@input_guardrail(run_in_parallel=False)
def polite(context, agent, input):
    see("input guardrail", context, agent, input=input)
    return verdict("rude" in str(input))


@output_guardrail
def discreet(context, agent, output):
    see("output guardrail", context, agent, output=output)
    return verdict("secret" in output)


guarded_clerk = clerk.clone(input_guardrails=[polite], output_guardrails=[discreet])
guarded = asking(guarded_clerk)


# These agents have no hooks, because hooks would see each other's usage in an order that varies.
twin = make("twin", lookup, hooks=None)
both = make("desk", twin.as_tool("ask", "Ask the twin."), input_guardrails=[polite], hooks=None)
receptionist = make("receptionist", handoffs=[clerk])
handing_off = asking(receptionist)
