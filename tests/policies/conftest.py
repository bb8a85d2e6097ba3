"""Removes the policies that a test put in force."""

import pytest

from tests.policies.rules import put


@pytest.fixture
def stack(stack):
    """The shared stack, which other tests expect to find with no policies."""
    yield stack
    stack.reset()
    put(stack)
