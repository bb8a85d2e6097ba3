"""The system under test: a cluster in which every connection passes through a proxy that can fail."""

from functools import cached_property
from itertools import groupby
from urllib.parse import urlsplit

import yaml

from agentengine.client import Client
from engine_svc.access import token_file
from tests.faults.network import Network
from tests.faults.plans import APPS, TICK, TICK_SECONDS
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres, with_port

# Short, so that a freeze past them is short too.
LEASE_SECONDS, STUCK_SECONDS = 3, 4

_MANIFESTS = {
    "bank": {"entrypoint": "tests.faults.bank:app", "memory": True},
    "plain": {
        "entrypoint": "tests.faults.plain:desk",
        "context": "tests.faults.plain:Visit",
        "tools": {"charge": {"on_unknown_outcome": "fail"}},
        "durability": {"reasoning": "keep"},
        "memory": True,
    },
    "flow": {
        "entrypoint": "tests.faults.flow:main",
        "tools": {"charge": {"on_unknown_outcome": "fail"}},
        "durability": {"reasoning": "keep"},
        "schedules": [
            {"name": TICK, "cron": f"*/{TICK_SECONDS} * * * * *", "message": TICK, "user_id": TICK}
        ],
    },
}


class System(Cluster):
    """Two engines on a PostgreSQL of its own, or one on SQLite; each app has two runtimes and two pods."""

    def __init__(self, folder, store):
        self.proxies = {}
        tokens = folder / "clients.yaml"
        holders = {"backend": ["invoke", "approve", "review"], "operator": ["admin"]}
        self._tokens = {name: token_file.add(tokens, name, has, []) for name, has in holders.items()}
        self.postgres = Postgres(fsync="on") if store == "postgres" else None
        super().__init__(
            folder,
            (2 if self.postgres else 1, 0, 0),
            _MANIFESTS["bank"],
            tokens=tokens,
            lease_seconds=LEASE_SECONDS,
            stuck_seconds=STUCK_SECONDS,
        )
        (folder / "apps.yaml").write_text(yaml.safe_dump({"apps": {app: self._add_app(app) for app in APPS}}))
        self._public = self.target(engine.settings["listen"] for engine in self.engines)
        if self.postgres:
            self.postgres_url = self._exit.enter_context(self.postgres).create_database()
        for engine in self.engines:
            engine.settings["config"] = folder / "apps.yaml"
            engine.settings["advertise"] = self._through_proxy(engine.address)
            if self.postgres:
                engine.store_proxy = self._network.proxy(urlsplit(self.postgres_url).port)
                engine.settings["store"] = with_port(self.postgres_url, engine.store_proxy.port)

    @cached_property
    def _network(self):
        return self._exit.enter_context(Network())

    def _add_app(self, app):
        """Gives the app's entry in apps.yaml."""
        (self.folder / app).mkdir()
        (self.folder / app / "agent.yaml").write_text(yaml.safe_dump(_MANIFESTS[app]))
        return {
            role: self.target([self.add(role, app, dir=self.folder / app).address for _ in range(2)])
            for role in ("runtime", "toolpod")
        }

    def _through_proxy(self, address):
        if address not in self.proxies:
            self.proxies[address] = self._network.proxy(int(address.rpartition(":")[2]))
        return f"127.0.0.1:{self.proxies[address].port}"

    def target(self, addresses):
        return super().target(map(self._through_proxy, addresses))

    def proxies_of(self, replica):
        """Those in front of its ports, and its own way to the store."""
        addresses = {replica.address, replica.settings["listen"]}
        own = [replica.store_proxy] if hasattr(replica, "store_proxy") else []
        return [self.proxies[address] for address in sorted(addresses)] + own

    def replicas_by_app(self, role):
        """The engines, which serve every app, are one group."""
        replicas = self.services.by_role[role]
        return [list(group) for _, group in groupby(replicas, lambda each: each.settings.get("dir"))]

    def name_of(self, replica):
        return f"{replica.role} {self.services.by_role[replica.role].index(replica)}"

    def client(self, holder, app=""):
        token, authority = self._tokens[holder], self.tls["tls_ca"]
        return Client(self._public, app=app, token=token, tls_ca=authority, timeout=8, retry_seconds=120)
