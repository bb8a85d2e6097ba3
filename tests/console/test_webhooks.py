"""The list of events that have not reached their webhook."""

import pytest
from playwright.sync_api import expect

from tests.support.stack import until
from tests.webhooks.receiver import HookedStack


@pytest.fixture
def stack(shared_stack):
    return shared_stack(HookedStack)


def test_a_failed_delivery_says_why_and_is_resent(tab, stack):
    stack.receiver.status = 410
    stack.script("Hello.")
    turn = stack.invoke()
    until(lambda: stack.deliveries(status="failed"))
    tab.page.set_viewport_size({"width": 320, "height": 640})
    tab.open()
    tab.link("Webhooks").click()
    tab.page.get_by_label("Status").select_option("Failed")
    row = tab.page.locator("tbody tr")
    expect(row).to_contain_text("The receiver answered 410. Tries: 1.")
    expect(tab.link("execution.completed")).to_have_attribute("href", f"#/executions/{turn['execution_id']}")
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 320

    stack.receiver.status = 204
    tab.button("Resend").click()
    expect(row.locator(".badge")).to_have_text("Pending")
    stack.until_delivered()
    assert stack.receiver.types(2) == ["completed", "completed"]

    tab.tolerate("404")
    tab.button("Resend").click()
    tab.sees("A delivery is deleted once it has arrived")
    tab.open("webhooks")
    tab.sees("Nothing is undelivered")
