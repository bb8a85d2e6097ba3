"""Sends a tool pod only what a model call adds to the input of the previous call on the same stream.

If each call sent its whole input, the engine's work would grow with the square of a turn's length.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentengine._internal import optimizations
from agentengine._internal.items import json_array
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest


class EncodedItems:
    """An immutable list of JSON-encoded items.

    A list that only appends to another shares its storage, and so costs only what it appends.
    """

    def __init__(self) -> None:
        self._items: list[bytes] = []
        # `_sizes[n]` is the size in bytes of the first n items, each with the bracket or comma before it.
        self._sizes = [0]
        self._length = 0

    def __iter__(self) -> Iterator[bytes]:
        return itertools.islice(self._items, self._length)

    @property
    def size(self) -> int:
        return self._sizes[self._length]

    def extend_prefix(self, prefix_length: int, added: Iterable[bytes]) -> "EncodedItems":
        """Return a list of the first `prefix_length` items of this one, followed by `added`."""
        new, prefix_length = EncodedItems(), min(prefix_length, self._length)
        new._items, new._sizes = self._items, self._sizes
        if prefix_length < len(self._items):
            new._items, new._sizes = self._items[:prefix_length], self._sizes[: prefix_length + 1]
        for item in added:
            new._items.append(item)
            new._sizes.append(new._sizes[-1] + 1 + len(item))
        new._length = len(new._items)
        return new

    def added_since(self, earlier: "EncodedItems") -> list[bytes] | None:
        """Return what this list adds to `earlier`, or None if it is not known to begin with that list."""
        if self._items is earlier._items and earlier._length <= self._length:
            return self._items[earlier._length : self._length]
        return None


class InputParts(NamedTuple):
    """A model call's input as the engine holds it, in pieces that are not yet joined into a JSON array."""

    # Each piece is the JSON of one or more items, such as those of an earlier turn.
    first: Sequence[bytes] = ()
    rest: EncodedItems = EncodedItems()

    @property
    def size(self) -> int:
        return _size_of(self.first) + self.rest.size + 1


def _size_of(pieces: Sequence[bytes]) -> int:
    return len(pieces) + sum(map(len, pieces))


def set_input(request: RunModelRequest, input: InputParts, cached: InputParts) -> None:
    """Put `input` in the request, as a delta from `cached`, which is the input that the pod has cached."""
    common = [*map(operator.eq, input.first, cached.first), False].index(False)
    added = input.rest.added_since(cached.rest) if common == len(input.first) == len(cached.first) else None
    if added is None:
        request.kept_bytes = _size_of(input.first[:common])
        added = [*input.first[common:], *input.rest]
    else:
        request.kept_bytes = cached.size - 1
    request.input = b",".join([b"", *added]) + b"]" if request.kept_bytes else json_array(added)


class ModelInput:
    """A model call's whole input in the tool pod, as a JSON array of items.

    A search with `in` skips the prefix that was already searched in the previous input.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        # For each text that was searched for, the length of the prefix that is known not to contain it.
        self._searched: dict[bytes, int] = {}

    def __contains__(self, text: bytes) -> bool:
        if not (found := self.data.find(text, max(0, self._searched.get(text, 0) - len(text))) >= 0):
            self._searched[text] = len(self.data)
        return found

    def continued(self, prefix_bytes: int, rest: bytes) -> "ModelInput":
        """Return an input of the first `prefix_bytes` bytes of this one, followed by `rest`."""
        whole = ModelInput(b"".join([memoryview(self.data)[:prefix_bytes], rest]) if prefix_bytes else rest)
        whole._searched = {text: min(size, prefix_bytes) for text, size in self._searched.items()}
        return whole


class CachedInput:
    """A tool pod's copy of the last input on one stream. All of the pod's streams share one size `budget`."""

    def __init__(self, budget: FairShare) -> None:
        self._budget, self._input = budget, ModelInput(b"")

    def take_input(self, request: RunModelRequest) -> ModelInput:
        """Rebuild the request's whole input from the cached one, and empty the cache."""
        whole = self._input.continued(request.kept_bytes, request.input)
        self.close()
        return whole

    def store(self, input: ModelInput) -> bool:
        """Cache the input if it fits in the budget, and return whether it did."""
        if fits := optimizations.ARE_ON and self._budget.total + len(input.data) <= self._budget.limit:
            self._input = input
            self._budget.add("", len(input.data))
        return fits

    def close(self) -> None:
        self._budget.add("", -len(self._input.data))
        self._input = ModelInput(b"")
