"""Puts usage totals of earlier days into a stack's store, since a real call always counts for today."""

import datetime

from engine_svc.store.usage_totals import UsageCounts

_COUNTS = ", ".join(UsageCounts._fields)


def day(days_ago=0):
    return (datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days_ago)).isoformat()


def call(user_id, model, dollars, *, on, app="shop", tokens=100):
    """Return the row of one call that has 10 output tokens. With `dollars` None, it has no price."""
    cost = round((dollars or 0) * 10**9)
    return user_id, on, app, model, *UsageCounts(1, tokens - 10, 0, 10, 0, 0, int(dollars is not None), cost)


def set_usage(stack, *calls):
    """Replace all totals. No two calls may have the same user, day, app and model."""
    for table in ("usage_totals", "usage_by_day"):
        stack.sql(f"DELETE FROM {table}")
    if calls:
        rows = ", ".join([f"(''{', ?' * len(calls[0])})"] * len(calls))
        insert = f"INSERT INTO usage_totals (engine, user_id, day, app, model, {_COUNTS}) VALUES {rows}"
        stack.sql(insert, *(value for each in calls for value in each))
    sums = ", ".join(f"SUM({name})" for name in UsageCounts._fields)
    stack.sql(
        f"INSERT INTO usage_by_day (engine, day, app, model, {_COUNTS}) "
        f"SELECT '', day, app, model, {sums} FROM usage_totals GROUP BY day, app, model"
    )


def set_prices(stack, *prices):
    response = stack.http.put("/api/v1/policies", json={"prices": list(prices)})
    assert response.status_code == 200, response.text


# Three days of March 2026. The model `own` has no price, and `free` costs nothing.
MARCH = [
    call("ada", "big", 3, on="2026-03-01"),
    call("ada", "small", 1, on="2026-03-01", tokens=2000),
    call("bob", "big", 2, on="2026-03-03", app="bank"),
    call("bob", "own", None, on="2026-03-03", tokens=5000),
    call("", "tiny", 0.0000125, on="2026-03-03"),
    call("cy", "free", 0, on="2026-03-04"),
]
