"""A user's message with images and files, on both APIs."""

import base64
import json

import grpc
import pytest

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call
from engine_svc.operations.control.invoke import Invocation
from engine_svc.store.records import digest
from tests.support.media import PDF, data_url, file_part, image_part, png, text_part

PNG = png()
JPEG = b"\xff\xd8\xff\xe0\0\x10JFIF"


def sent(request):
    return next(item["content"] for item in request.body["input"] if item.get("role") == "user")


def refusal(stack, status=400, **body):
    response = stack.http.post("/invoke", json=body)
    assert response.status_code == status, response.text
    return response.json()["error"]


def copies(stack, data):
    """How many of the store's values hold this image."""
    sample = base64.b64encode(data)[300:400]
    rows = [row for table in stack.tables() for row in stack.sql(f"SELECT * FROM {table}")]
    values = [each if isinstance(each, bytes) else str(each).encode() for row in rows for each in row]
    return sum(value.count(sample) for value in values)


def test_the_model_gets_the_parts_as_they_were_given_on_either_api(stack):
    content = [
        text_part("Compare "),
        image_part(PNG, detail="low"),
        image_part(JPEG, "image/jpeg"),
        image_part(b"GIF89a\1\0", "image/gif"),
        image_part(b"RIFF\n\0\0\0WEBPVP8 ", "image/webp"),
        {"type": "input_image", "image_url": "https://example.com/a.png"},
        {"type": "input_image", "file_id": "file-1"},
        file_part(),
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
        text_part("these."),
    ]
    stack.script("Same.", "Same.")
    turn = stack.post("/invoke", content=content)
    other = stack.grpc.Invoke(api.InvokeRequest(content=content))

    assert (turn["response"], other.response, turn["message_preview"]) == ("Same.", "Same.", "Compare these.")
    assert [sent(request) for request in stack.requests] == [content, content]


def test_parts_as_people_write_them_reach_the_model_in_the_form_that_providers_take(stack):
    stack.script("Read.")
    turn = stack.post(
        "/invoke",
        content=[
            text_part(""),
            {"type": "input_image", "image_url": f"data:IMAGE/PNG;base64,{base64.encodebytes(PNG).decode()}"},
            image_part(JPEG, "image/jpg", file_id=None),
            {"type": "input_file", "filename": "report.pdf", "file_data": base64.b64encode(PDF).decode()},
            file_part(b"a,b", "a.csv", "text/csv;charset=utf-8"),
        ],
    )

    expected = [
        image_part(PNG),
        image_part(JPEG, "image/jpeg"),
        file_part(),
        file_part(b"a,b", "a.csv", "text/csv"),
    ]
    assert sent(stack.requests[0]) == expected
    assert turn["message_preview"] == "[image] [image] [report.pdf] [a.csv]"


INVALID = [
    ({"type": "input_audio"}, "content[1] has the type 'input_audio'"),
    ({"text": "Hi"}, "content[1] has no type"),
    (text_part("Hi") | {"filename": "a"}, "has the field 'filename'"),
    ({"type": "input_image"}, "has no source"),
    (file_part() | {"file_id": "file-1"}, "has both file_data and file_id"),
    (image_part(PNG, detail="huge"), "detail is 'huge'"),
    ({"type": "input_image", "image_url": data_url(PNG)[:-3]}, "its base64 is cut short"),
    ({"type": "input_image", "image_url": "data:image/png;base64,é"}, "has other characters"),
    ({"type": "input_image", "image_url": "data:image/png,abc"}, "does not begin as in"),
    ({"type": "input_image", "image_url": "cat.png"}, "image_url begins 'cat.png'"),
    ({"type": "input_file", "file_url": "file:///a.pdf"}, "Give an http or https address"),
    ({"type": "input_file", "file_data": "report.pdf"}, "file_data cannot be read"),
    (image_part(b"BM\0\0", "image/bmp"), "its bytes are no PNG, JPEG, WEBP or GIF"),
    (image_part(PDF), "its bytes are no PNG"),
    (image_part(JPEG), "is given as image/png, and its bytes are image/jpeg"),
    (file_part(b""), "is an empty file"),
    (file_part(filename="a\nb"), "no control characters"),
]


