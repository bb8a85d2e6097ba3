"""What these tests do with a turn, and read from it."""

from agentengine_testing import Call
from tests.support.stack import outputs


def answer(turn):
    assert turn["status"] == "completed", turn.get("error") or turn
    return turn["response"]


def failure(turn, code):
    assert (turn["status"], turn.get("error_code")) == ("error", code), turn
    return turn["error"]


def calls(stack, turn):
    return [each for each in stack.activities(turn["execution_id"]) if each["kind"] == "tool"]


def run_call(stack, call):
    """What the model is told of this call, and the call's record."""
    stack.script(call, "done")
    turn = stack.invoke()
    assert answer(turn) == "done"
    [told], [record] = outputs(stack.requests[-1]), calls(stack, turn)
    return told, record


def evaluate(expression):
    return Call("evaluate", {"expression": expression})


def said(request):
    """The text of each user and assistant message in a provider request, on either API."""
    items = request.body.get("messages") or request.body["input"]
    contents = [item.get("content") for item in items if item.get("role") in ("user", "assistant")]
    return [each if isinstance(each, str) else each[0]["text"] for each in contents if each is not None]
