"""What `agentengine replay` does with each recording, in a process that imports the app only once."""

import asyncio
import contextlib
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from tests.cli.commands import REPOSITORY, clean_environment


@contextlib.contextmanager
def replayer(stack):
    """Gives a function from an execution's id to its verdict, under the graph that is deployed."""
    with subprocess.Popen(
        [sys.executable, "-m", __name__, stack.folder],
        env=clean_environment(PYTHONPATH=str(REPOSITORY), SHOP_FOLDER=str(stack.folder)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def replay(execution_id):
            recording = stack.get(f"/api/v1/executions/{execution_id}/recording")
            print(json.dumps(recording), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield replay


if __name__ == "__main__":
    from agentengine._internal.recordings import parse_recording
    from agentengine_cli.commands.replay import load_runtime
    from agentengine_cli.replay.verdicts import judge

    runtime = load_runtime(Path(sys.argv[1]))
    for line in sys.stdin:
        print(json.dumps(asdict(asyncio.run(judge(parse_recording(line), runtime)))), flush=True)
