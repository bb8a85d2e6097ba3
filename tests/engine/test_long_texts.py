"""A long message or answer is stored once, and every reader gets all of it."""

from agentengine_testing import Call


def test_a_long_message_and_a_long_answer_are_stored_once_and_read_whole(stack):
    message, answer = ('Say "grüß"\n' * 20_000, "It is C:\\new 😀\n" * 20_000)
    stack.script(Call("pay", {"amount": 7}), answer)
    waiting = stack.invoke(message)
    turn = stack.resume(waiting)

    assert turn["response"] == stack.execution(turn["execution_id"])["response"] == answer
    listed = stack.http.get("/api/v1/executions", params={"session_id": turn["session_id"]}).json()
    assert [each["response"] for each in listed["executions"]] == [answer]
    assert [request.body["input"][0]["content"] for request in stack.requests] == [message, message]
    blobs = stack.sql("SELECT LENGTH(body) FROM session_blobs WHERE session_id = ?", turn["session_id"])
    assert sorted(size for (size,) in blobs if size > 10_000) == [len(message.encode()), len(answer.encode())]
    row = "SELECT LENGTH(message), LENGTH(response) FROM executions WHERE id = ?"
    assert stack.sql(row, turn["execution_id"]) == [(10_000, 10_000)]
