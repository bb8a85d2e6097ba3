"""Lists and resends webhook deliveries."""

from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import webhook_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, paging
from engine_svc.operations.views import timestamp
from engine_svc.store import listing, webhooks
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import now
from engine_svc.store.webhooks import WebhookDelivery
from engine_svc.validation import check_id, invalid, is_id


class Webhooks:
    """Serves an operator's requests for webhook deliveries. `WebhookSender` sends them."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(
        self, request: api.ListWebhookDeliveriesRequest, caller: Caller
    ) -> api.ListWebhookDeliveriesResponse:
        if request.status not in ("", "pending", "failed"):
            raise invalid(f"status is {request.status[:40]!r}. Use pending or failed, or leave it out.")
        if request.execution_id:
            check_id("execution_id", request.execution_id)
        size = paging.page_size(request.limit)
        start = [paging.decode_token(request.page_token, paging.Id)] if request.page_token else None
        filters = {"status": request.status, "execution_id": request.execution_id}
        apps = lookup.apps_to_list(request.app, caller)
        found = await listing.newest(self._db, WebhookDelivery, filters, start, size + 1, apps)
        page, token = paging.page([(each.id, _view(each)) for each in found], size)
        return api.ListWebhookDeliveriesResponse(deliveries=page, next_page_token=token)

    async def resend(self, request: api.ResendWebhookDeliveryRequest, caller: Caller) -> api.WebhookDelivery:
        """Make a delivery due now, and reset its count of tries."""
        while True:
            delivery = await find(self._db, WebhookDelivery, id=request.id) if is_id(request.id) else None
            if delivery is None:
                raise RequestError(
                    RequestCode.NOT_FOUND,
                    f"There is no webhook delivery {request.id[:140]!r}. Check the id. A delivery is deleted "
                    "once it has arrived, and with its execution.",
                )
            caller.require_app(delivery.app, f"Webhook delivery {delivery.id}")
            if await webhooks.update_delivery(
                self._db, delivery, status="pending", tries=0, next_try_at=now()
            ):
                return _view(delivery)


def _view(delivery: WebhookDelivery) -> api.WebhookDelivery:
    return api.WebhookDelivery(
        id=delivery.id,
        app=delivery.app,
        webhook=delivery.webhook,
        event=delivery.event,
        execution_id=delivery.execution_id,
        status=delivery.status,
        tries=delivery.tries,
        error=delivery.error,
        created_at=timestamp(delivery.created_at),
        last_try_at=timestamp(delivery.last_try_at),
        next_try_at=timestamp(delivery.next_try_at if delivery.status == "pending" else None),
    )
