"""Makes one model call, as the tool pod's service does."""

from contextlib import aclosing

import msgspec
import pytest
from agents import RunConfig, Runner

from agentengine._internal.errors import TurnError
from agentengine._internal.input_deltas import ModelInput
from agentengine._internal.items import decode, is_call, is_message, text, user_message
from agentengine._internal.specs import ModelSpec
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest
from toolpod_svc.model_calls import stream_model_call

KEY = "planted-key-4f9a1c"


def plain_spec(instructions="Help.", tools=(), settings=None, **fields):
    """The spec of a plain agent's call."""
    return ModelSpec("desk", "", instructions, list(tools), settings or {}, **fields)


async def run_plainly(agent, input="Hello", **config):
    """The oracle: a streamed run of the SDK's own Runner."""
    run = Runner.run_streamed(agent, input, run_config=RunConfig(tracing_disabled=True, **config))
    async for _ in run.stream_events():
        pass
    return run


def wire(request):
    """All that a provider can see of a request."""
    return request.path, request.body, dict(request.headers)


class Heard:
    """A call's listener."""

    def __init__(self, deltas=None):
        self.deltas, self.summary, self.failed = [] if deltas is None else deltas, [], []
        self.text, self.reasoning, self.failed_try = (
            self.deltas.append,
            self.summary.append,
            self.failed.append,
        )


def _request(spec, items, **fields):
    return RunModelRequest(
        spec=msgspec.json.encode(spec),
        input=msgspec.json.encode(items or [user_message("Hello")]),
        **{"heartbeat_seconds": 30, "silence_seconds": 30} | fields,
    )


async def ask(
    caller, *, spec=None, items=None, deltas=None, heard=None, session="s1", silence=30, **settings
):
    spec = spec or ModelSpec("desk", "main", "Help.", [], settings)
    request = _request(spec, items, session_id=session, silence_seconds=silence)
    return await caller.call(request, ModelInput(request.input), heard or Heard(deltas))


def stream_of(models, spec, authorized=(), items=None, **fields):
    """What the pod sends the engine for this spec. Reading on after a `starting` accepts it."""
    request = _request(spec, items, authorized_models=authorized, **fields)
    return aclosing(stream_model_call(models.caller_for(request.spec), request, ModelInput(request.input)))


async def responses_to(models, spec, **options):
    async with stream_of(models, spec, **options) as stream:
        return [each async for each in stream]


def kinds(responses):
    return [each.WhichOneof("kind") for each in responses]


async def outcome(models, spec, **options):
    return (await responses_to(models, spec, **options))[-1]


async def failure(caller, code="llm_invocation_failed", **options):
    """The message of a call that fails with this code."""
    with pytest.raises(TurnError) as raised:
        await ask(caller, **options)
    assert raised.value.code == code, raised.value
    return str(raised.value)


def texts(output):
    return [text(item) for item in decode(output.items) if is_message(item)]


def calls(output):
    return [
        (call["call_id"], call["name"], call["arguments"]) for call in filter(is_call, decode(output.items))
    ]


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
