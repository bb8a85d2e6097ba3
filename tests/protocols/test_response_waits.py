"""Responses of workflows, whose questions, timers and signals have no item."""

import pytest

from tests.protocols.responses import Responder, types
from tests.support.stack import until
from tests.workflows.stack import WorkflowStack


@pytest.fixture
def stack(shared_stack):
    return shared_stack(WorkflowStack, module="waits")


def test_a_question_is_told_in_text_and_the_response_has_the_answer_later(stack):
    stack.use("main")
    stack.echo()
    client = Responder(stack, stream=True)
    response = client.create("tea")
    assert (response.status, types(response)) == ("completed", ["message"])
    assert "a question" in response.output_text
    assert f"/#/executions/{response.execution_id}" in response.output_text
    ended = stack.answer(stack.execution(response.execution_id), False)
    assert (
        client.api.retrieve(response.id).output_text == client.create("tea").output_text == ended["response"]
    )


def test_a_background_response_is_in_progress_while_it_waits_for_a_timer(stack):
    stack.use("napping")
    client = Responder(stack)
    started = client.create("3600", background=True)
    turn = until(lambda: (turn := stack.execution(started.execution_id))["status"] == "suspended" and turn)
    waiting = client.api.retrieve(started.id)
    assert (waiting.status, waiting.output) == ("in_progress", [])
    stream = client.api.retrieve(started.id, stream=True)
    assert [next(stream).type for _ in range(2)] == ["response.created", "response.in_progress"]
    ended = stack.skip(turn)
    *_, last = stream
    assert (last.type, last.response.output_text) == ("response.completed", ended["response"])


@pytest.mark.parametrize("background", [False, True])
def test_only_the_stream_of_a_background_response_goes_on_over_a_timer(stack, background):
    stack.use("napping")
    response = Responder(stack, stream=True).create("1.5", background=background)
    assert ("waits for a timer" in response.output_text) != background
    until(stack.ran)
