"""A stack whose engine needs tokens, with no policies."""

import pytest

from tests.access.guarded import GuardedStack
from tests.policies.rules import put


@pytest.fixture
def stack(shared_stack):
    stack = shared_stack(GuardedStack)
    put(stack)
    return stack
