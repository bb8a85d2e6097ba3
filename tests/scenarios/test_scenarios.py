"""Each scenario matches the plain Runner, and is unchanged when the runtime is lost after every activity."""

import pytest

from tests.graphs.census import NOTHING, left_in_the_runtime
from tests.scenarios import many_agents, one_agent
from tests.scenarios.durable import play, play_cut_everywhere
from tests.scenarios.plain import comparable, play_plain

SCENARIOS = one_agent.SCENARIOS | many_agents.SCENARIOS


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request):
    return SCENARIOS[request.param]


@pytest.fixture(scope="module")
def undisturbed(cut_stack, scenario):
    return play(cut_stack, scenario)


def test_a_scenario_has_its_answers_waits_and_effects(scenario, undisturbed):
    assert undisturbed.results == [(say.answer, say.error) for say in scenario.turns], undisturbed.executions
    assert sorted(call_id for wait in undisturbed.waits for call_id in wait) == sorted(scenario.answers)
    assert undisturbed.effects == sorted(scenario.effects)
    assert len(undisturbed.requests) == len(scenario.script) + sum(map(len, scenario.asides.values()))


def test_the_provider_gets_what_the_plain_runner_sends(cut_stack, scenario, undisturbed):
    if scenario.literal_input:
        assert undisturbed.requests[-1]["input"] == scenario.literal_input
        return
    plain = play_plain(cut_stack, scenario)

    assert comparable(undisturbed.requests) == comparable(plain.requests)
    assert undisturbed.results == plain.results
    assert undisturbed.waits == plain.waits
    assert undisturbed.effects == plain.effects


def test_losing_the_runtime_after_every_activity_changes_nothing(cut_stack, scenario, undisturbed):
    cut = play_cut_everywhere(cut_stack, scenario, undisturbed)

    for execution, calm in zip(cut.executions, undisturbed.executions, strict=True):
        points = cut_stack.cutter.cuts[execution["execution_id"]]
        ran = {each["path"] for each in cut_stack.activities(execution["execution_id"]) if each["started_at"]}
        assert ran <= {path for _, *paths in points for path in paths}
        assert execution["attempts"] == calm["attempts"] + len(points)
        assert execution["usage"] == calm["usage"]


def test_attempts_that_are_cut_off_leave_nothing_in_the_runtime(cut_stack):
    play(cut_stack, SCENARIOS["waits at two depths"], cut_at=lambda number: True)

    assert left_in_the_runtime(cut_stack) == NOTHING
