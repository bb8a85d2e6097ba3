"""Reading, branching and deleting sessions."""

from playwright.sync_api import expect

from tests.graphs.parts import agent, lookup, pay, transfer


def test_a_history_shows_each_turn_and_branches_from_any(tab, stack):
    stack.deploy(lambda kit: agent(kit, "desk", "lookup", handoffs=[agent(kit, "sales")]))
    stack.script(lookup("tea"), "We have tea.", transfer("sales"), "Sold.", "We have no coffee.")
    session = stack.invoke("Tea?", user_id="grace")["session_id"]
    stack.invoke("Buy it", session_id=session)
    tab.open("sessions?user_id=grace")
    tab.sees(session)
    tab.link("Buy it").click()
    expect(tab.answers).to_have_text(["We have tea.", "Sold."])
    tab.sees("Handed off to sales")
    tab.page.locator(".call summary").click()
    tab.sees("value of tea")

    tab.button("Branch").first.click()
    expect(tab.page.get_by_label("User")).to_have_value("grace")
    tab.say("Coffee?")
    expect(tab.answers).to_have_text(["We have tea.", "We have no coffee."])
    expect(tab.button("Send")).to_be_visible()
    asked = [each["content"] for each in stack.history(tab.id_in_address) if each["role"] == "user"]
    assert (asked, stack.history(session)[-1]["content"]) == (["Tea?", "Coffee?"], "Sold.")

    stack.branch(session)
    tab.open("sessions?user_id=grace")
    expect(tab.page.locator("td.main a")).to_have_text(["A new branch", "Coffee?", "Buy it"])


def test_a_session_is_deleted_after_a_question_unless_a_turn_is_open(tab, stack):
    tab.tolerate("409", "404")
    stack.script(pay(1))
    turn = stack.invoke()
    tab.open(f"sessions/{turn['session_id']}")
    tab.sees("The latest turn is still open")
    tab.button("Delete").click()
    tab.button("Delete session").click()
    tab.sees("Cancel it first; nothing was deleted.")

    stack.cancel(turn["execution_id"])
    tab.button("Delete").click()
    tab.button("Delete session").click()
    expect(tab.page.get_by_role("heading", name="Sessions", exact=True)).to_be_visible()
    assert stack.http.get(f"/api/v1/executions/{turn['execution_id']}").status_code == 404
    tab.open(f"sessions/{turn['session_id']}")
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("Not found")
