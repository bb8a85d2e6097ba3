"""The stack on tests/workers/app.py, with short leases."""

import pytest

SETTINGS = {
    "manifest": {"entrypoint": "tests.workers.app:app"},
    "lease_seconds": 2,
    "toolpod_wait_seconds": 5,
}


@pytest.fixture
def stack(shared_stack):
    return shared_stack(**SETTINGS)
