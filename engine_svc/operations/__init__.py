"""The operations that clients can ask of the engine, over gRPC, HTTP or a chat protocol.

`engine_svc.api` parses a request and calls one of them. They check permissions, read and write the store, and
hand turns to `engine_svc.execution`.
"""

from agentengine._internal.config.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import PERMISSIONS, Caller
from engine_svc.apps import Apps
from engine_svc.execution.owner import Owner
from engine_svc.operations.admission import Admission
from engine_svc.operations.control.execution_control import ExecutionControl
from engine_svc.operations.control.invoke import Invoker
from engine_svc.operations.control.signals import Signals
from engine_svc.operations.control.turns import Turns
from engine_svc.operations.conversations.history import History
from engine_svc.operations.conversations.session_import import SessionImporter
from engine_svc.operations.conversations.sessions import Sessions
from engine_svc.operations.inspection.activities import Activities
from engine_svc.operations.inspection.executions import Executions
from engine_svc.operations.inspection.exports import Exports
from engine_svc.operations.inspection.interrupts import Interrupts
from engine_svc.operations.memories import Memories
from engine_svc.operations.policies import Policies
from engine_svc.operations.protocols.exchange_parts import ExchangeParts
from engine_svc.operations.protocols.exchanges import Exchanges
from engine_svc.operations.protocols.session_matching import SessionMatcher
from engine_svc.operations.streaming.subscriptions import Subscription
from engine_svc.operations.threads.routing import Threads
from engine_svc.operations.usage import UsageReports
from engine_svc.operations.webhooks import Webhooks
from engine_svc.store.database import Database


class Operations:
    """Builds each group of operations once, and gives the API one object to reach them through."""

    def __init__(self, db: Database, owner: Owner, apps: Apps, settings: EngineSettings) -> None:
        self._apps = apps
        self.admission = Admission(db, owner.capacity)
        self.subscription = Subscription(db, owner)
        self.execution_control = ExecutionControl(db, owner, settings)
        self.invoker = Invoker(db, owner, apps, settings)
        self.turns = Turns(db, self.invoker, self.execution_control, self.subscription)
        self.signals = Signals(db, owner, settings)
        self.policies = Policies(db, settings)
        self.executions = Executions(db)
        self.interrupts = Interrupts(db)
        self.activities = Activities(db)
        self.exports = Exports(db, owner.capacity, settings)
        self.sessions = Sessions(db, settings)
        self.session_importer = SessionImporter(db, apps, self.sessions, settings)
        matcher = SessionMatcher(db, self.sessions, self.session_importer)
        self.exchanges = Exchanges(db, owner, self.invoker, matcher, self.subscription)
        self.exchange_parts = ExchangeParts(db, self.subscription)
        self.threads = Threads(db, apps, self.exchanges, self.execution_control, settings)
        self.history = History(db)
        self.memories = Memories(db)
        self.usage = UsageReports(db)
        self.webhooks = Webhooks(db)

    async def app_names(self, caller: Caller) -> list[str]:
        """Return the names of the apps that the caller may use.

        An engine with one app first waits for a runtime to report that app's name.
        """
        if self._apps.only:
            await self._apps.backend_for_request("")
        return sorted(filter(caller.may_use, self._apps.served()))

    async def list_apps(self, request: api.ListAppsRequest, caller: Caller) -> api.ListAppsResponse:
        apps = [
            api.App(
                name=name,
                ready=not backend.waiting_for(),
                is_workflow=backend.description.is_workflow,
                input_schema_json=backend.description.input_schema,
                problem=backend.problem() if caller.may_read else "",
            )
            for name, backend in self._apps.served().items()
            if caller.may_use(name)
        ]
        permissions = [each for each in PERMISSIONS if caller.may(each)]
        response = api.ListAppsResponse(apps=apps, caller=caller.name, permissions=permissions)
        # An app that has no name yet may not be among a token's apps, so only an unrestricted token sees its
        # problem.
        if (only := self._apps.only) and not only.app and caller.may_read and caller.apps is None:
            response.problem = only.problem()
        return response
