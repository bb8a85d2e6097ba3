"""A client's results that a task queue or a cache has pickled load in every later release."""

import dataclasses
import pickle

import pytest

from agentengine import client
from tests.promises.stores import RELEASES


@pytest.fixture
def results():
    """A list that release 0.1.0 pickled. With what they contain, it has each of its classes of result."""
    return pickle.loads((RELEASES / "0.1.0/results.pickle").read_bytes())


def test_the_first_releases_results_load_with_defaults_for_later_fields(results):
    turn, review, failure, busy, page, *_ = results

    assert (turn.status, turn.items, turn.usage.cost_usd) == ("suspended", (), None)
    assert turn.interrupts[0].tool_call.args == {"claim_id": 1, "amount": 650}
    assert turn.to_dict()["execution_id"] == busy.blocking_execution_id
    assert (review.held_text, review.approval()) == ("We admit fault.", {"decision": "approve"})
    assert failure.execution.error_code == failure.code == "llm_invocation_failed"
    assert [type(each) for each in page.items] == [client.Session] * 2
    # A comparison reads the fields, so it fails if a later one has no default.
    for result in filter(dataclasses.is_dataclass, results):
        assert dataclasses.replace(result) == result


def test_a_pickle_names_no_private_module(results):
    assert b"agentengine.client._" not in pickle.dumps(results)
