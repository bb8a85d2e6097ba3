"""The JSON of usage totals in the HTTP API: its types, and its conversion from gRPC."""

from typing import Annotated, NotRequired, cast

from msgspec import Meta

from agentengine._internal.http_api import schemas
from agentengine._internal.http_api.serializers import usage_json
from agentengine.v1 import usage_service_pb2 as api

_OPTIONAL_FIELDS = ("user_id", "model", "app", "day", "priced_cost_usd")


class UsageGroup(schemas.Usage):
    """The total of some model calls. It has `user_id`, `model`, `app` or `day` if `group_by` names it."""

    user_id: NotRequired[str]
    model: NotRequired[str]
    app: NotRequired[str]
    day: NotRequired[Annotated[str, Meta(extra_json_schema={"format": "date"})]]
    calls: int
    unpriced_calls: Annotated[int, Meta(description="How many of the calls have no price.")]
    priced_cost_usd: NotRequired[
        Annotated[float, Meta(description="What the calls that have a price cost. Absent if none has one.")]
    ]


class UsagePage(schemas.Page):
    usage: list[UsageGroup]
    total: Annotated[UsageGroup, Meta(description="The sum of the groups of all pages.")]


def group_json(group: api.UsageGroup) -> UsageGroup:
    present = {field.name: value for field, value in group.ListFields() if field.name in _OPTIONAL_FIELDS}
    counts = {"calls": group.calls, "unpriced_calls": group.unpriced_calls}
    return cast(UsageGroup, {**present, **counts, **usage_json(group.usage)})


def usage_page_json(page: api.ListUsageResponse) -> UsagePage:
    return {
        "success": True,
        "usage": [group_json(each) for each in page.usage],
        "total": group_json(page.total),
        "count": len(page.usage),
        "next_page_token": page.next_page_token,
    }
