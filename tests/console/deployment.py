"""The services as a company would run them: tokens, two apps and two engines on PostgreSQL, over TLS."""

import pytest
import yaml

from engine_svc.access import token_file
from tests.access.guarded import bearer
from tests.support.cluster import Cluster
from tests.support.stack import until

APPS = ("shop", "bank")
# Each holder's permissions and apps.
HOLDERS = {
    "admin": (["admin"], []),
    "invoke": (["invoke"], []),
    "approve": (["approve"], []),
    "review": (["review"], []),
    "audit": (["audit"], []),
    "backend": (["invoke", "approve", "review"], []),
    "bank-approver": (["approve"], ["bank"]),
}
DEPLOYED = pytest.mark.parametrize("stack", ["deployment"], indirect=True)


class Deployment(Cluster):
    """A cluster whose two apps run the shop's code. Its requests are an admin's, by default to `shop`."""

    def __init__(self, folder, store, **engine_flags):
        self.token_file = folder / "clients.yaml"
        self.tokens = {name: token_file.add(self.token_file, name, *has) for name, has in HOLDERS.items()}
        config = folder / "apps.yaml"
        super().__init__(
            folder, (2, 0, 0), store=store, tokens=self.token_file, config=config, **engine_flags
        )
        apps = {
            app: {role: self.add(role, app, {"SHOP_NAME": app}).address for role in ("runtime", "toolpod")}
            for app in APPS
        }
        config.write_text(yaml.safe_dump({"apps": apps}))
        for engine in self.engines:
            engine.http.headers.update(bearer(self.tokens["admin"]))

    def reset(self):
        self.services.start()
        self.services.wait_ready()
        for engine in self.engines:
            until(lambda: all(app["ready"] for app in self.via(engine).get("/api/v1/apps")["apps"]))  # noqa: B023
        super().reset()

    def invoke(self, message="hello", **body):
        return super().invoke(message, **{"app": "shop"} | body)

    def stream(self, message="hello", **body):
        return super().stream(message, **{"app": "shop"} | body)

    def resume(self, turn, answers=None, **body):
        return super().resume(turn, answers, app=turn["app"], **body)
