"""Plays a scenario on the real services, as a streaming client would."""

import json
import re
from dataclasses import dataclass, field

from tests.scenarios.scenario import Outcome, in_any_order
from tests.support.stack import text_of

_MADE_UP_ID = re.compile(r"call_[0-9a-f]{24}")


@dataclass
class Played(Outcome):
    # For each turn: the streamed text by the call that it is nested in, and all its other events.
    texts: list = field(default_factory=list)
    events: list = field(default_factory=list)
    executions: list = field(default_factory=list)
    history: list = field(default_factory=list)


def play(stack, scenario, cut_at=None):
    stack.reset()
    stack.deploy(scenario.graph)
    scenario.load(stack.provider)
    if cut_at:
        stack.cutter.cut_at = cut_at
    played, session_id = Played(), None
    for say in scenario.turns:
        if say.in_branch:
            session_id = stack.branch(session_id)
        stream = stack.stream(say.message, session_id=session_id)
        session_id, events = stream.session_id, stream.read_all()
        while suspended := events[-1]["metadata"].get("suspend_context"):
            asked = {each["id"]: _subject(each["value"]) for each in suspended["interrupts"]}
            played.waits.append(list(asked.values()))
            answers = {key: scenario.answers[call_id] for key, call_id in asked.items()}
            events += stack.stream(None, session_id=session_id, resume_map=answers).read_all()
        _note_turn(played, stack.execution(stream.execution_id), events)
    played.requests = _with_stable_ids([request.body for request in stack.requests])
    played.effects = stack.all_effects()
    played.history = [(each["role"], each["content"]) for each in stack.history(session_id)]
    return played


def _subject(wait):
    if review := wait.get("guardrail_review"):
        return review["guardrails"][0]["name"]
    return wait["tool_call"]["call_id"]


def _note_turn(played, execution, events):
    played.executions.append(execution)
    played.results.append((execution["response"], execution.get("error_code", "")))
    sources = {event["metadata"]["tool_call_id"] for event in events if event["chunk_type"] == "text"}
    played.texts.append({source: text_of(events, source) for source in sources})
    others = [
        [event["chunk_type"], event["metadata"]]
        for event in events
        if event["chunk_type"] not in ("text", "done")
    ]
    played.events.append(sorted(_MADE_UP_ID.sub("made_up", json.dumps(each)) for each in others))


def _with_stable_ids(bodies):
    """The call ids that the engine makes up are random, so number them as they first appear."""
    names = {}
    text = _MADE_UP_ID.sub(lambda id: names.setdefault(id[0], f"made_up_{len(names)}"), json.dumps(bodies))
    return json.loads(text)


def play_cut_everywhere(stack, scenario, undisturbed):
    """Play it with the runtime lost after every activity, and hold it to the undisturbed run."""
    cut = play(stack, scenario, cut_at=lambda number: True)

    assert cut.results == undisturbed.results, cut.executions
    assert cut.waits == undisturbed.waits
    assert cut.texts == undisturbed.texts
    assert cut.events == undisturbed.events
    assert in_any_order(cut.requests) == in_any_order(undisturbed.requests)
    assert cut.effects == undisturbed.effects
    assert cut.history == undisturbed.history
    return cut
