"""The usage page, and cost beside tokens on the other pages."""

import re

import pytest
from playwright.sync_api import expect

from agentengine_testing import Reply
from tests.console.deployment import DEPLOYED
from tests.console.test_every_view import MARKUP
from tests.support.usage_rows import MARCH, call, day, set_prices, set_usage

IN_MARCH = "usage?from=2026-03-01&to=2026-03-04"


def choose(tab, group, option):
    tab.page.get_by_role("radiogroup", name=group).get_by_role("radio", name=option).check()


def column(tab, kind):
    return tab.page.locator(f"td.{kind}")


def legend(tab):
    return tab.page.get_by_role("list", name="Legend").get_by_role("listitem")


def bars(tab):
    return tab.page.locator(".plot").get_by_role("img")


def bar_labels(tab):
    return [each.get_attribute("aria-label") for each in bars(tab).all()]


def address(tab):
    return tab.page.evaluate("location.hash").removeprefix("#/")


def test_a_turn_has_its_cost_on_every_page(tab, stack):
    set_usage(stack)
    set_prices(stack, {"model": "scripted", "input": 0.01, "output": 0})
    stack.script(Reply("Hi.", usage={"input_tokens": 1000, "cached_tokens": 300, "cache_write_tokens": 200}))
    stack.invoke("A priced turn", user_id="grace")
    tab.open()
    tab.link("Usage").click()
    expect(tab.page.locator(".totals > *")).to_have_text(
        [
            "Cost$0.00001In US dollars",
            "Model calls11,005 tokens each",
            "Input tokens1,000300 cached, 200 written to the cache",
            "Output tokens5",
        ]
    )
    expect(bars(tab)).to_have_count(30)

    tab.link("Executions of grace").click()
    expect(column(tab, "cost")).to_have_text(["$0.000011,005 tokens"])
    tab.link("A priced turn").click()
    expect(tab.fact("Cost")).to_have_text("$0.00001")
    expect(tab.page.locator(".rows .figure.wide")).to_have_text(["1,005", "$0.00001"])
    tab.page.locator(".rows summary").click()
    expect(tab.page.locator(".detail")).to_contain_text("200 written to the cache), 5 outCost$0.00001")


def test_the_usage_charts_bars_are_stacked_to_scale_on_days_in_utc(new_tab, stack):
    set_usage(stack, *MARCH)
    tab = new_tab(timezone_id="Pacific/Honolulu", locale="en-US")
    tab.open(IN_MARCH)
    expect(tab.page.locator(".plot .y")).to_have_text(["$0", "$1", "$2", "$3", "$4"])
    assert bar_labels(tab) == [
        "Sun, Mar 1, 2026: $4.00. big: $3.00. small: $1.00",
        "Mon, Mar 2, 2026: No calls",
        "Tue, Mar 3, 2026: At least $2.00. big: $2.00. tiny: $0.0000125. own: Unknown",
        "Wed, Mar 4, 2026: $0.00. free: $0.00",
    ]
    plot = tab.page.locator(".band").first.bounding_box()
    boxes = [each.bounding_box() for each in bars(tab).first.locator("[data-colour]").all()]
    places = [((box["y"] - plot["y"]) / plot["height"], box["height"] / plot["height"]) for box in boxes]
    assert places == [pytest.approx(each, abs=0.01) for each in ((0.25, 0.75), (0, 0.25))]
    assert [each.locator("circle").count() for each in bars(tab).all()] == [0, 0, 1, 0]

    choose(tab, "Stack by", "App")
    expect(legend(tab)).to_have_text(["shopAt least $4.00", "bank$2.00", "Has calls with no price"])
    choose(tab, "Show", "Tokens")
    expect(legend(tab)).to_have_text(["shop7,300", "bank100"])
    expect(column(tab, "main")).to_have_text(["bob", "ada", "No user", "cy"])


