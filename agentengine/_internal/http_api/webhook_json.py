"""The JSON of webhook deliveries in the HTTP API: its types, and its conversion from gRPC."""

from typing import Annotated, TypedDict

from msgspec import Meta

from agentengine._internal.http_api.schemas import Page, Success, Time
from agentengine._internal.http_api.serializers import time_json
from agentengine.v1 import webhook_service_pb2 as api


class WebhookDelivery(TypedDict):
    id: str
    app: str
    webhook: str
    event: str
    execution_id: str
    status: Annotated[str, Meta(description="One of pending, failed.")]
    tries: int
    error: str
    created_at: Time
    last_try_at: Time | None
    next_try_at: Time | None


class WebhookDeliveryResponse(Success):
    delivery: WebhookDelivery


class WebhookDeliveryPage(Page):
    deliveries: list[WebhookDelivery]


def delivery_json(delivery: api.WebhookDelivery) -> WebhookDelivery:
    return {
        "id": delivery.id,
        "app": delivery.app,
        "webhook": delivery.webhook,
        "event": delivery.event,
        "execution_id": delivery.execution_id,
        "status": delivery.status,
        "tries": delivery.tries,
        "error": delivery.error,
        "created_at": delivery.created_at.ToJsonString(),
        "last_try_at": time_json(delivery, "last_try_at"),
        "next_try_at": time_json(delivery, "next_try_at"),
    }


def one_delivery_json(delivery: api.WebhookDelivery) -> WebhookDeliveryResponse:
    return {"success": True, "delivery": delivery_json(delivery)}


def deliveries_json(page: api.ListWebhookDeliveriesResponse) -> WebhookDeliveryPage:
    return {
        "success": True,
        "count": len(page.deliveries),
        "next_page_token": page.next_page_token,
        "deliveries": list(map(delivery_json, page.deliveries)),
    }
