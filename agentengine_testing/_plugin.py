"""The pytest plugin. It imports and starts nothing until a test asks for one of its fixtures."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest import TerminalReporter

    from agentengine_testing._engine import AgentEngine
    from agentengine_testing._services import SharedServices
    from agentengine_testing._users import User

_ENGINE = pytest.StashKey["AgentEngine"]()
_CHECKS_REPLAY = pytest.StashKey[bool]()
# A line for each turn that the replay check could not check. They are printed in pytest's summary.
_NOT_CHECKED = pytest.StashKey[list[str]]()
_HOW_TO_DISABLE = "To turn this check off, define a fixture agent_engine_check_replay that returns False."


@pytest.fixture
def agent_engine_dir(request: pytest.FixtureRequest) -> Path:
    """The app's folder. By default, it is the nearest folder above the test that holds agent.yaml.

    Override this fixture to name another.
    """
    for folder in request.path.parents:
        if (folder / "agent.yaml").is_file():
            return folder
    pytest.fail(
        f"There is no agent.yaml in {request.path.parent} or above it. "
        "Write one in the app's folder, with a line such as `entrypoint: support:triage`. "
        "Define a fixture agent_engine_dir that returns that folder if it is elsewhere.",
        pytrace=False,
    )


@pytest.fixture
def agent_engine_env() -> Mapping[str, object]:
    """Environment variables for the app. Override this fixture to set some.

    The app gets none of its real secrets in a test, so give it any that its tools need here.
    """
    return {}


@pytest.fixture
def agent_engine_check_replay() -> bool:
    """Whether each test's turns are replayed, and the test fails if one would diverge.

    Override this fixture to return False to turn the check off.
    """
    return True


@pytest.fixture(scope="session")
def _agent_engine_services(tmp_path_factory: pytest.TempPathFactory) -> Iterator["SharedServices"]:
    from agentengine_testing._services import SharedServices

    with contextlib.closing(SharedServices(lambda: tmp_path_factory.mktemp("agentengine"))) as shared:
        yield shared


@pytest.fixture
def agent_engine(
    request: pytest.FixtureRequest,
    _agent_engine_services: "SharedServices",
    agent_engine_dir: Path,
    agent_engine_env: Mapping[str, object],
    agent_engine_check_replay: bool,
) -> Iterator["AgentEngine"]:
    """An `AgentEngine`: a client of the app on real services, with a scripted model and an empty store."""
    from agentengine_testing._engine import AgentEngine

    with _fail_on_setup_error():
        services = _agent_engine_services.ready(
            Path(agent_engine_dir), agent_engine_env, agent_engine_check_replay
        )
    with AgentEngine(services) as engine:
        request.node.stash[_ENGINE] = engine
        request.node.stash[_CHECKS_REPLAY] = agent_engine_check_replay
        yield engine
    services.clear()


@pytest.fixture
def as_user(
    agent_engine_dir: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., "User"]]:
    """A function that returns a `User`: `as_user("ada").call(tool, ...)` calls a tool in this process.

    Its keyword arguments are `session_id`, `context` and `idempotency_key`. The tool's memory is a temporary
    store, which is empty at the start of each test.
    """
    from agentengine_testing._users import ScratchMemory

    with _fail_on_setup_error():
        scratch = ScratchMemory(Path(agent_engine_dir), tmp_path_factory.mktemp("memory"))
    with scratch.installed():
        yield scratch.user


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fail a test that did not follow its script, or whose turns would diverge on replay.

    This is a hook and not the fixture's teardown, so that pytest reports a failure and not an error.
    """
    engine = item.stash.get(_ENGINE, None)
    if engine is None:
        return (yield)
    services = engine._services
    try:
        yield
    except BaseException:
        item.add_report_section("call", "script", "\n".join(services.provider.faults()))
        raise
    finally:
        item.add_report_section("call", "services", services.output())
    if faults := services.provider.faults():
        pytest.fail("\n".join(faults), pytrace=False)
    if item.stash[_CHECKS_REPLAY] and services.replay_check:
        findings = services.replay_check.run()
        unchecked = [f"{item.nodeid}: {each.text}" for each in findings if not each.diverges]
        item.config.stash.setdefault(_NOT_CHECKED, []).extend(unchecked)
        if diverging := [each.text for each in findings if each.diverges]:
            pytest.fail("\n".join([*diverging, _HOW_TO_DISABLE]), pytrace=False)


def pytest_terminal_summary(terminalreporter: "TerminalReporter", config: pytest.Config) -> None:
    """List the turns that the replay check could not check.

    They are not warnings, because a project may turn warnings into errors.
    """
    if lines := config.stash.get(_NOT_CHECKED, []):
        terminalreporter.section("replay check")
        for line in lines:
            terminalreporter.line(line)


@contextlib.contextmanager
def _fail_on_setup_error() -> Iterator[None]:
    from agentengine._internal.errors import SetupError

    try:
        yield
    except SetupError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
