"""`agentengine replay` on the recordings that are checked in, with no engine and no MCP server."""

import json
import shutil

import pytest

from tests.cli.commands import Terminal, run, the_error
from tests.replay.record import APP, LATEST, RECORDINGS, record
from tests.support.forking import fork_children

NAMES = sorted(path.stem for path in RECORDINGS.iterdir())


def replay(*arguments, **options):
    return run("replay", *arguments, **options)


def codes(result):
    rows = json.loads(result.stdout)["executions"]
    return {row["file"].rpartition("/")[2].removesuffix(".json"): row["code"] for row in rows if row["code"]}


@pytest.fixture
def edited(tmp_path):
    """A copy of the app, with some text replaced."""

    def edit(*replacements):
        app = shutil.copytree(APP, tmp_path / "app")
        for name, old, new in replacements:
            assert old in (app / name).read_text()
            (app / name).write_text((app / name).read_text().replace(old, new))
        return app

    return edit


@pytest.mark.parametrize("folder", [RECORDINGS, LATEST], ids=["format 1", "format 2"])
def test_every_recording_still_replays(folder):
    result = replay("--dir", APP, folder)
    assert (result.returncode, result.stdout) == (0, "Replayed 13 executions: none would break.\n")
    assert result.stderr == "The helpdesk has been imported.\n"


def test_the_script_records_the_same_kinds_of_turn(tmp_path, monkeypatch):
    def outline(folder):
        recordings = {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}
        return {
            name: (each["status"], sorted((step["path"], step["status"]) for step in each["activities"]))
            for name, each in recordings.items()
        }

    fork_children(monkeypatch)
    record(tmp_path)
    assert outline(tmp_path) == outline(LATEST)


def test_an_edit_breaks_only_the_turns_that_met_that_agent(edited):
    app = edited(("main.py", "Deal with bills.", "Deal with invoices."))
    result = replay("--dir", app, "--json", "recordings", cwd=RECORDINGS.parent)
    report = json.loads(result.stdout)
    assert (result.returncode, report["success"], report["count"], report["broken"]) == (1, False, 13, 2)
    assert codes(result) == {"handoff": "nondeterministic", "third-turn-waiting": "nondeterministic"}


def test_a_turn_keeps_its_history_turns_but_needs_its_mcp_tool_to_be_allowed(edited):
    app = edited(("agent.yaml", "history_turns: 1", "history_turns: 5"), ("agent.yaml", ", lend]", "]"))
    assert codes(replay("--dir", app, "--json", RECORDINGS)) == {"mcp-waiting": "call_dropped"}


def test_a_waiting_call_must_still_fit_its_tool(edited):
    app = edited(
        ("agent.yaml", "history_turns: 1", "on_changed_agent: continue"),
        ("main.py", "refund(amount: float)", "refund(amount: float, reason: str)"),
    )
    result = replay("--dir", app, RECORDINGS / "approval-waiting.json")
    assert result.returncode == 1
    assert "Tool 'refund': The arguments do not fit the tool's schema: reason: Field req" in result.stdout


def test_a_terminal_gets_a_progress_bar_and_one_reason_for_turns_that_share_it(edited):
    app = edited(("agent.yaml", "name: helpdesk", "name: desk"))
    with Terminal("replay", "--dir", app, RECORDINGS, TERM="xterm") as shown:
        shown.expect(r"Replaying .*/13")
        assert shown.exit_status() == 1
    assert shown.output.count("It belongs to app 'helpdesk', and this one is called 'desk'.") == 1
    assert all(f"{name}.json\n" in shown.output for name in NAMES)
    assert shown.output.endswith("Replayed 13 executions: 13 would break.\n")


def test_a_recording_survives_editors_and_formatters(tmp_path):
    recording = json.loads((RECORDINGS / "nested-waiting.json").read_text())
    text = json.dumps(recording | {"note": "mine"}, sort_keys=True, indent="\t").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-8"):
        (tmp_path / f"{encoding} é.json").write_bytes(text.encode(encoding))
    (tmp_path / "._beside.json").write_bytes(b"\0")
    assert replay("--dir", APP, tmp_path).stdout == "Replayed 2 executions: none would break.\n"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace("\n", "\n<<<<<<< HEAD\n", 1), "line 2: this is not a recording"),
        (lambda text: text.encode("utf-16-le").decode(), "line 1: this is not UTF-8"),
        (lambda text: text[:200], "is not a recording: Input data was truncated"),
        (
            lambda text: text.replace('"format": 1', '"format": 3'),
            "format 3, and this release reads formats up to 2",
        ),
        (
            lambda text: text.replace('"path": "model:0/call:1",', '"path": "x",'),
            "needs model:0/call:1, which",
        ),
    ],
)
def test_a_file_that_is_no_recording_is_named(tmp_path, spoil, message):
    (tmp_path / "bad.json").write_text(spoil((RECORDINGS / "approval-waiting.json").read_text()))
    result = replay("--dir", APP, tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{tmp_path}/bad.json" in result.stderr and message in result.stderr


def test_naming_nothing_that_exists_is_an_error_and_not_a_pass(tmp_path):
    assert "holds no .json file" in the_error(replay("--dir", APP, tmp_path))
    assert "'gone.json' is not a file, a folder" in the_error(replay("--dir", APP, "gone.json"))