def test_an_invalid_part_is_refused_on_both_apis_with_the_reason_and_nothing_is_stored(stack):
    for part, reason in INVALID:
        body = {"content": [text_part("Look."), part], "session_id": "refused"}
        with pytest.raises(grpc.RpcError) as raised:
            stack.grpc.Invoke(api.InvokeRequest(**body))
        assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert reason in refusal(stack, **body) == raised.value.details()

    assert "image_url is not a string" in refusal(stack, content=[{"type": "input_image", "image_url": {}}])
    assert "has the field 'url'" in refusal(stack, content=[image_part(PNG, url="a")])
    assert "has no type" in refusal(stack, content=[{"type": ["input_text"]}])
    assert "both message and content" in refusal(stack, message="Hi", content=[image_part(PNG)])
    assert "both content and resume_map" in refusal(stack, content=[image_part(PNG)], resume_map={"a": {}})
    assert "has no message" in refusal(stack, content=[text_part("")])
    assert stack.sql("SELECT id FROM sessions WHERE id = 'refused'") == stack.requests == []


def test_content_has_its_own_limit_and_counts_towards_the_conversations(shared_stack):
    stack = shared_stack(max_message_bytes=1000, max_content_bytes=200_000, max_conversation_bytes=300_000)
    image = image_part(png(210))
    stack.script("Seen.")
    # As PHP and .NET write them.
    escaped = json.dumps({"content": [image]}).replace("/", "\\/").replace("+", "\\u002B")
    session_id = stack.http.post("/invoke", content=escaped).json()["session_id"]

    assert "raise --max-conversation-bytes" in refusal(stack, 413, content=[image], session_id=session_id)
    assert "the limit is 200,000" in refusal(stack, 413, content=[image_part(png(230))])
    assert "--max-content-bytes" in refusal(stack, 413, content=[image] * 3)
    assert "raise --max-message-bytes" in refusal(stack, 413, content=[text_part("x" * 600)] * 2)
    assert "has 2,001 parts" in refusal(stack, 413, content=[text_part("")] * 2001)


def test_content_at_the_default_limit_runs(stack):
    document = PDF + bytes(24 * 1024 * 1024 - 200)
    stack.script("Long.")

    assert stack.grpc.Invoke(api.InvokeRequest(content=[file_part(document)])).response == "Long."
    assert stack.requests[0].files == [("report.pdf", document)]
    stack.http.delete(f"/api/v1/sessions/{stack.get('/api/v1/sessions')['sessions'][0]['session_id']}")


def test_an_idempotency_key_covers_the_content(stack):
    def send(data):
        return stack.http.post(
            "/invoke", json={"content": [image_part(data)]}, headers={"Idempotency-Key": "k"}
        )

    stack.script("Seen.")
    joined = api.InvokeRequest(content=[image_part(PNG)], idempotency_key="k")

    assert send(PNG).json()["execution_id"] == stack.grpc.Invoke(joined).execution_id
    assert send(png(seed=1)).json()["code"] == "IDEMPOTENCY_CONFLICT"
    assert Invocation("Hi").digest() == digest(b'["Hi",null,{}]')


def test_an_image_is_stored_once_for_each_session_that_has_it_and_erased_with_it(stack):
    image = png(64, seed=2)
    stack.script(Call("ping"), Call("pay", {"amount": 1}), "Paid.", "Again.", "Still here.")
    turn = stack.resume(stack.post("/invoke", content=[text_part("Pay this."), image_part(image)]))
    session_id = stack.post("/invoke", content=[image_part(image)], session_id=turn["session_id"])[
        "session_id"
    ]
    assert [request.images for request in stack.requests] == [[image]] * 3 + [[image, image]]
    assert copies(stack, image) == 1

    branch = stack.branch(session_id, execution_id=turn["execution_id"])
    stack.http.delete(f"/api/v1/sessions/{session_id}")
    assert stack.invoke(session_id=branch)["response"] == "Still here."
    assert (stack.requests[-1].images, copies(stack, image)) == ([image], 1)

    stack.http.delete(f"/api/v1/sessions/{branch}")
    assert base64.b64encode(image)[300:400] not in stack.stored_bytes()
