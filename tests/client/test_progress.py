"""Progress events, steps, notes and a context that does not fit, in the client and on HTTP."""

import jsonschema
import pytest

from agentengine.client import errors
from agentengine_testing import Call, Reply
from tests.support import kitchen


@pytest.fixture
def stack(shared_stack):
    return shared_stack(manifest=kitchen.MANIFEST)


def check_described(stack, name, shown):
    components = stack.get("/openapi.json")["components"]
    for schema in components["schemas"].values():
        schema["additionalProperties"] = False
    jsonschema.validate(shown, {"$ref": f"#/components/schemas/{name}", "components": components})


def test_progress_comes_in_order_and_is_the_same_over_http(client, stack):
    stack.script(Call("bake", {"label": "é"}), "Ready.")
    stream = client.stream("Bake.")
    events = list(stream)
    assert [each.kind for each in events] == [
        "tool_call",
        "progress",
        "tool_result",
        "text",
        "progress",
        "done",
    ]
    progress = [each for each in events if each.kind == "progress"]
    data = {"label": "é", "percent": 50}
    assert [(each.name, each.data) for each in progress] == [("baking", data), ("served", None)]

    on_http = [
        each for each in stack.watch(stream.execution_id).read_all() if each["chunk_type"] == "progress"
    ]
    assert on_http == [each.to_dict() | {"cursor": each.cursor} for each in progress]
    assert on_http[0]["metadata"] == {"source": "", "name": "baking", "data": data}
    check_described(stack, "Event", progress[0].to_dict())


def test_a_step_is_an_activity_and_a_replaced_change_is_noted(client, stack):
    stack.script(Reply(Call("choose", {"dish": "soup"}), Call("choose", {"dish": "pie"})), "Ready.")
    turn = client.invoke("Choose.", context={"guests": 3})
    activities = list(client.list_activities(turn.execution_id))
    step = next(each for each in activities if each.kind == "step")
    assert (step.name, step.input, step.output) == ("count_plates", {"guests": 3}, {"plates": 6})
    [noted] = [each for each in activities if each.notes]
    assert noted.name == "choose" and "dish" in noted.notes[0]

    assert stack.activities(turn.execution_id) == [each.to_dict() for each in activities]
    assert noted.to_dict()["notes"] == list(noted.notes)
    check_described(stack, "Activity", noted.to_dict())


def test_a_context_that_does_not_fit_has_its_own_error(client):
    with pytest.raises(errors.InvalidInput, match="guests") as raised:
        client.invoke("Hello.", context={"guests": "many"})
    assert raised.value.code == raised.value.execution.error_code == "invalid_input"
