"""A browser, its tabs, and the stacks that the console is tested on."""

import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.deployment import Deployment
from tests.console.tabs import TIMEOUT_MS, Tab
from tests.policies.rules import put
from tests.support.programs import require_program

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


# The browser closes after this folder, because Playwright's event loop would break later async tests.
@pytest.fixture(scope="package")
def browser():
    chromium = require_program("chromium", "Install it with your package manager.")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def stack(request, shared_stack):
    """A shared stack with an empty inbox. The parameter may name another stack's fixture to use."""
    stack = request.getfixturevalue(request.param) if hasattr(request, "param") else shared_stack()
    while waiting := stack.get("/api/v1/executions", status="suspended")["executions"]:
        for turn in waiting:
            stack.cancel(turn["execution_id"])
    yield stack
    stack.reset()
    put(stack)


@pytest.fixture(scope="package")
def _deployment(tmp_path_factory, postgres):
    with Deployment(tmp_path_factory.mktemp("deployment"), postgres.create_database()) as deployment:
        yield deployment


@pytest.fixture
def deployment(_deployment):
    """Tokens, two apps and two engines on PostgreSQL. A test gets it as `stack` with the mark `DEPLOYED`."""
    _deployment.reset()
    return _deployment


@pytest.fixture
def new_tab(browser, stack):
    """Opens a tab that shares nothing with the others. On a deployment, `engine` is the one that it uses.

    A test fails if its page logs an error, breaks the content policy or calls another site.
    """
    tabs = []
    with contextlib.ExitStack() as contexts:

        def new(engine=None, **options):
            origin = str((engine or stack).http.base_url).rstrip("/")
            # A deployment's certificate comes from an authority of its own.
            context = browser.new_context(base_url=origin, ignore_https_errors=True, **options)
            tabs.append(Tab(contexts.enter_context(context).new_page(), origin))
            return tabs[-1]

        yield new
        assert [fault for tab in tabs for fault in tab.faults()] == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
