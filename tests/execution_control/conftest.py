"""A stack that runs the agents and workflows of `app.py`."""

import pytest

from tests.policies.rules import put
from tests.workflows.stack import WorkflowStack


class ExecutionControlStack(WorkflowStack):
    PACKAGE, FIRST = "tests.execution_control", "desk"

    def _choose(self, name, keys):
        tools = {
            "charge": {"on_unknown_outcome": "fail", "timeout": 0.3},
            "transfer": {"redact_fields": ["to"]},
        }
        super()._choose(name, {"tools": tools} | keys)


@pytest.fixture
def desk_stack(shared_stack):
    """The services on the agent `desk` of tests/execution_control/app.py."""
    stack = shared_stack(ExecutionControlStack, module="app")
    stack.use("desk")
    yield stack
    put(stack)
