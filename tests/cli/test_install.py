"""The project as a user installs it, outside this checkout."""

import shutil
import sys
import sysconfig
import tomllib
import venv

import httpx2
import pytest

from agentengine_testing import Call, ScriptedProvider
from tests.cli.commands import FREE_PORTS, READY, REPOSITORY, Terminal, point_at, run
from tests.support.programs import require_program


def output_of(program, *arguments, cwd=None):
    result = run(*arguments, program=program, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder) for path in files}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree, with what is not committed yet."""
    git = require_program("git", "Install it with your package manager.")
    clone = tmp_path_factory.mktemp("clone")
    for name in output_of(git, "ls-files", "-co", "--exclude-standard", cwd=REPOSITORY).splitlines():
        if (REPOSITORY / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, clone / name)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*settings, "commit", "-m", "Copy"]):
        output_of(git, *command, cwd=clone)
    return clone


def install_and_create(url, folder, *pip_flags):
    """Install the project and create an app. Return the folder of its programs, and the app's."""
    venv.create(folder / "venv")
    programs, app = folder / "venv/bin", folder / "mine"
    [packages] = folder.glob("venv/lib/*/site-packages")
    # This borrows the dependencies. The checkout stays hidden, since that folder's .pth files are not read.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = [
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
    ]
    output_of(programs / "python", *install, *pip_flags, url, cwd=folder)
    for data in ("agentengine_cli/templates", "engine_svc/console/static"):
        assert files_in(packages / data) == files_in(REPOSITORY / data)

    output_of(programs / "agentengine", "create", "--name", "mine", "--yes", cwd=folder)
    [dependency] = tomllib.loads((app / "pyproject.toml").read_text())["project"]["dependencies"]
    assert dependency.replace("//localhost/", "///") == f"open-agent-engine @ {url}"
    output_of(programs / "python", *install, "--dry-run", dependency, cwd=app)
    return programs, app


def test_an_install_from_git_creates_an_app_that_depends_on_the_same_commit(clone, tmp_path):
    commit = output_of("git", "rev-parse", "HEAD", cwd=clone).strip()
    install_and_create(f"git+{clone.as_uri()}@{commit}", tmp_path, "--no-compile")


def test_create_dev_up_and_invoke_work_once_the_wheel_is_installed(clone, tmp_path):
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", cwd=clone)
    programs, app = install_and_create(next(tmp_path.glob("dist/*.whl")).as_uri(), tmp_path)
    agentengine = programs / "agentengine"
    assert "agent_engine_env" in output_of(programs / "python", "-m", "pytest", "--fixtures", cwd=app)

    with ScriptedProvider() as provider:
        point_at(provider, app)
        provider.script(
            Call("track_parcel", {"order_id": "B-1001"}), lambda request: request.tool_outputs[-1]
        )
        with Terminal("dev", "up", *FREE_PORTS, program=agentengine, cwd=app) as dev:
            address = dev.expect(READY)[1]
            console = dev.expect(r"Open the console at (\S+)\s")[1]
            assert "<title>Open Agent Engine" in httpx2.get(console, trust_env=False).text
            answer = output_of(agentengine, "invoke", "Where is it?", "--address", address, cwd=app)
            assert answer == "Delivered on Monday.\n"
