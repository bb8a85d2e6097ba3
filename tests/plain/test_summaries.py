"""`summarize_after_tokens`: the model gets a summary of the older turns, and the history stays whole."""

import pytest

from agentengine_testing import Call, Fail, Reply
from runtime_svc.models.summaries import INSTRUCTIONS
from tests.apps.turns import answer, failure, said
from tests.cli.commands import run
from tests.plain.scenario import pay
from tests.policies.rules import CARD, guardrail, put
from tests.support.stack import text_of

MODULE = "sessions"

TOO_LONG = Fail(400, "Your input exceeds the context window of this model.", code="context_length_exceeded")


def summary(text):
    return f"This is a summary of our conversation so far.\n\n{text}"


def summarize(stack, *steps):
    stack.script(*steps, when=INSTRUCTIONS)


def summary_requests(stack):
    return [each.user_messages[0] for each in stack.requests if each.instructions == INSTRUCTIONS]


def talk(stack, *messages, session_id=None):
    """Each message is answered with its first word."""
    for message in messages:
        stack.script(message.split()[0].upper())
        turn = stack.invoke(message, session_id=session_id)
        assert answer(turn) == message.split()[0].upper()
        session_id = turn["session_id"]
    return session_id


def long(word):
    """About 450 tokens."""
    return f"{word} {'bla ' * 450}"


def use(stack, limit=1000):
    stack.use("desk", durability={"summarize_after_tokens": limit})


@pytest.mark.parametrize("is_cut", [False, True])
def test_older_turns_are_summarized_once_and_the_history_stays_whole(either_stack, is_cut):
    stack = either_stack
    use(stack)
    if is_cut:
        stack.cut_everywhere()
    session_id = talk(stack, long("one"), long("two"), long("three"))
    summarize(stack, "They counted to two.")
    stack.script(pay(), "Paid.")

    stream = stack.stream("Pay", session_id=session_id)
    events = stream.read_all()
    turn = stack.resume(stack.suspended({"execution_id": stream.execution_id}))
    talk(stack, "bye", session_id=session_id)

    [summarized] = summary_requests(stack)
    assert ("user: one" in summarized, "assistant: TWO" in summarized, "three" in summarized) == (
        True,
        True,
        False,
    )
    expected = [summary("They counted to two."), long("three"), "THREE", "Pay", "Paid.", "bye"]
    assert said(stack.requests[-1]) == expected
    assert (text_of(events), turn["usage"]["input_tokens"]) == ("", 30)
    assert stack.activities(turn["execution_id"])[0]["path"] == "summary:0/model:0"
    users = [each["content"].split()[0] for each in stack.history(session_id) if each["role"] == "user"]
    assert users == ["one", "two", "three", "Pay", "bye"]


def test_the_next_summary_takes_in_the_last_and_a_branch_has_it_too(stack):
    use(stack)
    summarize(stack, "First summary.", "Second summary.")
    session_id = talk(stack, long("one"), long("two"), long("three"), long("four"))

    talk(stack, long("five"), "six", session_id=stack.branch(session_id))

    assert summary_requests(stack)[1].startswith(
        "Earlier summary:\nFirst summary.\n\nConversation:\nuser: three"
    )
    assert said(stack.requests[-1]) == [summary("Second summary."), long("five"), "FIVE", "six"]


def test_the_providers_count_of_tokens_decides_when_to_summarize(stack):
    use(stack)
    summarize(stack, "They looked up tea.")
    stack.script(Call("lookup", {"item": "tea"}, id="tea"), Reply("Found.", usage={"input_tokens": 2000}))

    talk(stack, "next", session_id=stack.invoke("Tea?")["session_id"])

    assert 'call tea: lookup {"item": "tea"}\nresult of tea: value of tea' in summary_requests(stack)[0]
    assert said(stack.requests[-1]) == [summary("They looked up tea."), "next"]


