"""Who may use the protocols' routes, and that one token's conversations never match another's."""

import re
from unittest.mock import Mock

import openai
import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine_testing import Call
from engine_svc.access.tokens import Tokens
from engine_svc.api.http.app import http_app
from tests.access.guarded import GuardedStack, bearer
from tests.protocols.chats import Chat, said_to_model
from tests.protocols.helpers import openai_client
from tests.protocols.responses import Responder, answers

ROUTES = sorted(
    (verb, re.sub(r"\{\w+\}", "shop", route.path_format))
    for route in http_app(Mock(), Tokens(""), EngineSettings(), str).routes
    for verb in route.methods - {"HEAD"}
    if route.path.startswith(("/v1/", "/ag-ui/"))
)


@pytest.fixture
def stack(shared_stack):
    return shared_stack(GuardedStack)


def client_of(stack, holder):
    return openai_client(stack, stack.tokens[holder])


@pytest.mark.parametrize(("verb", "path"), ROUTES)
def test_each_route_needs_a_token_and_each_change_needs_invoke(stack, verb, path):
    def status(token):
        return stack.http.request(verb, path, headers=bearer(token), json={}).status_code

    assert status("ae_wrong") == 401
    assert (status(stack.tokens["approve"]) == 403) != path.startswith("/v1/models")
    assert (status(stack.tokens["audit"]) == 403) == (verb != "GET")


def test_a_wrong_key_is_the_error_that_clients_know(stack):
    with pytest.raises(openai.AuthenticationError, match="not one of this engine's") as raised:
        openai_client(stack, "sk-wrong").models.list()
    assert raised.value.code == "invalid_api_key"


def test_a_token_has_only_its_own_apps_as_models(stack):
    assert [model.id for model in client_of(stack, "two-apps").models.list()] == ["shop"]
    assert list(client_of(stack, "bank-admin").models.list()) == []
    with pytest.raises(openai.NotFoundError, match="This token has no app here"):
        Chat(stack, client_of(stack, "bank-admin")).say("Hello")


def test_a_history_never_matches_another_tokens_session(stack):
    stack.script(Call("lookup", {"item": "secret"}), "Done.", "Nothing.")
    chat = Chat(stack, client_of(stack, "invoke"))
    chat.say("Look.")
    chat.client = client_of(stack, "backend")
    chat.say("What was it?")
    assert said_to_model(stack.requests[-1]) == ["Look.", "Done.", "What was it?"]


def test_a_retry_never_joins_another_tokens_turn(stack):
    stack.script("Mine.", "Yours.")
    chat = Chat(stack, client_of(stack, "invoke"), extra_headers={"Idempotency-Key": "k"})
    chat.say("Hello")
    chat.client = client_of(stack, "backend")
    assert chat.regenerate() == "Yours."


def test_a_responses_approval_needs_approve_and_is_recorded_with_its_token(stack):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    response = Responder(stack, client=client_of(stack, "invoke")).create("Pay")
    answer = {"model": "shop", "input": answers(response, reason="Checked.")}
    with pytest.raises(openai.PermissionDeniedError, match="approve"):
        client_of(stack, "invoke").responses.create(**answer)
    assert client_of(stack, "backend").responses.create(**answer).output_text == "Paid."
    listed = stack.get("/api/v1/interrupts", status="answered", execution_id=response.execution_id)
    (wait,) = listed["interrupts"]
    assert (wait["answered_by"], wait["answer"]["note"]) == ("backend", "Checked.")


def test_a_response_is_kept_from_the_tokens_of_other_apps(stack):
    stack.script("Hello.")
    response = Responder(stack, client=client_of(stack, "invoke")).create("Hi")
    assert client_of(stack, "audit").responses.retrieve(response.id).output_text == "Hello."
    other = client_of(stack, "bank-admin").responses
    for request in (other.retrieve, other.cancel):
        with pytest.raises(openai.PermissionDeniedError):
            request(response.id)
