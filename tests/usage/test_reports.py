"""Every kind of report, on both stores, against the same sums worked out in Python."""

import asyncio
import contextlib
import itertools
import random
from collections import defaultdict
from datetime import UTC, datetime

import pytest

from agentengine._internal.errors import RequestError
from agentengine._internal.http_api.usage_json import usage_page_json
from agentengine.v1.usage_service_pb2 import ListUsageRequest
from engine_svc.access.callers import LOCAL, Caller
from engine_svc.operations.usage import UsageReports
from engine_svc.store import open_database, schema, usage_totals
from engine_svc.store.database import statement
from engine_svc.store.postgres.database import PostgresDatabase
from engine_svc.store.records import Detail, Execution, Session, now

FIELDS = {"user": "user_id", "model": "model", "app": "app", "day": "day"}
GROUPINGS = [each for size in range(1, 5) for each in itertools.combinations(FIELDS, size)]
MEASURES = {"cost": lambda call: call["cost"] or 0, "tokens": lambda call: call["tokens"] + 1, "calls": bool}


def adding(user_id="ann", day="2027-01-31", app="shop", model="big", engine="e1", tokens=10, cost=1):
    execution = Execution("exec", "s", app, user_id, "running", engine, 1, 0, 0)
    time = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()) * 10**6
    return usage_totals.add(execution, time, model, engine, Detail(usage=(tokens, 0, 1, 0), cost=cost))


@pytest.fixture
async def calls(db):
    """Stored calls over two months and two engines. Many groups rank equally, and one model has no price."""
    pick = random.Random(1).choice
    made = [
        {
            "user_id": pick(["", "ann", "Bob", "o'neil :x", "zoë", "ann2"]),
            "day": pick(["2027-01-30", "2027-01-31", "2027-02-01"]),
            "app": pick(["shop", "bank"]),
            "model": (model := pick(["big", "small", "own"])),
            "engine": pick(["e1", "e2"]),
            "tokens": pick([10, 20]),
            "cost": None if model == "own" else pick([100_000_000, 200_000_000]),
        }
        for _ in range(120)
    ]
    await db.write(*(each for call in made for each in adding(**call)))
    return made


async def report(db, caller=LOCAL, **request):
    return usage_page_json(await UsageReports(db).list(ListUsageRequest(**request), caller))


async def all_pages(db, **request):
    groups, token = [], ""
    while True:
        page = await report(db, **request, page_token=token)
        groups += page["usage"]
        if not (token := page["next_page_token"]):
            return groups, page["total"]


def summed(calls):
    tokens, costs = sum(each["tokens"] for each in calls), [each["cost"] for each in calls if each["cost"]]
    return {
        **{"calls": len(calls), "unpriced_calls": len(calls) - len(costs)},
        **{"input_tokens": tokens, "output_tokens": len(calls), "total_tokens": tokens + len(calls)},
        **{"cached_tokens": 0, "cache_write_tokens": 0, "reasoning_tokens": 0},
        **({"priced_cost_usd": sum(costs) / 10**9} if costs else {}),
        **({"cost_usd": sum(costs) / 10**9} if len(costs) == len(calls) else {}),
    }


def expected(calls, grouping, order_by=""):
    fields, groups = [FIELDS[name] for name in grouping], defaultdict(list)
    for call in calls:
        groups[tuple(call[name] for name in fields)].append(call)
    measure = MEASURES.get(order_by, lambda call: 0)

    def rank(key):
        ranked = [call for call in calls if call["user_id"] == key[0]] if "user" in grouping else groups[key]
        return -sum(map(measure, ranked))

    keys = sorted(groups, key=lambda key: (rank(key), key))
    return [dict(zip(fields, key, strict=True)) | summed(groups[key]) for key in keys], summed(calls)


@pytest.mark.parametrize("order_by", ["", *MEASURES])
async def test_the_pages_of_each_grouping_hold_every_group_once_and_in_order(db, calls, order_by):
    for grouping in GROUPINGS:
        wanted = expected(calls, grouping, order_by)
        limit = len(wanted[0]) // 3 + 1
        assert await all_pages(db, group_by=",".join(grouping), order_by=order_by, limit=limit) == wanted


