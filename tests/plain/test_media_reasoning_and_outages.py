"""Images, files, kept reasoning and outages, against the plain Runner and on the services."""

from hashlib import sha256

import pytest

from agentengine_testing import Call, Fail, Hosted, Reply
from tests.apps.turns import answer, failure
from tests.plain.scenario import Say, Scenario, check, each_of, pay
from tests.support.media import file_part, image_part, png, text_part
from tests.support.stack import kinds, text_of, until

MODULE = "hosted"

KEEP = {"durability": {"reasoning": "keep"}}
LOOKUP = Call("lookup", {"item": "tea"}, id="tea")
SEARCH = Hosted("web_search_call", action={"type": "search", "query": "tea"})
ATTACHED = [
    text_part("What are these?"),
    image_part(png(), detail="low"),
    {"type": "input_image", "image_url": "https://example.com/a.png"},
    file_part(),
    {"type": "input_file", "file_id": "file_1"},
]

SCENARIOS = {
    "images and files in a message": Scenario(
        "searcher",
        [LOOKUP, pay(), "Two of each.", "Bye.", "Bye again."],
        [Say(ATTACHED), Say([image_part(png(seed=1))]), Say("Bye", in_branch=True)],
    ),
    "kept reasoning": Scenario(
        "searcher",
        [
            Reply(SEARCH, LOOKUP, reasoning="Look it up."),
            Reply("One moment.", pay(), reasoning="Now pay."),
            Reply("Done.", reasoning="Tell them."),
            "Bye.",
        ],
        [Say(), Say("Bye")],
        manifest=KEEP,
    ),
    "a rate limit and a server's error": Scenario(
        "searcher", [Fail(429, headers={"retry-after-ms": "10"}), LOOKUP, pay(), Fail(503), "Done."]
    ),
}


@each_of(SCENARIOS)
def test_media_reasoning_and_retries_work_as_under_the_plain_runner(either_stack, scenario):
    check(either_stack, scenario)


def model_calls(stack, turn):
    return [each for each in stack.activities(turn["execution_id"]) if each["kind"] == "model"]


def test_a_turn_outlasts_an_outage_says_why_it_waits_and_keeps_every_try(stack):
    stack.use("searcher")
    stack.script(
        LOOKUP, Fail(429, "Slow down."), Fail(500), Reply("Half an ans", cut=True), Fail(429), "Done."
    )

    stream = stack.stream()
    events = stream.read_all()

    waits = [each["metadata"] for each in events if each["chunk_type"] == "status"]
    assert [each["reason"] for each in waits] == [
        "rate_limited",
        "provider_unavailable",
        "provider_unavailable",
        "rate_limited",
    ]
    assert all(each["wait_seconds"] > 0 and each["message"] for each in waits)
    assert (text_of(events), stack.ran()) == ("Done.", ["lookup tea"])
    call = model_calls(stack, {"execution_id": stream.execution_id})[1]
    assert (call["tries"], len(call["earlier_tries"]), len(call["notes"])) == (5, 4, 4)
    assert "Slow down." in call["earlier_tries"][0]["error"] and "Slow down." in call["notes"][0]
    assert kinds(stack.watch(stream.execution_id).read_all()).count("status") == 4


@pytest.mark.parametrize("role", ["engine", "toolpod"])
def test_a_wait_for_the_provider_survives_a_lost_service(stack, role):
    stack.use("searcher")
    stack.script(Fail(429, headers={"retry-after": "100"}), "Done.")
    stream = stack.stream()
    stream.read_until(lambda read: "status" in kinds(read.seen))
    stack.restart(role)

    assert stack.settled(stream.execution_id)["response"] == "Done."
    [call] = model_calls(stack, {"execution_id": stream.execution_id})
    assert "429" in call["earlier_tries"][0]["error"]


def test_a_cancel_ends_a_wait_for_the_provider(stack):
    stack.use("searcher")
    stack.script(Fail(429, headers={"retry-after": "100"}))
    turn = stack.invoke(wait=False)
    until(lambda: stack.requests)
    stack.cancel(turn["execution_id"])
    assert stack.settled(turn["execution_id"])["status"] == "cancelled"


def test_past_model_retry_seconds_the_turn_fails_and_a_retry_goes_on(stack):
    stack.use("searcher", durability={"model_retry_seconds": 0})
    stack.script(LOOKUP, *[Fail(503)] * 3)
    turn = stack.invoke()
    assert "failed after 3 tries" in failure(turn, "llm_invocation_failed")

    stack.script("Done.")
    stack.retry(turn["execution_id"])
    assert (answer(stack.settled(turn["execution_id"])), stack.ran()) == ("Done.", ["lookup tea"])


def test_an_app_outlasts_a_cut_stream_only_if_it_asks_to(app_stack):
    app_stack.use("searcher")
    app_stack.script(Reply("Half", cut=True))
    assert "ended before the response was complete" in failure(app_stack.invoke(), "llm_invocation_failed")

    app_stack.use("searcher", durability={"model_retry_seconds": 60})
    app_stack.script(Reply("Half", cut=True), "Done.")
    assert answer(app_stack.invoke()) == "Done."


def test_each_user_gets_a_safety_identifier_if_the_app_asks_for_that(stack):
    def sent(*users):
        stack.script(*["Hello."] * len(users))
        for user in users:
            stack.invoke(user_id=user)
        return [each.body.get("safety_identifier") for each in stack.requests[-len(users) :]]

    stack.use("searcher")
    assert sent("ada") == [None]
    stack.use("searcher", safety_identifier=True)
    assert sent("ada", "bob", "ada") == [sha256(user).hexdigest() for user in (b"ada", b"bob", b"ada")]


def test_a_remembered_message_whose_image_is_left_out_is_not_empty(stack):
    stack.use("searcher")
    stack.script(LOOKUP, Fail(400), Fail(400), "Done.")
    session_id = stack.invoke("", content=[image_part(png())])["session_id"]
    for _ in range(2):
        stack.invoke("Again", session_id=session_id)
    assert (stack.requests[-1].user_messages, stack.requests[-1].images) == (["[image]", "Again"], [])
