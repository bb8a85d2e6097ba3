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
# For the run's summary: each turn that the replay check could not judge.
_NOT_CHECKED = pytest.StashKey[list[str]]()
_TURN_IT_OFF = "To turn this check off, define a fixture agent_engine_check_replay that returns False."


@pytest.fixture
def agent_engine_dir(request: pytest.FixtureRequest) -> Path:
    """The app's folder: the nearest above the test that holds agent.yaml. Override it to name another."""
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
    """Variables for the app, which gets none of its real secrets. Override it to give some."""
    return {}


@pytest.fixture
def agent_engine_check_replay() -> bool:
    """Whether a test fails if one of its turns would diverge on replay. Override it to turn that off."""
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
    """A client of the app on the real services, with a scripted model and an empty store."""
    from agentengine_testing._engine import AgentEngine

    with _setup_faults_fail():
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
    """`as_user("ada").call(tool, ...)` calls a tool in this process, with a scratch memory."""
    from agentengine_testing._users import Scratch

    with _setup_faults_fail():
        scratch = Scratch(Path(agent_engine_dir), tmp_path_factory.mktemp("memory"))
    with scratch.installed():
        yield scratch.user


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Here and not in the fixture's teardown, so that a script's fault is a failure of the test itself."""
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
        unjudged = [f"{item.nodeid}: {each.text}" for each in findings if not each.diverges]
        item.config.stash.setdefault(_NOT_CHECKED, []).extend(unjudged)
        if diverging := [each.text for each in findings if each.diverges]:
            pytest.fail("\n".join([*diverging, _TURN_IT_OFF]), pytrace=False)


def pytest_terminal_summary(terminalreporter: "TerminalReporter", config: pytest.Config) -> None:
    """Not as warnings, which a project may have turned into errors."""
    if lines := config.stash.get(_NOT_CHECKED, []):
        terminalreporter.section("replay check")
        for line in lines:
            terminalreporter.line(line)


@contextlib.contextmanager
def _setup_faults_fail() -> Iterator[None]:
    from agentengine._internal.errors import SetupError

    try:
        yield
    except SetupError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