def test_turning_summaries_off_gives_the_model_every_turn_again(stack):
    use(stack)
    summarize(stack, "A summary.")
    session_id = talk(stack, long("one"), long("two"), long("three"), "four")

    stack.use("desk")
    talk(stack, "five", session_id=session_id)

    assert len(stack.requests[-1].user_messages) == 5


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_context_length_error_leads_to_a_summary_and_one_more_try(either_stack, is_cut):
    stack = either_stack
    use(stack, 100_000)
    if is_cut:
        stack.cut_everywhere()
    session_id = talk(stack, "one", "two")
    summarize(stack, "They counted.")
    stack.script(Call("lookup", {"item": "tea"}), TOO_LONG, pay(), "Paid.")

    turn = stack.invoke("Pay", session_id=session_id)
    if is_cut:
        replayed = run("replay", "--address", stack.services.address, "--dir", stack.folder, **stack.environ)
        assert replayed.stdout == "Replayed 1 execution: none would break.\n"
    assert answer(stack.resume(turn)) == "Paid."
    talk(stack, "bye", session_id=session_id)

    assert said(stack.requests[-1]) == [summary("They counted."), "Pay", "Paid.", "bye"]
    assert (len(summary_requests(stack)), stack.ran()) == (1, ["lookup tea", "pay 5"])


def test_a_context_length_error_after_a_summary_fails_the_turn(either_stack):
    stack = either_stack
    use(stack, 100_000)
    session_id = talk(stack, "one")
    summarize(stack, "They counted.")
    stack.script(TOO_LONG, TOO_LONG)

    assert "context window" in failure(stack.invoke(session_id=session_id), "llm_invocation_failed")
    assert stack.provider.faults() == []


def test_without_summaries_a_context_length_error_fails_the_turn_and_names_the_setting(stack):
    stack.use("desk")
    stack.script(TOO_LONG)

    assert "summarize_after_tokens" in failure(stack.invoke(), "llm_invocation_failed")


def test_a_conversation_too_long_to_summarize_at_once_is_read_in_parts(stack):
    use(stack, 100_000)
    session_id = talk(stack, long("one"), long("two"), long("three"))
    summarize(stack, TOO_LONG, "Half.", "Whole.", "Whole.")
    stack.script(TOO_LONG)

    talk(stack, "four", session_id=session_id)

    whole, *parts = (each.partition("Conversation:\n")[2] for each in summary_requests(stack))
    assert ("".join(parts), said(stack.requests[-1])) == (whole, [summary("Whole."), "four"])


def test_a_failed_summary_fails_the_turn_and_a_retry_goes_on(either_stack):
    stack = either_stack
    use(stack)
    session_id = talk(stack, long("one"), long("two"), long("three"))
    summarize(stack, Fail(400), "A summary.")

    turn = stack.invoke(session_id=session_id)
    stack.script("Done.")

    failure(turn, "llm_invocation_failed")
    assert answer(stack.retry(turn["execution_id"])) == "Done."


def test_policies_cover_what_is_summarized_and_the_summary(stack):
    use(stack)
    session_id = talk(stack, long(f"one {CARD}"), long("two"), long("three"))
    put(stack, guardrail("modify", "llm_input"))
    summarize(stack, f"The card is {CARD}.")

    talk(stack, "four", session_id=session_id)
    put(stack)

    assert "one [CARD]" in summary_requests(stack)[0]
    assert said(stack.requests[-1])[0] == summary("The card is [CARD].")


def test_a_long_conversation_is_not_cut_inside_what_a_policy_must_find(stack):
    use(stack)
    session_id = talk(stack, f"{'bla ' * 7996}{CARD} end")
    put(stack, guardrail("modify", "llm_input"))
    summarize(stack, "First.", "Second.")

    talk(stack, "next", session_id=session_id)
    put(stack)

    assert "[CARD] end" in summary_requests(stack)[1]


def test_a_summary_that_is_blocked_says_so_and_its_input_is_in_no_view(stack):
    use(stack)
    session_id = talk(stack, long("one hunter2"), long("two"), long("three"))
    put(stack, guardrail("block", "llm_output"))
    summarize(stack, f"The card is {CARD}.")

    turn = stack.invoke("four", session_id=session_id)
    put(stack)

    assert "summarizes the session's older turns" in failure(turn, "policy_denied")
    [call] = stack.activities(turn["execution_id"])
    assert (call["path"], call["input"]) == ("summary:0/model:0", [])
