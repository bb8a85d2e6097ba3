"""Puts the engine together, and serves it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.rpc import server as rpc_server
from agentengine._internal.rpc.service_tokens import ServiceKey
from agentengine._internal.rpc.tls import load_tls
from agentengine._internal.service.process import allow_open_files, until_terminated
from agentengine._internal.wire.engine_pb2_grpc import add_EngineServiceServicer_to_server
from engine_svc.access.tokens import Tokens
from engine_svc.api.grpc.server import public_server
from engine_svc.api.grpc.service import add_public_services
from engine_svc.api.http.app import http_app
from engine_svc.api.http.io import drop_stalled_readers
from engine_svc.api.http.origins import read_origins
from engine_svc.api.http.server import LAST_WORD_SECONDS, serving_http
from engine_svc.api.internal import InternalService, guard
from engine_svc.api.report_waits import ReportWaits
from engine_svc.apps import Apps
from engine_svc.execution.owner import Owner
from engine_svc.operations import Operations
from engine_svc.operations.retention import Retention
from engine_svc.operations.schedules import run_schedules
from engine_svc.operations.webhook_sender import WebhookSender
from engine_svc.peers import Peers
from engine_svc.policies.in_force import apply_file
from engine_svc.store import open_database

log = logging.getLogger(__name__)

_HEALTH_SECONDS = 0.25


async def serve(settings: EngineSettings) -> None:
    allow_open_files()
    tls = load_tls(settings)
    key = ServiceKey(settings.service_key, settings.second_service_key) if settings.service_key else None
    tokens = Tokens(settings.tokens)
    origins = read_origins(settings.allow_origin, tokens.required)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(tls.following_files())
        # The ports first: an engine that cannot have them must not touch another's executions.
        http_socket = stack.enter_context(
            rpc_server.listening_socket(settings.http_listen, "--http-listen", guarded=tokens.required)
        )
        public = public_server(settings, tls, guarded=tokens.required)
        internal = rpc_server.internal_server(
            settings.internal_listen,
            "--internal-listen",
            tls,
            guard(key) if key else None,
            "AGENTENGINE_SERVICE_KEY",
            ReportWaits(lambda seconds: owner.lease.note_report(seconds)),
        )
        apps = await stack.enter_async_context(contextlib.aclosing(Apps(settings, tls, key)))
        db = await stack.enter_async_context(
            contextlib.aclosing(await open_database(settings.store, settings.store_wait_seconds))
        )
        if settings.policies:
            await apply_file(db, Path(settings.policies))
        owner = Owner(db, apps, Peers(db, tls, settings.tls_peer_name, key), settings)
        operations = Operations(db, owner, apps, settings)

        def waiting_for(with_disk: bool = True) -> str:
            # A connection that is accepted just as the port closes stays open.
            if owner.draining:
                return "its turns to end, since it is stopping"
            if db.has_outage:
                return "the store"
            if db.is_full and with_disk:
                return "room in the store, since its disk is full"
            # One of several apps being down is no reason to turn the others' clients away.
            return apps.only.waiting_for() if apps.only else ""

        add_EngineServiceServicer_to_server(
            InternalService(db, apps, operations.following, key, settings), internal.grpc
        )
        await add_public_services(public, operations, tokens, settings)
        await owner.lease.register()
        for server in (internal, public):
            await stack.enter_async_context(server)
            await server.start(ready=True)
        routes = http_app(operations, tokens, settings, waiting_for, origins)
        http = await stack.enter_async_context(serving_http(routes, http_socket, tls, settings, origins))
        # Callers that are still waiting are told that their turns go on elsewhere.
        stack.push_async_callback(public.grpc.stop, LAST_WORD_SECONDS)
        stack.push_async_callback(owner.leave)

        scheme = "https" if tls.serving else "http"
        log.info(
            "The engine is listening on %s (gRPC) and %s://%s", settings.listen, scheme, settings.http_listen
        )
        async with asyncio.TaskGroup() as group:
            duties = [
                group.create_task(owner.lease.keep_renewed()),
                group.create_task(owner.keep_watch()),
                group.create_task(owner.capacity.queue.keep_starting()),
                group.create_task(_tell_health(public, waiting_for)),
                group.create_task(owner.run_wake_loop()),
                group.create_task(run_schedules(db, owner, apps, operations.invoking)),
                group.create_task(Retention(db, settings).run()),
                group.create_task(WebhookSender(db, apps, settings).run()),
                group.create_task(apps.follow_names()),
                group.create_task(tokens.follow_file()),
                group.create_task(drop_stalled_readers(http, settings.client_wait_seconds)),
            ]
            await until_terminated()
            # Both fronts stop listening and finish what they have, so that clients go to another replica.
            http.should_exit = True
            closing = asyncio.create_task(public.grpc.stop(settings.drain_seconds + LAST_WORD_SECONDS))
            await owner.drain()
            for duty in duties:
                duty.cancel()
    await closing


async def _tell_health(server: rpc_server.Server, waiting_for: Callable[[], str]) -> None:
    """Keep gRPC's health check in step with `/readyz`."""
    was_ready = True
    while True:
        if (ready := not waiting_for()) != was_ready:
            await server.set_ready(was_ready := ready)
        await asyncio.sleep(_HEALTH_SECONDS)
