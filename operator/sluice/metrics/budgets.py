"""Gauges of each Budget's limits and use."""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sluice.kube.time_slices import time_sliced
from sluice.scheduler.quantity import hourly_unit
from sluice.state.cluster_state import ClusterState

_HELP = {
    "limit_seconds": "What a Budget allows in a period, in resource-seconds. A unit is a core of cpu, or a GiB.",
    "used_seconds": "What has been used of that in this period.",
    "exhausted": "1 if that limit is reached.",
}


class BudgetCollector(Collector):
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._families: list[GaugeMetricFamily] = []

    async def read(self) -> None:
        """Call this before each scrape."""
        state, labels = self._state, ["budget", "resource"]
        families = [
            GaugeMetricFamily(f"sluice_budget_{name}", text, labels=labels) for name, text in _HELP.items()
        ]
        async for name in time_sliced(list(state.budgets.specs), state.clock):
            if report := state.scheduler.budget_report(name, state.clock.now()):
                for resource, limit in report.spec.limits.items():
                    second, used = 1000 * hourly_unit(resource)[1], report.used[resource]
                    for family, value in zip(
                        families, (limit / second, used / second, used >= limit), strict=True
                    ):
                        family.add_metric([name, resource], value)
        self._families = [family for family in families if family.samples]

    def collect(self) -> Iterable[GaugeMetricFamily]:
        """Prometheus' client calls this in another thread, so it must not touch the scheduler."""
        return self._families
