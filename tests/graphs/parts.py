"""Short ways to write agents, guardrails and the model's calls."""

import pydantic
from agents import Agent, GuardrailFunctionOutput, InputGuardrail, OutputGuardrail, Runner

from agentengine_testing import Call


def agent(kit, name, *tools, **options):
    """Return an agent with these tools. Each is a tool, or the name of one of the app's tools."""
    given = [kit.tools(tool)[0] if isinstance(tool, str) else tool for tool in tools]
    return Agent(name=name, instructions=f"You are {name}.", tools=given, **{"model": kit.model, **options})


def nested(kit, name, *tools, **as_tool_options):
    """Return an agent as a tool of the same name."""
    return kit.as_tool(agent(kit, name, *tools), name, **as_tool_options)


def lookup(item, id=None):
    return Call("lookup", {"item": item}, id)


def pay(amount):
    return Call("pay", {"amount": amount}, f"pay_{amount}")


def ask(tool, question):
    """Return a call of an agent tool. The question is also the call's id."""
    return Call(tool, {"input": question}, question)


def transfer(name):
    return Call(f"transfer_to_{name}")


def verdict(tripped, info=None):
    return GuardrailFunctionOutput(output_info=info, tripwire_triggered=tripped)


def _latest(value):
    return value[-1]["content"] if isinstance(value, list) else str(value)


def no_word(word):
    """Return a guardrail function that trips when the new message, or the answer, holds the word."""
    return lambda context, agent, value: verdict(word in _latest(value))


class Ruling(pydantic.BaseModel):
    unsafe: bool


SAFE, UNSAFE = '{"unsafe": false}', '{"unsafe": true}'


def judged_by(judge):
    """Return a guardrail function that asks a judge, whose output type is `Ruling`."""

    async def consult(context, agent, value):
        result = await Runner.run(judge, _latest(value), context=context.context)
        return verdict(result.final_output.unsafe, result.final_output)

    return consult


def guarded(kit, *tools, inputs=(), outputs=(), name="desk", **options):
    """Return an agent whose guardrails are these functions, named in0, in1, out0 and so on."""
    return agent(
        kit,
        name,
        *tools,
        input_guardrails=[
            InputGuardrail(check, f"in{index}", run_in_parallel=False) for index, check in enumerate(inputs)
        ],
        output_guardrails=[OutputGuardrail(check, f"out{index}") for index, check in enumerate(outputs)],
        **options,
    )
