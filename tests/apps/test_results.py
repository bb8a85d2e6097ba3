"""What the model is given for a tool's result, and for an agent's `output_type`."""

import datetime
import json
import sqlite3
from contextlib import closing

import pydantic
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from agentengine._internal import json_values
from agentengine_testing import Call
from tests.apps.graphs import agent
from tests.apps.turns import answer, evaluate, failure, run_call
from tests.support.libraries import require_library
from tests.support.stack import outputs
from toolpod_svc.results import result_text

ORDER = "Order(colour='red', size=Size(164.0), due='2030-01-02')"
IMAGE = {"type": "input_image", "image_url": "data:,"}
QUERY = (
    f"sa.create_engine('sqlite://').connect().execute(sa.text(\"SELECT {2**63 - 1} AS id, 'ann' AS name\"))"
)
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
        ("{'id': [2**63 - 1, -(2**53) - 1]}", '{"id":[9223372036854775807,-9007199254740993]}'),
        (MODEL.format("int", "10**30"), '{"value":1000000000000000000000000000000}'),
        ("__import__('types').MappingProxyType({'b': 1, 'a': 2})", '{"a":2,"b":1}'),
        ("[__import__('collections').ChainMap({'a': 1}, {'b': 2})]", '[{"a":1,"b":2}]'),
        ("{'type': 'file', 'file_id': 'f', 'size': 1}", '{"file_id":"f","size":1,"type":"file"}'),
        ("{'type': 'image', 'image_url': None}", '{"image_url":null,"type":"image"}'),
        ("[{'type': 'file', 'file_id': 'f'}, 1]", '[{"file_id":"f","type":"file"},1]'),
        ("{'type': ['image']}", '{"type":["image"]}'),
        ("agents.ToolOutputText(text='plain')", "plain"),
        ("{'type': 'image', 'width': 3}", '{"type":"image","width":3}'),
    ],
)
def test_a_string_is_unchanged_and_anything_else_is_canonical_json(stack, expression, text):
    assert run_call(stack, evaluate(expression))[0] == text


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("float('nan')", "nan"),
        ("{'mean': float('nan'), 'n': 0}", "{'mean': nan, 'n': 0}"),
        ("Size(float('inf'))", "Size(width=inf)"),
        (MODEL.format("float", "float('nan')"), "value=nan"),
        (MODEL.format("dict", "{'mean': float('nan')}"), "value={'mean': nan}"),
        ("b'raw'", "b'raw'"),
        ("type('Receipt', (), {'__str__': lambda self: 'receipt 7'})()", "receipt 7"),
        ("(loop := [], loop.append(loop))", "([[...]], None)"),
        ("['\\ud800']", "['\\ud800']"),
    ],
)
def test_a_result_with_no_json_form_is_printed_as_the_sdk_prints_it(stack, expression, text):
    told, record = run_call(stack, evaluate(expression))
    assert (told, record["status"]) == (text, "completed")


@pytest.mark.parametrize(
    ("expression", "parts"),
    [
        ("agents.ToolOutputImage(image_url='data:,')", [IMAGE]),
        ("{'type': 'image', 'image_url': 'data:,'}", [IMAGE]),
        (
            "['see', agents.ToolOutputFileContent(file_id='f')]",
            [{"type": "input_text", "text": "see"}, {"type": "input_file", "file_id": "f"}],
        ),
    ],
)
def test_an_image_or_a_file_reaches_the_model_as_a_part(stack, expression, parts):
    told, record = run_call(stack, evaluate(expression))
    assert (told, record["status"]) == (parts, "completed")


def test_what_cannot_be_text_is_named_and_the_call_is_no_failure(stack):
    told, record = run_call(stack, evaluate("type('Shy', (), {'__str__': lambda self: 1 / 0})()"))
    assert told == "[The tool ran, and gave a Shy that cannot be written as text.]"
    assert record["status"] == "completed"


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("np.int64(2**62 + 1)", "4611686018427387905"),
        ("{'n': np.int32(3), 'ok': np.True_, np.int64(1): np.eye(1)}", '{"1":[[1]],"n":3,"ok":true}'),
        ("np.array(['2030-01-02'], 'datetime64[ns]')", '["2030-01-02T00:00:00.000000000"]'),
        (
            "pd.DataFrame({'id': [2**62 + 1, 2], 'x': [0.1, None],"
            " 'due': pd.to_datetime(['2030-01-02', None])})",
            '[{"due":"2030-01-02T00:00:00","id":4611686018427387905,"x":0.1},{"due":null,"id":2,"x":null}]',
        ),
        ("pd.DataFrame({'to': ['a', 'a'], 'n': [1, 2]}).groupby('to').sum()", '[{"n":3,"to":"a"}]'),
        ("pd.DataFrame([[1, 2]], columns=['n', 'n'])", "   n  n\n0  1  2"),
        ("pd.DataFrame({'owed': [5]}, index=[1001])", '[{"index":1001,"owed":5}]'),
        ("pd.Series({'ann': 1, 'bo': 2})", '{"ann":1,"bo":2}'),
        (f"{QUERY}.all()", '[{"id":9223372036854775807,"name":"ann"}]'),
        (f"{QUERY}.mappings().one()", '{"id":9223372036854775807,"name":"ann"}'),
    ],
)
def test_arrays_data_frames_and_rows_are_json(stack, expression, text):
    require_library("pandas", "sqlalchemy")
    with_libraries = f"(lambda np, pd, sa: {expression})(*map(__import__, ['numpy', 'pandas', 'sqlalchemy']))"
    assert run_call(stack, evaluate(with_libraries))[0] == text


def test_a_row_of_sqlite_is_json():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert result_text(db.execute("SELECT 1 AS id").fetchall(), 100, 1000) == '[{"id":1}]'


def test_a_data_frame_whose_json_is_past_the_limit_is_printed(configured_stack):
    require_library("pandas")
    told, _ = run_call(configured_stack, evaluate("__import__('pandas').DataFrame({'n': range(1000)})"))
    assert told.endswith("[1000 rows x 1 columns]")


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.text()
        | st.integers(1 - 2**53, 2**53 - 1)
        | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.sampled_from("\ufb33😀"), inner),
        max_leaves=10,
    )
)
def test_canonical_json_is_rfc_8785_wherever_that_has_a_form(value):
    assert json_values.canonical(value) == rfc8785.dumps(value).decode()


def test_a_replay_gives_the_model_the_recorded_text(stack):
    stack.script(evaluate("{'noise': os.urandom(8).hex(), 'n': 1.0}"), Call("pay", {"amount": 1}), "done")
    assert answer(stack.resume(stack.invoke())) == "done"
    [before], [after, _] = map(outputs, stack.requests[1:])
    assert before == after
    assert before.startswith('{"n":1,"noise":')


@pytest.mark.parametrize("amount", [2**53, 2**53 + 1, -(2**63), 2**64 - 1, 10**30])
def test_a_large_integer_argument_is_exact_for_the_approver_and_the_tool(either_api, amount):
    stack = either_api
    stack.script(Call("pay", {"amount": amount}), "done")
    turn = stack.invoke()
    assert turn["interrupts"][0]["value"]["tool_call"]["args"] == {"amount": amount}
    stack.resume(turn)
    assert (stack.effects()[0]["amount"], outputs(stack.requests[-1])) == (amount, [f"paid {amount}"])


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
