"""The console's scroll position after a link, Back or a reload."""

import pytest
from playwright.sync_api import expect

from agentengine_testing import Reply
from tests.graphs.parts import lookup, pay
from tests.support.stack import until


@pytest.fixture
def tab(new_tab):
    return new_tab(viewport={"width": 1280, "height": 500})


def long_turn(stack):
    stack.script(Reply(*(lookup(f"item {number}") for number in range(60))), "Done.")
    return stack.invoke()


def top_of(locator):
    return round(locator.bounding_box()["y"])


def test_a_link_to_an_activity_shows_it_and_a_reload_keeps_what_is_open(tab, stack):
    tab.open(f"executions/{long_turn(stack)['execution_id']}?activity=model:0/call:40")
    expect(tab.page.get_by_text("value of item 40")).to_be_in_viewport()

    for number in (10, 50):
        tab.page.locator("[data-kind=tool] > summary").nth(number).click()
    result = tab.page.get_by_text("value of item 50")
    result.scroll_into_view_if_needed()
    before = top_of(result)
    tab.page.reload()
    expect(tab.page.locator(".rows [open]")).to_have_count(3)
    until(lambda: top_of(result) == before)


@pytest.mark.parametrize(("route", "entry"), [("executions", "td.main a"), ("inbox", ".waiting-turn a")])
def test_back_and_a_reload_restore_the_scroll_position_and_a_link_resets_it(tab, stack, route, entry):
    stack.script(*map(pay, range(20)))
    for _ in range(20):
        stack.invoke()
    tab.open(route)
    link = tab.page.locator(entry).nth(17)
    link.scroll_into_view_if_needed()
    before = top_of(link)
    assert tab.page.evaluate("scrollY") > 300

    link.click()
    tab.sees("Timeline")
    assert tab.page.evaluate("scrollY") == 0
    tab.page.go_back()
    until(lambda: top_of(link) == before)
    tab.page.reload()
    until(lambda: top_of(link) == before)

    link.click()
    tab.sees("Timeline")
    tab.page.locator(f"#sidebar a[href='#/{route}']").click()
    expect(link).to_be_attached()
    assert tab.page.evaluate("scrollY") == 0
