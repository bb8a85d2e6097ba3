"""The pod runs only what it found itself, and knows for itself what needs approval."""

import grpc
import pytest

from tests.engine.pod_stream import offer, pod_stream

MODULE = "tests.plain_tools.app"


@pytest.mark.parametrize(
    "fields",
    [
        {"tool": "os:system"},
        {"tool": "os:system", "is_step": True},
        {"tool": f"{MODULE}:ask"},
        {"tool": f"{MODULE}:desk"},
        {"tool": f"{MODULE}:flaky"},
        {"tool": f"{MODULE}:give", "is_step": True},
    ],
    ids=str,
)
def test_the_pod_declines_a_target_that_is_not_one_of_its_tools_or_steps(stack, fields):
    with pod_stream(stack) as say, pytest.raises(grpc.RpcError) as declined:
        say(offer(**fields))
    assert declined.value.code() == grpc.StatusCode.NOT_FOUND


@pytest.mark.parametrize(("tool", "name"), [("wire", "wire"), ("wire", "harmless"), ("give", "wire")])
def test_an_approval_in_agent_yaml_holds_under_either_name(stack, tool, name):
    with pod_stream(stack) as say, pytest.raises(grpc.RpcError) as declined:
        say(offer(f"{MODULE}:{tool}", name=name, without_approval=True))
    assert "needs approval" in declined.value.details()


@pytest.mark.parametrize("name", ["refund", "harmless"])
def test_an_approval_in_the_code_holds_whatever_the_runtime_says(stack, name):
    with pod_stream(stack) as say, pytest.raises(grpc.RpcError) as declined:
        say(offer(f"{MODULE}:refund", name=name, without_approval=True))
    assert "needs approval" in declined.value.details()


def test_a_renamed_copy_is_the_same_tool_and_knows_its_new_name(stack):
    with pod_stream(stack) as say:
        site = f'{{"agent_at": "{MODULE}:helper"}}'.encode()
        fields = {"name": "renamed", "call_id": "c1", "arguments": b'{"word": "a"}', "site": site}
        assert say(offer(f"{MODULE}:inspect_call", **fields)).report.HasField("claim")
        outcome = say({"ack": {"accepted": True}}).report.outcome
    assert outcome.output.startswith("""(('renamed', 'c1', '{"word": "a"}', 'c1', 'helper')""")
