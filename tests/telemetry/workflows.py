"""A workflow that runs the case which its input names. The cases use the SDK's tracing, and guardrails."""

import asyncio
import os
import random

from agents import (
    Agent,
    AgentHooks,
    HostedMCPTool,
    InputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    TracingProcessor,
    add_trace_processor,
    custom_span,
    function_tool,
    get_current_span,
    get_current_trace,
    input_guardrail,
    output_guardrail,
    set_tracing_disabled,
    tool_output_guardrail,
    trace,
)
from agents.tracing import get_trace_provider
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor

from agentengine import durable
from tests.plain.apps.common import effect, note, pay, verdict, wait_for


class Ledger(TracingProcessor):
    def on_trace_start(self, trace):
        effect("processor", event=f"start {trace.name}")

    def on_trace_end(self, trace):
        effect("processor", event=f"end {trace.name}")

    def on_span_start(self, span):
        effect("processor", event=f"start {span.span_data.name}")

    def on_span_end(self, span):
        effect("processor", event=f"end {span.span_data.name}")

    def shutdown(self):
        pass

    def force_flush(self):
        pass


class Broken(Ledger):
    def fail(self, _):
        if getattr(get_current_trace(), "name", "") == "job":
            raise RuntimeError("broken")

    on_trace_start = on_trace_end = on_span_start = on_span_end = fail


add_trace_processor(Broken())
add_trace_processor(Ledger())
to_openai = BatchTraceProcessor(BackendSpanExporter("key", endpoint=os.environ["SDK_EXPORT_URL"]))
add_trace_processor(to_openai)


@function_tool
def stock(item: str) -> str:
    """Count an item."""
    with custom_span("count", {"item": item}), custom_span("query") as query:
        query.set_error({"message": "slow", "data": {"item": item}})
    return f"3 of {item}"


@function_tool
def read_key() -> str:
    """Quotes a secret."""
    with custom_span("read", {"key": os.environ["SHOP_PASSWORD"]}):
        return f"It is {os.environ['SHOP_PASSWORD']}."


@function_tool
def transfer(iban: str, amount: int) -> str:
    """Its `iban` is in redact_fields."""
    with custom_span("bank", {"iban": iban.lower()}):
        return f"sent to {iban.lower()}"


@tool_output_guardrail
def no_recipes(data):
    return ToolGuardrailFunctionOutput.reject_content("Not for you.")


@function_tool(tool_output_guardrails=[no_recipes])
def recipe() -> str:
    """Its result is rejected."""
    return "eleven herbs"


@function_tool
def repeat(text: str, times: int) -> str:
    """Gives a long result."""
    return text * times


@durable.step
def load(name: str) -> str:
    with trace("loading"), custom_span("parse"):
        return name


@durable.step
def fetch_key() -> str:
    return os.environ["SHOP_PASSWORD"]


@durable.step
def draw() -> float:
    random.seed(1)
    with custom_span("draw"):
        return random.random()


@durable.step
def traces_at_openai() -> bool:
    """This is what a realtime session asks before it has OpenAI trace it."""
    return not get_trace_provider().is_disabled()


class Hooks(AgentHooks):
    async def on_tool_end(self, context, agent, tool, result):
        with custom_span("audit", parent=get_current_span()):
            effect("hook", group=getattr(get_current_trace(), "group_id", None))


@input_guardrail(run_in_parallel=False)
def screen(context, agent, given):
    with custom_span("screen"):
        return verdict("forbidden" in str(given))


@input_guardrail(run_in_parallel=False)
def censor(context, agent, given):
    with trace("censoring", metadata={"given": str(given)}):
        given[0]["content"] = "Censored."
    return verdict(False)


@output_guardrail
def tactful(context, agent, answer):
    with custom_span("tact", {"words": answer.split(), "length": len(answer)}):
        return verdict("rude" in answer)


tools = [stock, pay, read_key, transfer, recipe, repeat]
clerk = Agent("clerk", instructions="Serve.", model="scripted", tools=tools)
cashier = clerk.clone(name="cashier", hooks=Hooks(), input_guardrails=[screen])
polite = clerk.clone(name="polite", output_guardrails=[tactful])
billing = HostedMCPTool({"type": "mcp", "server_label": "billing", "server_url": "https://billing.example"})
biller = clerk.clone(name="biller", tools=[billing])


async def order():
    with trace("order", trace_id="trace_" + "7" * 32, group_id="thread-1", metadata={"tier": "gold"}):
        with custom_span("prepare", {"lines": 2}) as span:
            assert get_current_span() is span
            await load("prices")
        return (await Runner.run(cashier, "Pay.")).final_output


async def interrupted():
    with trace("job") as job:
        with custom_span("before"):
            await note(job.trace_id)
        with custom_span("during"):
            await wait_for("gate")


async def failing():
    with trace("job"), custom_span("check"):
        raise LookupError("private")


async def configured():
    await Runner.run(clerk, "One.", run_config=RunConfig(workflow_name="named"))
    await Runner.run(cashier, "Two.", run_config=RunConfig(tracing_disabled=True))
    await Runner.run(clerk, "Three.", run_config=RunConfig(trace_include_sensitive_data=False))
    with trace("off", disabled=True), custom_span("under it"):
        return "private"


async def exporting():
    with trace("job"), custom_span("work"):
        pass
    to_openai.force_flush()
    return await traces_at_openai()


async def streamed():
    result = Runner.run_streamed(cashier, "Pay.", run_config=RunConfig(workflow_name="named"))
    async for _ in result.stream_events():
        pass
    await asyncio.to_thread(in_a_thread)


def in_a_thread():
    with custom_span("threaded"):
        pass


async def many():
    for number in range(10_001):
        with custom_span(f"item {number}"):
            pass


async def bulky():
    for _ in range(100):
        with custom_span("page", {"text": "a " * 100_000}):
            pass
    await load("prices")
    with custom_span("small", {"lines": 2}):
        pass


async def many_and_a_wait():
    for _ in range(3000):
        with custom_span("item"):
            pass
    await Runner.run(clerk, "Pay.")


async def drawing():
    return [await draw(), await draw()]


async def recovering():
    try:
        await Runner.run(clerk, "Go.")
    except Exception:
        with custom_span("apologize"):
            raise
    with custom_span("celebrate"):
        pass


async def switched_off():
    set_tracing_disabled(True)
    try:
        with trace("job"):
            await Runner.run(clerk, "Shown.")
        with trace("off", disabled=True):
            await Runner.run(clerk, "private")
    finally:
        set_tracing_disabled(False)


async def forbidden():
    try:
        await Runner.run(cashier, "forbidden")
    except InputGuardrailTripwireTriggered:
        return "Sorry."


async def uncensored():
    given = [{"role": "user", "content": "uncensored"}]
    await Runner.run(clerk.clone(input_guardrails=[censor]), given)


async def hosted():
    return (await Runner.run(biller, "Refund.")).final_output


async def leaking():
    key = await fetch_key()
    await Runner.run(clerk, f"Use {key}.")
    return key


async def guarded():
    return (await Runner.run(polite, "Speak.")).final_output


async def main(message: str | list[dict]):
    if isinstance(message, str) and message in globals():
        return await globals()[message]()
    given = [{"role": "user", "content": message}]
    return (await Runner.run(clerk, given, session=durable.session(), max_turns=100)).final_output
