"""Forwards a watch to the engine that owns the execution.

Text that is still arriving is only in the owner's memory, so the store cannot give it.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Container

import grpc

from agentengine._internal.rpc import channels
from agentengine._internal.rpc.service_tokens import Identity, ServiceKey
from agentengine._internal.rpc.tls import Tls
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Engine

log = logging.getLogger(__name__)


class Peers:
    """Holds a channel to each other engine that a watch has been forwarded to."""

    def __init__(self, db: Database, tls: Tls, server_name: str, key: ServiceKey | None) -> None:
        self._db, self._tls, self._server_name = db, tls, server_name
        self._token = key.client_credential(Identity("engine")) if key else ""
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._warned_of: set[str] = set()

    async def follow(self, engine_id: str, watch: api.WatchExecutionRequest) -> AsyncIterator[api.Event]:
        """Yield the events that the other engine sends, until it ends the watch or is lost."""
        if engine_id not in self._channels:
            engine = await find(self._db, Engine, id=engine_id)
            if engine is None:
                return
            if engine_id not in self._channels:
                self._channels[engine_id] = channels.service_channel(
                    engine.address, self._tls, self._server_name
                )
        call = EngineServiceStub(channels.with_bearer_token(self._token, self._channels[engine_id])).Follow(
            watch
        )
        try:
            async for event in call:
                yield event
        except grpc.aio.AioRpcError as error:
            if engine_id not in self._warned_of:
                self._warned_of.add(engine_id)
                log.warning(
                    "Cannot follow turns on %s, so their text comes late: %s", engine_id, error.details()
                )
        except asyncio.CancelledError:
            # gRPC also raises this when `close_all_except` has closed the channel, which only ends the watch.
            task = asyncio.current_task()
            if engine_id in self._channels or (task and task.cancelling()):
                raise
        finally:
            call.cancel()

    async def close_all_except(self, alive: Container[str]) -> None:
        """Close the channels to engines that are not `alive`.

        A frozen engine would leave its watches waiting.
        """
        gone = {key: self._channels.pop(key) for key in list(self._channels) if key not in alive}
        self._warned_of -= gone.keys()
        for channel in gone.values():
            await channel.close()
