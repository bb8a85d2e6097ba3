import contextlib

import pytest
import trustme

pytest.register_assert_rewrite("tests.support", "tests.scenarios.durable")

from engine_svc.store import open_database  # noqa: E402
from tests.support.postgres import Postgres, shared_server  # noqa: E402
from tests.support.stack import Stack  # noqa: E402

# The markers of the tests that may call a server with a public certificate.
_REAL_PROVIDERS = ("openai", "real_model")


def pytest_addoption(parser):
    parser.addoption(
        "--store",
        choices=["sqlite", "postgres"],
        default="sqlite",
        help="With postgres, run only the tests that work on either store, and on PostgreSQL.",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--store") == "postgres":
        config.hook.pytest_deselected(items=[item for item in items if not _uses_either_store(item)])
        items[:] = filter(_uses_either_store, items)


def _uses_either_store(item):
    fixtures = set(item.fixturenames)
    if fixtures & {"postgres", "own_postgres"} or item.get_closest_marker("sqlite_only"):
        return False
    makes_a_stack = any(
        isinstance(each, type) and issubclass(each, Stack) for each in vars(item.module).values()
    )
    return makes_a_stack or bool(fixtures & {"shared_stack", "own_stack", "store_url"})


@pytest.fixture(scope="session")
def postgres():
    """A server that tests share, and so may not stop."""
    with shared_server() as server:
        yield server


@pytest.fixture
def own_postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def _chosen_store(request):
    if request.config.getoption("--store") == "postgres":
        Stack.server = request.getfixturevalue("postgres")


@pytest.fixture(scope="session", autouse=True)
def _trust_no_public_authority(request, tmp_path_factory):
    """Give HTTP clients one certificate, since parsing the usual bundle takes longer than most tests."""
    with pytest.MonkeyPatch.context() as patch:
        if not any(
            item.get_closest_marker(name) for item in request.session.items for name in _REAL_PROVIDERS
        ):
            path = tmp_path_factory.mktemp("trust") / "ca.pem"
            trustme.CA().cert_pem.write_to_path(path)
            patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture
def store_url(tmp_path):
    """A new store, of the kind that `--store` chose."""
    return Stack.server.create_database() if Stack.server else f"sqlite:///{tmp_path}/engine.db"


@pytest.fixture
async def db(store_url):
    async with contextlib.aclosing(await open_database(store_url)) as db:
        yield db


@pytest.fixture(scope="module")
def shared_stack(tmp_path_factory):
    """Gives this file's stack with these settings, starting it at first use.

    Files share none, since they reach the workers in no fixed order.
    """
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
def short_lease_stack(shared_stack):
    """The services with short leases, for tests that kill or freeze them."""
    return shared_stack(lease_seconds=2, stuck_seconds=3, keepalive_seconds=0.2)


@pytest.fixture
def own_stack(tmp_path):
    """Starts a stack that only this test uses."""
    with contextlib.ExitStack() as running:
        yield lambda **settings: running.enter_context(Stack(tmp_path, **settings))
