"""Stacks whose entrypoint is a plain agent, or an `App` that returns one."""

import pytest

pytest.register_assert_rewrite("tests.plain.scenario")

from tests.plain.stack import PlainStack  # noqa: E402


@pytest.fixture
def stack(shared_stack, request):
    """The services on the module of tests/plain/apps that the test file names in `MODULE`."""
    return shared_stack(PlainStack, module=request.module.MODULE)


@pytest.fixture
def app_stack(shared_stack, request):
    """As `stack`, but the entrypoint is an `App` that returns the chosen agent."""
    return shared_stack(PlainStack, module=request.module.MODULE, in_app=True)


@pytest.fixture(params=["Agent", "App"])
def either_stack(shared_stack, request):
    return request.getfixturevalue("app_stack" if request.param == "App" else "stack")
