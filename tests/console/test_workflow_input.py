"""Starting a workflow from the chat, and answering it while it runs."""

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call
from tests.support.stack import until
from tests.workflows.stack import WorkflowStack


@pytest.fixture
def stack(request, shared_stack):
    """A stack that runs one workflow. The parameter is its module, its name and its input schema's title."""
    module, name, title = request.param
    stack = shared_stack(WorkflowStack, module=module)
    stack.use(name)
    until(lambda: stack.get("/api/v1/apps")["apps"][0].get("input_schema", {}).get("title") == title)
    return stack


@pytest.mark.parametrize("stack", [("entrypoints", "main", "Order")], indirect=True)
def test_a_workflows_input_is_given_in_a_form_that_keeps_its_draft_or_as_a_message(tab, stack):
    tab.open()
    tab.page.get_by_label("item").fill("tea")
    tab.page.get_by_label("due").fill("2031-05-01")
    tab.page.get_by_label("count").fill("two")
    tab.button("Run").click()
    tab.sees("count is not a number")
    tab.page.get_by_label("count").fill("2")
    tab.link("Sessions").click()
    tab.link("Chat").first.click()
    tab.button("Run").click()

    for _ in range(2):
        expect(tab.answers).to_have_text(['{"text":"2 tea","year":2031}'])
        expect(tab.page.locator(".said dd")).to_have_text(["tea", "2", "2031-05-01"])
        tab.page.reload()
    tab.button("Write a message instead").click()
    tab.say('{"item": "pie", "due": "2032-01-01"}')
    expect(tab.answers.last).to_have_text('{"text":"1 pie","year":2032}')


@pytest.mark.parametrize("stack", [("waits", "side_by_side", None)], indirect=True)
def test_a_workflow_with_no_input_starts_once_and_its_waits_are_answered_while_it_runs(tab, stack):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    tab.open()
    tab.slow_double_click("Run", lambda: tab.sees("Started with no input"))
    tab.sees("Working, and waiting for an answer, and the signal go")

    tab.button("Approve").click()
    expect(tab.page.get_by_role("group", name="Run cashier#0")).to_contain_text("Paid.")
    [turn] = stack.get("/api/v1/executions", session_id=tab.id_in_address)["executions"]
    assert turn["status"] == "running"
