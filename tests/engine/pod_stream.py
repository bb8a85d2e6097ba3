"""A stream of calls to a stack's pod, on which the test stands for the engine."""

import contextlib
import itertools
import queue

import grpc

from agentengine._internal.rpc.service_tokens import Identity, ServiceKey
from agentengine._internal.wire.common_pb2 import Frame, Frames
from agentengine._internal.wire.toolpod_pb2 import FromPod, ToPod
from agentengine._internal.wire.toolpod_pb2_grpc import ToolPodServiceStub


class _Aborted(grpc.RpcError):
    def __init__(self, end):
        self.code = lambda: next(code for code in grpc.StatusCode if code.value[0] == end.code)
        self.details = lambda: end.details


@contextlib.contextmanager
def pod_stream(stack):
    """Gives a function that sends the pod messages, as dicts, and returns its next one."""
    key = ServiceKey(stack.services.credential("engine")["AGENTENGINE_SERVICE_KEY"])
    metadata = [("authorization", f"Bearer {key.server_credential(Identity('toolpod'))}")]
    outbox = queue.Queue()
    with grpc.insecure_channel(stack.services.addresses["toolpod"]) as channel:
        answers = ToolPodServiceStub(channel).RunCalls(iter(outbox.get, None), metadata=metadata)
        frames = (frame for each in answers for frame in each.frames)
        numbers = itertools.count()

        def say(*messages):
            for message in messages:
                data = ToPod(**message).SerializeToString()
                outbox.put(Frames(frames=[Frame(data=data, opens=not next(numbers))]))
            frame = next(frames)
            if frame.end.code:
                raise _Aborted(frame.end)
            return None if frame.HasField("end") else FromPod.FromString(frame.data)

        try:
            yield say
        finally:
            outbox.put(None)


def offer(tool, **fields):
    usual = {
        "tool_try": {"execution_id": "exec_unknown", "path": "model:0/call:0", "number": 1},
        "tool": tool,
        "arguments": b"{}",
        "context": b"{}",
        "run_context": b"{}",
        "rerunnable_by_default": True,
        "heartbeat_seconds": 60,
        "max_result_bytes": 1000,
        "max_json_depth": 10,
        "budget": {"bytes_left": 1000},
    }
    return {"offer": usual | fields}
