import importlib.util
import os

import pytest


def require_library(*names):
    """Without one of these a test is skipped, except in CI, where it fails."""
    for name in names:
        if importlib.util.find_spec(name) is None:
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"{name} is not installed. `make libraries` installs it.")
