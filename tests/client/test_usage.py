"""Usage and cost through the Python client."""

import datetime

import pytest

from agentengine.client import AsyncClient, errors
from agentengine_testing import Reply
from tests.support.usage_rows import MARCH, set_prices, set_usage


def test_a_turn_and_a_call_have_their_cost_or_none(client, stack):
    stack.script("Unpriced.", Reply("Priced.", usage={"input_tokens": 1000, "cache_write_tokens": 400}))
    assert client.invoke("Hi").usage.cost_usd is None
    set_prices(stack, {"model": "scripted", "input": 1, "cache_write": 2, "output": 0})
    turn = client.invoke("Hi")
    set_prices(stack)
    [call] = client.list_activities(turn.execution_id)
    assert call.usage == turn.usage
    assert (turn.usage.cache_write_tokens, turn.usage.cost_usd) == (400, 0.0014)


def test_groups_tell_an_unknown_cost_from_a_partial_one_and_from_zero(client, stack):
    set_usage(stack, *MARCH)
    groups = list(client.list_usage(group_by=["user", "day"], since=datetime.date(2026, 3, 2)))
    assert [
        (each.user_id, each.day.day, each.model, each.cost_usd, each.priced_cost_usd) for each in groups
    ] == [
        ("", 3, None, 0.0000125, 0.0000125),
        ("bob", 3, None, None, 2),
        ("cy", 4, None, 0, 0),
    ]
    over_http = stack.get("/api/v1/usage", group_by="user,day", since="2026-03-02")
    assert [each.to_dict() for each in groups] == over_http["usage"]
    [own] = client.list_usage(model="own")
    assert (own.calls, own.unpriced_calls, own.cost_usd, own.priced_cost_usd) == (1, 1, None, None)


async def test_a_usage_page_has_the_largest_groups_and_the_sum_of_all(stack):
    set_usage(stack, *MARCH)
    async with AsyncClient(stack.services.address, app="shop") as client:
        page = await client.list_usage(group_by="model", order_by="tokens", until="2026-03-04").page(2)
    assert [each.model for each in page.items] == ["own", "small"]
    assert (page.sum.calls, page.sum.total_tokens, page.sum.model) == (4, 7200, None)


@pytest.mark.parametrize("group_by", ["users", [7], 7])
def test_a_wrong_group_by_is_named(client, group_by):
    with pytest.raises(errors.InvalidRequest, match="group_by"):
        list(client.list_usage(group_by=group_by))
