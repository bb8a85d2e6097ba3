"""The engine's entry point: builds its parts, serves its ports, and shuts down in order."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.rpc.server import Server, internal_server, listening_socket
from agentengine._internal.rpc.service_tokens import ServiceKey
from agentengine._internal.rpc.tls import load_tls
from agentengine._internal.service.process import allow_open_files, until_terminated
from agentengine._internal.wire.engine_pb2_grpc import add_EngineServiceServicer_to_server
from engine_svc.access.tokens import Tokens
from engine_svc.api.grpc.server import public_server
from engine_svc.api.grpc.service import add_public_services
from engine_svc.api.http.app import http_app
from engine_svc.api.http.origins import read_origins
from engine_svc.api.http.server import SHUTDOWN_GRACE_SECONDS, drop_stalled_readers, serving_http
from engine_svc.api.internal import InternalService, ReportDelayInterceptor, service_token_guard
from engine_svc.apps import Apps
from engine_svc.execution.owner import Owner
from engine_svc.operations import Operations
from engine_svc.operations.background.retention import Retention
from engine_svc.operations.background.schedules import run_schedules
from engine_svc.operations.background.webhook_sender import WebhookSender
from engine_svc.peers import Peers
from engine_svc.policies.in_force import apply_file
from engine_svc.store import open_database

log = logging.getLogger(__name__)

_HEALTH_POLL_SECONDS = 0.25


async def serve(settings: EngineSettings) -> None:
    """Run the engine until the process is told to terminate, and then drain it."""
    allow_open_files()
    tls = load_tls(settings)
    key = ServiceKey(settings.service_key, settings.second_service_key) if settings.service_key else None
    tokens = Tokens(settings.tokens)
    origins = read_origins(settings.allow_origin, tokens.required)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(tls.watching_files())
        # Bind the ports first. If another engine has them, this one must fail before it touches that engine's
        # executions.
        http_socket = stack.enter_context(
            listening_socket(settings.http_listen, "--http-listen", guarded=tokens.required)
        )
        public = public_server(settings, tls, guarded=tokens.required)
        internal = internal_server(
            settings.internal_listen,
            "--internal-listen",
            tls,
            service_token_guard(key) if key else None,
            "AGENTENGINE_SERVICE_KEY",
            ReportDelayInterceptor(lambda seconds: owner.lease.note_report_delay(seconds)),
        )
        apps = await stack.enter_async_context(contextlib.aclosing(Apps(settings, tls, key)))
        db = await stack.enter_async_context(
            contextlib.aclosing(await open_database(settings.store, settings.store_wait_seconds))
        )
        if settings.policies:
            await apply_file(db, Path(settings.policies))
        owner = Owner(db, apps, Peers(db, tls, settings.tls_peer_name, key), settings)
        operations = Operations(db, owner, apps, settings)

        def waiting_for(check_disk: bool = True) -> str:
            """Return what the engine is waiting for before it is ready, or "" if it is ready."""
            # A draining engine has closed its port, but a probe can still come on a connection that was
            # accepted just before that.
            if owner.draining:
                return "its turns to end, since it is stopping"
            if db.has_outage:
                return "the store"
            if db.is_full and check_disk:
                return "room in the store, since its disk is full"
            # Only an engine with a single app waits for it. With several, one app that is down is no reason
            # to reject the clients of the others.
            return apps.only.waiting_for() if apps.only else ""

        add_EngineServiceServicer_to_server(
            InternalService(db, apps, operations.subscription, key, settings), internal.grpc
        )
        await add_public_services(public, operations, tokens, settings)
        await owner.lease.register()
        for server in (internal, public):
            await stack.enter_async_context(server)
            await server.start(ready=True)
        asgi_app = http_app(operations, tokens, settings, waiting_for, origins)
        http = await stack.enter_async_context(serving_http(asgi_app, http_socket, tls, settings, origins))
        # These run in reverse order. The owner gives up its executions first, so that callers that are still
        # waiting are told that their turns go on elsewhere.
        stack.push_async_callback(public.grpc.stop, SHUTDOWN_GRACE_SECONDS)
        stack.push_async_callback(owner.leave)

        scheme = "https" if tls.has_certificate else "http"
        log.info(
            "The engine is listening on %s (gRPC) and %s://%s", settings.listen, scheme, settings.http_listen
        )
        async with asyncio.TaskGroup() as group:
            background_tasks = [
                group.create_task(owner.lease.run_renewal_loop()),
                group.create_task(owner.run_sweep_loop()),
                group.create_task(owner.capacity.queue.run_start_loop()),
                group.create_task(_update_grpc_health(public, waiting_for)),
                group.create_task(owner.run_wake_loop()),
                group.create_task(run_schedules(db, owner, apps, operations.invoker)),
                group.create_task(Retention(db, settings).run()),
                group.create_task(WebhookSender(db, apps, settings).run()),
                group.create_task(apps.run_describe_loops()),
                group.create_task(tokens.follow_file()),
                group.create_task(drop_stalled_readers(http, settings.client_wait_seconds)),
            ]
            await until_terminated()
            # Both APIs stop listening, so that new clients go to another replica, and finish their open
            # requests.
            http.should_exit = True
            closing = asyncio.create_task(public.grpc.stop(settings.drain_seconds + SHUTDOWN_GRACE_SECONDS))
            await owner.drain()
            for task in background_tasks:
                task.cancel()
    await closing


async def _update_grpc_health(server: Server, waiting_for: Callable[[], str]) -> None:
    """Make gRPC's health check give the same answer as `/readyz`."""
    was_ready = True
    while True:
        if (ready := not waiting_for()) != was_ready:
            await server.set_ready(was_ready := ready)
        await asyncio.sleep(_HEALTH_POLL_SECONDS)
