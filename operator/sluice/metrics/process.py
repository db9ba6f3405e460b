"""Metrics about the replica itself, which a standby reports too."""

import asyncio
import platform
import sys
from importlib import metadata

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SAMPLE_EVERY = 0.25  # seconds
_LAG_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class ReplicaMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._role = Gauge("sluice_replica_info", "This replica's role.", ["replica_role"], registry=registry)
        self.blocked = Gauge("sluice_blocked_by_kueue", "1 while a Kueue holds its Lease.", registry=registry)
        self.failing = Gauge("sluice_failing_watches", "Kinds that cannot be watched.", registry=registry)
        self.fresh_starts = Counter(
            "sluice_fresh_starts", "Times that it dropped what it knew.", ["cause"], registry=registry
        )
        self._lag = Histogram(
            "sluice_event_loop_lag_seconds",
            "How late the event loop runs a timer. Webhook calls wait as long.",
            buckets=_LAG_BUCKETS,
            registry=registry,
        )
        self.become("follower")
        build = {
            "git_version": f"v{metadata.version('sluice-operator')}",
            "git_commit": "",
            "build_date": "",
            "go_version": "",
            "compiler": f"{platform.python_implementation()} {platform.python_version()}",
            "platform": f"{sys.platform}/{platform.machine()}",
        }
        Gauge("kueue_build_info", "What is running.", list(build), registry=registry).labels(**build).set(1)

    def become(self, role: str) -> None:
        self._role.clear()
        self._role.labels(role).set(1)

    async def measure_lag(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            due = loop.time() + _SAMPLE_EVERY
            await asyncio.sleep(_SAMPLE_EVERY)
            self._lag.observe(max(0.0, loop.time() - due))
