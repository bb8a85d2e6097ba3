"""What model calls have used and cost, as plain values."""

import datetime
from dataclasses import dataclass
from typing import Any, Self

from agentengine._internal.http_api import usage_json
from agentengine.client._results.base import JsonResult, Result, optional_field
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import usage_service_pb2 as usage_api


@dataclass(frozen=True)
class Usage(Result):
    """Tokens, and their cost in US dollars. The cost is None if any of the model calls has no price."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    total_tokens: int
    cache_write_tokens: int = 0
    cost_usd: float | None = None

    @classmethod
    def _of(cls, usage: api.Usage, /, **more: Any) -> Self:
        return cls._from(usage, cost_usd=optional_field(usage, "cost_usd"), **more)


@dataclass(frozen=True, kw_only=True)
class UsageGroup(Usage, JsonResult):
    """The sum of some model calls. Of `user_id`, `model`, `app` and `day`, those not grouped by are None."""

    user_id: str | None
    model: str | None
    app: str | None
    day: datetime.date | None
    calls: int
    # How many of the calls have no price, and what the others cost, which is None if there are no others.
    unpriced_calls: int
    priced_cost_usd: float | None

    _shape = usage_json.group_json

    @classmethod
    def _of_group(cls, group: usage_api.UsageGroup) -> Self:
        return cls._of(
            group.usage,
            **{name: optional_field(group, name) for name in ("user_id", "model", "app", "priced_cost_usd")},
            day=datetime.date.fromisoformat(group.day) if group.day else None,
            calls=group.calls,
            unpriced_calls=group.unpriced_calls,
        )._keeping(group)
