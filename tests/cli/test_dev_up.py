"""`agentengine dev up`, on a terminal."""

import signal
import socket

import psutil
import pytest

from agentengine._internal.config.placeholders import placeholder
from agentengine.client import Client
from agentengine_cli.commands.create import create_app
from agentengine_testing import ScriptedProvider
from tests.cli.commands import FREE_PORTS, READY, Terminal, point_at, run, the_error
from tests.support.programs import require_program
from tests.support.stack import until

# These tests start the services several times over.
pytestmark = pytest.mark.timeout(480)


@pytest.fixture
def app(tmp_path):
    create_app("hello-world-agent-openai", "hello", tmp_path / "my app")
    return tmp_path / "my app"


@pytest.fixture
def source(app):
    return app / "src/hello_agent/main.py"


def save(source, text):
    """Write by a rename, which is one change. Emptying the file and filling it can be seen as two."""
    source.with_suffix(".new").write_text(text)
    source.with_suffix(".new").replace(source)


def services_of(terminal):
    """Return each role's process. It needs `forked=False`, since a fork is its fork server's child."""
    children = psutil.Process(terminal.process.pid).children()
    return {
        role: each for each in children for role in ("engine", "runtime", "toolpod") if role in each.cmdline()
    }


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_dev_up_reloads_on_each_edit_and_reports_a_broken_one_once(app, source):
    (app / "agent.yaml").write_text("memroy: true\n" + (app / "agent.yaml").read_text())
    source.write_text("import dotenv\ndotenv.load_dotenv(override=True)\n" + source.read_text())
    with ScriptedProvider() as provider, Terminal("dev", "up", *FREE_PORTS, cwd=app) as dev:
        dev.expect(f"OPENAI_API_KEY is not set. .* set it in {app}/.env")
        dev.expect("memroy is not a known key")
        address = dev.expect(READY)[1]

        # Setting the key reloads.
        point_at(provider, app)
        dev.expect(r"\.env changed")
        dev.expect(READY)

        # A broken edit is reported once, and the next edit is picked up.
        working = source.read_text()
        save(source, working + "raise ValueError('half an edit')\n")
        dev.expect("Waiting for the next edit")

        # A caller is told of a syntax error, although the pod fails before the runtime imports anything.
        save(source, "import os\ndef broken(:\n")
        dev.expect("Waiting for the next edit")
        with Client(address) as client:
            cause = "SyntaxError: invalid syntax (src/hello_agent/main.py, line 2)."
            until(lambda: client.list_apps().apps[0].problem.startswith(cause))
        save(source, working.replace('"Answer briefly.', 'os.environ["OPENAI_API_KEY"][:7] + "Rhyme.'))
        dev.expect(READY)

        provider.script("Hello.")
        assert run("invoke", "Hi", "--address", address).stdout == "Hello.\n"
        assert provider.requests[0].headers["authorization"] == "Bearer sk-test"
        # The app's own load_dotenv() did not bring the key back to the runtime.
        assert provider.requests[0].body["instructions"].startswith(placeholder("")[:7] + "Rhyme.")
        dev.type("\x03")
        assert dev.exit_status() == 0
    assert dev.output.count("half an edit") == 1, dev.output
    assert dev.output.count("The engine is listening") == 1, dev.output
    assert "Traceback" not in dev.output
    assert "GOAWAY" not in dev.output


def test_dev_up_gives_only_the_pod_the_key_restarts_what_dies_and_stops_on_ctrl_c(app):
    with ScriptedProvider() as provider:
        point_at(provider, app)
        with Terminal("dev", "up", *FREE_PORTS, cwd=app, forked=False) as dev:
            address = dev.expect(READY)[1]
            keys = {role: each.environ().get("OPENAI_API_KEY") for role, each in services_of(dev).items()}
            assert keys == {"engine": None, "runtime": placeholder("OPENAI_API_KEY"), "toolpod": "sk-test"}

            services_of(dev)["runtime"].kill()
            dev.expect("Restarting the runtime")
            dev.expect(READY)
            provider.script("Hello.")
            assert run("invoke", "Hi", "--address", address).stdout == "Hello.\n"

            processes = services_of(dev).values()
            dev.type("\x03")
            assert dev.exit_status() == 0
    assert [alive(each) for each in processes] == [False] * 3
    assert "Traceback" not in dev.output
    assert "GOAWAY" not in dev.output


def test_a_process_that_keeps_dying_is_left_until_the_next_edit(app, source):
    crashing = "os.path.exists('crash') and os._exit(9)\nprint('process', os.getpid())\n"
    source.write_text(f"import os\n{crashing}{source.read_text()}")
    with Terminal("dev", "up", *FREE_PORTS, cwd=app) as dev:
        # The runtime imports the app only once the pod is up.
        pod, runtime = (
            psutil.Process(int(dev.expect(rf"{role} \| process (\d+)\n")[1]))
            for role in ("toolpod", "runtime")
        )
        address = dev.expect(READY)[1]
        (app / "crash").touch()
        pod.kill()
        dev.expect("Waiting for the next edit")
        assert dev.output.count("Restarting the toolpod") == 4
        assert not alive(runtime)
        with Client(address) as client:
            until(lambda: not client.list_apps().apps[0].ready)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_dev_up(app, source, signum):
    helper = "import subprocess\nprint('helper', subprocess.Popen(['sleep', '600']).pid)\n"
    source.write_text(helper + source.read_text())
    # With a key, `dev up` starts no further process to find out whether the app needs one.
    with Terminal("dev", "up", *FREE_PORTS, cwd=app, forked=False, OPENAI_API_KEY="unused") as dev:
        processes = [psutil.Process(int(dev.expect(r"helper (\d+)\n")[1])), *services_of(dev).values()]
        dev.process.send_signal(signum)
        assert dev.exit_status() == (0 if signum == signal.SIGTERM else -signum)
        assert len(processes) == 4
        until(lambda: not any(map(alive, processes)), timeout=30)


def test_an_app_that_cannot_be_imported_is_one_message(app, source):
    source.write_text("import absent_package\n")
    result = run("dev", "up", *FREE_PORTS, cwd=app)
    assert result.returncode == 2
    assert result.stderr.count("No module named 'absent_package'") == 1
    assert "Traceback" not in result.stderr


def test_the_store_of_dev_up_stays_out_of_git_in_any_app(tmp_path):
    git = require_program("git", "Install it with your package manager.")
    (tmp_path / "agent.yaml").write_text("entrypoint: main:app")
    run("init", program=git, cwd=tmp_path)
    with Terminal("dev", "up", *FREE_PORTS, cwd=tmp_path) as dev:
        dev.expect("The engine is listening|there is no module")
        assert run("status", "--short", program=git, cwd=tmp_path).stdout == "?? agent.yaml\n"


def test_dev_up_gives_the_engine_each_allowed_origin(app):
    origins = ["--allow-origin", "http://localhost:3000", "--allow-origin", "localhost:5173"]
    with Terminal("dev", "up", *FREE_PORTS, *origins, cwd=app) as dev:
        dev.expect("--allow-origin 'localhost:5173' cannot be used: it has no scheme")


def test_a_port_in_use_is_one_message(app):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        message = the_error(run("dev", "up", "--listen", "127.0.0.1:0", "--http-listen", address, cwd=app))
    assert f"Cannot listen on {address}" in message
    assert "--http-listen" in message


def test_a_data_folder_that_cannot_be_written_gets_one_message(app):
    (app / ".agentengine/policies.yaml").mkdir(parents=True)
    assert f"Cannot write {app}/.agentengine" in the_error(run("dev", "up", *FREE_PORTS, cwd=app))
