"""Has the tool pods send the webhook deliveries that are due, and records the result of each try.

Every engine does this. An engine claims a delivery before each try, so only one sends it. If that engine is
lost, its claim expires and the delivery is due again.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections import defaultdict
from http import HTTPStatus

import grpc
import msgspec

from agentengine._internal.backoff import exponential_delay
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.config.webhooks import TIMEOUT_SECONDS
from agentengine._internal.http_api.serializers import execution_json
from agentengine._internal.telemetry.metrics import Metric
from agentengine._internal.wire.toolpod_pb2 import SendWebhookRequest, SendWebhookResponse
from engine_svc.apps import Apps
from engine_svc.backend import Backend
from engine_svc.operations import views
from engine_svc.store import webhooks
from engine_svc.store.database import Database, StoreUnavailable
from engine_svc.store.records import now
from engine_svc.store.webhooks import Receiver, WebhookDelivery

log = logging.getLogger(__name__)

_POLL_SECONDS, _POLL_SECONDS_WITHOUT_WEBHOOKS = 0.2, 1.0
# The most tries that this engine runs at once for one webhook. The limit is per webhook, so that a slow
# receiver delays only itself.
_MAX_TRIES_IN_FLIGHT = 8
_LONGEST_PAUSE_SECONDS = 3600
# Standard Webhooks asks a sender to slow down after these statuses, so all of a webhook's events then wait.
# That wait is kept short, since one event may be the cause.
_THROTTLING_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
_LONGEST_THROTTLE_SECONDS = 60
_POD_TIMEOUT_SECONDS = TIMEOUT_SECONDS + 10
_MAX_ERROR_LENGTH = 500

_tries_metric = Metric(
    "agentengine.webhook.tries",
    "{try}",
    "Tries to deliver an event to a webhook.",
    ("agentengine.app", "agentengine.webhook", "agentengine.status"),
)


def pause_after(tries: int, retry_seconds: float) -> float | None:
    """Return the seconds until the next try, or None if the pauses so far add up to `retry_seconds`.

    Each pause is twice the last, up to an hour. Only the pauses count, and not the clock, so that an outage
    of the engine or the pod uses up none of the time.
    """
    *earlier, pause = (exponential_delay(1, _LONGEST_PAUSE_SECONDS, retries) for retries in range(tries))
    return pause if sum(earlier) < retry_seconds else None


class WebhookSender:
    """The background task that polls the store for due deliveries, and sends each through a pod."""

    def __init__(self, db: Database, apps: Apps, settings: EngineSettings) -> None:
        self._db, self._apps, self._settings = db, apps, settings
        # For each webhook, the executions that have a try in progress. An execution's events are sent one
        # after another.
        self._sending: defaultdict[Receiver, set[str]] = defaultdict(set)
        # For each webhook that has asked for fewer requests, the monotonic time until which it gets none.
        self._throttled_until: defaultdict[Receiver, float] = defaultdict(float)
        # A successful try sets this, to poll again at once. A failed one does not, which spares a receiver
        # that is down.
        self._poll_now = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tries:
            while True:
                receivers = {}
                self._poll_now.clear()
                with contextlib.suppress(StoreUnavailable):
                    receivers = await webhooks.receivers(self._db)
                    for receiver in filter(receivers.get, receivers):
                        await self._start_due(receiver, tries)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(
                        _POLL_SECONDS if receivers else _POLL_SECONDS_WITHOUT_WEBHOOKS
                    ):
                        await self._poll_now.wait()

    async def _start_due(self, receiver: Receiver, tries: asyncio.TaskGroup) -> None:
        backend, sending = self._apps.backend_for_execution(receiver.app), self._sending[receiver]
        if backend is None or not backend.has_toolpod or len(sending) == _MAX_TRIES_IN_FLIGHT:
            return
        if time.monotonic() < self._throttled_until[receiver]:
            return
        for delivery in await webhooks.due_deliveries(self._db, receiver, _MAX_TRIES_IN_FLIGHT):
            if len(sending) < _MAX_TRIES_IN_FLIGHT and delivery.execution_id not in sending:
                sending.add(delivery.execution_id)
                tries.create_task(self._deliver(delivery, backend, sending))

    async def _deliver(self, delivery: WebhookDelivery, backend: Backend, sending: set[str]) -> None:
        try:
            if await self._claim(delivery):
                await self._try_once(delivery, backend)
        except StoreUnavailable:
            pass
        except Exception:
            # An error here must not end the engine's turns. It counts as a try, so that it is visible and is
            # not repeated forever.
            log.exception("Webhook delivery %s failed with an internal error in the engine", delivery.id)
            with contextlib.suppress(Exception):
                await self._record_result(
                    delivery, SendWebhookResponse(error="The engine had an internal error; see its log.")
                )
        finally:
            sending.remove(delivery.execution_id)

    async def _claim(self, delivery: WebhookDelivery) -> bool:
        """Take or renew the claim, by moving the next try one lease ahead. Return False after a lost race."""
        return await webhooks.update_delivery(
            self._db, delivery, next_try_at=_time_after(self._settings.lease_seconds)
        )

    async def _try_once(self, delivery: WebhookDelivery, backend: Backend) -> None:
        """Make one try, and renew the claim while it lasts."""
        send_task = asyncio.create_task(self._send(delivery, backend))
        try:
            while not (await asyncio.wait([send_task], timeout=self._settings.lease_seconds / 3))[0]:
                await self._claim(delivery)
            if response := send_task.result():
                await self._record_result(delivery, response)
        except grpc.aio.AioRpcError as error:
            # The receiver is not at fault, so this does not count as a try.
            reason = f"No tool pod sent it ({error.code().name}). See the tool pod's log."
            await webhooks.update_delivery(self._db, delivery, error=reason, next_try_at=_time_after(1))
        finally:
            send_task.cancel()

    async def _send(self, delivery: WebhookDelivery, backend: Backend) -> SendWebhookResponse | None:
        """Build the event's body and have a pod post it. Return None if the delivery no longer exists."""
        if (event := await webhooks.read_event(self._db, delivery)) is None:
            return None
        record, activities = event
        data = execution_json(views.execution_at(record, activities, delivery.created_at))
        body = msgspec.json.encode({"type": delivery.event, "timestamp": data["updated_at"], "data": data})
        request = SendWebhookRequest(app=delivery.app, webhook=delivery.webhook, id=delivery.id, body=body)
        return await backend.toolpod.SendWebhook(request, timeout=_POD_TIMEOUT_SECONDS)

    async def _record_result(self, delivery: WebhookDelivery, response: SendWebhookResponse) -> None:
        """Delete a delivery that has arrived. Otherwise schedule its next try, or give it up."""
        if not response.error:
            _tries_metric.record(1, delivery.app, delivery.webhook, "delivered")
            await webhooks.delete_delivery(self._db, delivery)
            self._poll_now.set()
            return
        if response.status_code in _THROTTLING_STATUSES:
            receiver = Receiver(delivery.app, delivery.webhook)
            until = time.monotonic() + min(response.retry_after_seconds or 1, _LONGEST_THROTTLE_SECONDS)
            self._throttled_until[receiver] = max(self._throttled_until[receiver], until)
        tries, error = delivery.tries + 1, response.error[:_MAX_ERROR_LENGTH]
        pause = pause_after(tries, self._settings.webhook_retry_seconds)
        if pause is None or response.status_code == HTTPStatus.GONE:
            status, seconds = "failed", 0.0
        else:
            retry_after = min(response.retry_after_seconds, _LONGEST_PAUSE_SECONDS)
            status, seconds = "pending", max(pause, retry_after) * random.uniform(1, 1.2)
        _tries_metric.record(1, delivery.app, delivery.webhook, status)
        # Start the "failed" series at zero, because Prometheus sees no rise in a series that begins above
        # zero.
        _tries_metric.record(0, delivery.app, delivery.webhook, "failed")
        values = {"tries": tries, "error": error, "last_try_at": now(), "next_try_at": _time_after(seconds)}
        if await webhooks.update_delivery(self._db, delivery, status=status, **values):
            if status == "failed":
                log.warning("Gave up delivery %s to webhook %s: %s", delivery.id, delivery.webhook, error)
            elif tries == 1:
                log.info("Delivery %s to webhook %s is tried again: %s", delivery.id, delivery.webhook, error)


def _time_after(seconds: float) -> int:
    """Return the store's time, this many seconds from now."""
    return now() + int(seconds * 1e6)
