"""Skips a test that needs an optional library, if that library is not installed."""

import importlib.util

from tests.support.programs import skip_unless_ci


def require_library(*names):
    for name in names:
        if importlib.util.find_spec(name) is None:
            skip_unless_ci(f"{name} is not installed. `make libraries` installs it.")
