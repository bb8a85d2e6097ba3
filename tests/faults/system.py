"""The system under test: a cluster in which every connection passes through a proxy that can fail."""

import contextlib
import ssl
from itertools import groupby
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
import yaml

from agentengine.client import Client
from engine_svc.access import token_file
from tests.faults.http_client import HttpClient
from tests.faults.network import Network
from tests.faults.plans import (
    APPS,
    HANG_SECONDS,
    LEASE_SECONDS,
    MAX_CALLS,
    MAX_CONVERSATION_BYTES,
    STUCK_SECONDS,
    TICK,
    TICK_SECONDS,
)
from tests.faults.receiver import SECRET, Receiver
from tests.faults.stores import Disk, ReplicatedPostgres
from tests.support.cluster import Cluster

_HANG = {"hang": {"timeout": HANG_SECONDS}, "wire": {"timeout": HANG_SECONDS, "on_unknown_outcome": "fail"}}
_MANIFESTS = {
    "bank": {"entrypoint": "tests.faults.bank:app", "tools": _HANG, "memory": True},
    "plain": {
        "entrypoint": "tests.faults.plain:desk",
        "context": "tests.faults.plain:Visit",
        "tools": {"charge": {"on_unknown_outcome": "fail"}, **_HANG},
        "durability": {"reasoning": "keep"},
        "memory": True,
    },
    "flow": {
        "entrypoint": "tests.faults.flow:main",
        "tools": {"charge": {"on_unknown_outcome": "fail"}, **_HANG},
        "durability": {"reasoning": "keep"},
        "schedules": [
            {"name": TICK, "cron": f"*/{TICK_SECONDS} * * * * *", "message": TICK, "user_id": TICK}
        ],
    },
}
_RETRY_SECONDS = 120
# An engine or a runtime that is stopping ends most of its turns in this time, and hands over the rest.
_DRAIN_SECONDS = 3


class Route(NamedTuple):
    """The proxy through which `caller` connects to `callee`. None stands for every client and engine."""

    caller: object
    callee: object
    proxy: object


