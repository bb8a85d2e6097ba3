"""Whatever a turn does and wherever its stream breaks, the client ends with exactly the turn's text."""

import collections
import json
import random

import pytest

from agentengine.client import AsyncClient, Client
from agentengine_testing import Pause, RawEvents
from tests.client.relay import drop, lose_request
from tests.graphs.parts import agent, nested

PIECES = ["a", "Sí ", "🙂", "e\u0301", "\r\n", "日本", "\U0001d11e", " and so on"]


def graph(kit):
    clerk = nested(kit, "clerk", "ping", "pay")
    return agent(kit, "desk", "ping", "pay", clerk, nested(kit, "manager", "ping", "pay", clerk))


class Plan:
    """A random turn. Each delta stalls until the client has it, so that each is a cursor of its own."""

    def __init__(self, stack, seed):
        self._stack, self._random = stack, random.Random(seed)
        self.text = collections.defaultdict(str)
        self._stalls = []
        self._serial = 0
        self._conversation("", "<the question>", ["clerk", "manager"])

    def _conversation(self, source, question, agent_tools):
        """Script one agent's responses. They have a wait, a reset and, if possible, a nested agent."""
        tools = ["pay", *self._random.choices(["ping", "pay", *agent_tools]), *agent_tools[-1:]]
        self._random.shuffle(tools)
        split = self._random.randint(1, len(tools))
        rounds = [*filter(None, [tools[:split], tools[split:]]), []]
        surely_reset = self._random.randrange(len(rounds))
        for number, names in enumerate(rounds):
            reset = number == surely_reset or self._random.random() < 0.3
            self._stack.script(self._response(source, map(self._call, names), reset), when=question)

    def _call(self, name):
        self._serial += 1
        call_id = f"call_{self._serial}"
        arguments = {"ping": {}, "pay": {"amount": 1}}.get(name, {"input": f"<{call_id}>"})
        if "input" in arguments:
            self._conversation(call_id, arguments["input"], ["clerk"] if name == "manager" else [])
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}

    def _response(self, source, calls, reset):
        events, draft = [], ""
        for delta in self._random.choices(PIECES, k=self._random.randint(1, 2)):
            draft += delta
            self._stalls.append((source, self.text[source] + draft, Pause()))
            events += [{"type": "response.output_text.delta", "delta": delta}, self._stalls[-1][2]]
        # The engine resets a draft that the finished response contradicts.
        final = f"Rather {self._random.choice(PIECES)}" if reset else f"{draft}."
        self.text[source] += final
        message = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": final}],
        }
        response = {"status": "completed", "output": [message, *calls]}
        return RawEvents(*events, {"type": "response.completed", "response": response})

    def release_what_arrived(self, texts):
        """Release each pause whose text has arrived. Wrong text fails here, or the turn would hang."""
        for source, text in texts.items():
            drafts = [draft for whose, draft, _ in self._stalls if whose == source]
            assert any(each.startswith(text) for each in (self.text[source], *drafts)), (source, text)
        for source, text, pause in self._stalls:
            if texts.get(source) == text:
                pause.release()


def cut_after_one_event(replies, context):
    yield next(replies)
    drop(context)


def texts(streams):
    joined = {}
    for stream in streams:
        for source, text in {"": stream.text, **stream.nested_text}.items():
            joined[source] = joined.get(source, "") + text
    return joined


async def events_of(stream):
    if hasattr(stream, "__anext__"):
        async for event in stream:
            yield event
    else:
        for event in stream:
            yield event


@pytest.mark.parametrize("seed", range(6))
async def test_a_stream_that_breaks_at_every_cursor_gives_exactly_the_text(stack, relay, seed):
    stack.deploy(graph)
    plan = Plan(stack, seed)
    relay.every = dict.fromkeys(["InvokeStream", "WatchExecution"], cut_after_one_event)
    relay.faults["WatchExecution"] = random.Random(seed).choices([cut_after_one_event, lose_request], k=8)
    client = (Client, AsyncClient)[seed % 2](relay.address)
    streams, seen = [client.stream("<the question>")], []

    while True:
        async for event in events_of(streams[-1]):
            seen.append(event.kind)
            plan.release_what_arrived(texts(streams))
        turn = event.execution
        if turn.status != "suspended":
            break
        answers = {each.id: each.approval() for each in turn.interrupts}
        streams.append(client.stream(session_id=turn.session_id, resume_map=answers))
    afterwards = client.watch(turn.execution_id)
    seen += [event.kind async for event in events_of(afterwards)]
    if closing := client.close():
        await closing

    assert turn.status == "completed"
    assert texts(streams) == texts([afterwards]) == plan.text
    assert relay.calls["InvokeStream"] + relay.calls["WatchExecution"] >= len(seen)
    assert len(streams) > 1
    assert {"reset", "subagent_start"} <= set(seen)
