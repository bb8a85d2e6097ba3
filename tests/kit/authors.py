"""Runs pytest as an app's author does."""

import sys

from tests.cli.commands import REPOSITORY, run


def run_pytest(folder, *arguments, forked=True, **environ):
    """Run pytest with only this checkout's plugin. tests/cli/test_install.py checks the installed one."""
    options = ["-p", "agentengine_testing._plugin", "-W", "error", *arguments]
    environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTHONPATH": str(REPOSITORY)}
    return run("-m", "pytest", *options, program=sys.executable, cwd=folder, forked=forked, **environ)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
