import os
import shutil

import pytest


def skip_unless_ci(reason):
    """Skip a test that lacks something. In CI, which installs everything, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name, how_to_get):
    """The program's path."""
    path = shutil.which(name)
    if path is None:
        skip_unless_ci(f"{name} is not on PATH. {how_to_get}")
    return path
