"""`/v1/responses` through the Vercel AI SDK, and the manual's recipes."""

import json

import pytest
from openai import OpenAI

from agentengine_testing import Call, Citation, Fail, Image, Reply
from tests.protocols.chats import said_to_model
from tests.protocols.helpers import base_url, node_output, recipes, run_node, start_node
from tests.support import media
from tests.support.stack import until

CHAT = """
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const engine = createOpenAI({ baseURL: `${process.env.ENGINE}/v1`, apiKey: "none" });
const model = engine(process.env.MODEL ?? "shop");
const providerOptions = { openai: { user: crypto.randomUUID(), store: !process.env.NO_STORE } };
const messages = [];
const show = (value) => console.log(JSON.stringify(value));
let before, content;

async function send() {
  before = messages.length;
  const call = process.env.STREAM ? streamText : generateText;
  const onError = ({ error }) => show({ error: error.message });
  const result = await call({ model, system: "Be brief.", messages, providerOptions, onError });
  content = await result.content;
  messages.push(...(await result.response).messages);
  const parts = content.map((part) => part.type);
  show({ text: await result.text, tokens: (await result.usage).totalTokens, parts });
}
async function say(content) {
  messages.push({ role: "user", content });
  await send();
}
async function regenerate() {
  messages.length = before;
  await send();
}
async function answer(approved) {
  const { approvalId } = content.find((part) => part.type === "tool-approval-request");
  const response = { type: "tool-approval-response", approvalId, approved, providerExecuted: true };
  messages.push({ role: "tool", content: [response] });
  await send();
}
"""
both_ways = pytest.mark.parametrize("stream", ["", "yes"], ids=["whole", "streamed"])


@both_ways
def test_the_ai_sdk_holds_a_conversation_through_a_killed_runtime_and_approvals(stack, stream):
    stack.script(Call("hold", {"gate": "g"}), Reply("Fou", "nd."), "One.", "Two.")
    stack.script(Call("pay", {"amount": 50}), Call("pay", {"amount": 5}), "Paid.", "Bye.")
    steps = """
        await say("Find it."); await say("Count."); await regenerate();
        await say("Pay."); await answer(false); await answer(true); await say("Thanks.");
    """
    node = start_node(CHAT + steps, ENGINE=base_url(stack), STREAM=stream)
    until(lambda: stack.effects("hold") or node.poll() is not None)
    stack.restart("runtime")
    stack.open_gate("g")
    results = [json.loads(line) for line in node_output(node).splitlines()]

    assert [each.get("text") for each in results] == ["Found.", "One.", "Two.", "", "", "Paid.", "Bye."], (
        results
    )
    assert [each["tokens"] for each in results] == [30, 15, 15, 15, 15, 15, 15]
    assert results[0]["parts"] == results[5]["parts"] == ["tool-call", "tool-result", "text"]
    told = said_to_model(stack.requests[-1])
    assert told[:9] == [
        "Be brief.",
        "Find it.",
        "hold",
        "passed g",
        "Found.",
        "Count.",
        "Two.",
        "Pay.",
        "pay",
    ]
    assert told[10:] == ["pay", "paid 5", "Paid.", "Thanks."]
    assert [each["tool"] for each in stack.effects()] == ["hold", "pay"]


@pytest.mark.parametrize("no_store", ["", "yes"], ids=["stored", "not stored"])
def test_the_ai_sdk_keeps_its_session_when_it_sends_text_in_place_of_references(shared_stack, no_store):
    """It does so with `store: false`, and for a name that it takes for a reasoning model's."""
    stack = shared_stack(manifest={"name": "gpt-5"})
    stack.script(
        Call("lookup", {"item": "tea"}), "Green.", "Yes.", Call("pay", {"amount": 5}), "Paid.", "Bye."
    )
    steps = (
        'await say("Tea?"); await say("Sure?"); await say("Pay."); await answer(true); await say("Thanks.");'
    )
    run_node(CHAT + steps, ENGINE=base_url(stack), MODEL="gpt-5", NO_STORE=no_store)
    told = ["Be brief.", "Tea?", "lookup", "value of tea", "Green.", "Sure?", "Yes.", "Pay.", "pay", "paid 5"]
    assert said_to_model(stack.requests[-1]) == [*told, "Paid.", "Thanks."]


@both_ways
def test_the_ai_sdk_sends_an_image_and_gets_a_citation_and_an_image(stack, stream):
    stack.script(Reply(Image(media.png()), "Here.", Citation()), "Bye.")
    steps = """
        const image = { type: "file", mediaType: "image/png", data: process.env.IMAGE };
        await say([{ type: "text", text: "Draw" }, image]);
        await say("Thanks.");
    """
    image = media.data_url(media.png(seed=1))
    drawn, _ = run_node(CHAT + steps, ENGINE=base_url(stack), STREAM=stream, IMAGE=image)
    assert sorted(drawn["parts"]) == ["source", "text", "tool-call", "tool-result"]
    assert stack.requests[0].body["input"][-1]["content"][1]["image_url"] == image


def test_the_ai_sdk_does_not_retry_a_stream_that_fails_at_once(stack):
    stack.script(Fail(400, "No such thing."))
    # It gets the whole stream in one piece, as it may from a proxy.
    steps = """
        const plainFetch = fetch;
        globalThis.fetch = async (...request) => {
          const response = await plainFetch(...request);
          return new Response(await response.text(), response);
        };
        await say("Go").catch(() => {});
    """
    failure, *_ = run_node(CHAT + steps, ENGINE=base_url(stack), STREAM="yes")
    assert ("No such thing." in failure["error"], len(stack.requests)) == (True, 1)


def test_the_manuals_python_recipes_approve_a_call_and_stream_an_answer(stack, capsys, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    stack.script(Call("lookup", {"item": "7"}), "It costs 5.", Call("pay", {"amount": 5}), "Paid.")
    stack.script(Reply("All is ", "well."))
    _, *for_responses = recipes("openai-clients.md", "python", stack)
    with OpenAI(base_url=f"{base_url(stack)}/v1", api_key="TOKEN") as client:
        for recipe in for_responses:
            exec(recipe, {"client": client})
    assert capsys.readouterr().out == 'It costs 5.\nApproving pay {"amount": 5}\nPaid.\nAll is well.'
    assert len(stack.effects("pay")) == 1
