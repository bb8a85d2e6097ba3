"""Whole turns on the real services. A script stands in for the models, so they need no key.

After each test its turns are replayed once, and the test fails if the code would take another path.
"""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def agent_engine_env(tmp_path_factory):
    return {"NEWSLETTER_OUTBOX": tmp_path_factory.mktemp("outbox")}


@pytest.fixture
def drafted(agent_engine):
    """A turn that has written its issue, and asks whether to send it."""
    agent_engine.script('{"headings": ["Soil", "Seeds"]}', when="Plan a newsletter")
    # The writers run in parallel, so `when` matches each reply to its request.
    agent_engine.script("Add compost.", when="Section: Soil")
    agent_engine.script("Sow in March.", when="Section: Seeds")
    return agent_engine.invoke(input="Gardens")


def test_an_approved_issue_is_sent_after_the_hold(agent_engine, drafted):
    text = "# Gardens\n\n## Soil\n\nAdd compost.\n\n## Seeds\n\nSow in March."
    assert drafted.interrupts[0].prompt == f"Send this issue?\n\n{text}"

    held = agent_engine.reply(drafted, True)
    assert (held.status, held.waiting_for[0].name) == ("suspended", "stop")

    issue = agent_engine.skip_timer(held).output
    assert issue["status"] == "sent"
    assert Path(issue["file"]).read_text() == text


def test_a_rejected_issue_is_not_sent(agent_engine, drafted):
    assert agent_engine.reply(drafted, False).output == {"status": "rejected", "file": ""}


def test_a_signal_stops_an_issue_that_is_held(agent_engine, drafted):
    held = agent_engine.reply(drafted, True)
    assert agent_engine.signal(held, "stop").output == {"status": "stopped", "file": ""}


def test_nobody_is_asked_about_an_empty_outline(agent_engine):
    agent_engine.script('{"headings": []}')
    assert agent_engine.invoke(input="Nothing").output["status"] == "empty"
