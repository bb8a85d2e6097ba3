"""The requests that `/v1/responses` rejects, and the fields that it ignores."""

import openai
import pytest

from tests.protocols.chats import Chat, assistant, user
from tests.protocols.responses import Responder


def test_another_user_or_another_protocol_cannot_name_a_response(stack):
    stack.script("Hello.", "Hello.")
    first, chat = Responder(stack).create("Hi"), Chat(stack)
    with pytest.raises(openai.PermissionDeniedError, match="another user"):
        Responder(stack).create("And?", first)
    chat.say("Hi")
    with pytest.raises(openai.NotFoundError, match="another protocol"):
        Responder(stack).api.retrieve(chat.completion.id.replace("chatcmpl-", "resp_"))


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("tools", {"tools": [{"type": "function", "name": "f"}]}),
        ("text.format", {"text": {"format": {"type": "json_object"}}}),
        ("reasoning.effort", {"reasoning": {"effort": "high"}}),
        ("conversation", {"conversation": "conv_1"}),
        ("prompt", {"prompt": {"id": "pmpt_1"}}),
        ("max_output_tokens", {"max_output_tokens": 100}),
        ("truncation", {"truncation": "auto"}),
        ("include", {"include": ["message.output_text.logprobs"]}),
        ("input[0]", {"input": [{"type": "function_call_output", "call_id": "a", "output": "b"}]}),
        ("input[0]", {"input": [assistant("I said"), user("Hi")], "previous_response_id": "resp_1"}),
        ("input[0].content[0]", {"input": [user([{"type": "input_audio"}])]}),
    ],
)
def test_a_parameter_that_an_app_cannot_honour_is_rejected_by_name(stack, name, fields):
    with pytest.raises(openai.BadRequestError) as raised:
        Responder(stack).create(**{"input": "Hi"} | fields)
    assert (raised.value.code, stack.requests) == ("unsupported_parameter", [])
    assert raised.value.param.startswith(name)


def test_a_previous_response_that_is_not_found_has_the_code_that_clients_recover_from(stack):
    with pytest.raises(openai.NotFoundError) as raised:
        Responder(stack).create("Hi", previous_response_id="resp_1")
    assert (raised.value.code, raised.value.param) == ("previous_response_not_found", "previous_response_id")


def test_neutral_values_pass_and_an_unknown_field_is_named(stack):
    stack.script("Hello.")
    neutral = {
        "tools": [],
        "temperature": 1,
        "truncation": "disabled",
        "image": {"context_compression": "auto"},
        "include": ["reasoning.encrypted_content"],
    }
    text = {"format": {"type": "text"}, "verbosity": "medium"}
    response = Responder(stack).create(
        "Hi", **neutral, text=text, reasoning={"context": "auto"}, extra_body={"colour": 1}
    )
    assert response.warnings == ["The field 'colour' is unknown, and was ignored."]


@pytest.mark.parametrize(
    ("input", "problem"),
    [
        ([], "input is empty"),
        ("", r"input\[0\] is empty"),
        (7, r"\$.input"),
        ([{}], r"input\[0\] cannot be read"),
        ([{"type": "user"}], "role of a message"),
        ([user("Hi"), assistant("Hello")], "ends with a 'assistant' item"),
        ([user([{"type": "input_text", "text": 7}])], r"content\[0\] cannot be read"),
        ([user([{"type": "input_image", "text": 7}]), user("Hi")], r"content\[0\] cannot be read"),
        ([{"type": "item_reference", "id": "msg_1"}, user("Hi")], "an item that this engine lacks"),
        ([{"type": "function_call_output", "call_id": "a", "output": [7]}, user("Hi")], "cannot be read"),
        (
            [{"type": "function_call_output", "call_id": "a", "output": {"a": 1}}, user("Hi")],
            "cannot be read",
        ),
        (
            [{"type": "shell_call_output", "call_id": "a", "output": [{"stdout": 7}]}, user("Hi")],
            "wrong type",
        ),
        (
            [{"type": "mcp_approval_response", "approval_request_id": "a", "approve": True}],
            "answers no request",
        ),
        ([{"type": "mcp_approval_response", "approval_request_id": "mcpr_a-b"}], "approve"),
    ],
)
def test_input_that_cannot_be_used_is_explained(stack, input, problem):
    with pytest.raises(openai.BadRequestError, match=problem):
        Responder(stack).create(input)


def test_deleting_and_listing_input_name_the_route_to_use(stack):
    stack.script("Hello.")
    client = Responder(stack)
    response = client.create("Hi")
    for request in (client.api.delete, client.api.input_items.list):
        with pytest.raises(openai.BadRequestError, match="/api/v1/sessions/"):
            request(response.id)
