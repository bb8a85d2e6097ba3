"""Makes one model call, as the tool pod's service does."""

import msgspec
import pytest

from agentengine._internal.errors import TurnError
from agentengine._internal.items import user_message
from agentengine._internal.specs import CallSettings, ModelSpec

KEY = "planted-key-4f9a1c"


async def ask(caller, *, spec=None, items=None, deltas=None, session="s1", silence=30, **settings):
    spec = spec or ModelSpec("desk", "main", "Help.", [], CallSettings(**settings))
    return await caller.call(
        msgspec.json.encode(spec),
        msgspec.json.encode(items or [user_message("Hello")]),
        session_id=session,
        silence_seconds=silence,
        on_delta=([] if deltas is None else deltas).append,
    )


async def failure(caller, code="llm_invocation_failed", **options):
    """The message of a call that fails with this code."""
    with pytest.raises(TurnError) as raised:
        await ask(caller, **options)
    assert raised.value.code == code, raised.value
    return str(raised.value)


def texts(output):
    return [message.text for message in output.messages]


def calls(output):
    return [(call.call_id, call.name, call.arguments) for call in output.calls]


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
