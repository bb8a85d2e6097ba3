"""Drops the results that a turn has no room for, before they fill the pod or an engine."""

import weakref
from dataclasses import dataclass

from agentengine._internal.wire.toolpod_pb2 import ResultBudget


@dataclass
class _Tally:
    size: int = 0


# By group, what its calls in this pod have returned. An entry lasts for as long as one of them does.
_tallies: weakref.WeakValueDictionary[str, _Tally] = weakref.WeakValueDictionary()


class Allowance:
    """What one call may return: its offer's budget, less what its group has returned since that offer."""

    def __init__(self, budget: ResultBudget) -> None:
        self._tally = _tallies.setdefault(budget.group, _Tally())
        self._most = self._tally.size + budget.bytes_left

    def spend(self, size: int) -> bool:
        if fits := not size or self._tally.size + size <= self._most:
            self._tally.size += size
        return fits
