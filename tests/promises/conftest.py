"""Fixtures for a module that tests the stores of one frozen app. Its `APP` names that app's folder."""

import pytest

from tests.promises.frozen import FrozenApp
from tests.promises.stores import copy_of, shown, shown_by_its_release, stores_of


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        metafunc.parametrize("store", stores_of(metafunc.module.APP), scope="module")


@pytest.fixture(scope="module")
def app(request, tmp_path_factory):
    with FrozenApp(request.module.APP, tmp_path_factory.mktemp("frozen")) as app:
        yield app


@pytest.fixture(scope="module")
def copy_url(store, request, tmp_path_factory):
    return copy_of(store, request, tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def opened(store, copy_url, app):
    """A client of today's engine on a copy of the store, and what it showed before any test wrote."""
    with app.on(copy_url) as client:
        yield client, shown(app, shown_by_its_release(store))


@pytest.fixture
def client(app, opened):
    app.provider.reset()
    app.ledger.write_text("")
    yield opened[0]
    # A recorded model call that was made again would have found no step, or taken another's.
    assert app.provider.faults() == []
