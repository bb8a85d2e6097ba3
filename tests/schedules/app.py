"""The entrypoints that the tests schedule."""

import dataclasses

from agents import Agent

from agentengine import durable
from tests.plain.apps.common import note

desk = Agent("desk", model="scripted", instructions=lambda run, _: f"You serve {run.context.name}.")


@dataclasses.dataclass
class Report:
    country: str
    days: int


@dataclasses.dataclass
class Tenant:
    tenant: str


async def main(given=None):
    """Waits for a signal if it is told to hold. Its step fails if no tool pod is up."""
    if given == "hold":
        await durable.wait_for_signal("go")
    await note("ran")
    current = durable.current()
    return {"given": given, "session_id": current.session_id, "context": current.context}


def report(request: Report) -> str:
    return request.country


def nothing() -> None:
    pass
