"""Renders the metrics as Prometheus text, under the names that an OpenTelemetry collector would give them."""

import itertools
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import core, generate_latest
from prometheus_client.registry import Collector

from agentengine._internal.telemetry.metrics import Metric, registry

__all__ = ["CONTENT_TYPE", "text"]

_UNIT_SUFFIXES = {"s": "_seconds", "By": "_bytes"}


def text() -> bytes:
    return generate_latest(_RegistryCollector())


class _RegistryCollector(Collector):
    def collect(self) -> Iterator[core.Metric]:
        return map(_metric_family, registry)


def _metric_family(metric: Metric) -> core.Metric:
    name = metric.name.replace(".", "_") + _UNIT_SUFFIXES.get(metric.unit, "")
    labels = [label.replace(".", "_") for label in metric.labels]
    if metric.read:
        return core.GaugeMetricFamily(name, metric.description, metric.read())
    if not metric.bounds:
        counter = core.CounterMetricFamily(name, metric.description, labels=labels)
        for values, totals in metric.series.items():
            counter.add_metric(values, totals[-1])
        return counter
    histogram = core.HistogramMetricFamily(name, metric.description, labels=labels)
    bounds = [*(str(float(bound)) for bound in metric.bounds), "+Inf"]
    for values, (*counts, total) in metric.series.items():
        histogram.add_metric(values, list(zip(bounds, itertools.accumulate(counts), strict=True)), total)
    return histogram
