"""Chat Completions when things are lost: a retry never runs a turn twice, and no text is repeated."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from tests.protocols.chats import Chat, answer_open_wait, user
from tests.protocols.helpers import openai_client
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.stack import until

# Only OpenAI's own clients say whether a request is a retry.
NO_COUNT = {"x-stainless-retry-count": openai.omit}
counted_or_not = pytest.mark.parametrize("headers", [{}, NO_COUNT], ids=["counted", "not counted"])


@pytest.fixture
def stack(short_lease_stack):
    return short_lease_stack


@pytest.fixture
def proxy(stack):
    with Proxy(stack.http.base_url.port) as proxy:
        yield proxy


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads


def through(proxy, stack, **options):
    return Chat(stack, openai_client(stack, url=f"http://127.0.0.1:{proxy.port}"), **options)


def turns_of(stack, chat):
    return stack.get("/api/v1/executions", user_id=chat.options["user"])["executions"]


def age(stack, chat, minutes):
    sql = "UPDATE executions SET updated_at = updated_at - ? WHERE user_id = ?"
    stack.sql(sql, minutes * 60_000_000, chat.options["user"])
    stack.sql("UPDATE exchanges SET answered_at = answered_at - ?", minutes * 60_000_000)


@counted_or_not
def test_a_retry_after_a_lost_connection_joins_the_running_turn(stack, proxy, threads, headers):
    stack.script(Call("hold", {"gate": "g"}), "Done.")
    chat = through(proxy, stack, extra_headers=headers)
    answer = threads.submit(chat.say, "Go")
    until(lambda: stack.effects("hold"))
    proxy.cut()
    until(lambda: "agentengine_watchers 1" in stack.http.get("/metrics").text)
    stack.open_gate("g")
    assert (answer.result(), len(stack.effects("hold")), len(turns_of(stack, chat))) == ("Done.", 1, 1)


@pytest.mark.parametrize("headers", [{}, NO_COUNT | {"Idempotency-Key": "k"}], ids=["counted", "with a key"])
def test_a_retry_after_a_proxy_lost_the_whole_answer_gets_that_answer(stack, proxy, threads, headers):
    stack.script("Done.", "Twice.")
    chat = through(proxy, stack, extra_headers=headers)
    proxy.black_hole(only="answers")
    answer = threads.submit(chat.say, "Go")
    delivered = "SELECT 1 FROM exchanges WHERE delivery = 'answer' AND execution_id = ?"
    until(lambda: (turns := turns_of(stack, chat)) and stack.sql(delivered, turns[0]["execution_id"]))
    proxy.cut()
    proxy.heal()
    assert (answer.result(), len(stack.requests)) == ("Done.", 1)


@counted_or_not
def test_a_retry_after_the_engine_was_killed_joins_the_turn(stack, threads, headers):
    stack.script(Call("hold", {"gate": "g"}), "Done.")
    chat = Chat(stack, openai_client(stack, max_retries=20), extra_headers=headers)
    answer = threads.submit(chat.say, "Go")
    until(lambda: stack.effects("hold"))
    stack.restart("engine")
    stack.open_gate("g")
    assert (answer.result(), len(stack.effects("hold")), len(turns_of(stack, chat))) == ("Done.", 1, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_completion_gets_through_a_killed_runtime(stack, threads, stream):
    stack.script(Reply("Wait.", Call("hold", {"gate": "g"})), "Done.")
    chat = Chat(stack, openai_client(stack, max_retries=0), stream=stream)
    answer = threads.submit(chat.say, "Go")
    until(lambda: stack.effects("hold"))
    stack.restart("runtime")
    stack.open_gate("g")
    assert answer.result() == ("Wait.\n\nDone." if stream else "Done.")
    assert (len(stack.effects("hold")), stack.execution(chat.execution_id)["attempts"]) == (1, 2)


@counted_or_not
def test_equal_requests_at_the_same_time_are_turns_of_their_own(stack, threads, headers):
    stack.script(*[Call("hold", {"gate": "g"})] * 4, *["Done."] * 4)
    chat = Chat(stack, extra_headers=headers)
    create = chat.client.chat.completions.create
    answers = [threads.submit(create, messages=[user("Go")], **chat.options) for _ in range(4)]
    until(lambda: len(stack.effects("hold")) == 4)
    stack.open_gate("g")
    assert len({each.result().id for each in answers}) == len(turns_of(stack, chat)) == 4


def test_requests_with_one_key_are_one_turn_and_other_content_is_refused(stack, threads):
    stack.script("Done.")
    chat = Chat(stack, extra_headers={"Idempotency-Key": "order-7"})
    create = chat.client.chat.completions.create
    answers = [threads.submit(create, messages=[user("Go")], **chat.options) for _ in range(4)]
    assert len({each.result().id for each in answers}) == len(turns_of(stack, chat)) == 1
    with pytest.raises(openai.BadRequestError, match="first used with other content"):
        chat.say("Stop")


@pytest.mark.parametrize(("minutes", "answer"), [(14, "First."), (16, "Second.")])
def test_a_stream_that_was_left_is_joined_only_for_a_while(stack, minutes, answer):
    stack.script(Reply("First", pause := Pause(), "."), "Second.")
    chat = Chat(stack)
    chat.client.chat.completions.create(messages=[user("Go")], stream=True, **chat.options).close()
    (turn,) = turns_of(stack, chat)
    until(
        lambda: stack.sql(
            "SELECT 1 FROM exchanges WHERE delivery = 'lost' AND execution_id = ?", turn["execution_id"]
        )
    )
    pause.release()
    assert stack.settled(turn["execution_id"])["status"] == "completed"
    age(stack, chat, minutes)
    assert chat.say("Go") == answer


@pytest.mark.parametrize(("hours", "answer"), [(23, "Paid."), (25, "Second.")])
def test_an_answer_after_an_approval_can_be_fetched_for_a_day(stack, hours, answer):
    stack.script(Call("pay", {"amount": 1}), "Paid.", "Second.")
    chat = Chat(stack)
    chat.say("Pay")
    answer_open_wait(stack, chat.execution_id, confirmed=True)
    age(stack, chat, hours * 60)
    assert chat.regenerate() == answer


def test_a_marked_retry_joins_its_turn_after_another_has_followed_it(stack):
    stack.script(Reply("Do", pause := Pause(), "ne."), "Other.", "Twice.")
    chat = Chat(stack, extra_headers={"X-Session-ID": "followed"})
    with chat.client.chat.completions.create(messages=[user("Go")], stream=True, **chat.options):
        pause.wait_reached()
    until(lambda: stack.sql("SELECT 1 FROM exchanges WHERE session_id = 'followed' AND delivery = 'lost'"))
    pause.release()
    assert Chat(stack, **chat.options).say("Next") == "Other."
    assert (
        chat.say("Go", extra_headers={"X-Session-ID": "followed", "x-stainless-retry-count": "1"}) == "Done."
    )


def test_a_message_whose_client_left_while_it_waited_its_turn_runs_only_when_it_comes_again(
    stack, proxy, threads
):
    def watchers(count):
        until(lambda: f"agentengine_watchers {count}" in stack.http.get("/metrics").text)

    stack.script(Reply(pause := Pause(), "First."), "Once.", "Twice.")
    chat = through(proxy, stack, extra_headers=NO_COUNT | {"X-Session-ID": "behind"})
    stack.invoke(session_id="behind", user_id=chat.options["user"], wait=False)
    pause.wait_reached()
    chat.client = chat.client.with_options(max_retries=0)
    lost = threads.submit(chat.say, "Go")
    watchers(1)
    proxy.cut()
    assert isinstance(lost.exception(), openai.APIConnectionError)
    try:
        watchers(0)
        again = threads.submit(chat.send)
        watchers(1)
    finally:
        pause.release()
    assert (again.result(), len(turns_of(stack, chat))) == ("Once.", 2)


def test_a_retry_of_the_request_that_fetches_an_approved_turns_answer_joins_that_turn(stack):
    stack.script(Call("pay", {"amount": 1}), "Paid.", "Second.")
    chat = Chat(stack)
    chat.say("Pay")
    answer_open_wait(stack, chat.execution_id, confirmed=True)
    age(stack, chat, 600)
    chat.regenerate()
    assert chat.regenerate(extra_headers={"x-stainless-retry-count": "1"}) == "Paid."


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_turn_that_an_operator_has_retried_is_joined(stack, stream):
    stack.script(Call("ping"), Fail(400, "No."), "Fine now.")
    chat = Chat(stack, stream=stream)
    with pytest.raises(openai.APIError) as raised:
        chat.say("Go")
    assert stack.retry(raised.value.body["execution_id"])["status"] == "completed"
    assert (chat.send(), len(stack.effects()), len(turns_of(stack, chat))) == ("Fine now.", 1, 1)


def start_over(stack, threads, chat, *second_try):
    """Streams some text, and kills the pod so that the model call starts over."""
    stack.script(Reply("Your refund ", "is on", Pause()), Reply(*second_try))
    answer = threads.submit(chat.say, "Refund?")
    until(lambda: hasattr(chat, "chunks") and chat.streamed == "Your refund is on")
    stack.restart("toolpod")
    return answer


def test_a_model_call_that_starts_over_with_the_same_words_does_not_show(stack, threads):
    chat = Chat(stack, stream=True)
    assert (
        start_over(stack, threads, chat, "Your ", "refund is on its", " way.").result()
        == "Your refund is on its way."
    )


@pytest.mark.parametrize("second_try", ["Your refund was sent.", "Your refund"], ids=["other", "shorter"])
def test_a_model_call_that_starts_over_with_other_words_ends_the_stream_and_a_repeat_gets_the_answer(
    stack, threads, second_try
):
    chat = Chat(stack, stream=True)
    with pytest.raises(openai.APIError, match="Send the same request again") as raised:
        start_over(stack, threads, chat, second_try).result()
    assert (raised.value.code, chat.streamed) == ("answer_restarted", "Your refund is on")
    assert (chat.send(), len(turns_of(stack, chat))) == (second_try, 1)


def test_each_request_may_reach_another_engine(tmp_path, threads):
    with Cluster(tmp_path, replicas=(2, 1, 1), lease_seconds=2) as cluster:
        first, second = (openai_client(cluster.via(each), max_retries=0) for each in cluster.engines)
        cluster.script("One.", "Two.", "Three.", Call("hold", {"gate": "g"}), "Done.")
        chat = Chat(cluster, first)
        chat.say("Hello")
        session, chat.client = chat.session_id, second
        assert (chat.say("More"), chat.session_id) == ("Two.", session)
        chat.client = first
        assert chat.regenerate() == "Three."

        answer = threads.submit(chat.say, "Go")
        until(lambda: cluster.effects("hold"))
        cluster.engines[0].kill()
        assert isinstance(answer.exception(), openai.APIConnectionError)
        chat.client = second
        again = threads.submit(chat.send, extra_headers=NO_COUNT)
        cluster.open_gate("g")
        assert (again.result(), len(cluster.effects("hold"))) == ("Done.", 1)
