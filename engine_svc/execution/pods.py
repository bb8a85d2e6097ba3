"""A run's streams to tool pods. Each carries one call at a time, and is kept for the next."""

import contextlib
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from agentengine._internal.input_deltas import InputParts, set_input
from agentengine._internal.rpc.multiplexing import Stream
from agentengine._internal.wire.toolpod_pb2 import FromPod, RunModelRequest, ToPod
from engine_svc.backend import Backend
from engine_svc.streams import ResendBudget

PodStream = Stream[FromPod, ToPod]


class Pods:
    """Calls in a row go to one pod, which has the turn's MCP sessions. Calls side by side are spread."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: list[PodStream] = []
        # By stream, the model input that its pod has kept.
        self._kept_inputs: WeakKeyDictionary[PodStream, InputParts] = WeakKeyDictionary()

    @property
    def target(self) -> str:
        return self._backend.toolpod_target

    def retry_budget(self, seconds: float, longest_try: float) -> ResendBudget:
        return ResendBudget(seconds, longest_try, self._backend.toolpod_streams)

    @contextlib.contextmanager
    def stream(self) -> Iterator[PodStream]:
        """The stream used last, if there is one. It is kept only if the block ends well."""
        self._idle = [each for each in self._idle if not each.status]
        stream = self._idle.pop() if self._idle else self._backend.toolpod_streams.open()
        try:
            yield stream
        except BaseException:
            stream.cancel()
            raise
        self._idle.append(stream)

    def send_model_call(self, stream: PodStream, request: RunModelRequest, input: InputParts) -> None:
        """Send the request with the part of its input that the pod lacks."""
        call = ToPod(model=request)
        set_input(call.model, input, self._kept_inputs.pop(stream, InputParts()))
        stream.send(call)

    def note_kept(self, stream: PodStream, input: InputParts) -> None:
        self._kept_inputs[stream] = input

    def close(self) -> None:
        while self._idle:
            self._idle.pop().cancel()
