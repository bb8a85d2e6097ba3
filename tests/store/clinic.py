"""A plain agent that puts a patient's data in every place that the engine stores."""

from dataclasses import dataclass, field

from agents import Agent, GuardrailFunctionOutput, RunContextWrapper, function_tool, input_guardrail

from agentengine import durable


@dataclass
class Visit:
    patient: str = ""
    # How long each text is, in bytes.
    size: int = 0
    instructions_size: int = 0
    notes: list[str] = field(default_factory=list)


def planted(place, patient, size):
    """A text that names its place and its patient, which the app's own source does not."""
    line = f'<{place}:{patient}> "é"\\\n'
    return line * max(1, size // len(line.encode()))


def about(visit, place):
    return planted(place, visit.patient, visit.size)


@durable.step
def look_up(question: str, patient: str, size: int) -> str:
    return planted("step-result", patient, size)


async def instructions(context: RunContextWrapper[Visit], agent):
    visit = context.context
    return planted("instructions", visit.patient, visit.instructions_size or visit.size)


@input_guardrail(run_in_parallel=False)
async def screen(context: RunContextWrapper[Visit], agent, given):
    visit = context.context
    if given[-1]["content"] == "Check me.":
        await look_up(about(visit, "step-argument"), visit.patient, visit.size)
        return GuardrailFunctionOutput({"seen": about(visit, "output-info")}, tripwire_triggered=False)
    return GuardrailFunctionOutput(None, tripwire_triggered=False)


@function_tool
def read_chart(context: RunContextWrapper[Visit]) -> str:
    return about(context.context, "result")


@function_tool
def take_note(context: RunContextWrapper[Visit], text: str) -> str:
    context.context.notes.append(text)
    return "Noted."


@function_tool(needs_approval=True)
def examine(context: RunContextWrapper[Visit]) -> str:
    durable.emit("examining", about(context.context, "progress"))
    context.context.notes.append(about(context.context, "change"))
    return "Examined."


@function_tool
def read_notes(context: RunContextWrapper[Visit]) -> str:
    return "|".join(context.context.notes)


agent = Agent(
    name="clinic",
    model="gpt-5",
    instructions=instructions,
    input_guardrails=[screen],
    tools=[read_chart, take_note, examine, read_notes],
)
