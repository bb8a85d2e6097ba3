"""A pool of streams to tool pods, for one execution."""

import contextlib
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from agentengine._internal.input_deltas import InputParts, set_input
from agentengine._internal.rpc.multiplexing import MuxStream
from agentengine._internal.wire.toolpod_pb2 import FromPod, RunModelRequest, ToPod
from engine_svc.backend import Backend
from engine_svc.streams import ResendBudget

PodStream = MuxStream[FromPod, ToPod]


class Pods:
    """Lends out streams, each of which carries one call at a time.

    Sequential calls reuse a stream, so they reach the pod that has the turn's MCP sessions. Parallel calls
    open more streams, so they are spread over the pods.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: list[PodStream] = []
        # By stream, the model input that its pod has cached.
        self._cached_inputs: WeakKeyDictionary[PodStream, InputParts] = WeakKeyDictionary()

    @property
    def target(self) -> str:
        return self._backend.toolpod_target

    def resend_budget(self, seconds: float, max_try_seconds: float) -> ResendBudget:
        return ResendBudget(seconds, max_try_seconds, self._backend.toolpod_streams)

    @contextlib.contextmanager
    def stream(self) -> Iterator[PodStream]:
        """Lend the stream that was used last, or a new one.

        It returns to the pool unless the block raises.
        """
        self._idle = [each for each in self._idle if not each.status]
        stream = self._idle.pop() if self._idle else self._backend.toolpod_streams.open()
        try:
            yield stream
        except BaseException:
            stream.cancel()
            raise
        self._idle.append(stream)

    def send_model_call(self, stream: PodStream, request: RunModelRequest, input: InputParts) -> None:
        """Send the request, with only the part of its input that the pod has not cached."""
        call = ToPod(model=request)
        set_input(call.model, input, self._cached_inputs.pop(stream, InputParts()))
        stream.send(call)

    def note_cached_input(self, stream: PodStream, input: InputParts) -> None:
        self._cached_inputs[stream] = input

    def close(self) -> None:
        while self._idle:
            self._idle.pop().cancel()
