"""Runs pytest as an app's author does."""

import sys

from tests.cli.commands import REPOSITORY, run


def run_pytest(folder, *arguments, **environ):
    """With no plugin but this checkout's. tests/cli/test_install.py checks that an install registers it."""
    options = ["-p", "agentengine_testing._plugin", "-W", "error", *arguments]
    environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTHONPATH": str(REPOSITORY)}
    return run("-m", "pytest", *options, program=sys.executable, cwd=folder, **environ)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
