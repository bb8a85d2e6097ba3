"""The client's operations for operators: webhook deliveries, usage and policies."""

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
        """List the events that have not reached their webhook, newest first."""
        filters = {"status": status or "", "execution_id": execution_id, "app": self._transport.app}
        request = build_request(webhook_api.ListWebhookDeliveriesRequest, **filters)
        return AsyncListing(
            self._transport, "ListWebhookDeliveries", request, "deliveries", WebhookDelivery._from_proto
        )

    async def resend_webhook_delivery(self, delivery_id: str) -> WebhookDelivery:
        """Restart a delivery's tries, and return the delivery without waiting for the receiver."""
        request = build_request(webhook_api.ResendWebhookDeliveryRequest, id=delivery_id)
        return WebhookDelivery._from_proto(await self._transport.call("ResendWebhookDelivery", request))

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
        """List the totals of model calls, tokens and cost, grouped by any of `user`, `model`, `app`, `day`.

        Usage is stored by the day in UTC, so each day that `since` and `until` touch counts in full. Groups
        are sorted by name, or largest first with `order_by`. When they are grouped by user, `order_by` ranks
        the users. A page's `sum` is the total of the groups of all pages.
        """
        request = build_request(
            usage_api.ListUsageRequest,
            group_by=_requests.comma_separated(group_by),
            since=_requests.time_text(since),
            until=_requests.time_text(until),
            user_id=user_id,
            app=self._transport.app,
            model=model,
            order_by=order_by,
        )
        return AsyncListing(self._transport, "ListUsage", request, "usage", UsageGroup._from_group_proto)

    async def get_policies(self) -> dict[str, Any]:
        """Return the policies in force, as a dict in the shape of a policy file."""
        return policies_json(await self._transport.call("GetPolicies", policy_api.GetPoliciesRequest()))

    async def apply_policies(self, policies: Json) -> dict[str, Any]:
        """Replace all the policies with a dict in the shape of a policy file, and return the new set."""
        request = _requests.from_json(policy_api.PolicySet, policies, "The policies", errors.InvalidRequest)
        return policies_json(await self._transport.call("ApplyPolicies", request))
