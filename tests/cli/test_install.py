"""The project as a user gets it, away from this checkout."""

import shutil
import sys
import sysconfig
import tomllib
import venv

import httpx2
import pytest

from agentengine_testing import Call, ScriptedProvider
from tests.cli.commands import FREE_PORTS, REPOSITORY, Terminal, point_at, run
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


@pytest.fixture(params=["wheel", "git"])
def url(request, clone, tmp_path):
    if request.param == "git":
        return f"git+{clone.as_uri()}@{output_of('git', 'rev-parse', 'HEAD', cwd=clone).strip()}"
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", cwd=clone)
    return next(tmp_path.glob("dist/*.whl")).as_uri()


def test_create_dev_up_and_invoke_work_once_installed(url, tmp_path):
    venv.create(tmp_path / "venv")
    python, agentengine = tmp_path / "venv/bin/python", tmp_path / "venv/bin/agentengine"
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    # Borrows the dependencies. The checkout stays out of sight, since that folder's .pth files are not read.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    output_of(python, "-m", "pip", "install", *offline, url, cwd=tmp_path)
    for folder in ("agentengine_cli/templates", "engine_svc/console/static"):
        assert files_in(packages / folder) == files_in(REPOSITORY / folder)

    output_of(agentengine, "create", "--name", "mine", "--yes", cwd=tmp_path)
    app = tmp_path / "mine"
    project = tomllib.loads((app / "pyproject.toml").read_text())["project"]
    [dependency] = project["dependencies"]
    assert dependency.replace("//localhost/", "///") == f"open-agent-engine @ {url}"
    output_of(python, "-m", "pip", "install", "--dry-run", *offline, dependency, cwd=app)
    assert "agent_engine_env" in output_of(python, "-m", "pytest", "--fixtures", cwd=app)

    with ScriptedProvider() as provider:
        point_at(provider, app)
        provider.script(
            Call("track_parcel", {"order_id": "B-1001"}), lambda request: request.tool_outputs[-1]
        )
        with Terminal("dev", "up", *FREE_PORTS, program=agentengine, cwd=app) as dev:
            address = dev.expect(r"Ready: gRPC on (\S+),")[1]
            console = dev.expect(r"Open the console at (\S+)\s")[1]
            assert "<title>Open Agent Engine" in httpx2.get(console, trust_env=False).text
            answer = output_of(agentengine, "invoke", "Where is it?", "--address", address, cwd=app)
            assert answer == "Delivered on Monday.\n"
