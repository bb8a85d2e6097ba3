import os
import shutil

import pytest


def require_program(name, how_to_get):
    """The program's path. Without it a test is skipped, except in CI, where it fails."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH. {how_to_get}")
    return path