class System(Cluster):
    """Two engines on a PostgreSQL with a standby, or one on SQLite. Each app has two runtimes and two pods.

    With `own_disk` the store is on a disk that can be filled, where this user may mount one.
    """

    def __init__(self, folder, store, own_disk):
        tokens = folder / "clients.yaml"
        holders = {"backend": ["invoke", "approve", "review"], "operator": ["admin"]}
        self._tokens = {name: token_file.add(tokens, name, has, []) for name, has in holders.items()}
        self.routes, self.postgres, self._sqlite_disk = [], None, None
        super().__init__(
            folder,
            (2 if store == "postgres" else 1, 0, 0),
            _MANIFESTS["bank"],
            env=f"HOOK_SECRET={SECRET}\n",
            tokens=tokens,
            lease_seconds=LEASE_SECONDS,
            stuck_seconds=STUCK_SECONDS,
            drain_seconds=_DRAIN_SECONDS,
            keepalive_seconds=1,
            max_conversation_bytes=MAX_CONVERSATION_BYTES,
            # Retention looks for work beside the faults, and finds nothing that the checkers need.
            retain_executions_days=1,
            retain_sessions_days=1,
        )
        with self._exit:
            self._network = self._exit.enter_context(Network())
            self.receiver = self._exit.enter_context(Receiver())
            if store == "postgres":
                self._add_postgres([self._new_disk() if own_disk else None for _ in range(2)])
            elif own_disk:
                self._put_sqlite_on(self._new_disk())
            self._connect_services()
            self._exit = self._exit.pop_all()

    def _new_disk(self):
        with contextlib.suppress(pytest.skip.Exception):
            return self._exit.enter_context(Disk())

    def _add_postgres(self, disks):
        self.postgres = self._exit.enter_context(ReplicatedPostgres(disks))
        self._database = urlsplit(self.postgres.primary.create_database())
        user = self._database.netloc.rpartition("@")[0]
        for engine in self.engines:
            hosts = [self._route(engine, "store", f":{each.port}") for each in self.postgres.servers]
            engine.settings["store"] = self._database._replace(netloc=f"{user}@{','.join(hosts)}").geturl()

    def _put_sqlite_on(self, disk):
        if disk:
            self._sqlite_disk, self.services.store_path = disk, disk.path / "store" / "engine.db"
            self.engines[0].settings["store"] = disk.sqlite_url()

    def _connect_services(self):
        by_app = {app: self._add_app(app) for app in APPS}
        for number, engine in enumerate(self.engines):
            apps = {
                app: {role: self._target_for(engine, replicas) for role, replicas in roles.items()}
                for app, roles in by_app.items()
            }
            engine.settings["config"] = self.folder / f"apps-{number}.yaml"
            engine.settings["config"].write_text(yaml.safe_dump({"apps": apps}))
            engine.settings["advertise"] = self._route(None, engine, engine.address)
        for replica in (*self.runtimes, *self.toolpods):
            replica.settings["engine"] = self._target_for(replica, self.engines)
        self._public = {
            port: [self._route(None, engine, engine.settings[port]) for engine in self.engines]
            for port in ("listen", "http_listen")
        }

    def _add_app(self, app):
        """Gives the app's replicas by their role."""
        (folder := self.folder / app).mkdir()
        (folder / "agent.yaml").write_text(
            yaml.safe_dump(_MANIFESTS[app] | {"webhooks": [self.receiver.webhook]})
        )
        return {
            "runtime": [self.add("runtime", app, dir=folder, drain_seconds=_DRAIN_SECONDS) for _ in range(2)],
            "toolpod": [self.add("toolpod", app, dir=folder, max_calls=MAX_CALLS) for _ in range(2)],
        }

    def _target_for(self, caller, callees):
        return self.target(self._route(caller, callee, callee.address) for callee in callees)

    def _route(self, caller, callee, address):
        """Starts a proxy, and gives its address."""
        proxy = self._network.proxy(int(address.rpartition(":")[2]))
        self.routes.append(Route(caller, callee, proxy))
        return f"127.0.0.1:{proxy.port}"

    def proxies_to(self, replica):
        return [each.proxy for each in self.routes if each.callee is replica]

    def proxies_from(self, replica):
        """Those through which it calls other services."""
        return [each.proxy for each in self.routes if each.caller is replica and each.callee != "store"]

    def store_proxies(self, replica):
        return [each.proxy for each in self.routes if each.caller is replica and each.callee == "store"]

    @property
    def disk(self):
        """The one that the store writes to now, if it can be filled."""
        return self.postgres.disk if self.postgres else self._sqlite_disk

    @property
    def primary_url(self):
        return urlsplit(self.postgres.primary.url)._replace(path=self._database.path).geturl()

    def replicas_by_app(self, role):
        """The engines, which serve every app, are one group."""
        replicas = self.services.by_role[role]
        return [list(group) for _, group in groupby(replicas, lambda each: each.settings.get("dir"))]

    def name_of(self, replica):
        return f"{replica.role} {self.services.by_role[replica.role].index(replica)}"

    def save_logs(self):
        logs = {self.name_of(replica): "\n".join(replica.log) for replica in self.services}
        servers = self.postgres.servers if self.postgres else []
        logs |= {f"postgres {number}": server.log for number, server in enumerate(servers)}
        for name, text in logs.items():
            (self.folder / f"{name.replace(' ', '-')}.log").write_text(text)

    def client(self, holder, app="", api="grpc"):
        token, authority = self._tokens[holder], self.tls["tls_ca"]
        if api == "http":
            trust = ssl.create_default_context(cafile=authority)
            return HttpClient(self._public["http_listen"], app, token, trust, _RETRY_SECONDS)
        target = self.target(self._public["listen"])
        return Client(target, app=app, token=token, tls_ca=authority, timeout=8, retry_seconds=_RETRY_SECONDS)
