"""The quota arithmetic of a tree of cohorts and ClusterQueues."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from operator import attrgetter

from sluice.scheduler.types import FlavorResource, ResourceGroupInfo

# A fair-sharing share; lower goes first. Borrowers of weight zero come last, and then compare unweighted.
Share = tuple[bool, float]
NO_SHARE: Share = (False, 0.0)

# Equal keys share one object, which makes a cohort of thousands of queues quicker to rebuild.
flavor_resource = lru_cache(maxsize=4096)(FlavorResource)


@dataclass(slots=True, eq=False, repr=False)
class FlavorQuota:
    """The quota and usage of one resource of one flavor, in one ClusterQueue or cohort."""

    node: "ResourceNode"
    key: FlavorResource
    parent: "FlavorQuota | None"
    potential: int  # the most that it could use if nothing else ran
    total: int = 0  # its nominal quota, plus what its children lend
    guaranteed: int = 0  # the part of `total` that a lending limit hides from the parent
    borrowing_limit: int | None = None
    used: int = 0  # in a cohort, what the children use beyond their guaranteed quota

    def add(self, amount: int) -> None:
        quota: FlavorQuota | None = self
        while quota is not None and amount:
            before = quota.used
            quota.used = after = before + amount
            if guaranteed := quota.guaranteed:
                amount = max(after, guaranteed) - max(before, guaranteed)
            quota = quota.parent

    def available(self) -> int:
        """The result is negative when quota was lowered under running work."""
        if self.parent is None:
            return self.total - self.used
        room = self.parent.available()
        if self.guaranteed > self.used:
            room += self.guaranteed - self.used
        if self.borrowing_limit is not None:
            return min(room, self.total + self.borrowing_limit - self.used)
        return room

    def lender(self, amount: int) -> "FlavorQuota":
        """Returns the nearest quota, from this one up, whose total has room for `amount`, or else the root's."""
        quota = self
        while quota.parent is not None and quota.used + amount > quota.total:
            if quota.guaranteed > quota.used:
                amount -= quota.guaranteed - quota.used
            quota = quota.parent
        return quota


# Amounts, by the ClusterQueue's quota that they are charged to.
Charge = dict[FlavorQuota, int]

# A measure of the room in a quota: `FlavorQuota.available` for now, or `potential` for ever.
Room = Callable[[FlavorQuota], int]
potential: Room = attrgetter("potential")


def add(charge: Charge, sign: int = 1) -> None:
    for quota, amount in charge.items():
        quota.add(sign * amount)


def has_room(charge: Charge) -> bool:
    return all(amount <= quota.available() for quota, amount in charge.items())


def fits_without_borrowing(charge: Charge) -> bool:
    return all(quota.used + amount <= quota.total for quota, amount in charge.items())


class Charged:
    """Adds charges to the live usage for the length of a `with` block, however the block ends."""

    def __init__(self, *charges: Charge, sign: int = 1) -> None:
        self._charges, self._sign = charges, sign

    def __enter__(self) -> None:
        for charge in self._charges:
            add(charge, self._sign)

    def __exit__(self, *_: object) -> None:
        for charge in self._charges:
            add(charge, -self._sign)


without = partial(Charged, sign=-1)


class UsageOverlay(dict[FlavorQuota, FlavorQuota]):
    """Maps live quotas to private copies, made on first use. A what-if on it leaves live usage alone."""

    def __missing__(self, live: FlavorQuota) -> FlavorQuota:
        limits = live.potential, live.total, live.guaranteed, live.borrowing_limit
        self[live] = FlavorQuota(live.node, live.key, live.parent and self[live.parent], *limits, live.used)
        return self[live]

    def add(self, charge: Charge, sign: int = 1) -> "UsageOverlay":
        for quota, amount in charge.items():
            self[quota].add(sign * amount)
        return self


@dataclass(slots=True, eq=False, repr=False)
class ResourceNode:
    """A ClusterQueue or a cohort."""

    name: str
    parent: "ResourceNode | None" = None
    weight: float = 1.0
    height: int = 0  # the number of levels down to its farthest leaf
    quotas: dict[FlavorResource, FlavorQuota] = field(default_factory=dict)
    lendable: dict[str, int] = field(default_factory=dict)  # by resource, the most that a child can borrow

    def reset(self, parent: "ResourceNode | None", weight: float) -> None:
        self.parent, self.weight, self.height, self.quotas, self.lendable = parent, weight, 0, {}, {}

    def quota(self, key: FlavorResource) -> FlavorQuota:
        quota = self.quotas.get(key)
        if quota is None:
            above = self.parent.quota(key) if self.parent else None
            quota = self.quotas[key] = FlavorQuota(self, key, above, above.potential if above else 0)
        return quota

    def ancestors(self) -> Iterator["ResourceNode"]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def lend(self, groups: tuple[ResourceGroupInfo, ...]) -> None:
        """Adds the node's own quota, and passes what it lends to its parent. Call it on the children first."""
        for group in groups:
            for flavor, specs in group.flavors.items():
                for resource, spec in specs.items():
                    quota = self.quota(flavor_resource(flavor, resource))
                    quota.total += spec.nominal
                    quota.borrowing_limit = spec.borrowing_limit
                    if spec.lending_limit is not None:
                        quota.guaranteed = max(0, quota.total - spec.lending_limit)
        if self.parent is not None:
            self.parent.height = max(self.parent.height, self.height + 1)
        for quota in self.quotas.values():
            if quota.parent is not None:
                quota.parent.total += quota.total - quota.guaranteed

    def find_potential(self) -> None:
        """Call it on the node's ancestors first."""
        for quota in self.quotas.values():
            quota.potential = quota.guaranteed + quota.parent.potential if quota.parent else quota.total
            if quota.borrowing_limit is not None:
                quota.potential = min(quota.potential, quota.total + quota.borrowing_limit)
        if self.height:
            *_, root = self, *self.ancestors()
            for key in root.quotas:
                self.lendable[key.resource] = self.lendable.get(key.resource, 0) + self.quota(key).potential

    def borrows(self) -> bool:
        return any(quota.used > quota.total for quota in self.quotas.values())

    def borrows_any(self, keys: set[FlavorResource]) -> bool:
        for key in keys:
            quota = self.quotas.get(key)
            if quota is not None and quota.used > quota.total:
                return True
        return False

    def share(self) -> Share:
        """Returns the largest part that the node borrows of any resource, in thousandths, divided by its weight."""
        if self.parent is None:
            return NO_SHARE
        borrowed: dict[str, int] = {}
        for (_, resource), quota in self.quotas.items():
            if quota.used > quota.total:
                borrowed[resource] = borrowed.get(resource, 0) + quota.used - quota.total
        ratio = 0.0
        for resource, amount in borrowed.items():
            if lendable := self.parent.lendable.get(resource):
                ratio = max(ratio, amount * 1000.0 / lendable)
        if not ratio:
            return NO_SHARE
        return (False, ratio / self.weight) if self.weight else (True, ratio)

    def weighted_share(self) -> float:
        infinite, value = self.share()
        return math.inf if infinite else value
