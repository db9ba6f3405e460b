"""Keeps the nominal quota of each ClusterQueue with `sluice.dev/quota-share` in step with the nodes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from sluice.api.config import Resources
from sluice.clock import Clock
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.types import ClusterQueueInfo, FlavorInfo, FlavorResource, Quota
from sluice.state.flavor_allocatable import FlavorAllocatable

# A new quota rebuilds the queue's cohort and rewrites its status, so changes to nodes are gathered.
_MIN_INTERVAL = 1.0  # seconds
_QUEUES_PER_SECOND = 200


class QuotaShares:
    """Call `sync` after listing and before each pass of the scheduler. Until then a quota may be too low."""

    def __init__(self, scheduler: Scheduler, resources: Resources, clock: Clock) -> None:
        self._scheduler, self._clock = scheduler, clock
        self.allocatable = FlavorAllocatable(scheduler.nodes, resources, clock)
        self._flavors: dict[str, FlavorInfo] = {}
        self._specs: dict[str, ClusterQueueInfo] = {}  # as they are written
        self._in_force: dict[str, ClusterQueueInfo] = {}
        self._shares: dict[FlavorResource, dict[str, Fraction]] = {}  # then by queue
        self._sums: dict[FlavorResource, Fraction] = {}
        self._rounded_up: dict[FlavorResource, set[str]] = {}
        self._edited: set[FlavorResource] = set()
        self._next_count = -math.inf

    def __bool__(self) -> bool:
        return bool(self._specs)

    def in_force(self, queue: str) -> ClusterQueueInfo | None:
        """Returns None unless the queue has a share."""
        return self._in_force.get(queue)

    def of_others(self, queue: str, pair: FlavorResource) -> Fraction:
        """Returns the sum of the other queues' shares."""
        return self._sums.get(pair, Fraction()) - self._shares.get(pair, {}).get(queue, 0)

    def set_flavor(self, name: str, flavor: FlavorInfo | None) -> None:
        self._flavors.pop(name, None)
        if flavor:
            self._flavors[name] = flavor
        self._edited.update(pair for pair in self._shares if pair.flavor == name)

    def set_queue(self, spec: ClusterQueueInfo) -> None:
        """Gives the scheduler the queue, whether or not it has a share."""
        self._forget(spec.name)
        if spec.quota_share is None:
            self._scheduler.set_queue(spec)
            return
        self._specs[spec.name] = spec
        for pair in spec.quotas():
            self._shares.setdefault(pair, {})[spec.name] = spec.quota_share
            self._sums[pair] = self._sums.get(pair, 0) + spec.quota_share
            self._edited.add(pair)
        self._apply(spec)

    def remove_queue(self, name: str) -> None:
        self._forget(name)
        self._scheduler.remove_queue(name)

    def _forget(self, name: str) -> None:
        if (spec := self._specs.pop(name, None)) is None:
            return
        del self._in_force[name]
        for pair in spec.quotas():
            self._sums[pair] -= self._shares[pair].pop(name)
            if not self._shares[pair]:
                del self._shares[pair], self._sums[pair]
            self._edited.add(pair)

    @property
    def due_in(self) -> float:
        """The seconds until `sync` will have something to do. They may be negative or infinite."""
        return max(self.allocatable.due_at, self._next_count) - self._clock.monotonic()

    def sync(self, *, at_once: bool = False) -> None:
        """Edits of queues and flavors take effect now. Changes to nodes do when they are due, or `at_once`."""
        if not (at_once or self._edited or self.due_in <= 0):
            return
        named = {pair.flavor for pair in self._shares}
        self.allocatable.set_flavors({name: each for name, each in self._flavors.items() if name in named})
        resized, queues = self.allocatable.count(), set[str]()
        for pair in self._edited | resized:
            shares, before = self._shares.get(pair, {}), self._rounded_up.pop(pair, set())
            if after := rounded_up(shares, self.allocatable.totals[pair]):
                self._rounded_up[pair] = after
            queues |= shares.keys() if pair in resized else shares.keys() & (before ^ after)
        self._edited.clear()
        for name in sorted(queues):
            self._apply(self._specs[name])
        self._next_count = self._clock.monotonic() + max(_MIN_INTERVAL, len(queues) / _QUEUES_PER_SECOND)

    def _apply(self, spec: ClusterQueueInfo) -> None:
        groups = []
        for group in spec.groups:
            flavors = {
                flavor: {r: self._quota(spec.name, FlavorResource(flavor, r), q) for r, q in quotas.items()}
                for flavor, quotas in group.flavors.items()
            }
            groups.append(replace(group, flavors=flavors))
        self._in_force[spec.name] = in_force = replace(spec, groups=tuple(groups))
        self._scheduler.set_queue(in_force)

    def _quota(self, queue: str, pair: FlavorResource, written: Quota) -> Quota:
        share = self._shares[pair][queue]
        nominal, remainder = divmod(self.allocatable.totals[pair] * share.numerator, share.denominator)
        nominal += bool(remainder) and queue in self._rounded_up.get(pair, ())
        lending = None if written.lending_limit is None else min(written.lending_limit, nominal)
        return Quota(nominal, written.borrowing_limit, lending)


def rounded_up(shares: Mapping[str, Fraction], total: int) -> set[str]:
    """Returns the queues that get one unit more than their share rounded down.

    Four quarters of six GPUs would otherwise leave two idle. The largest remainders win, and then the first names.
    """
    scale = math.lcm(*(share.denominator for share in shares.values()))
    parts = {
        name: divmod(total * s.numerator * (scale // s.denominator), scale) for name, s in shares.items()
    }
    given, remainders = sum(part[0] for part in parts.values()), sum(part[1] for part in parts.values())
    spare = max(0, min(remainders // scale, total - given))
    return set(sorted(parts, key=lambda name: (-parts[name][1], name))[:spare])
