"""A stack that runs module-level agents of tests/plain/apps, and the plain Runner's process beside it."""

import json

import yaml

from tests.plain import oracle
from tests.scenarios.cutter import CutStack
from tests.support.stack import API_KEY

CUSTOMER = "tests.plain.apps.common:Customer"


class PlainStack(CutStack):
    """The tool pod finds all of the module's agents, so only the runtime restarts for another entrypoint."""

    # Where the modules are, and the entrypoint that each of them has.
    PACKAGE, FIRST = "tests.plain.apps", "desk"

    def __init__(self, folder, module, in_app=False):
        self.module, self.in_app = f"{self.PACKAGE}.{module}", in_app
        self._manifest = None
        super().__init__(folder)
        self.services.engine_flags["max_tool_bytes"] = 100_000
        self.oracle = self._exit.enter_context(oracle.new_process())
        self.environ = {
            "SHOP_FOLDER": str(folder),
            "OPENAI_API_KEY": API_KEY,
            "OPENAI_BASE_URL": self.provider.base_url,
        }

    def write_manifest(self, keys):
        self._choose(self.FIRST, {})

    def _choose(self, name, keys):
        agent = f"{self.module}:{name}"
        entrypoint = "tests.plain.apps.as_app:app" if self.in_app else agent
        manifest = {"name": "shop", "entrypoint": entrypoint, "context": CUSTOMER} | keys
        self._manifest = {key: value for key, value in manifest.items() if value is not None}
        (self.folder / "agent.yaml").write_text(yaml.safe_dump(self._manifest))
        (self.folder / "chosen").write_text(agent)

    def use(self, name, **keys):
        """Deploy this agent as the entrypoint. `keys` add to agent.yaml, or with None remove from it."""
        before = self._manifest
        self._choose(name, keys)
        if before | {"entrypoint": ""} != self._manifest | {"entrypoint": ""}:
            self.restart("runtime", "toolpod")
        elif before != self._manifest:
            self.restart("runtime")

    def reset(self):
        super().reset()
        (self.folder / "seen").write_text("")

    def seen(self, what=None):
        """What the app's callbacks have noted, oldest first."""
        entries = map(json.loads, (self.folder / "seen").read_text().splitlines())
        return [entry for entry in entries if what in (None, entry["what"])]

    def ran(self):
        """Each tool and step that ran, with its arguments, oldest first."""
        return [" ".join(map(str, entry.values())) for entry in self.effects()]

    def cut_everywhere(self):
        self.cutter.cut_at = lambda number: True

    def statuses(self, turn, *kinds):
        """The name and status of each activity of these kinds."""
        listed = self.activities(turn["execution_id"])
        return [(each["name"], each["status"]) for each in listed if each["kind"] in kinds]

    def suspended(self, turn):
        """Wait until the turn is suspended, and give it in the form that `resume` takes."""
        execution = self.settled(turn["execution_id"])
        assert execution["status"] == "suspended", execution
        return execution | (execution.get("suspend_context") or {})
