"""Chat Completions through the Vercel AI SDK, and the manual's recipes."""

import json

import pytest

from agentengine_testing import Call, Fail, Reply
from tests.protocols.chats import answer_open_wait, said_to_model
from tests.protocols.helpers import base_url, node_output, recipes, run_node, start_node
from tests.support.proxy import Proxy
from tests.support.stack import until

CHAT = """
import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const model = createOpenAI({ baseURL: `${process.env.ENGINE}/v1`, apiKey: "none" }).chat("shop");
const providerOptions = { openai: { user: crypto.randomUUID() } };
const messages = [];
const show = (value) => console.log(JSON.stringify(value));

async function send() {
  const result = await (process.env.STREAM ? streamText : generateText)({ model, messages, providerOptions });
  const [text, response, usage] = [await result.text, await result.response, await result.usage];
  messages.push(...response.messages);
  show({ text, tokens: usage.totalTokens, execution: response.headers["x-execution-id"] });
}
async function say(content) {
  messages.push({ role: "user", content });
  await send();
}
async function regenerate() {
  messages.pop();
  await send();
}
async function waitForTheTest() {
  for await (const _ of createInterface({ input: process.stdin })) return;
}
"""


@pytest.mark.parametrize("stream", ["", "yes"], ids=["whole", "streamed"])
def test_the_ai_sdk_holds_a_conversation_through_a_killed_runtime_and_an_approval(stack, stream):
    stack.script(
        Call("hold", {"gate": "g"}), Reply("Fou", "nd."), "One.", "Two.", Call("pay", {"amount": 5}), "Paid."
    )
    steps = """
        await say("Find it."); await say("Count."); await regenerate();
        await say("Pay."); await waitForTheTest(); await regenerate();
    """
    node = start_node(CHAT + steps, ENGINE=base_url(stack), STREAM=stream)
    until(lambda: stack.effects("hold") or node.poll() is not None)
    stack.restart("runtime")
    stack.open_gate("g")
    found, one, two, waiting = (json.loads(node.stdout.readline()) for _ in range(4))
    answer_open_wait(stack, waiting["execution"], confirmed=True)
    paid = json.loads(node_output(node))

    assert [each["text"] for each in (found, one, two, paid)] == ["Found.", "One.", "Two.", "Paid."]
    assert (found["tokens"], f"/#/executions/{paid['execution']}" in waiting["text"]) == (30, True)
    told = ["Find it.", "hold", "passed g", "Found.", "Count.", "Two.", "Pay.", "pay", "paid 5"]
    assert said_to_model(stack.requests[-1]) == told
    assert [each["tool"] for each in stack.effects()] == ["hold", "pay"]


def test_the_ai_sdks_own_retry_joins_the_turn(stack):
    stack.script(Call("hold", {"gate": "g"}), "Done.")
    with Proxy(stack.http.base_url.port) as proxy:
        node = start_node(CHAT + 'await say("Go");', ENGINE=f"http://127.0.0.1:{proxy.port}")
        until(lambda: stack.effects("hold") or node.poll() is not None)
        proxy.cut()
        until(lambda: stack.sql("SELECT 1 FROM exchanges WHERE delivery = 'lost'"))
        stack.open_gate("g")
        assert (json.loads(node_output(node))["text"], len(stack.effects())) == ("Done.", 1)


def test_the_ai_sdk_does_not_retry_a_failed_turn(stack):
    stack.script(Call("ping"), Fail(400, "No such thing."))
    steps = 'await say("Go").catch((error) => show([error.statusCode, error.isRetryable, error.message]));'
    ((status, is_retryable, message),) = run_node(CHAT + steps, ENGINE=base_url(stack))
    assert (status, is_retryable, "No such thing." in message, len(stack.effects())) == (424, False, True, 1)


def test_the_ai_sdk_does_not_retry_a_failed_turn_whose_stream_had_no_text_yet(stack):
    stack.script(Call("ping"), Fail(400, "No such thing."))
    steps = """
        const onError = ({ error }) => show(error.isRetryable);
        await streamText({ model, prompt: "Go", providerOptions, onError }).consumeStream();
    """
    assert (run_node(CHAT + steps, ENGINE=base_url(stack)), len(stack.requests)) == ([False], 2)


def test_the_manuals_python_recipe_holds_a_conversation(stack, capsys, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    stack.script(Call("lookup", {"item": "7"}), "On its way.", "Tomorrow.")
    names = {}
    exec(recipes("openai-clients.md", "python", stack)[0], names)
    names["client"].close()
    assert capsys.readouterr().out == "On its way.\nTomorrow.\n"
    assert "value of 7" in said_to_model(stack.requests[-1])


def test_the_manuals_javascript_recipe_prints_the_answer(stack):
    stack.script(Call("lookup", {"item": "7"}), Reply("On its", " way."))
    (recipe,) = recipes("openai-clients.md", "js", stack)
    assert node_output(start_node(recipe)) == "On its way."
