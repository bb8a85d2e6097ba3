"""The tutorial's own code and commands, run in the order of its page."""

import contextlib
import re
import shlex

import psutil
import pytest

from agentengine_testing import Call, ScriptedProvider
from tests.cli.commands import FREE_PORTS, READY, Terminal, point_at, run
from tests.support.manual import code_blocks, manual_page

PAGE = "tutorial.md"
ID = r"\b(?:exec|sess|int)_[0-9a-f]+"
# The slow tool waits for the test, in place of the page's 30 seconds.
UNTIL_RELEASED = "while not __import__('os').path.exists('released'): time.sleep(0.01)"


def as_pattern(line):
    """Return a pattern for a line of the page's output, in which ids, times and padding may differ."""
    line = re.sub(r"Started .*(?=, \d+ attempts)|(?<=completed) +\d.*", "ANY", line.strip())
    words = map(re.escape, re.sub(ID, "ID", line).split())
    return r"\s+".join(words).replace("ANY", ".+").replace("ID", ID)


class Reader:
    """Types the page's commands one after the other, and compares their output with the page's."""

    def __init__(self, folder):
        self._folder = folder
        transcript = "".join(code_blocks(PAGE, "console"))
        self.commands = [each.splitlines() for each in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]]
        # Maps each id on the page to the one that this run has in its place.
        self._ids = {}
        self._address = None

    @contextlib.contextmanager
    def dev_up(self, forked=True):
        command, _ = self.commands.pop(0)
        with Terminal(*shlex.split(command)[1:], *FREE_PORTS, cwd=self._folder, forked=forked) as dev:
            self._address = dev.expect(READY)[1]
            yield dev
            dev.type("\x03")
            assert dev.exit_status() == 0

    def runs(self, name, status=0):
        command, *shown = self.commands.pop(0)
        assert command.startswith(f"agentengine {name}")
        arguments = [self._ids.get(each, each) for each in shlex.split(command)[1:]]
        result = run(*arguments, cwd=self._folder, AGENTENGINE_ADDRESS=self._address)
        output = result.stdout + result.stderr
        assert result.returncode == status, output
        for line in shown:
            match = re.search(as_pattern(line), output)
            assert match, f"No {line!r} in:\n{output}"
            self._ids |= zip(re.findall(ID, line), re.findall(ID, match[0]), strict=True)

    def kills_the_runtime(self, dev):
        assert self.commands.pop(0) == ["kill -9 PID"]
        [pattern] = re.findall(r'pgrep -f "(.*)"', manual_page(PAGE))
        services = psutil.Process(dev.process.pid).children(recursive=True)
        [runtime] = [each for each in services if pattern in " ".join(each.cmdline())]
        runtime.kill()

    def saves(self, code):
        # A rename is one change, where emptying the file and filling it can be seen as two.
        (self._folder / "library.new").write_text(code)
        (self._folder / "library.new").replace(self._folder / "library.py")


@pytest.mark.timeout(480)
def test_the_tutorials_agent_survives_a_crash_a_restart_and_a_deploy(tmp_path):
    [code] = code_blocks(PAGE, "python")
    code = code.replace("time.sleep(30)", UNTIL_RELEASED)
    waive = Call("waive_fine", {"member": "Ada", "amount": 4})
    reader = Reader(tmp_path)
    reader.saves(code)

    def repeat_the_result(request):
        return request.tool_outputs[-1]

    with ScriptedProvider() as provider:
        point_at(provider, tmp_path)
        provider.script("I can fetch books and waive fines.")
        for call in (Call("fetch_book", {"title": "Emma"}), waive, waive):
            provider.script(call, repeat_the_result)

        # The page finds the runtime by its command line, which a fork does not have.
        with reader.dev_up(forked=False) as dev:
            reader.runs("invoke")

            reader.runs("invoke")
            dev.expect("Fetching Emma")
            reader.kills_the_runtime(dev)
            dev.expect(READY)
            (tmp_path / "released").touch()
            reader.runs("executions watch")
            reader.runs("executions show")

            reader.runs("invoke")
        assert dev.output.count("Fetching Emma") == 1

        with reader.dev_up() as dev:
            reader.runs("interrupts list")
            reader.runs("executions answer")

            reader.runs("invoke")
            reader.saves(code.replace("waive_fine", "cancel_fine"))
            dev.expect(READY)
            reader.runs("replay", status=1)

            reader.saves(code.replace("Waived", "Gladly waived"))
            dev.expect(READY)
            reader.runs("replay")
            reader.runs("executions answer")

        assert (reader.commands, provider.faults()) == ([], [])
