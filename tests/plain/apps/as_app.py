"""An App whose entrypoint returns the agent that the test has chosen."""

import pkgutil

from agent_engine_sdk_openai_agents import App
from tests.plain.apps.common import folder

app = App(app_name="shop")


@app.entrypoint
def chosen():
    return pkgutil.resolve_name((folder() / "chosen").read_text())


# This imports the agent's module, which an app does as it is imported itself.
pkgutil.resolve_name((folder() / "chosen").read_text())
