"""Fixtures that make AG-UI clients, which run in a Node process."""

import pytest

from tests.protocols.threads import Thread, start_driver


@pytest.fixture(scope="module")
def _drivers():
    """The Node process that a file's tests share, once one of them has needed it."""
    started = []
    yield started
    for driver in started:
        with driver:
            driver.kill()


@pytest.fixture
def new_thread(request, _drivers):
    """Makes a client of AG-UI, by default for the test's `stack`."""
    if not _drivers:
        _drivers.append(start_driver())

    def new(*args, stack=None, **options):
        return Thread(_drivers[0], stack or request.getfixturevalue("stack"), *args, **options)

    return new


@pytest.fixture
def thread(new_thread):
    return new_thread()