def test_a_cost_that_is_unknown_partial_tiny_or_zero_says_so(tab, stack):
    set_usage(stack, *MARCH)
    tab.open(f"{IN_MARCH}&by=model")
    expect(column(tab, "cost")).to_have_text(["$5.00", "$1.00", "$0.0000125", "$0.00", "Unknown"])
    expect(column(tab, "share")).to_have_text(["83.3%", "16.7%", "<0.1%", "0.0%", ""])
    expect(tab.page.locator(".totals > *").first).to_have_text("CostAt least $6.001 call with no price")

    tab.link("own").click()
    expect(tab.page.locator(".totals strong").first).to_have_text("Unknown")
    expect(legend(tab)).to_have_text(["own5,000"])
    choose(tab, "Show", "Cost")
    tab.sees("No cost is known")
    assert "$" not in tab.page.locator("main").inner_text()


def test_many_users_are_ranked_and_paged_and_the_rest_are_one_series(tab, stack):
    users = [call(f"u{n:02}", "big", n, on="2026-03-02") for n in range(1, 61)]
    set_usage(stack, *users, call("", "big", 100, on="2026-03-03"), call("u01", "own", None, on="2026-03-04"))
    tab.open(f"{IN_MARCH}&stack=user")
    top = [f"u{n}${n}.00" for n in range(60, 55, -1)]
    rest = ["Other usersAt least $1,540.00", "Has calls with no price"]
    expect(legend(tab)).to_have_text(["No user$100.00", *top, *rest])
    assert [each.split(": ", 1)[1] for each in bar_labels(tab)[1:]] == [
        "$1,830.00. u60: $60.00. u59: $59.00. u58: $58.00. u57: $57.00. u56: $56.00. Other users: $1,540.00",
        "$100.00. No user: $100.00",
        "Unknown. Other users: Unknown",
    ]

    def shows(first, last):
        expect(column(tab, "main")).to_have_text([f"u{n:02}" for n in range(first, last - 1, -1)])

    tab.link("Next").click()
    shows(36, 12)
    expect(tab.page.get_by_role("heading", name="Breakdown")).to_be_in_viewport()
    tab.link("Next").click()
    shows(11, 1)
    tab.link("Previous").click()
    shows(36, 12)
    tab.page.reload()
    shows(36, 12)
    choose(tab, "Group by", "Model")
    expect(column(tab, "main")).to_have_text(["big", "own"])


def test_every_choice_on_the_usage_page_is_in_the_address_and_back_undoes_it(tab, stack):
    set_usage(
        stack, *(call("ada", "big", 1, on=day(n)) for n in (1, 20, 50)), call("bob", "big", 5, on=day(1))
    )
    cost = tab.page.locator(".totals strong").first
    tab.open("usage")
    expect(cost).to_have_text("$7.00")
    tab.page.get_by_label("Period").select_option("Last 90 days")
    expect(cost).to_have_text("$8.00")
    tab.page.get_by_role("link", name="ada", exact=True).click()
    expect(cost).to_have_text("$3.00")
    choose(tab, "Group by", "Day")
    choose(tab, "Show", "Tokens")
    assert address(tab) == "usage?period=90d&user_id=ada&show=tokens&by=day"

    tab.page.reload()
    expect(legend(tab)).to_have_text(["big300"])
    column(tab, "main").get_by_role("link").first.click()
    expect(bars(tab)).to_have_count(1)
    expect(tab.page.get_by_label("From", exact=True)).to_have_value(day(50))
    tab.page.go_back()
    expect(bars(tab)).to_have_count(90)


@pytest.mark.parametrize(
    ("period", "days"), [("today", 1), ("7d", 7), ("month", 4), ("last-month", 28), ("constructor", 30)]
)
def test_a_named_period_counts_from_today_in_utc(new_tab, stack, period, days):
    set_usage(stack, *MARCH, call("ada", "big", 1, on="2026-02-28"))
    tab = new_tab(timezone_id="Pacific/Honolulu", locale="en-US")
    tab.page.clock.set_fixed_time("2026-03-04T01:00:00Z")
    tab.open(f"usage?period={period}")
    expect(bars(tab)).to_have_count(days)
    assert bar_labels(tab)[-1].startswith("Sat, Feb 28" if period == "last-month" else "Wed, Mar 4")


