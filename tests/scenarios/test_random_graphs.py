"""Small graphs, scripts, answers and losses of the runtime, drawn at random and held to the plain Runner."""

import itertools
from dataclasses import dataclass

from agents import ModelSettings
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from agentengine_testing import Call, Reply
from tests.graphs.parts import agent, ask, lookup, pay, transfer
from tests.scenarios.durable import play
from tests.scenarios.plain import comparable, play_plain
from tests.scenarios.scenario import APPROVE, REJECT, Say, Scenario

ANSWERS = [APPROVE, APPROVE, APPROVE, REJECT, REJECT | {"rejection_message": "Not today."}]
# Five losses in a row may record nothing new, which rightly ends a turn.
MAX_LOSSES = 4


@dataclass(frozen=True)
class Shape:
    name: str
    model: str
    tool_choice: str | None
    handoffs: list[str]
    # Each agent tool, and whether it needs approval.
    consults: dict[str, bool]


def draw_graph(rng):
    """Agents hand off within their level and consult the next, so none can reach itself through a tool."""
    levels = [[f"{level}{n}" for n in range(rng.randint(1, 2))] for level in ("top", "mid", "low")]
    models = [rng.choice(["model", "chat_model"]) for _ in levels]
    return {
        name: Shape(
            name,
            model,
            rng.choice([None, "required"]),
            [peer for peer in peers if peer != name],
            {each: rng.choice([False, False, True]) for each in below},
        )
        for peers, below, model in zip(levels, [*levels[1:], []], models, strict=True)
        for name in peers
    }


def build(kit, graph):
    built = {
        name: agent(
            kit,
            name,
            *("lookup", "pay", "explode"),
            model=getattr(kit, shape.model),
            model_settings=ModelSettings(tool_choice=shape.tool_choice),
        )
        for name, shape in graph.items()
    }
    for name, shape in graph.items():
        built[name].handoffs = [built[peer] for peer in shape.handoffs]
        for consulted, gated in shape.consults.items():
            built[name].tools.append(kit.as_tool(built[consulted], consulted, needs_approval=gated))
    return built["top0"]


class Author:
    """Writes a script that the graph can follow."""

    def __init__(self, rng, graph):
        self.rng, self.graph = rng, graph
        self.asides, self.answers = {}, {}
        self.numbers = itertools.count(100)
        self.responses_left = 6

    def run(self, name):
        """One run's steps, the last of which is its answer, and the agent that gives it."""
        steps = []
        for _ in range(self.rng.randint(1, 2)):
            if self.responses_left:
                self.responses_left -= 1
                calls = [self.call(self.graph[name]) for _ in range(self.rng.randint(1, 3))]
                steps.append(Reply(*self.rng.choice([(), ("One ", "moment. ")]), *calls))
                handoffs = [call.name for call in calls if call.name.startswith("transfer_to_")]
                name = handoffs[0].removeprefix("transfer_to_") if handoffs else name
        return [*steps, f"Answer {next(self.numbers)} from {name}."], name

    def call(self, shape):
        number = next(self.numbers)
        name = self.rng.choice([*shape.consults, "pay", *shape.handoffs, "lookup", "explode", "lost"])
        if name in shape.handoffs:
            return transfer(name)
        if name in shape.consults:
            call = ask(name, f"job{number}")
            self.asides[call.id], _ = self.run(name)
        else:
            call = {"pay": pay(number), "lookup": lookup(str(number))}.get(name, Call(name))
        if name == "pay" or shape.consults.get(name):
            self.answers[call.id] = self.rng.choice(ANSWERS)
        return call


def draw_scenario(rng):
    graph = draw_graph(rng)
    author, name, script, turns = Author(rng, graph), "top0", [], []
    for index in range(rng.randint(1, 2)):
        steps, name = author.run(name)
        script += steps
        turns.append(
            Say(f"Message {index}", steps[-1], in_branch=index > 0 and rng.choice([False, False, True]))
        )
    return Scenario(
        lambda kit: build(kit, graph), script, turns, asides=author.asides, answers=author.answers
    )


@settings(
    max_examples=20,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
# Hypothesis seeds the generator. Its own draws favour near copies, which would waste so few examples.
@given(st.randoms(use_true_random=True))
def test_any_small_graph_runs_as_on_the_plain_runner_wherever_the_runtime_is_lost(cut_stack, rng):
    scenario = draw_scenario(rng)
    losses = set(rng.sample(range(3 * len(scenario.script) + 3 * len(scenario.asides)), MAX_LOSSES))
    note((scenario, losses))

    durable = play(cut_stack, scenario, cut_at=losses.__contains__)
    cuts = sum(map(len, cut_stack.cutter.cuts.values()))
    assert cuts == sum(number < len(cut_stack.cutter.points) for number in losses)
    plain = play_plain(cut_stack, scenario)

    assert durable.results == plain.results == [(say.answer, "") for say in scenario.turns]
    assert durable.waits == plain.waits
    assert comparable(durable.requests) == comparable(plain.requests)
    assert durable.effects == plain.effects
