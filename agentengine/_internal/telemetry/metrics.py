"""Counters, histograms and gauges, stored as plain numbers so that they are cheap and need no library."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Labels = tuple[str, ...]

# Once a metric has this many series, new combinations of labels are counted together as `_OTHER`.
MAX_SERIES = 2000

registry: list["Metric"] = []


@dataclass
class Metric:
    """One metric, which adds itself to `registry`.

    It is a gauge if it has `read`, a histogram if it has `bounds`, and otherwise a counter.
    """

    name: str
    unit: str
    description: str
    labels: Labels = ()
    # A histogram's upper bounds.
    bounds: Sequence[float] = ()
    # The function that reads a gauge. Any thread may call it.
    read: Callable[[], float] | None = None
    # The function that passes each measurement to OpenTelemetry. It is set only while metrics are exported.
    forward: Callable[[float, dict[str, str]], None] | None = None
    # For each series, the count in each bucket and then the sum.
    series: dict[Labels, list[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        registry.append(self)
        if not self.labels:
            self._totals(())

    def record(self, amount: float, *values: str) -> None:
        """Record a measurement. `values` are the values of the metric's labels, in their order."""
        if values not in self.series and len(self.series) >= MAX_SERIES:
            values = ("_OTHER",) * len(values)
        totals = self.series.get(values) or self._totals(values)
        totals[bisect_left(self.bounds, amount)] += 1
        totals[-1] += amount
        if self.forward:
            self.forward(
                amount, {key: value for key, value in zip(self.labels, values, strict=True) if value}
            )

    def _totals(self, values: Labels) -> list[float]:
        return self.series.setdefault(values, [0] * (len(self.bounds) + 2))
