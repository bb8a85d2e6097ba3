"""Resuming the stream of a response, and what a client sees when a model call starts over."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from agentengine_testing import Call, Citation, Fail, Image, Pause, Reply
from tests.protocols.chats import Chat
from tests.protocols.helpers import openai_client
from tests.protocols.responses import Responder, answers, check_numbers, output_of, read_text, text_of, types
from tests.support import media
from tests.support.cluster import Cluster

REASONING = "reasoning_summary_text"


@pytest.fixture
def stack(shared_stack):
    return shared_stack(manifest={"durability": {"reasoning": "keep"}}, lease_seconds=2)


def without_deltas(events):
    return [event.to_dict() for event in events if not event.type.endswith(".delta")]


def test_a_stream_resumes_after_each_of_its_events_also_once_the_turn_has_gone_on(stack):
    pause = Pause()
    first = Reply(
        Image(media.png()), "Ol", pause, "á 🍵", Citation(), Call("lookup", {"item": "a"}), reasoning="Hm."
    )
    stack.script(first, Reply("Paying.", Call("pay", {"amount": 5})), "Paid.")
    client = Responder(stack)
    stream = client.start("Go")
    events = read_text(stream, "Ol")
    pause.release()
    events += stream
    check_numbers(events)
    response = events[-1].response
    shown = ["reasoning", "message", "image_generation_call", "mcp_call", "message", "mcp_approval_request"]
    assert types(response) == shown
    after_approval = list(client.start(answers(response)))

    for whole in (events, after_approval):
        for index, event in enumerate(whole, 1):
            rest = list(client.resume(whole[0].response.id, event))
            check_numbers(whole[:index] + rest)
            assert without_deltas(rest) == without_deltas(whole[index:])
            assert (text_of(rest), text_of(rest, REASONING)) == (
                text_of(whole[index:]),
                text_of(whole[index:], REASONING),
            )


def test_the_stream_helper_resumes_inside_text_that_is_stored_whole(stack):
    stack.script(Reply("One, t", pause := Pause(), "wo, three."))
    client = Responder(stack)
    with client.start("Count", background=True) as stream:
        seen = read_text(stream, "One, t")
    pause.release()
    response_id = seen[0].response.id
    stack.settled(seen[0].response.execution_id)
    with client.api.stream(response_id=response_id, starting_after=seen[-1].sequence_number) as stream:
        assert text_of(stream) == "wo, three."
        assert stream.get_final_response().output_text == "One, two, three."


def test_a_model_call_that_starts_over_shows_nothing_twice(stack):
    stack.script(
        Reply("Hello, ", Pause(), reasoning="First thought."),
        Reply("Hel", "lo, Ann.", reasoning="Another, longer thought."),
    )
    client = Responder(stack)
    stream = client.start("Hi")
    seen = read_text(stream, "Hello, ")
    stack.restart("toolpod")
    events = [*seen, *stream]
    assert (text_of(events), text_of(events, REASONING)) == ("Hello, Ann.", "First thought.")
    assert events[-1].response.output_text == "Hello, Ann."
    assert text_of(client.resume(events[0].response.id, seen[-1])) == "Ann."


@pytest.mark.parametrize(("second", "shown"), [("I think so.", "I think so."), ("No, not so.", "I think")])
def test_reasoning_that_starts_over_is_not_repeated(stack, second, shown):
    stack.script(Reply(Pause(), reasoning="I think"), Reply("Yes.", reasoning=second))
    stream = Responder(stack).start("Hi")
    events = read_text(stream, "I think", REASONING)
    stack.restart("toolpod")
    events += stream
    assert (text_of(events, REASONING), text_of(events)) == (shown, "Yes.")


def test_chat_completions_does_not_repeat_reasoning_that_starts_over(stack):
    stack.script(Reply(pause := Pause(), reasoning="I think"), Reply("Yes.", reasoning="I think so."))
    chat = Chat(stack, stream=True)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(chat.say, "Hi")
        pause.wait_reached()
        stack.restart("toolpod")
        assert answer.result() == "Yes."
    deltas = [chunk.choices[0].delta.to_dict() for chunk in chat.chunks]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "I think so."


def test_a_model_call_that_starts_over_with_other_words_ends_the_stream_and_a_repeat_gets_the_answer(stack):
    stack.script(Reply("Hello, ", Pause()), "Good day.")
    client = Responder(stack)
    stream = client.start("Hi")
    seen = read_text(stream, "Hello, ")
    stack.restart("toolpod")
    with pytest.raises(openai.APIError, match="started over") as raised:
        next(stream)
    assert raised.value.code == "answer_restarted"
    again = client.create("Hi")
    assert (again.id, again.output_text, len(stack.requests)) == (seen[0].response.id, "Good day.", 2)


def test_a_whole_response_has_only_the_last_try(stack):
    stack.script(Reply("Hello, ", pause := Pause()), "Good day.")
    with ThreadPoolExecutor() as pool:
        response = pool.submit(Responder(stack).create, "Hi")
        pause.wait_reached()
        stack.restart("toolpod")
        assert response.result().output_text == "Good day."


def test_a_resume_says_why_a_turn_failed_after_text_that_was_not_stored(stack):
    stack.script(Reply("Hello, ", Pause()), Fail(400, "No such thing."))
    client = Responder(stack)
    with client.start("Hi") as stream:
        seen = read_text(stream, "Hello, ")
    stack.restart("toolpod")
    stack.settled(seen[0].response.execution_id)
    (last,) = client.resume(seen[0].response.id, seen[-1])
    check_numbers([*seen, last])
    assert (last.type, "No such thing." in last.response.error.message) == ("response.failed", True)


def test_resuming_after_a_sequence_number_past_the_end_is_an_error(stack):
    stack.script("Hello.")
    client = Responder(stack)
    with pytest.raises(openai.APIError, match="none of this response's"):
        list(client.api.retrieve(client.create("Hi").id, stream=True, starting_after=2**52))


def test_another_engine_resumes_a_stream_and_never_splices_two_answers(tmp_path):
    with Cluster(tmp_path, replicas=(2, 1, 1), lease_seconds=2) as cluster:
        first, second = (
            Responder(cluster, client=openai_client(cluster.via(each), max_retries=0))
            for each in cluster.engines
        )
        cluster.script(Reply("One, ", pause := Pause(), "two, ", Pause()), "One, zwei, drei.")
        with first.start("Count", background=True) as stream:
            seen = read_text(stream, "One, ")
        response_id = seen[0].response.id
        with second.resume(response_id, seen[-1]) as stream:
            pause.release()
            more = read_text(stream, "two, ")
        cluster.engines[0].kill()

        with pytest.raises(openai.APIError, match="output has changed") as raised:
            next(second.resume(response_id, more[-1]))
        assert raised.value.code == "answer_restarted"
        rest = list(second.resume(response_id, seen[-1]))
        assert text_of(rest) == "zwei, drei."
        assert output_of(rest[-1].response) == output_of(second.api.retrieve(response_id))
