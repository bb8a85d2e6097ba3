"""camelCase spellings, and the warnings for names that the engine does not know."""

import json

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail
from engine_svc.api.field_names import MAX_WARNINGS
from tests.limits.values import field

TYPO = "The field 'sesion_id' is unknown, and was ignored."


def test_a_field_in_camel_case_means_the_same_as_in_snake_case(stack):
    stack.script(Call("pay", {"amount": 1}), Call("pay", {"amount": 2}), "Done.")
    image = {"type": "input_image", "imageUrl": "https://example.com/a.png"}
    turn = stack.post(
        "/invoke", content=[image], sessionId="camel", userId="cam", user_id="cam", session_id=None
    )
    answer = {"confirmed": False, "rejectionMessage": "No.", "onBehalfOf": "ann"}
    turn = stack.post("/invoke", sessionId="camel", resumeMap={turn["interrupts"][0]["id"]: answer})
    turn = stack.post(
        f"/api/v1/executions/{turn['execution_id']}/interrupts/{turn['interrupts'][0]['id']}", **answer
    )
    answered = stack.get("/api/v1/interrupts", status="answered", userId="cam")

    assert (turn["session_id"], turn["user_id"], turn["response"]) == ("camel", "cam", "Done.")
    assert [each["answer"] for each in answered["interrupts"]] == [
        {"confirmed": False, "rejection_message": "No.", "on_behalf_of": "ann"}
    ] * 2
    assert "warnings" not in turn | answered
    assert stack.get("/api/v1/sessions", userId="nobody")["count"] == 0


def test_both_spellings_must_agree_and_have_the_same_limits(stack):
    twice = stack.http.post("/invoke", json={"message": "hi", "session_id": "a", "sessionId": "b"}).json()
    large = stack.http.post("/invoke", json={"resumeMap": [[]] * 2_000_000}).json()

    assert (
        twice["error"] == "The request gives both session_id and sessionId, with different values. Give one."
    )
    assert (large["code"], large["error"].startswith("resume_map is at least")) == ("TOO_LARGE", True)
    assert "user_id twice" in stack.http.get("/api/v1/sessions?user_id=a&userId=b").json()["error"]


def test_an_unknown_name_is_in_the_response_and_in_a_streams_last_event(stack):
    stack.script("Hi.", "Hi.", Fail(400))
    turn = stack.invoke(sesion_id="a")
    streams = [stack.stream(sesion_id="a").read_all() for _ in range(2)]

    assert (turn["response"], turn["warnings"]) == ("Hi.", [TYPO])
    assert [(each[-1]["chunk_type"], each[-1]["metadata"]["warnings"]) for each in streams] == [
        ("done", [TYPO]),
        ("error", [TYPO]),
    ]
    assert "warnings" not in stack.execution(turn["execution_id"])
    assert stack.post(f"/api/v1/executions/{turn['execution_id']}/cancel", sesion_id="a")["warnings"] == [
        TYPO
    ]
    assert stack.get("/api/v1/sessions", user="a")["warnings"] == [
        "The parameter 'user' is unknown, and was ignored."
    ]


def test_the_warnings_about_unknown_fields_are_few_and_short(stack):
    stack.script("Hi.", "Hi.", "Hi.")
    some, many = (stack.invoke(**{f"f{number}": 0 for number in range(count)}) for count in (50, 200_000))
    long = stack.invoke(**{"x" * 50_000: 0})

    assert (
        some["warnings"][MAX_WARNINGS:]
        == many["warnings"][1:]
        == ["Any other unknown field was ignored too."]
    )
    assert some["warnings"][0] == many["warnings"][0] == TYPO.replace("sesion_id", "f0")
    assert len(json.dumps(long["warnings"])) < 200


def test_a_grpc_field_of_a_later_release_is_named_by_its_number(stack):
    stack.script("Hi.", "Hi.")
    request = api.InvokeRequest.FromString(
        api.InvokeRequest(message="hi").SerializeToString() + field(15, b"new")
    )
    expected = ["The field number '15' is unknown, and was ignored."]

    assert (
        stack.grpc.Invoke(request).warnings
        == list(stack.grpc.InvokeStream(request))[-1].done.warnings
        == expected
    )
