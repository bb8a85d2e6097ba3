"""What the model is given for a tool's result, and for an agent's `output_type`."""

import datetime
import json

import pydantic
import pytest

from agentengine_testing import Call, Reply
from tests.apps.graphs import agent
from tests.apps.turns import answer, evaluate, failure, run_call
from tests.support.stack import TOOL_FAILURE, outputs

ORDER = "Order(colour='red', size=Size(164.0), due='2030-01-02')"
MODEL = "pydantic.create_model('Box', value=({}, ...))(value={})"


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (repr(' {"b": 1.0,  "a": "é"}\r\n\0'), ' {"b": 1.0,  "a": "é"}\r\n\0'),
        ("''", ""),
        ("None", "null"),
        ("{'b': 164.0, 'a': [True, None, 'é', 0.5]}", '{"a":[true,null,"é",0.5],"b":164}'),
        (f"[{ORDER}]", '[{"colour":"red","due":"2030-01-02","size":{"width":164}}]'),
        ("Colour.RED", '"red"'),
        ("{'at': datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC)}", '{"at":"2030-01-02T00:00:00Z"}'),
        ("{2: (1, 2), 10: 'x'}", '{"10":"x","2":[1,2]}'),
        ("[2**53, -(2**53)]", "[9007199254740992,-9007199254740992]"),
        ("agents.ToolOutputText(text='plain')", "plain"),
        ("{'type': 'image', 'width': 3}", '{"type":"image","width":3}'),
    ],
)
def test_a_string_is_unchanged_and_anything_else_is_canonical_json(stack, expression, text):
    assert run_call(stack, evaluate(expression))[0] == text


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("agents.ToolOutputImage(image_url='data:,')", "an image, a file or bytes"),
        ("['see', agents.ToolOutputFileContent(file_id='f')]", "an image, a file or bytes"),
        ("{'type': 'image', 'image_url': 'data:,'}", "an image, a file or bytes"),
        ("b'raw'", "an image, a file or bytes"),
        ("{'id': [2**53 + 1]}", "pass it as a string"),
        ("-(2**53) - 1", "pass it as a string"),
        (MODEL.format("int", "10**30"), "pass it as a string"),
        ("[float('nan')]", "cannot be written as JSON"),
        ("Size(float('inf'))", "cannot be written as JSON"),
        (MODEL.format("float", "float('nan')"), "cannot be written as JSON"),
        (MODEL.format("dict", "{'mean': float('nan')}"), "cannot be written as JSON"),
        ("object()", "cannot be written as JSON"),
        ("(loop := [], loop.append(loop))", "cannot be written as JSON"),
    ],
)
def test_a_result_with_no_exact_json_form_fails_the_call(stack, expression, words):
    told, record = run_call(stack, evaluate(expression))
    assert told == TOOL_FAILURE
    assert words in record["error"]


def test_a_replay_gives_the_model_the_recorded_text(stack):
    stack.script(evaluate("{'noise': os.urandom(8).hex(), 'n': 1.0}"), Call("pay", {"amount": 1}), "done")
    assert answer(stack.resume(stack.invoke())) == "done"
    [before], [after, _] = map(outputs, stack.requests[1:])
    assert before == after
    assert before.startswith('{"n":1,"noise":')


@pytest.mark.parametrize("amount", [2**53 + 1, -(2**53) - 1, 10**30])
def test_an_inexact_integer_in_arguments_fails_the_turn(stack, amount):
    stack.script(Reply(Call("ping"), Call("pay", {"amount": amount})))
    error = failure(stack.invoke(), "agent_error")
    assert "'pay'" in error
    assert "pass it as a string" in error
    assert stack.effects() == []


def test_the_largest_exact_integer_reaches_the_tool(stack):
    stack.script(Call("pay", {"amount": 2**53}), "done")
    stack.resume(stack.invoke())
    assert outputs(stack.requests[-1]) == ["paid 9007199254740992"]


class Quote(pydantic.BaseModel):
    total: float
    due: datetime.date


@pytest.mark.parametrize("model", ["model", "chat_model"])
def test_with_an_output_type_the_answer_is_json_text(stack, model):
    stack.deploy(lambda kit: agent(kit, model=getattr(kit, model), output_type=Quote))
    stack.script('{"total": 2.5, "due": "2030-01-02"}')
    assert json.loads(answer(stack.invoke())) == {"total": 2.5, "due": "2030-01-02"}
    body = stack.requests[0].body
    asked = body["text"]["format"] if model == "model" else body["response_format"]["json_schema"]
    assert (asked["strict"], list(asked["schema"]["properties"])) == (True, ["total", "due"])


def test_an_output_type_that_is_no_object_is_unwrapped(stack):
    stack.deploy(lambda kit: agent(kit, output_type=list[int]))
    stack.script('{"response": [1, 2]}')
    assert answer(stack.invoke()) == "[1,2]"


def test_an_answer_that_does_not_fit_the_output_type_fails_the_turn(stack):
    stack.deploy(lambda kit: agent(kit, output_type=Quote))
    stack.script('{"total": "plenty"}')
    turn = stack.invoke()
    assert "output_type" in failure(turn, "agent_error")
    assert stack.history(turn["session_id"]) == []
