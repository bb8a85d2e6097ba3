"""Stacks whose stores are emptied before each test."""

import pytest

from tests.retention.parts import ANY_AGE, expire
from tests.store.test_sessions_own_their_data import MANIFEST


def emptied(stack):
    for turn in stack.get("/api/v1/executions", status="suspended")["executions"]:
        stack.cancel(turn["execution_id"])
    expire(stack, sessions=ANY_AGE)
    for table in ("answers", "usage_totals", "usage_by_day"):
        stack.sql(f"DELETE FROM {table}")
    return stack


@pytest.fixture
def clinic(shared_stack):
    """An empty store, and a plain agent that stores text in every place."""
    return emptied(shared_stack(manifest=MANIFEST))


@pytest.fixture
def shop(shared_stack):
    """An empty store, and an app that remembers failed turns."""
    return emptied(shared_stack(manifest={"durability": {"after_failure": "remember"}}))
