"""Launches a service whose workers are new interpreters, as on macOS."""

import runpy

from toolpod_svc.workers import template

if __name__ == "__main__":
    template._FORK_IS_SAFE = False
    runpy.run_module("agentengine_cli.local.supervised", run_name="__main__")
