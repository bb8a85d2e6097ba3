"""The stack whose entrypoint is a workflow."""

import pytest

from tests.policies.rules import put
from tests.workflows.stack import WorkflowStack


@pytest.fixture
def stack(shared_stack, request):
    """The services on the module of tests/workflows/apps that the test file names in `MODULE`."""
    stack = shared_stack(WorkflowStack, module=request.module.MODULE)
    yield stack
    put(stack)
