"""Finding a turn, reading its timeline, and cancelling or retrying it."""

import re
import uuid
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call, Fail, Pause, Reply
from tests.graphs.parts import agent, ask, lookup, nested, pay
from tests.policies.rules import CARD, guardrail, put


def show(tab, turn):
    tab.open(f"executions/{turn['execution_id']}")


def bars(tab):
    """Return where each bar begins and how long it is, in percent of the track."""
    measure = """bars => bars.map(bar => {
        const [own, track] = [bar, bar.parentNode].map(each => each.getBoundingClientRect());
        return [own.x - track.x, own.width].map(pixels => pixels / track.width * 100);
    })"""
    return [pytest.approx(bar, abs=1) for bar in tab.page.locator(".bar").evaluate_all(measure)]


def test_the_execution_list_is_filtered_and_paged_and_its_address_can_be_shared(tab, stack):
    user = uuid.uuid4().hex
    stack.script(Fail(400), *["ok"] * 26)
    for number in range(27):
        stack.invoke(f"Turn {number}", user_id=user)
    messages = tab.page.locator("td.main a")
    tab.open("executions")
    tab.page.get_by_label("User").fill(user)
    tab.page.keyboard.press("Enter")
    expect(tab.link("Older")).to_have_attribute("href", re.compile(user))
    expect(messages).to_have_text([f"Turn {number}" for number in range(26, 1, -1)])

    tab.link("Older").click()
    expect(messages).to_have_text(["Turn 1", "Turn 0"])
    expect(tab.link("Newer")).to_be_visible()
    tab.page.reload()
    expect(messages).to_have_text(["Turn 1", "Turn 0"])
    tab.link("Newest").click()
    expect(messages).to_have_count(25)

    tab.page.get_by_label("Status").select_option("Failed")
    expect(messages).to_have_text(["Turn 0"])
    tab.page.get_by_label("Status").select_option("Cancelled")
    tab.sees("No executions match")
    tab.page.go_back()
    tab.link("Turn 0").click()
    tab.sees("llm_invocation_failed")


def test_nested_and_parallel_calls_stay_to_scale_beside_a_wait_of_hours(tab, stack):
    stack.deploy(lambda kit: agent(kit, "desk", "lookup", "pay", nested(kit, "research")))
    stack.script(Reply(lookup("tea"), ask("research", "price")), "Three.", pay(3), "Paid.")
    turn = stack.resume(stack.invoke())
    wait = 3 * 3600_000
    milliseconds = {
        "model:0": (0, 100),
        "model:0/call:0": (100, 300),
        "research#0": (100, 500),
        "research#0/model:0": (100, 500),
        "model:1": (500, 600),
        "model:1/call:0/approval": (600, wait + 600),
        "model:1/call:0": (wait + 600, wait + 700),
        "model:2": (wait + 700, wait + 900),
    }
    key, start = turn["execution_id"], 1_800_000_000_000
    for path, span in milliseconds.items():
        change = "UPDATE activities SET started_at = ?, ended_at = ? WHERE execution_id = ? AND path = ?"
        stack.sql(change, *((start + each) * 1000 for each in span), key, path)
    change = "UPDATE executions SET created_at = ?, updated_at = ? WHERE id = ?"
    stack.sql(change, start * 1000, (start + wait + 900) * 1000, key)

    show(tab, turn)
    titles = tab.page.locator(".rows .title")
    expect(titles).to_have_text(["desk", "lookup", "research", "research", "desk", "pay", "Approval", "desk"])
    assert titles.nth(3).bounding_box()["x"] > titles.nth(2).bounding_box()["x"]
    expect(tab.page.locator(".axis .fold")).to_have_text("+3 h")
    assert bars(tab) == [[0, 10], [10, 20], [10, 40], [10, 40], [50, 10], [70, 10], [60, 10], [80, 20]]

    tab.page.get_by_label("Fold long waits").uncheck()
    assert bars(tab) == [*[[0, 0]] * 5, [100, 0], [0, 100], [100, 0]]