def test_the_keyboard_is_enough_to_read_the_usage_chart(tab, stack):
    set_usage(stack, *MARCH)
    keyboard, tip = tab.page.keyboard, tab.page.locator(".tip")
    tab.open(IN_MARCH)
    expect(bars(tab)).to_have_count(4)
    tab.page.get_by_role("radiogroup", name="Stack by").get_by_role("radio", name="Model").focus()
    keyboard.press("ArrowRight")
    expect(legend(tab).first).to_contain_text("shop")
    for key, index in (("Tab", 3), ("ArrowRight", 3), ("ArrowLeft", 2), ("Home", 0)):
        keyboard.press(key)
        expect(bars(tab).nth(index)).to_be_focused()
    expect(tip).to_contain_text("$4.00shop$4.00")
    keyboard.press("Escape")
    expect(tip).to_be_hidden()
    keyboard.press("Tab")
    expect(tab.page.get_by_role("radiogroup", name="Group by").get_by_role("radio").first).to_be_focused()


@pytest.mark.parametrize("width", [320, 780, 920])
def test_on_the_usage_page_names_stay_text_and_nothing_scrolls_sideways(tab, stack, width):
    name = MARKUP + "unbroken" * 10
    set_usage(stack, *(call(name, name, 12345.678, on=f"2026-03-0{n}", app=name) for n in range(1, 5)))
    tab.page.set_viewport_size({"width": width, "height": 640})
    for by in ("user", "model", "app"):
        tab.open(f"{IN_MARCH}&stack={by}&by={by}")
        expect(tab.page.get_by_role("table", name=f"Usage by {by}")).to_contain_text(name)
        bars(tab).nth(1).hover()
        expect(tab.page.locator(".tip")).to_contain_text(name)
        assert tab.page.locator("main :is(img, script, b)").count() == 0
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_usage_page_says_that_it_is_loading_has_failed_or_has_nothing(tab, stack):
    set_usage(stack, *MARCH)
    tab.tolerate("net::ERR_")
    held = []
    tab.page.route("**/api/v1/usage?*", lambda route: held.append(route), times=1)
    with tab.page.expect_request("**/api/v1/usage?*"):
        tab.open(IN_MARCH)
    expect(tab.page.get_by_role("status", name="Loading")).to_be_visible()
    held[0].abort()
    tab.sees("This could not be loaded")

    # The table's failure leaves the totals and the chart.
    tab.page.route(re.compile("limit=25"), lambda route: route.abort(), times=1)
    tab.button("Try again").click()
    expect(bars(tab)).to_have_count(4)
    tab.button("Try again").click()
    expect(column(tab, "main")).to_have_count(4)

    tab.page.get_by_role("searchbox", name="User").fill("nobody")
    tab.page.keyboard.press("Enter")
    tab.sees("No model calls match")
    expect(tab.page.locator(".plot")).to_be_hidden()
    tab.link("Clear the filters").click()
    expect(column(tab, "main")).to_have_count(4)

    for query, text in {
        "from=2020-01-01&to=2020-12-31": "No model calls in this period",
        "from=2026-03-04&to=2026-03-01": "From is after To.",
        "from=2026-02-30&to=2026-03-04": "Give a date in both From and To.",
        "from=0001-01-01&to=9999-12-31": "at most 366 days",
    }.items():
        tab.open(f"usage?{query}")
        tab.sees(text)


@DEPLOYED
def test_an_auditor_filters_usage_by_app_and_an_approver_may_not_read_it(new_tab, stack):
    set_usage(stack, *MARCH)
    auditor, approver = new_tab(), new_tab()
    for tab, holder in ((auditor, "audit"), (approver, "approve")):
        tab.open(IN_MARCH)
        tab.sign_in(stack.tokens[holder])
    approver.sees("It needs the invoke or audit permission")
    auditor.page.get_by_role("combobox", name="App").select_option("bank")
    expect(column(auditor, "cost")).to_have_text(["$2.00"])
    onward = "#/executions?app=bank&user_id=bob&since=2026-03-01T00%3A00%3A00Z&until=2026-03-05T00%3A00%3A00Z"
    expect(auditor.link("Executions of bob")).to_have_attribute("href", onward)
