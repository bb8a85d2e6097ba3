"""A stack whose app has two webhooks, with their receivers."""

import pytest

from tests.webhooks.receiver import HookedStack


@pytest.fixture
def stack(shared_stack):
    return shared_stack(HookedStack, lease_seconds=2)
