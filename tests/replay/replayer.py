"""What `agentengine replay` does with each recording, in a process that imports the app only once."""

import asyncio
import contextlib
import json
import queue
import sys
from dataclasses import asdict
from pathlib import Path

from tests.cli.commands import REPOSITORY, clean_environment
from tests.support.forking import ForkedProcess

# This marks a verdict among the lines that the process prints.
PREFIX = "verdict: "


@contextlib.contextmanager
def replayer(stack):
    """Gives a function from an execution's id to its verdict, under the graph that is deployed."""
    verdicts = queue.SimpleQueue()
    environ = clean_environment(PYTHONPATH=str(REPOSITORY), SHOP_FOLDER=str(stack.folder))

    def on_line(line):
        if line.startswith(PREFIX):
            verdicts.put(json.loads(line.removeprefix(PREFIX)))
        else:
            print(line)

    def replay(execution_id):
        recording = stack.get(f"/api/v1/executions/{execution_id}/recording")
        print(json.dumps(recording), file=process.popen.stdin, flush=True)
        return verdicts.get(timeout=120)

    process = ForkedProcess([__name__, stack.folder], stack.folder, environ, on_line)
    try:
        yield replay
    finally:
        process.kill()


if __name__ == "__main__":
    from agentengine._internal.recordings import parse_recording
    from agentengine_cli.commands.replay import load_runtime
    from agentengine_cli.replay.verdicts import judge

    runtime = load_runtime(Path(sys.argv[1]))
    for line in sys.stdin:
        verdict = asyncio.run(judge(parse_recording(line), runtime))
        print(PREFIX + json.dumps(asdict(verdict)), flush=True)
