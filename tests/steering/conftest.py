import pytest

from tests.policies.rules import put
from tests.workflows.stack import WorkflowStack


class SteeredStack(WorkflowStack):
    PACKAGE, FIRST = "tests.steering", "desk"

    def _choose(self, name, keys):
        tools = {
            "charge": {"on_unknown_outcome": "fail", "timeout": 0.3},
            "transfer": {"redact_fields": ["to"]},
        }
        super()._choose(name, {"tools": tools} | keys)


@pytest.fixture
def plain_stack(shared_stack):
    """The services on the agent `desk` of tests/steering/app.py."""
    stack = shared_stack(SteeredStack, module="app")
    stack.use("desk")
    yield stack
    put(stack)
