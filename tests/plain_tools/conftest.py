"""The stack on tests/plain_tools/app.py."""

import pytest

MANIFEST = {
    "name": "plain",
    "entrypoint": "tests.plain_tools.app:desk",
    "tools": {
        "slow_read": {"timeout": 0.3},
        "slow_charge": {"timeout": 0.3, "on_unknown_outcome": "fail"},
        "wire": {"needs_approval": True},
    },
}


@pytest.fixture
def stack(shared_stack):
    """It has no `context:`, so the runtime holds a dict, and each tool's annotation gives the class."""
    return shared_stack(manifest=MANIFEST, max_tool_bytes=5000)
