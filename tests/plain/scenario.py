"""Plays a scenario on the plain Runner, on the services, and on them with the runtime lost at every point."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field

import pytest

from agentengine_testing import Call
from tests.plain import oracle

# This matches an item's id in the text of nested history.
_QUOTED_ID = re.compile(r'\\"id\\": \\"\w+\\", ')


def pay(amount=5, id="pay"):
    """A call that waits for approval. Every scenario has one, so that all before it is replayed."""
    return Call("pay", {"amount": amount}, id=id)


@dataclass(frozen=True)
class Say:
    # Text, or the parts of `content`.
    message: str | list = "Hello"
    # The code that the turn fails with.
    error: str = ""
    context: dict = field(default_factory=dict)
    # Whether it is said in a new branch of the session so far.
    in_branch: bool = False


@dataclass(frozen=True)
class Scenario:
    # The entrypoint's name in the test file's module.
    agent: str
    script: list
    turns: list[Say] = field(default_factory=lambda: [Say()])
    # The steps of nested agents and judges, by a text in their input or instructions.
    asides: dict[str, list] = field(default_factory=dict)
    # The answers by call id. Any other call is approved.
    answers: dict[str, dict] = field(default_factory=dict)
    # Where an App differs, since a failing agent tool fails its turn: the code that it fails with.
    error_in_app: str = ""
    # What to add to agent.yaml.
    manifest: dict = field(default_factory=dict)


@dataclass
class Played:
    results: list
    waits: list
    requests: list
    effects: list
    seen: list


def each_of(scenarios, *names):
    """Parametrize a test with the scenarios that have these names, by default all."""
    names = names or list(scenarios)
    return pytest.mark.parametrize("scenario", [scenarios[name] for name in names], ids=names)


def check(stack, scenario):
    stack.use(scenario.agent, **scenario.manifest)
    if stack.in_app and scenario.error_in_app:
        for is_cut in (False, True):
            assert _on_the_services(stack, scenario, is_cut).results == [("", scenario.error_in_app)]
        return
    plain = _on_the_plain_runner(stack, scenario)
    assert stack.provider.faults() == []
    assert [code for _, code in plain.results] == [say.error for say in scenario.turns]
    assert plain.waits and plain.seen

    for is_cut in (False, True):
        ours = _on_the_services(stack, scenario, is_cut)
        assert ours.results == plain.results
        assert ours.waits == plain.waits
        assert ours.effects == plain.effects
        _assert_same(ours.requests, plain.requests)
        # A callback that runs again on replay sees what it saw the first time.
        _assert_same(_distinct(ours.seen), _distinct(plain.seen))
        if is_cut:
            assert len(stack.cutter.points) > len(scenario.script)
        else:
            _assert_same(_hook_calls(ours.seen), _hook_calls(plain.seen))


def _assert_same(ours, plain):
    """In any order. A failure shows only the entries that differ."""
    ours, plain = Counter(ours), Counter(plain)
    extra = [f"only ours: {each}" for each in ours - plain] + [f"only plain: {each}" for each in plain - ours]
    if extra:
        pytest.fail("\n".join(extra))


def _load(stack, scenario):
    stack.reset()
    stack.script(*scenario.script)
    for when, steps in scenario.asides.items():
        stack.script(*steps, when=when)


def _on_the_plain_runner(stack, scenario):
    _load(stack, scenario)
    turns = [(say.message, say.context) for say in scenario.turns]
    entrypoint = f"{stack.module}:{scenario.agent}"
    results, waits = stack.oracle.submit(
        oracle.play, stack.environ, entrypoint, turns, scenario.answers
    ).result()
    return _played(stack, results, waits)


def _on_the_services(stack, scenario, is_cut):
    _load(stack, scenario)
    if is_cut:
        stack.cut_everywhere()
    results, waits, session_id = [], [], None
    for say in scenario.turns:
        if say.in_branch:
            session_id = stack.branch(session_id)
        said = (
            {"message": say.message}
            if isinstance(say.message, str)
            else {"message": "", "content": say.message}
        )
        turn = stack.invoke(**said, session_id=session_id, context=say.context)
        while turn["status"] == "suspended":
            asked = {each["id"]: each["value"]["tool_call"]["call_id"] for each in turn["interrupts"]}
            waits.append(sorted(asked.values()))
            answers = {key: scenario.answers.get(id, {"confirmed": True}) for key, id in asked.items()}
            turn = stack.resume(turn, answers)
        session_id = turn["session_id"]
        results.append((turn.get("response") or "", turn.get("error_code", "")))
        # pytest shows this if the test fails.
        print(f"cut={is_cut}", turn.get("error", ""))
    return _played(stack, results, waits)


def _played(stack, results, waits):
    # Nested agents race, and each request holds its whole conversation, so arrival order adds nothing.
    requests = [_as_text(_comparable(each)) for each in stack.requests]
    return Played(results, waits, requests, sorted(stack.ran()), stack.seen())


def _comparable(request):
    """A request without the only differences that are allowed."""
    allowed = ("store", "stream", "stream_options", "include")
    body = {name: value for name, value in request.body.items() if name not in allowed}
    if "input" in body:
        body["input"] = [
            {name: value for name, value in each.items() if name != "id" and value is not None}
            for each in body["input"]
        ]
    own_headers = {name: value for name, value in request.headers.items() if name.startswith("x-app")}
    return {"path": request.path, "headers": own_headers, **body}


def _as_text(value):
    # The pod leaves out a text's `logprobs` when there are none.
    return _QUOTED_ID.sub("", json.dumps(value, sort_keys=True)).replace('"logprobs": [], ', "")


def _distinct(seen):
    return {_as_text(entry | {"replaying": None}) for entry in seen}


def _hook_calls(seen):
    """Hooks are counted. Other callbacks are not, since the SDK may ask one again where we use its record."""
    return Counter(
        _as_text(each) for each in seen if each["what"].startswith("on_") and not each["replaying"]
    )
