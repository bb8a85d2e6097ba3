import contextlib

import pytest

pytest.register_assert_rewrite("tests.support", "tests.scenarios.durable")

from tests.support.stack import Stack  # noqa: E402


@pytest.fixture(scope="session")
def shared_stack(tmp_path_factory):
    """Gives the stack that has these settings, starting it at first use, since that takes seconds."""
    started = {}
    with contextlib.ExitStack() as running:

        def get(make=Stack, **settings):
            key = repr((make, settings))
            if key not in started:
                started[key] = running.enter_context(make(tmp_path_factory.mktemp("app"), **settings))
            started[key].reset()
            return started[key]

        yield get


@pytest.fixture
def stack(shared_stack):
    """The services with their default settings."""
    return shared_stack()


@pytest.fixture
def impatient_stack(shared_stack):
    """The services with short leases, for tests that kill or freeze them."""
    return shared_stack(lease_seconds=2, stuck_seconds=3, keepalive_seconds=0.2)


@pytest.fixture
def own_stack(tmp_path):
    """Starts a stack that only this test uses."""
    with contextlib.ExitStack() as running:
        yield lambda **settings: running.enter_context(Stack(tmp_path, **settings))
