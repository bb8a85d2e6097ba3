"""An author's tests of a workflow. tests/kit/test_replay_check.py runs them, and says which must fail."""

from pathlib import Path

import pytest

from agentengine.client import errors


@pytest.mark.parametrize("agent_engine_check_replay", [False])
def test_turned_off_from_the_start(agent_engine):
    agent_engine.invoke(input="new_id")


@pytest.mark.parametrize("name", ["random_input", "new_id", "clock", "set_order", "random_prompt"])
def test_varying(agent_engine, name):
    agent_engine.script(*["Hello."] * (name == "random_input"))
    agent_engine.invoke(input=name)


def test_varying_in_a_turn_that_fails(agent_engine):
    with pytest.raises(errors.TurnFailed):
        agent_engine.invoke(input="failing")


@pytest.mark.parametrize("agent_engine_check_replay", [False])
def test_turned_off_later(agent_engine):
    agent_engine.invoke(input="new_id")


def test_a_divergence_that_the_test_expects(agent_engine):
    with pytest.raises(errors.TurnFailed, match="On replay"):
        agent_engine.reply(agent_engine.invoke(input="varying_before_a_wait"), "Yes.")


def test_steady(agent_engine):
    assert agent_engine.invoke(input="steady").status == "completed"


@pytest.mark.parametrize("count", [1, 2])
def test_module_state_counts_only_real_turns(agent_engine, count):
    agent_engine.script("Hello.")
    assert agent_engine.invoke(input="counting").output == count


def test_effects(agent_engine):
    agent_engine.invoke(input="effects")


def test_a_question_a_timer_and_signals(agent_engine):
    turn = agent_engine.invoke(input="waiting")
    turn = agent_engine.reply(turn, "ada")
    assert [each.kind for each in turn.waiting_for] == ["timer"]
    with pytest.raises(errors.ResumeInputInvalid, match="suspended with 0 open questions"):
        agent_engine.reply(turn, "bob")
    turn = agent_engine.signal(agent_engine.skip_timer(turn), "item", 1)
    assert (turn.status, turn.waiting_for[0].name) == ("suspended", "item")
    assert agent_engine.signal(turn.execution_id, "item", 2).output == {"ada": "[1, 2]"}


def test_an_early_signal_leaves_the_turn_as_it_is(agent_engine):
    turn = agent_engine.signal(agent_engine.invoke(input="waiting"), "item", 1)
    assert [each.prompt for each in turn.interrupts] == ["Who?"]


def test_the_source_is_edited_between_turns(agent_engine):
    agent_engine.invoke(input="steady")
    source = Path("main.py")
    source.write_text(source.read_text().replace("durable.uuid4()", "0"))
    agent_engine.invoke(input="steady")


def test_a_flag_is_set_between_turns(agent_engine):
    assert agent_engine.invoke(input="flagged").output == "False"
    Path("flag").touch()
    assert agent_engine.invoke(input="flagged").output == "True"


def test_a_prompt_is_edited_between_turns(agent_engine):
    for text in ("One", "Two"):
        Path("prompt.txt").write_text(text)
        assert agent_engine.invoke(input="prompted").output == text


def test_varying_elsewhere_is_still_found(agent_engine):
    agent_engine.invoke(input="new_id")


def test_the_check_dies(agent_engine):
    agent_engine.invoke(input="dying")
