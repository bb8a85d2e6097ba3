"""`agentengine usage`, and cost beside tokens in the other commands."""

import json
import re

import pytest
from rich.cells import cell_len

from agentengine_cli.output.layout import format_cost
from agentengine_testing import Reply
from tests.cli.commands import run, the_error
from tests.cli.test_operators import HOSTILE, SHOWN
from tests.support.usage_rows import MARCH, call, day, set_prices, set_usage

IN_MARCH = ("usage", "--since", "2026-03-01", "--until", "2026-04-01")


@pytest.fixture
def command(stack):
    set_usage(stack, *MARCH)
    return lambda *words, **more: run(*words, AGENTENGINE_ADDRESS=stack.services.address, **more)


def rows(result):
    return [re.split(" {2,}", line) for line in result.stdout.splitlines()[1:]]


def test_the_table_is_by_model_with_a_total_and_says_which_calls_have_no_price(command):
    shown = command(*IN_MARCH)
    assert shown.stdout.splitlines() == [
        "MODEL  CALLS  INPUT  OUTPUT  TOKENS            COST",
        "big        2    180      20     200           $5.00",
        "small      1  1,990      10   2,000           $1.00",
        "tiny       1     90      10     100      $0.0000125",
        "free       1     90      10     100           $0.00",
        "own        1  4,990      10   5,000         unknown",
        "Total      6  7,340      60   7,400  at least $6.00",
    ]
    assert shown.stderr.splitlines() == [
        "Model calls from 2026-03-01 to 2026-03-31 (UTC):",
        "No price is known for 1 of 6 calls. "
        "To price later calls, list their model under `prices` in policies.yaml.",
    ]


def test_usage_shows_the_last_days_by_default_and_in_order(command, stack):
    set_usage(stack, *(call("ada", "big", 40 - n, on=day(n)) for n in (1, 20, 35)))
    assert [row[0] for row in rows(command("usage", "--group-by", "day"))] == [day(20), day(1), "Total"]
    assert [row[0] for row in rows(command("usage", "--group-by", "day", "--since", "1w"))] == [
        day(1),
        "Total",
    ]


def test_a_date_is_in_utc_and_a_day_that_a_time_touches_counts_whole(command):
    for until, last, calls in (("2026-03-03", "02", "2"), ("2026-03-02T14:01", "03", "5")):
        shown = command("usage", "--since", "2026-03-01", "--until", until, TZ="HST10")
        assert f"from 2026-03-01 to 2026-03-{last} (UTC)" in shown.stderr
        assert rows(shown)[-1][:2] == ["Total", calls]


def test_pages_share_one_total_and_json_is_the_http_response(command, stack):
    words = (*IN_MARCH, "--group-by", "user,app", "--order-by", "tokens", "--limit", "3")
    first = command(*words)
    second = command(*words, "--page-token", first.stderr.split()[-1])
    assert [row[:2] for row in rows(first)[:-1] + rows(second)[:-1]] == [
        *(["bob", "bank"], ["bob", "shop"], ["ada", "shop"]),
        *(["-", "shop"], ["cy", "shop"]),
    ]
    assert rows(first)[-1] == rows(second)[-1] == ["All pages", "6", "7,340", "60", "7,400", "at least $6.00"]
    query = {"group_by": "user,app", "order_by": "tokens", "limit": 3, "since": "2026-03-01"}
    assert json.loads(command(*words, "--json").stdout) == stack.get("/api/v1/usage", **query)


def test_filters_narrow_the_usage_and_an_empty_result_says_so(command):
    shown = command(*IN_MARCH, "--user-id", "bob", "--model", "big", "--app", "bank")
    assert rows(shown)[-1] == ["Total", "1", "90", "10", "100", "$2.00"]
    none = command(*IN_MARCH, "--user-id", "nobody")
    assert (none.returncode, none.stdout) == (0, "")
    assert none.stderr == "There are no model calls that match from 2026-03-01 to 2026-03-31 (UTC).\n"


def test_a_wrong_group_or_period_is_named(command):
    assert "group_by has 'users'. Use user," in the_error(command("usage", "--group-by", "users"))
    assert "--since is 'May'" in the_error(command("usage", "--since", "May"))
    assert "The period has no day" in the_error(command(*IN_MARCH[:3], "--until", "2026-03-01"))


def test_a_name_stays_text_and_a_narrow_terminal_keeps_the_cost(command, stack):
    set_usage(stack, call(HOSTILE * 3, "big", 1234.5, on="2026-03-01"))
    shown = command(*IN_MARCH, "--group-by", "user", COLUMNS="60")
    assert max(map(cell_len, shown.stdout.splitlines())) <= 60
    assert rows(shown)[0][0].startswith(SHOWN[:16])
    assert rows(shown)[0][-1] == "$1,234.50"


def test_a_turn_and_its_calls_show_their_cost(command, stack):
    set_prices(stack, {"model": "scripted", "input": 1, "output": 0})
    stack.script(Reply("Hi.", usage={"input_tokens": 125, "cache_write_tokens": 100}))
    turn = stack.invoke(user_id="grace")
    set_prices(stack)
    assert rows(command("executions", "list", "--user-id", "grace"))[0][-3:] == ["130", "$0.000125", "hello"]
    shown = command("executions", "show", turn["execution_id"]).stdout
    assert "Tokens   130 (125 in, 100 written to the cache, 5 out)\nCost     $0.000125\n" in shown
    assert re.search(r"TOKENS +COST\n.* 130  \$0.000125\n", shown)


def test_no_cost_is_rounded_to_nothing():
    costs = (None, 0, 1e-9, 0.012345, 0.5, 0.9996, 1234.567)
    shown = ["unknown", "$0.00", "$0.000000001", "$0.0123", "$0.50", "$1.00", "$1,234.57"]
    assert list(map(format_cost, costs)) == shown
