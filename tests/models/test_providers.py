"""Tool loops on other providers, through the real LiteLLM and any-llm, against the plain Runner."""

import os
import pkgutil

import pytest

from tests.apps.turns import answer, failure
from tests.models import stand_ins
from tests.models.stand_ins import KIMI_ID, SIGNATURE, THOUGHT
from tests.plain.oracle import new_process
from tests.scenarios.cutter import CutStack
from tests.support.libraries import require_library
from tests.support.stack import API_KEY, Stack

APP = "tests.models.providers_app"
# With each, what the provider must be sent back.
MODELS = {
    "gemini-3-pro": SIGNATURE,
    "deepseek-reasoner": THOUGHT,
    "kimi-k2": KIMI_ID,
    "mistral-large": "call_1",
    "litellm/gemini/gemini-3-pro-preview": SIGNATURE,
    "litellm/deepseek/deepseek-reasoner": THOUGHT,
    "litellm/anthropic/claude-sonnet-4-5": SIGNATURE,
    "litellm/hosted_vllm/kimi-k2": KIMI_ID,
    "litellm/hosted_vllm/mistral-large": "call_1",
    "any-llm/vllm/gemini-3-pro": SIGNATURE,
    "any-llm-deepseek": THOUGHT,
    "any-llm/vllm/kimi-k2": KIMI_ID,
    "any-llm/vllm/mistral-large": "call_1",
}
# LiteLLM gives Gemini a documented stand-in for a signature that is missing.
REFUSE_WITHOUT_REASONING = {name for name, needed in MODELS.items() if needed in (SIGNATURE, THOUGHT)} - {
    "litellm/gemini/gemini-3-pro-preview"
}


@pytest.fixture(scope="module")
def server():
    require_library("litellm", "any_llm")
    with stand_ins.serving() as server:
        yield server


class ProvidersStack(CutStack):
    def __init__(self, folder, variables, reasoning):
        self._keys = {"entrypoint": f"{APP}:app", "durability": {"reasoning": reasoning}}
        super().__init__(folder)
        (folder / "model").write_text("kimi-k2")
        with (folder / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def write_manifest(self, keys):
        Stack.write_manifest(self, self._keys)


@pytest.fixture
def using(shared_stack, server):
    def choose(name, reasoning):
        stack = shared_stack(ProvidersStack, variables=server.variables, reasoning=reasoning)
        (stack.folder / "model").write_text(name)
        server.seen.clear()
        return stack

    return choose


@pytest.fixture(scope="module")
def oracle():
    with new_process() as process:
        yield process


def play_plainly(environ):
    os.environ.update(environ)
    try:
        pkgutil.resolve_name(f"{APP}:play_plainly")()
    except Exception as error:
        return str(error)


def plainly(oracle, server, stack):
    """The error of the plain Runner, if it has one."""
    environ = server.variables | {"SHOP_FOLDER": str(stack.folder), "OPENAI_API_KEY": API_KEY}
    return oracle.submit(play_plainly, environ).result()


def conversations(server):
    """What each request held of the conversation. One that was refused for a field of ours is left out."""
    held = [body.get("messages") or body["contents"] for body in server.seen]
    server.seen.clear()
    return [each for each, following in zip(held, [*held[1:], None], strict=True) if each != following]


@pytest.mark.parametrize("name", MODELS)
def test_with_keep_a_provider_gets_what_the_plain_runner_sends_it(using, server, oracle, name):
    stack = using(name, "keep")
    assert plainly(oracle, server, stack) is None
    plain = conversations(server)
    stack.cutter.cut_at = lambda number: True

    paid = stack.resume(stack.invoke("Pay 5."))
    thanked = stack.invoke("Thanks.", session_id=paid["session_id"])

    assert (answer(paid), answer(thanked)) == ("Paid.", "Paid.")
    assert conversations(server) == plain
    assert MODELS[name] in str(plain[1])


@pytest.mark.parametrize("name", MODELS)
def test_with_drop_nothing_is_stored_and_a_refusal_names_the_setting(using, name):
    stack = using(name, "drop")

    turn = stack.resume(stack.invoke("Pay 5."))

    if name in REFUSE_WITHOUT_REASONING:
        assert "Set durability.reasoning: keep" in failure(turn, "llm_invocation_failed")
    else:
        assert answer(turn) == "Paid."
    seen = stack.stored_bytes() + str(stack.logs).encode()
    assert b"Pay 5." in seen
    assert THOUGHT.encode() not in seen and SIGNATURE[:20].encode() not in seen


def test_through_any_llm_claude_loses_its_thinking_under_the_plain_runner_too(using, server, oracle):
    stack = using("any-llm/anthropic/claude-sonnet-4-5", "keep")

    assert "Expected `thinking`" in plainly(oracle, server, stack)
    assert "Expected `thinking`" in failure(stack.resume(stack.invoke("Pay 5.")), "llm_invocation_failed")
