"""The stack whose attempts a test can cut off."""

import pytest

from tests.scenarios.cutter import CutStack


@pytest.fixture(scope="module")
def cut_stack(shared_stack):
    return shared_stack(make=CutStack)
