"""Runs a service under the system's limits in `SERVICE_RLIMITS`, as in `{"RLIMIT_NOFILE": [256, 1024]}`."""

import json
import os
import resource
import runpy
import threading


def apply(rlimits):
    # RLIMIT_DATA counts all of each thread's stack, used or not, and a runtime has a thread for each turn.
    threading.stack_size(2**20)
    for name, (soft, hard) in rlimits.items():
        resource.setrlimit(getattr(resource, name), (soft, hard))


if __name__ == "__main__":
    apply(json.loads(os.environ["SERVICE_RLIMITS"]))
    runpy.run_module("agentengine_cli.local.supervised", run_name="__main__")
