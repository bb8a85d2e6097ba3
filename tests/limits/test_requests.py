"""What a request may cost once it is parsed, and what the measuring of it must still let through."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from hypothesis import given, settings
from hypothesis import strategies as st

from agentengine._internal import json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestError
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call
from engine_svc.api.grpc import conversions, parsing
from engine_svc.api.grpc.struct_sizes import least_json_size
from engine_svc.validation import check_least_size
from tests.access.test_overload import memory
from tests.limits.attempts import status_of
from tests.limits.values import context_of, field, lists
from tests.support.stack import outputs

HUGE = 27_000_000

TEXT = st.text(st.sampled_from('ab \n\0\\"/,[{é😀u'), max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.sampled_from([0.5, 3.25, -1.75]) | TEXT,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXT, inner, max_size=4),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TEXT, VALUES, max_size=4), st.sampled_from([None, 8]), st.booleans())
def test_a_context_at_its_limit_is_let_through_however_it_is_written(context, indent, escaped):
    at_limit = EngineSettings(max_message_bytes=len(json_values.canonical(context).encode()))
    check_least_size("context", json.dumps(context, indent=indent, ensure_ascii=escaped).encode(), at_limit)
    encoded = api.InvokeRequest(context=context).SerializeToString()
    request = parsing.parse_request(encoded, api.InvokeRequest, lambda size: None, at_limit)

    converted = conversions.to_invocation(request, at_limit).context
    assert json.dumps(converted, sort_keys=True) == json.dumps(context, sort_keys=True)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TEXT, VALUES, max_size=4))
def test_a_struct_is_measured_exactly_but_for_its_escapes(context):
    text = json_values.canonical(context)
    unescaped = re.sub(r"\\(u....|.)", "_", text).encode()
    encoded = api.InvokeRequest(context=context).context.SerializeToString()

    assert least_json_size(encoded, limit=10**6) == len(unescaped)
    assert least_json_size(encoded, limit=0) <= len(text.encode())


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=30))
def test_measuring_a_grpc_request_takes_exactly_what_protobuf_takes(encoded):
    try:
        expected = api.InvokeRequest.FromString(encoded)
    except Exception:
        with pytest.raises(RequestError, match="cannot be read as"):
            parsing.parse_request(encoded, api.InvokeRequest, lambda size: None, EngineSettings())
    else:
        assert (
            parsing.parse_request(encoded, api.InvokeRequest, lambda size: None, EngineSettings()) == expected
        )


@pytest.mark.sqlite_only
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="It reads a process's peak from /proc.")
def test_27_mb_of_empty_lists_is_never_parsed_wherever_it_stands(stack):
    huge, before = lists(HUGE), memory(stack, "VmRSS")
    bodies = {
        b'{"context":%s}': "TOO_LARGE",
        b'{"content":[%s]}': "TOO_LARGE",
        b'{"message":%s}': "TOO_LARGE",
        # These are ignored, so the request lacks a message.
        b'{"unknown":%s}': "INVALID_REQUEST",
        b'{"context":%s,"context":{}}': "INVALID_REQUEST",
    }
    codes = {body: stack.http.post("/invoke", content=body % huge).json()["code"] for body in bodies}
    policies = stack.http.put("/api/v1/policies", content=huge).json()["code"]
    invoke = stack.channel.unary_unary("/agentengine.v1.AgentService/Invoke")
    on_grpc = [
        context_of([], HUGE // 2),
        # Protobuf merges a field that is given several times.
        context_of([], HUGE // 20) * 10,
        field(api.InvokeRequest.CONTENT_FIELD_NUMBER, b"") * (HUGE // 2),
    ]
    refusals = [status_of(lambda request=request: invoke(request)) for request in on_grpc]

    assert (codes, policies) == (bodies, "TOO_LARGE")
    assert [each.partition(":")[0] for each in refusals] == ["RESOURCE_EXHAUSTED"] * 3
    # Parsed, any one of them takes over 400 MB.
    assert memory(stack, "VmHWM") - before < 10 * HUGE


@pytest.mark.sqlite_only
def test_a_large_context_arrives_whole_on_grpc(stack):
    context = {"rows": [{"n": number, "tags": ["a", None, True, 0.5]} for number in range(10_000)]}
    stack.script(Call("whoami"), "Done.")
    stack.grpc.Invoke(api.InvokeRequest(message="hello", context=context))

    assert json.loads(outputs(stack.requests[-1])[0])["context"] == context


@pytest.mark.sqlite_only
def test_health_can_be_checked_and_watched(stack):
    health = HealthStub(stack.channel)
    watch = health.Watch(HealthCheckRequest())
    assert next(watch).status == HealthCheckResponse.SERVING
    watch.cancel()

    with pytest.raises(grpc.RpcError) as caught:
        health.Check(HealthCheckRequest(service="other"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_signals_stop_at_their_limit_even_when_sent_at_once_and_a_repeat_still_succeeds(own_stack):
    stack = own_stack(max_signals=5)
    stack.script(Call("pay", {"amount": 1}))
    path = f"/api/v1/executions/{stack.invoke()['execution_id']}/signals/go"

    def send(key):
        return stack.http.post(path, json=key, headers={"Idempotency-Key": str(key)})

    with ThreadPoolExecutor(20) as pool:
        first = list(pool.map(send, range(20)))
    statuses = [each.status_code for each in first]

    assert sorted(statuses) == [200] * 5 + [413] * 15
    assert "has been sent 5 signals, and the limit is 5" in first[statuses.index(413)].json()["error"]
    assert [send(key).status_code for key in range(20)] == statuses
    assert stack.sql("SELECT COUNT(*) FROM signals")[0][0] == 5
