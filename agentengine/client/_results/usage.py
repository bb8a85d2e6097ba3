"""The results that describe the tokens and the cost of model calls."""

import datetime
from dataclasses import dataclass
from typing import Any, Self

from agentengine._internal.http_api import usage_json
from agentengine.client._results.base import JsonResult, Result, optional_field
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import usage_service_pb2 as usage_api


@dataclass(frozen=True)
class Usage(Result):
    """Token counts and their cost in US dollars. The cost is None if any of the model calls has no price."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    total_tokens: int
    cache_write_tokens: int = 0
    cost_usd: float | None = None

    @classmethod
    def _from_proto(cls, usage: api.Usage, /, **more: Any) -> Self:
        return cls._from_fields(usage, cost_usd=optional_field(usage, "cost_usd"), **more)


@dataclass(frozen=True, kw_only=True)
class UsageGroup(Usage, JsonResult):
    """The total usage of a group of model calls.

    Each of `user_id`, `model`, `app` and `day` is None unless `group_by` named it.
    """

    user_id: str | None
    model: str | None
    app: str | None
    day: datetime.date | None
    calls: int
    # How many of the calls have no price, and the cost of the other calls. That cost is None if no call has a
    # price.
    unpriced_calls: int
    priced_cost_usd: float | None

    _to_json = usage_json.group_json

    @classmethod
    def _from_group_proto(cls, group: usage_api.UsageGroup) -> Self:
        return cls._from_proto(
            group.usage,
            **{name: optional_field(group, name) for name in ("user_id", "model", "app", "priced_cost_usd")},
            day=datetime.date.fromisoformat(group.day) if group.day else None,
            calls=group.calls,
            unpriced_calls=group.unpriced_calls,
        )._with_message(group)
