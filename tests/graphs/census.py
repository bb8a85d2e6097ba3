"""Counts what finished attempts have left in a runtime's memory."""

import gc
import json
import threading

from agents import Agent, agent_tool_state

from runtime_svc.state.attempt_context import AttemptContext

NOTHING = {"nested runs": 0, "turns": 0, "threads": 0}


def _census(kit):
    """Return an agent whose instructions say what other attempts have left in the runtime."""
    gc.collect()
    left = {
        "nested runs": len(agent_tool_state._agent_tool_run_results_by_obj),
        "turns": sum(type(each) is AttemptContext for each in gc.get_objects()),
        "threads": sum(each.name == "attempt" for each in threading.enumerate()) - 1,
    }
    return Agent(name="census", instructions=json.dumps(left), model=kit.model)


def left_in_the_runtime(stack):
    stack.deploy(_census)
    # Count up to five times, because an attempt ends a moment after its turn does.
    for _ in range(5):
        stack.script("Counted.")
        stack.invoke()
        if (left := json.loads(stack.requests[-1].body["instructions"])) == NOTHING:
            break
    return left
