"""Shows a wait, and asks the person at the terminal about it."""

from typing import Any

from agentengine.client import Client, Interrupt
from agentengine_cli.items import describe
from agentengine_cli.terminal import compact, exact, one_line, say


def say_wait(wait: Interrupt) -> None:
    """Whole, since nobody should approve what they could not read."""
    if wait.tool_call:
        say(exact(f"Approval needed: {wait.tool_call.name} {compact(wait.tool_call.args)}"))
    else:
        say(one_line(f"Review needed: {wait.reason}"))
    calls = [exact(f"[calls {call.name} {compact(call.args)}]") for call in wait.held_tool_calls]
    reasoning = [f"[reasoning] {line}" for line in wait.held_reasoning.splitlines()]
    items = [exact(f"[{describe(item, whole=True)}]") for item in wait.held_items]
    for line in (*reasoning, *wait.held_text.splitlines(), *items, *calls):
        say(f"  | {line}")


def with_what_it_holds(client: Client, wait: Interrupt) -> Interrupt:
    return client.get_interrupt(wait.execution_id, wait.id) if wait.kind == "review" else wait


def ask(client: Client, wait: Interrupt) -> dict[str, Any]:
    say_wait(with_what_it_holds(client, wait))
    while (reply := input("Approve? [y/n] ").strip().lower()) not in ("y", "yes", "n", "no"):
        pass
    answer = wait.approval if reply.startswith("y") else wait.rejection
    if wait.kind == "review":
        return answer(_optional("Notes for the record?"))
    return answer("" if reply.startswith("y") else _optional("What should the agent be told?"))


def _optional(question: str) -> str:
    return input(f"{question} (optional) ").strip().encode(errors="replace").decode()
