"""Reading, branching and deleting sessions."""

import uuid

from playwright.sync_api import expect

from agentengine_testing import Fail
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
    tab.sees("desk handed off to sales")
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


def test_a_session_is_deleted_after_a_confirmation_unless_a_turn_is_open(tab, stack):
    tab.tolerate("409", "404")
    stack.script(pay(1))
    turn = stack.invoke()
    tab.open(f"sessions/{turn['session_id']}")
    tab.sees("Waiting for an answer")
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


def test_a_branch_does_not_link_to_the_timelines_of_its_deleted_source(tab, stack):
    stack.deploy(lambda kit: agent(kit, "desk", "lookup", handoffs=[agent(kit, "sales")]))
    stack.script(lookup("tea"), transfer("sales"), "We have tea.", "No coffee.")
    source = stack.invoke("Tea?")["session_id"]
    branch = stack.branch(source)
    own = stack.invoke("Coffee?", session_id=branch)["execution_id"]
    stack.http.delete(f"/api/v1/sessions/{source}")

    for view in ("sessions", "chat"):
        tab.page.goto("about:blank")
        tab.open(f"{view}/{branch}")
        expect(tab.answers).to_have_text(["We have tea.", "No coffee."])
        expect(tab.page.locator(".call summary")).to_contain_text("lookup")
        tab.sees("Handed off to sales")
        expect(tab.link("Timeline")).to_have_attribute("href", f"#/executions/{own}")


def test_a_second_click_after_a_lost_reply_makes_no_second_branch_and_finishes_a_delete(tab, stack):
    tab.tolerate("net::ERR_", "404")
    stack.script("Hello.")
    user = uuid.uuid4().hex
    source = stack.invoke(user_id=user)["session_id"]

    def sessions():
        return {each["session_id"] for each in stack.get("/api/v1/sessions", user_id=user)["sessions"]}

    def twice(address, *buttons):
        def lose_the_reply(route):
            if route.request.method == "GET":
                return route.continue_()
            route.fetch()
            return route.abort()

        tab.open(f"sessions/{source}")
        tab.page.route(address, lose_the_reply)
        for button in buttons:
            tab.button(button).click()
        tab.sees("The engine cannot be reached.")
        tab.page.unroute(address)
        for button in buttons:
            tab.button(button).click()

    twice("**/branches", "Branch")
    expect(tab.page.get_by_label("Message")).to_be_visible()
    branch = tab.id_in_address
    assert sessions() == {source, branch}

    twice(f"**/sessions/{source}", "Delete", "Delete session")
    expect(tab.page.get_by_role("heading", name="Sessions", exact=True)).to_be_visible()
    assert sessions() == {branch}


def test_an_imported_conversation_is_shown_and_goes_on_in_the_chat(tab, stack):
    stack.script("Still here.")
    items = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    imported = stack.post("/api/v1/sessions", user_id="ines", items=items)
    tab.open(f"sessions/{imported['session']['session_id']}")
    expect(tab.answers).to_have_text(["Hello."])
    expect(tab.link("Timeline")).to_have_count(0)

    tab.link("Open in chat").click()
    tab.say("Are you there?")
    expect(tab.answers).to_have_text(["Hello.", "Still here."])


def test_the_session_list_shows_the_whole_user_id_and_counts_only_completed_turns(tab, stack):
    stack.script(Fail(400))
    maria = "maria.gonzalez@example.com"
    stack.invoke(user_id=maria)
    tab.open(f"sessions?user_id={maria}")
    tab.sees("0 completed turns")
    user = tab.page.get_by_role("cell", name="maria")
    assert user.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
