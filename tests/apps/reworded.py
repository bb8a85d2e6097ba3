"""The app under test, on an SDK that has other words for a tool's failure."""

import agents

from tests.support.shop import app

__all__ = ["app"]

agents.default_tool_error_function = lambda context, error: "Newer words."