def test_an_activity_opens_to_its_input_output_tokens_and_policy_matches(tab, stack):
    put(stack, guardrail("modify", "llm_input", name="cards"))
    expression = """'{"id": %d}' % 2**70"""
    exact = Call("evaluate", {"expression": expression})
    stack.script(Reply(exact, usage={"input_tokens": 1200, "cached_tokens": 1000}), "Done.")
    show(tab, stack.invoke(f"My card is {CARD}"))
    expect(tab.fact("Tokens")).to_have_text("1,210 in, 10 out")
    expect(tab.fact("Attempts")).to_have_text("1")
    tab.page.locator(".rows summary").first.click()
    tab.sees("1,200 in (1,000 cached), 5 out")
    tab.sees("Policy cards changed it at llm_input.")

    tab.page.locator(".rows summary").nth(1).click()
    expect(tab.page).to_have_url(re.compile("activity=model%3A0%2Fcall%3A0"))
    tab.page.reload()
    expect(tab.page.locator("[data-kind=tool] .value dd")).to_have_text([expression, str(2**70)])


def test_a_running_turn_is_followed_and_can_be_cancelled(tab, stack):
    stack.script(Call("hold_async", {"gate": "first"}), Call("hold_async", {"gate": "never"}))
    turn = stack.invoke(wait=False)
    show(tab, turn)
    expect(tab.page.locator(".rows .title")).to_have_text(["desk", "hold_async"])
    stack.open_gate("first")
    expect(tab.page.locator(".rows .title")).to_have_text(["desk", "hold_async"] * 2)

    tab.button("Cancel").click()
    tab.button("Let it go on").click()
    tab.button("Cancel").click()
    assert stack.execution(turn["execution_id"])["status"] == "running"
    tab.button("Cancel the turn").click()
    expect(tab.fact("Status")).to_have_text("Cancelled")


def test_a_failed_turn_is_retried_without_repeating_its_calls(tab, stack):
    stack.script(lookup("tea"), Fail(400, "No such model."), "Found it.")
    show(tab, stack.invoke())
    tab.sees("No such model.")
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["Found it."])
    expect(tab.page.locator(".rows .badge")).to_have_count(0)
    assert len(stack.effects("lookup")) == 1


def test_a_failed_turn_is_found_by_local_time_and_by_a_prefix_of_its_user(new_tab, stack):
    maria = f"maria.{uuid.uuid4().hex}@example.com"
    stack.script(Fail(400), Fail(400), "Hello.")
    turn = stack.invoke("Refund the toaster", user_id=maria)
    stack.invoke("Refund the lamp", user_id="omar")
    stack.invoke("Hi", user_id=maria)
    began = datetime.fromisoformat(turn["created_at"]).astimezone(ZoneInfo("Asia/Tokyo"))
    tab = new_tab(timezone_id="Asia/Tokyo")
    messages = tab.page.locator("td.main a")
    tab.open("executions?status=error")
    tab.page.get_by_label("Search").fill("maria")
    tab.page.keyboard.press("Enter")
    expect(messages).to_have_text(["Refund the toaster"])
    user = tab.page.locator("td.person").first
    expect(user).to_have_text(maria)
    assert user.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    tab.page.clock.set_fixed_time(began + timedelta(hours=2))
    tab.page.get_by_role("combobox", name="Time").select_option("Last hour")
    tab.sees("No executions match")
    before, after = (f"{began + timedelta(minutes=each):%Y-%m-%dT%H:%M}" for each in (-1, 1))
    tab.page.get_by_label("From").fill(before)
    expect(messages).to_have_text(["Refund the toaster"])
    tab.page.get_by_label("To", exact=True).fill(f"{began:%Y-%m-%dT%H:%M}")
    tab.sees("No executions match")
    tab.page.get_by_label("To", exact=True).fill(after)
    expect(messages).to_have_text(["Refund the toaster"])
    tab.page.reload()
    expect(tab.page.get_by_label("From")).to_have_value(before)
    expect(messages).to_have_text(["Refund the toaster"])

    tab.open("executions?q=lamp")
    expect(messages).to_have_text(["Refund the lamp"])


def test_a_page_that_the_engine_ends_early_is_filled_from_the_next(tab, stack):
    word = uuid.uuid4().hex
    stack.script(*["ok"] * 3)
    for number in range(3):
        stack.invoke(f"{word} {number}")

    def one_at_a_time(route):
        route.continue_(url=re.sub(r"limit=\d+", "limit=1", route.request.url))

    tab.page.route("**/api/v1/executions?*", one_at_a_time)
    tab.open(f"executions?q={word}")
    expect(tab.page.locator("td.main a")).to_have_text([f"{word} {number}" for number in (2, 1, 0)])


