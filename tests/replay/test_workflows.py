"""`agentengine replay` on the recordings of a workflow."""

import json
import shutil

import pytest

from tests.replay.record_workflows import APP, RECORDINGS, record
from tests.replay.test_recordings import replay
from tests.support.forking import fork_children

STORIES = {"question-waiting", "sleeping", "signal-waiting", "completed", "cancelled"}
FAIL_AGAIN = {
    "approval-timed-out": "It fails with timeout, as it did.",
    "code-failed": "It fails with agent_error, as it did.",
    "invalid-input": "It fails with invalid_input, as it did.",
}


def rows(app, recordings=RECORDINGS):
    result = replay("--dir", app, "--json", recordings)
    found = json.loads(result.stdout)["executions"]
    assert len(found) == 17 and "Traceback" not in result.stderr, result.stderr
    return {row["file"].rpartition("/")[2].removesuffix(".json"): row for row in found}


@pytest.fixture
def broken_by(tmp_path):
    """The code and the reason of each recording that these replacements in the app break."""

    def edit(*replacements):
        source = shutil.copytree(APP, tmp_path / "app") / "main.py"
        for old, new in replacements:
            assert source.read_text().count(old) == 1
            source.write_text(source.read_text().replace(old, new))
        broken = {name: row for name, row in rows(source.parent).items() if row["verdict"] != "ok"}
        return {name: f"{row['code']}: {row['reason']}" for name, row in broken.items()}

    return edit


def test_saved_and_new_recordings_replay_on_the_same_code(tmp_path, monkeypatch):
    fork_children(monkeypatch)
    record(tmp_path)
    saved, new = rows(APP), rows(APP, tmp_path)
    for each in (saved, new):
        assert {row["verdict"] for row in each.values()} == {"ok"}, each
        assert {name: row["reason"] for name, row in each.items() if row["reason"]} == FAIL_AGAIN
    assert [row["status"] for row in new.values()] == [row["status"] for row in saved.values()]


def test_each_change_breaks_only_the_turns_that_have_passed_it_and_is_named(broken_by):
    broken = broken_by(
        ("    await durable.sleep(DAY)\n", ""),
        ("May we print", "Can we print"),
        ('publish("Page one")', 'publish("Page 1")'),
        ('("Quick", "Slow")', '("Fast", "Slow")'),
        ("tools=[pay, ", "tools=["),
    )
    no_sleep = "does not ask for activity sleep#0, which is in its record"
    expected = dict.fromkeys(["sleeping", "signal-waiting", "completed"], no_sleep) | {
        "tool-waiting": "which is the same call with another prompt",
        "tool-completed": "which is the same call with another prompt",
        "code-failed": "asks for step:publish#1 instead, which is the same call with other arguments",
        "run-cancelled": "run:writer#0/model:0",
        "approval-waiting": "pay",
        "approval-timed-out": "pay",
    }
    assert broken.keys() == expected.keys(), broken
    for name, text in expected.items():
        assert text in broken[name]


def test_code_that_ends_early_or_raises_is_said_to_do_that(broken_by):
    broken = broken_by(
        ('    await publish(f"Draft', '    return "Early."\n    await publish(f"Draft'),
        ('    await publish("No photo.")', "    1 / 0"),
    )
    assert broken.keys() == STORIES | {"question-held", "question-timed-out"}
    assert "does not ask for activity step:publish#0 ('publish')" in broken["completed"]
    assert "and raises ZeroDivisionError instead" in broken["question-held"]


def test_safe_changes_break_nothing(broken_by):
    patch = '    if durable.patched("notice"):\n        await publish("Notice")\n    drafts ='
    assert not broken_by(
        ("    drafts =", patch),
        ("DAY = 86_400", "DAY = 3600"),
        ('Agent("writer", ', 'Agent("writer", instructions="Be brief.", '),
        ('return "Dropped."', 'return await publish("Dropped.")'),
    )