@pytest.mark.parametrize(
    ("filters", "selects"),
    [
        ({"user_id": "o'neil :x"}, lambda call: call["user_id"] == "o'neil :x"),
        ({"model": "big", "app": "bank"}, lambda call: (call["model"], call["app"]) == ("big", "bank")),
        ({"since": "2027-01-31", "until": "2027-02-01"}, lambda call: call["day"] == "2027-01-31"),
        ({"since": "2027-01-31T23:00:00Z"}, lambda call: call["day"] >= "2027-01-31"),
        ({"until": "2027-01-31T00:00:01Z"}, lambda call: call["day"] <= "2027-01-31"),
        ({"until": "9999-12-31T23:59:59-12:00"}, lambda call: True),
        ({"since": "2027-01-31T12:00:00Z", "until": "2027-01-31T11:00:00Z"}, lambda call: False),
        ({"model": "none"}, lambda call: False),
        (
            {"caller": Caller("teller", frozenset(["audit"]), frozenset(["bank", "other"]))},
            lambda call: call["app"] == "bank",
        ),
    ],
)
async def test_a_filter_holds_for_the_groups_and_the_total(db, calls, filters, selects):
    selected = list(filter(selects, calls))
    for grouping, order_by in itertools.product([["user"], ["user", "app"], ["day", "model"]], ["", "cost"]):
        found = await all_pages(db, group_by=",".join(grouping), order_by=order_by, limit=4, **filters)
        assert found == expected(selected, grouping, order_by)
    assert (await report(db, **filters))["usage"] == ([summed(selected)] if selected else [])


async def test_groups_are_in_the_order_of_users_first_wherever_group_by_names_them(db, calls):
    assert await all_pages(db, group_by="day, user,day") == expected(calls, ["user", "day"])


async def test_an_erased_users_calls_stay_in_the_sums_under_no_name(db, calls):
    await db.write(*usage_totals.anonymize("ann"))

    left = [call | {"user_id": ""} if call["user_id"] == "ann" else call for call in calls]
    assert await all_pages(db, group_by="user,model") == expected(left, ["user", "model"])


async def test_many_small_costs_add_up_exactly(db):
    await db.write(*(each for _ in range(30) for each in adding(cost=10_000_000)))

    assert (await report(db))["total"]["cost_usd"] == 0.3 != sum([0.01] * 30)


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        ({"group_by": "user,team"}, "group_by has 'team'. Use user, model, app or day"),
        ({"group_by": "user,"}, "group_by has ''"),
        ({"order_by": "price"}, "order_by is 'price'. Use cost, tokens or calls"),
        ({"since": "last week"}, "since is 'last week'"),
        ({"model": "a\0"}, "model is 'a"),
        ({"limit": 1001}, "a page holds at most 1,000"),
        ({"page_token": "nonsense"}, "did not come from here"),
    ],
)
async def test_a_bad_usage_request_is_rejected_with_its_cause(db, request_fields, message):
    with pytest.raises(RequestError, match=message):
        await report(db, **request_fields)


async def test_a_page_token_is_for_one_grouping_and_order(db, calls):
    token = (await report(db, group_by="user", limit=1))["next_page_token"]

    for other in ({"group_by": "app"}, {"group_by": "user", "order_by": "cost"}):
        with pytest.raises(RequestError, match="for another group_by or order_by"):
            await report(db, page_token=token, **other)


async def test_a_long_scan_blocks_no_read_or_write_and_can_be_cancelled(db):
    if isinstance(db, PostgresDatabase):
        endless = "SELECT pg_sleep(5)"
    else:
        endless = "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT COUNT(*) FROM n"
    scans = [asyncio.create_task(db.scan(endless)) for _ in range(20)]

    for number in range(10):
        await db.write(Session(f"s{number}", "shop", "ann", now()).insert())
        assert await db.read("SELECT COUNT(*) FROM sessions") == [(number + 1,)]
    assert not any(each.done() for each in scans)
    for each in scans:
        each.cancel()
    assert await db.scan("SELECT COUNT(*) FROM sessions") == [(10,)]


async def test_totals_from_a_schema_without_prices_keep_their_counts_and_have_no_cost(store_url):
    later = schema.MIGRATIONS[6:]
    del schema.MIGRATIONS[6:]
    try:
        async with contextlib.aclosing(await open_database(store_url)) as db:
            row = "INSERT INTO usage_totals VALUES (:user, '2027-01-31', 'shop', 'big', 'e1', 1, 10, 0, 1, 0)"
            await db.write(statement(row, user="ann"), statement(row, user="bob"))
    finally:
        schema.MIGRATIONS += later
    old = [{"user_id": name, "model": "big", "tokens": 10, "cost": None} for name in ("ann", "bob")]

    async with contextlib.aclosing(await open_database(store_url)) as db:
        await db.write(*adding(user_id="ann", cost=5))
        for grouping in ("user", "model"):
            assert await all_pages(db, group_by=grouping) == expected(
                [*old, old[0] | {"cost": 5}], [grouping]
            )
