"""Makes one model call, as the tool pod's service does."""

import msgspec
import pytest
from agents import RunConfig, Runner

from agentengine._internal.errors import TurnError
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


async def ask(caller, *, spec=None, items=None, deltas=None, session="s1", silence=30, **settings):
    spec = spec or ModelSpec("desk", "main", "Help.", [], settings)
    return await caller.call(
        msgspec.json.encode(spec),
        msgspec.json.encode(items or [user_message("Hello")]),
        session_id=session,
        silence_seconds=silence,
        on_delta=([] if deltas is None else deltas).append,
    )


async def responses_to(models, spec, authorized=(), items=None):
    """What the pod sends the engine for this spec."""
    request = RunModelRequest(
        spec=msgspec.json.encode(spec),
        input=msgspec.json.encode(items or [user_message("Hello")]),
        heartbeat_seconds=30,
        silence_seconds=30,
        authorized_models=authorized,
    )
    return [each async for each in stream_model_call(models.caller_for(request.spec), request)]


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
