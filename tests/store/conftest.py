"""Fixtures that open stores, and a PostgreSQL server that tests may stop or cut off."""

import contextlib
from urllib.parse import urlsplit

import pytest

from engine_svc.store import open_database, schema
from tests.support.postgres import Postgres, with_port
from tests.support.proxy import Proxy


@pytest.fixture
async def opened():
    """Opens stores, and closes them at the end."""
    async with contextlib.AsyncExitStack() as stores:

        async def open_store(url, **options):
            return await stores.enter_async_context(contextlib.aclosing(await open_database(url, **options)))

        yield open_store


@pytest.fixture
def migrations():
    released = list(schema.MIGRATIONS)
    yield schema.MIGRATIONS
    schema.MIGRATIONS[:] = released


@pytest.fixture(scope="package")
def _loopback_postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def own_postgres(_loopback_postgres):
    """One server for all of these tests, which may stop it and change its settings."""
    server, settings = _loopback_postgres, dict(_loopback_postgres.settings)
    yield server
    if server.settings != settings:
        server.settings = settings
        server.stop()
    server.start()


@pytest.fixture
def proxy(own_postgres):
    """In front of a new database, with `url` through the proxy and `direct_url` past it."""
    with Proxy(urlsplit(own_postgres.url).port) as proxy:
        proxy.direct_url = own_postgres.create_database()
        proxy.url = with_port(proxy.direct_url, proxy.port)
        yield proxy
