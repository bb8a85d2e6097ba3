"""Sends a pod only what a model call adds to the input of the last one on the same stream.

Otherwise the engine's work would grow with the square of a turn's length.
"""

import operator
from collections.abc import Sequence

from agentengine._internal import optimizations
from agentengine._internal.items import json_array
from agentengine._internal.shares import Shares
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest


def set_input(request: RunModelRequest, pieces: Sequence[bytes], kept: Sequence[bytes]) -> None:
    """The input is a JSON array of `pieces`. `kept` are those of the input that the pod has kept."""
    same = [*map(operator.eq, pieces, kept), False].index(False)
    # Each piece follows a bracket or a comma.
    request.kept_bytes = same + sum(map(len, pieces[:same]))
    request.input = b",".join([b"", *pieces[same:]]) + b"]" if same else json_array(pieces)


class KeptInput:
    """A pod's copy of the last input on one stream. All of its streams share the `room`."""

    def __init__(self, room: Shares) -> None:
        self._room, self._input = room, b""

    def complete(self, request: RunModelRequest) -> None:
        if request.kept_bytes:
            request.input = b"".join([memoryview(self._input)[: request.kept_bytes], request.input])
        self.close()

    def keep(self, request: RunModelRequest) -> bool:
        """Whether there is room for it."""
        input = request.input
        if fits := optimizations.ARE_ON and self._room.total + len(input) <= self._room.limit:
            self._input = input
            self._room.add("", len(input))
        return fits

    def close(self) -> None:
        self._room.add("", -len(self._input))
        self._input = b""
