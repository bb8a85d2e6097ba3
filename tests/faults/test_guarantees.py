"""A short run on each store, and for each checker a corrupted copy of a run's report that it must reject."""

import pickle

import pytest

from tests.faults import checkers, driver
from tests.faults.checkers import ticks
from tests.faults.corruptions import CORRUPTIONS
from tests.faults.corruptions.editing import retry_and_repeat_an_event
from tests.faults.figures import too_little
from tests.faults.plans import APIS

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def sqlite_run(tmp_path_factory):
    return driver.run(tmp_path_factory.mktemp("faults"), "sqlite", seed=1, turns=375)


@pytest.fixture(scope="module")
def pickled_run(sqlite_run):
    return pickle.dumps(sqlite_run)


@pytest.fixture
def report(pickled_run):
    """A copy that a test may change."""
    return pickle.loads(pickled_run)


def assert_sound(report):
    assert checkers.violations(report) == {name: [] for name in checkers.CHECKERS}
    assert too_little(report) == []


def test_the_guarantees_hold_under_faults_with_two_engines_on_postgres(tmp_path):
    assert_sound(driver.run(tmp_path, "postgres", seed=1, turns=375))


def test_the_guarantees_hold_under_faults_with_one_engine_on_sqlite(sqlite_run):
    assert_sound(sqlite_run)


def test_a_wait_that_a_retry_reopens_has_an_event_for_each_outcome(sqlite_run, report):
    retry_and_repeat_an_event(report, 1, after_a_timeout=True)

    assert checkers.violations(report) == checkers.violations(sqlite_run)


@pytest.mark.parametrize(("corrupt", "checker", "words"), CORRUPTIONS)
def test_a_checker_rejects_a_report_that_breaks_its_guarantee(report, corrupt, checker, words):
    corrupt(report)

    assert words in "\n".join(checkers.CHECKERS[checker](report))


def test_a_run_with_too_little_traffic_fails(sqlite_run):
    # The turns stay, since one of them may be the only one whose word is in an image or a file.
    turns = [each | {"kind": "blocked"} if each["kind"] == "review" else each for each in sqlite_run["turns"]]
    report = sqlite_run | {"turns": turns}

    assert too_little(report) == [f"no turn of {app} was of the kind review" for app in ("bank", "plain")]


def test_a_run_with_too_few_turns_over_http_fails(sqlite_run):
    def is_needed(turn):
        """Each API has to have some queues, edits and resolutions."""
        has_edits = any("args" in each["answer"] for each in turn["answers"])
        return has_edits or turn["acknowledgements"] or turn["resolutions"]

    turns = [
        each | {"api": "grpc"} if each["api"] == "http" and not is_needed(each) else each
        for each in sqlite_run["turns"]
    ]

    assert too_little(sqlite_run | {"turns": turns}) == [
        "fewer than a third of the clients' turns went over http"
    ]


def test_a_run_whose_bad_turn_met_no_other_fails(sqlite_run):
    turns = [each | {"app": "another"} if each["kind"] == "fork" else each for each in sqlite_run["turns"]]

    assert too_little(sqlite_run | {"turns": turns}) == ["no innocent turn ran beside one of the kind fork"]


def test_a_run_whose_workflows_waited_for_nothing_fails(sqlite_run):
    notes = [each for each in sqlite_run["notes"] if each["kind"] in ("run", "step")]

    assert too_little(sqlite_run | {"notes": notes}) == [
        "there were no timers fired",
        "there were no signals taken",
        "there were no signals sent before their wait",
        "there were no signals sent during their wait",
        "there were no signals sent twice",
        "there were no waits that timed out",
        "there were no waits cancelled by a race",
        "there were no questions answered",
    ]


def test_a_run_whose_messages_never_waited_in_a_queue_fails(report):
    for turn in report["turns"]:
        turn["on_busy"] = "queue"
        for reply in turn["acknowledgements"]:
            reply["queued"] = False

    on_each_api = (
        "messages queued behind a running turn",
        "messages queued behind a waiting turn",
        "repeats of messages queued",
        "turns interrupted",
    )
    assert too_little(report) == [
        *(f"there were no {name} over {api}" for name in on_each_api for api in APIS),
        "there were no messages that raced for a place in a queue",
        "there were no messages cancelled in a queue",
        "there were no messages in a queue when an engine or the store was struck",
    ]


def test_a_run_with_no_edit_and_no_resolution_fails(report):
    for turn in report["turns"]:
        turn["resolutions"].clear()
        for each in turn["answers"]:
            each["answer"].pop("args", None)

    assert too_little(report) == [
        *(f"there were no calls edited over {api}" for api in APIS),
        "there were no edits that won against another",
        "there were no edits made while their turn ran",
        *(f"there were no calls settled by hand over {api}" for api in APIS),
        "there were no calls settled with an output",
        "there were no calls settled with an error",
    ]


def test_a_run_with_no_ticks_fails(sqlite_run):
    executions = {key: each for key, each in sqlite_run["executions"].items() if not ticks.is_tick(each)}

    assert too_little(sqlite_run | {"executions": executions})[:2] == [
        "there were no ticks",
        "there were no ticks that met an open turn",
    ]


def test_every_checker_has_a_test_in_which_it_fails():
    assert {each.values[1] for each in CORRUPTIONS} == checkers.CHECKERS.keys()
