"""Workflows in the console: runs, questions, timers and signals."""

import re
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call
from tests.workflows.stack import WorkflowStack, output

pytestmark = pytest.mark.parametrize("stack", ["workflows"], indirect=True)


@pytest.fixture
def workflows(shared_stack):
    return shared_stack(WorkflowStack, module="waits")


def test_the_chat_shows_a_run_asks_a_question_and_follows_a_sleep(tab, stack):
    stack.use("main")
    stack.echo()
    tab.open()
    tab.say("<b>tides</b>")
    expect(tab.page.get_by_role("group", name="Run writer#0")).to_have_text("re: <b>tides</b>")
    expect(tab.cards).to_contain_text("Publish this?")

    tab.button("Yes").click()
    tab.sees("Answered by you. Yes")
    tab.sees("Waiting for a timer until")
    [turn] = stack.get("/api/v1/executions", session_id=tab.id_in_address)["executions"]
    stack.skip(turn)

    for _ in range(2):
        expect(tab.answers).to_have_text(["re: <b>tides</b>"] * 2)
        expect(tab.button("Send")).to_be_visible()
        tab.page.reload()


def test_the_chat_follows_a_workflow_that_goes_on_while_another_wait_is_open(tab, stack):
    stack.use("side_by_side")
    stack.open_gate("gate")
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    turn = stack.start()
    tab.open(f"chat/{turn['session_id']}")
    tab.sees("Waiting for an answer, and the signal go, and a timer until")

    tab.button("Approve").click()
    run = tab.page.get_by_role("group", name="Run cashier#0")
    expect(run).to_have_text(re.compile("pay.*Completed.*Paid."))
    stack.signal(turn, "go", "now")
    tab.sees("Waiting for an answer, and a timer until")
    tab.page.get_by_label("Your answer", exact=True).fill("7")
    tab.button("Answer").click()
    tab.sees("Waiting for a timer until")
    stack.skip(turn)

    expect(tab.answers.last).to_have_text('["7","now","None","Paid.","gate"]')


def test_the_inbox_has_a_running_workflows_waits_and_the_timeline_nests_under_runs(tab, stack):
    stack.use("side_by_side")
    stack.script(Call("pay", {"amount": 5}))
    turn = stack.start(wait=False)
    tab.open("inbox")
    expect(tab.cards).to_have_count(2)
    assert stack.execution(turn["execution_id"])["status"] == "running"

    tab.open(f"executions/{turn['execution_id']}")
    tab.sees("Waiting for the signal go, and a timer until")
    rows = tab.page.locator(".rows > details").evaluate_all(
        "rows => rows.map(row => [row.dataset.kind, row.dataset.status, "
        "row.querySelector('.label').style.getPropertyValue('--depth')].join(' '))"
    )
    assert {"question waiting 0", "signal waiting 0", "sleep waiting 0"} <= set(rows)
    run = rows.index("run running 0")
    assert rows[run + 1 : run + 4] == ["model completed 1", "tool pending 1", "approval waiting 2"]
    stack.cancel(turn["execution_id"])


def test_a_question_has_a_form_and_a_note_and_keeps_an_answer_that_was_rejected(tab, stack):
    stack.use("asking_for_a_payment")
    turn = stack.start()
    tab.tolerate("status of 409")
    tab.open("inbox")
    tab.sees("Times out in")
    box = tab.page.get_by_label("amount", exact=True)
    for typed, said in (("", "amount needs a value"), ("four", "is not a number"), ("4.5", "does not fit")):
        box.fill(typed)
        tab.button("Answer").click()
        tab.sees(said)
        expect(box).to_have_value(typed)

    box.fill("4")
    tab.page.get_by_label("Note").fill("As agreed")
    tab.button("Answer").click()

    tab.sees("Answered by you. “As agreed”")
    expect(tab.cards.locator(".outcome dl > *")).to_have_text(["amount", "4"])
    assert output(stack.ended(turn)) == 4


def test_a_question_that_times_out_says_so(tab, stack):
    stack.use("asking_for_a_payment")
    turn = stack.start()
    tab.open("inbox")
    tab.page.get_by_label("amount", exact=True).fill("12")
    tab.page.clock.set_fixed_time(datetime.now() + timedelta(days=1))
    stack.skip(turn)
    tab.sees("No longer waiting. Nobody answered in time.")
    expect(tab.page.get_by_label("amount", exact=True)).to_have_value("12")


def test_a_signal_is_sent_from_a_form_of_its_type_and_once_after_a_lost_reply(tab, stack):
    tab.tolerate("net::ERR_")
    stack.use("paid")
    stack.open_gate("gate")
    turn = stack.start()
    tab.open(f"executions/{turn['execution_id']}")
    expect(tab.page.locator("[data-kind=step] .title")).to_have_text("wait_for")
    expect(tab.page.locator("[data-kind=signal] .label")).to_contain_text("paiduntil")
    tab.button("Signal").click()
    expect(tab.page.get_by_label("Name")).to_have_value("paid")
    tab.page.get_by_label("amount", exact=True).fill("8")

    tab.page.route("**/signals/*", lambda route: (route.fetch(), route.abort()), times=1)
    tab.button("Send").click()
    tab.sees("The engine cannot be reached.")
    tab.button("Send").click()
    tab.sees("The signal paid was sent.")
    expect(tab.fact("Status")).to_have_text("Completed")
    assert output(stack.ended(turn)) == 8
    assert len(stack.sql("SELECT 1 FROM signals WHERE execution_id = ?", turn["execution_id"])) == 1


def test_a_timer_is_on_the_timeline_and_can_be_skipped(tab, stack):
    stack.use("napping")
    tab.open(f"executions/{stack.start(input=86400)['execution_id']}")
    expect(tab.page.locator("[data-kind=sleep] .label")).to_contain_text("Sleepuntil")
    tab.button("Skip timer").click()
    tab.button("Skip it").click()
    expect(tab.page.locator(".rows .title")).to_have_text(["Sleep", "note"])
    expect(tab.fact("Status")).to_have_text("Completed")


def test_a_double_click_sends_one_signal(tab, stack):
    stack.use("napping")
    turn = stack.start(input=86400)
    tab.open(f"executions/{turn['execution_id']}")
    tab.button("Signal").click()
    tab.page.get_by_label("Name").fill("go")
    sent = []
    tab.page.on("request", lambda request: "/signals/" in request.url and sent.append(request))

    def once_it_is_sent():
        tab.sees("The signal go was sent.")
        # The notice has moved the button.
        tab.button("Send").hover()

    tab.slow_double_click("Send", once_it_is_sent)
    assert len(sent) == 1


def test_a_session_whose_turn_had_no_message_is_not_called_a_branch(tab, stack):
    stack.use("napping_beside_a_step")
    stack.open_gate("gate")
    stack.ended(stack.start(user_id="no-message"))
    tab.open("sessions?user_id=no-message")
    expect(tab.page.locator("td.main a")).to_have_text(["No message"])
