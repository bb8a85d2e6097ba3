"""What a scenario is made of, and what can be seen of one that has been played."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

APPROVE = {"confirmed": True}
REJECT = {"confirmed": False}


@dataclass(frozen=True)
class Say:
    """One turn: the user's message and the expected answer, or else the expected error code."""

    message: str
    answer: str = ""
    error: str = ""
    # Whether it is said in a new branch of the session so far.
    in_branch: bool = False


@dataclass(frozen=True)
class Scenario:
    graph: Callable
    # The main agents' steps.
    script: list
    turns: list[Say]
    # Each tool that runs, with its arguments, in any order.
    effects: list[str] = field(default_factory=list)
    # The steps of nested agents and judges, by a text in their input or instructions.
    asides: dict[str, list] = field(default_factory=dict)
    # The answer to each wait: an approval's by call id, and a review's by guardrail.
    answers: dict[str, dict] = field(default_factory=dict)
    # Where we repair what the plain Runner passes on: the input of the last request.
    literal_input: list | None = None

    def load(self, provider):
        provider.script(*self.script)
        for when, steps in self.asides.items():
            provider.script(*steps, when=when)


@dataclass
class Outcome:
    # Each turn's answer and error code.
    results: list = field(default_factory=list)
    # The call ids that each suspension asked about.
    waits: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    effects: list = field(default_factory=list)


def in_any_order(bodies):
    """Nested agents race, and each request holds its whole conversation, so arrival order adds nothing."""
    return sorted(bodies, key=lambda body: json.dumps(body, sort_keys=True))


def user(text):
    return {"role": "user", "content": text}


def said(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content}


def called(call_id, name, arguments):
    call = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    return call | {"status": "completed"}


def output(call_id, text):
    return {"type": "function_call_output", "call_id": call_id, "output": text}
