"""Skips a test that needs an external program, if that program is not installed."""

import os
import shutil

import pytest


def skip_unless_ci(reason):
    """Skip a test that lacks something. In CI, which installs everything, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name, how_to_get):
    """Return the program's path, or skip the test if it is not on PATH."""
    path = shutil.which(name)
    if path is None:
        skip_unless_ci(f"{name} is not on PATH. {how_to_get}")
    return path
