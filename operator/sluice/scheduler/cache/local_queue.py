"""The counters of a queue or cohort, and the usage history of a LocalQueue."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from sluice.scheduler.decisions import QueueUsage
from sluice.scheduler.types import FlavorResource, Key, LocalQueueInfo, UsageDecay

K = TypeVar("K")


def accumulate(total: dict[K, int], amounts: Mapping[K, int], factor: int) -> None:
    for key, amount in amounts.items():
        if value := total.get(key, 0) + factor * amount:
            total[key] = value
        else:
            total.pop(key, None)


@dataclass(slots=True)
class Counters:
    pending: int = 0
    inadmissible: int = 0
    reserving: int = 0
    admitted: int = 0
    reserved: dict[FlavorResource, int] = field(default_factory=dict)
    used: dict[FlavorResource, int] = field(default_factory=dict)

    def report(self, active: bool) -> QueueUsage:
        inadmissible = self.inadmissible if active else self.pending
        reserved, used = dict(self.reserved), dict(self.used)
        return QueueUsage(self.pending, inadmissible, self.reserving, self.admitted, reserved, used)


@dataclass(slots=True, eq=False)
class LocalQueueUsage:
    """A LocalQueue. The record outlives the object for as long as workloads name it."""

    key: Key
    decay: UsageDecay | None
    spec: LocalQueueInfo | None = None
    counters: Counters = field(default_factory=Counters)
    consumed: dict[str, float] = field(default_factory=dict)
    sampled_at: float | None = None
    restored: bool = False
    # Quota that is reserved but not yet admitted. Counting it at once keeps a burst from outrunning the samples.
    penalized: dict[FlavorResource, int] = field(default_factory=dict)
    share: float = 0.0  # lower goes first

    def set_history(self, consumed: dict[str, float], sampled_at: float | None) -> None:
        self.consumed, self.sampled_at, self.restored = consumed, sampled_at, sampled_at is not None
        self.update_share()

    def add_entry_penalty(self, usage: Mapping[FlavorResource, int], sign: int) -> None:
        accumulate(self.penalized, usage, sign)
        self.update_share()

    def consume(self, usage: Mapping[FlavorResource, int]) -> None:
        """Makes the entry penalty of an admitted workload part of the history."""
        self._add(self.consumed, usage, self._entry_rate())
        self.update_share()

    def sample(self, now: float) -> None:
        if self.sampled_at is not None:
            if now <= self.sampled_at:
                return
            rate = self._rate(now - self.sampled_at)
            self.consumed = {resource: (1 - rate) * amount for resource, amount in self.consumed.items()}
            self._add(self.consumed, self.counters.used, rate)
        self.sampled_at = now
        self.update_share()

    def consumed_with_penalties(self) -> dict[str, float]:
        amounts = dict(self.consumed)
        self._add(amounts, self.penalized, self._entry_rate())
        return amounts

    def update_share(self) -> None:
        amounts = self.consumed_with_penalties()
        weights = self.decay.resource_weights if self.decay else {}
        total = sum(
            weights.get(resource, 1.0) * (amount / 1000 if resource == "cpu" else amount)
            for resource, amount in sorted(amounts.items())
        )
        weight = self.spec.weight if self.spec else 1.0
        self.share = total / weight if weight > 0 else math.inf

    def _entry_rate(self) -> float:
        return self._rate(self.decay.sampling_interval) if self.decay else 0.0

    def _rate(self, seconds: float) -> float:
        if self.decay is None or not self.decay.half_life:
            return 0.0
        return 1 - math.pow(0.5, seconds / self.decay.half_life)

    @staticmethod
    def _add(amounts: dict[str, float], usage: Mapping[FlavorResource, int], rate: float) -> None:
        for (_, resource), amount in usage.items():
            amounts[resource] = amounts.get(resource, 0.0) + rate * amount