def test_a_turn_whose_tool_raised_shows_its_count_of_failed_calls(tab, stack):
    user = uuid.uuid4().hex
    stack.script(Call("explode"), "Sorry.", lookup("tea"), "Found.")
    stack.invoke("Raises", user_id=user)
    stack.invoke("Works", user_id=user)
    tab.open(f"executions?user_id={user}")
    expect(tab.page.locator("td.status")).to_have_text(["Completed", "Completed1 failed call"])
    tab.link("Raises").click()
    expect(tab.fact("Status")).to_have_text("Completed1 failed call")


def test_a_queued_turn_says_so_and_is_followed_when_it_starts(tab, stack):
    stack.script(pay(1), "Paid.", "Next.")
    first = stack.invoke()
    show(tab, stack.invoke("And then?", session_id=first["session_id"], on_busy="queue", wait=False))
    expect(tab.fact("Status")).to_have_text("Queued")
    tab.sees("It is queued, and starts when the earlier turns of its session have ended.")
    stack.resume(first)
    expect(tab.answers).to_have_text(["Next."])


def test_a_model_call_has_a_row_while_it_runs_and_once_it_is_cancelled(tab, stack):
    pause = Pause()
    stack.script(Reply("Half an ans", pause, "wer."))
    stream = stack.stream()
    stream.read_text("Half an ans")
    tab.open(f"executions/{stream.execution_id}?activity=model:0")
    state = tab.page.locator("[data-kind=model] > summary .badge")
    expect(state).to_have_text("Running")
    stack.cancel(stream.execution_id)
    expect(state).to_have_text("Cancelled")
    tab.page.reload()
    expect(state).to_have_text("Cancelled")


def test_each_try_of_a_model_call_stays_after_a_retry(tab, stack):
    stack.script(
        *(Fail(503, f"Overloaded {number}.", {"retry-after-ms": "1"}) for number in (1, 2, 3)), "Hi."
    )
    tab.open(f"executions/{stack.invoke()['execution_id']}?activity=model:0")
    tab.sees("3 tries")
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["Hi."])
    tab.sees("4 tries")
    tries = tab.page.locator(".tries li")
    expect(tries).to_contain_text([f"Overloaded {number}." for number in (1, 2, 3)])
    expect(tries.locator("time")).to_have_count(3)
    expect(tab.page.get_by_text("Overloaded 1.")).to_have_count(1)
    expect(tab.page.locator(".bar.try")).to_have_count(3)
    starts = [bar.expected[0] for bar in bars(tab)]
    assert starts == sorted(starts)


def test_a_failed_try_of_a_model_call_shows_its_tokens(tab, stack):
    stack.script(Reply("Cut sh", finish="length", usage={"input_tokens": 700}), "Whole.")
    turn = stack.invoke()
    stack.retry(turn["execution_id"])
    tab.open(f"executions/{turn['execution_id']}?activity=model:0")
    expect(tab.page.locator(".tries li")).to_contain_text("Tokens: 700 in, 5 out")
    expect(tab.page.locator(".rows .figure.wide")).to_have_text(["720", "Unknown"])


def test_a_model_call_shows_its_instructions_and_its_context(tab, stack):
    stack.script("Hello.")
    turn = stack.invoke(context={"plan": "gold"})
    tab.open(f"executions/{turn['execution_id']}?activity=model:0")
    expect(tab.page.locator(".labelled:has(h3:text-is('Instructions')) .value")).to_have_text("Help.")
    expect(tab.page.locator(".labelled:has(h3:text-is('Run context')) dl > *")).to_have_text(["plan", "gold"])


def test_an_approvals_row_has_when_it_was_asked_and_when_it_was_answered(tab, stack):
    stack.script(pay(1), "Paid.")
    turn = stack.resume(stack.invoke())
    [approval] = [each for each in stack.activities(turn["execution_id"]) if each["kind"] == "approval"]
    tab.open(f"executions/{turn['execution_id']}?activity={approval['path']}")
    for name, field in (("Asked", "started_at"), ("Answered", "ended_at")):
        shown = tab.page.locator(f".detail dt:text-is('{name}') + dd time")
        expect(shown).to_have_attribute("datetime", approval[field])


def test_a_rejected_retry_says_why(tab, stack):
    tab.tolerate("400")
    stack.script(Fail(400), "Hello.")
    turn = stack.invoke()
    stack.invoke(session_id=turn["session_id"])
    show(tab, turn)
    tab.button("Retry").click()
    tab.sees("no longer its session's last turn")
