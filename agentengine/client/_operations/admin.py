"""The operations of those who run the engine: webhook deliveries, usage and policies."""

from collections.abc import Iterable
from typing import Any, Literal

from agentengine._internal.http_api.policy_json import policies_json
from agentengine.client import _requests, errors
from agentengine.client._listing import AsyncListing
from agentengine.client._operations.base import BaseOperations
from agentengine.client._requests import Json, Time, build_request
from agentengine.client._results.records import WebhookDelivery
from agentengine.client._results.usage import UsageGroup
from agentengine.v1 import policy_service_pb2 as policy_api
from agentengine.v1 import usage_service_pb2 as usage_api
from agentengine.v1 import webhook_service_pb2 as webhook_api


class AdminOperations(BaseOperations):
    def list_webhook_deliveries(
        self, *, status: Literal["pending", "failed"] | None = None, execution_id: str = ""
    ) -> AsyncListing[WebhookDelivery]:
        """The events that have not reached their webhook, newest first."""
        filters = {"status": status or "", "execution_id": execution_id, "app": self._link.app}
        request = build_request(webhook_api.ListWebhookDeliveriesRequest, **filters)
        return AsyncListing(self._link, "ListWebhookDeliveries", request, "deliveries", WebhookDelivery._of)

    async def resend_webhook_delivery(self, delivery_id: str) -> WebhookDelivery:
        """Start a delivery's tries again. It does not wait for the receiver."""
        request = build_request(webhook_api.ResendWebhookDeliveryRequest, id=delivery_id)
        return WebhookDelivery._of(await self._link.call("ResendWebhookDelivery", request))

    def list_usage(
        self,
        *,
        group_by: str | Iterable[str] = (),
        since: Time = None,
        until: Time = None,
        user_id: str = "",
        model: str = "",
        order_by: Literal["cost", "tokens", "calls"] | None = None,
    ) -> AsyncListing[UsageGroup]:
        """Model calls, tokens and cost, added up by any of `user`, `model`, `app` and `day`.

        Usage is kept by the day in UTC, so each day that `since` and `until` touch counts whole. Groups come
        in the order of their names, or with `order_by` largest first; grouped by user, it is the users that
        are ranked. A page's `sum` is that of all groups.
        """
        request = build_request(
            usage_api.ListUsageRequest,
            group_by=_requests.comma_separated(group_by),
            since=_requests.time_text(since),
            until=_requests.time_text(until),
            user_id=user_id,
            app=self._link.app,
            model=model,
            order_by=order_by,
        )
        return AsyncListing(self._link, "ListUsage", request, "usage", UsageGroup._of_group)

    async def get_policies(self) -> dict[str, Any]:
        """The policies in force, in the shape of a policy file."""
        return policies_json(await self._link.call("GetPolicies", policy_api.GetPoliciesRequest()))

    async def apply_policies(self, policies: Json) -> dict[str, Any]:
        """Replace the whole set with one in the shape of a policy file."""
        request = _requests.from_json(policy_api.PolicySet, policies, "The policies", errors.InvalidRequest)
        return policies_json(await self._link.call("ApplyPolicies", request))
