"""The arithmetic of a quota tree. What-ifs change it in place and then undo the change."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from sluice.scheduler.types import FlavorResource, ResourceGroupInfo

# Lower is more deserving. Borrowers of weight zero come after all others, and then compare unweighted.
Share = tuple[bool, float]
NO_SHARE: Share = (False, 0.0)

# One key for all the cells of a flavor and resource, since a wide tree grows in one call.
flavor_resource = lru_cache(maxsize=4096)(FlavorResource)


class FlavorQuota:
    """One resource of one flavor at one node."""

    __slots__ = ("borrowing_limit", "guaranteed", "key", "node", "parent", "potential", "total", "used")

    def __init__(self, node: "ResourceNode", key: FlavorResource, parent: "FlavorQuota | None") -> None:
        self.node = node
        self.key = key
        self.parent = parent
        self.total = 0  # its own, plus what its children lend
        self.guaranteed = 0  # the part of `quota` that a lending limit hides from the parent
        self.borrowing_limit: int | None = None
        self.used = 0  # in a cohort, what the children use beyond what they keep
        self.potential: int = parent.potential if parent else 0  # the most it could hold in an empty tree

    def add(self, amount: int) -> None:
        quota: FlavorQuota | None = self
        while quota is not None and amount:
            before = quota.used
            quota.used = after = before + amount
            if guaranteed := quota.guaranteed:
                amount = max(after, guaranteed) - max(before, guaranteed)
            quota = quota.parent

    def available(self) -> int:
        """Negative when quota was lowered under running work."""
        if self.parent is None:
            return self.total - self.used
        room = self.parent.available()
        if self.guaranteed > self.used:
            room += self.guaranteed - self.used
        if self.borrowing_limit is not None:
            return min(room, self.total + self.borrowing_limit - self.used)
        return room

    def lender(self, amount: int) -> "FlavorQuota":
        """The nearest cell, from this one up, whose own quota has room for `amount`; else the root."""
        quota = self
        while quota.parent is not None and quota.used + amount > quota.total:
            if quota.guaranteed > quota.used:
                amount -= quota.guaranteed - quota.used
            quota = quota.parent
        return quota


# Amounts by the cell of the ClusterQueue that they are charged to.
Charge = dict[FlavorQuota, int]


def add(charge: Charge, sign: int = 1) -> None:
    for quota, amount in charge.items():
        quota.add(sign * amount)


def merge(total: Charge, charge: Charge, sign: int = 1) -> None:
    for quota, amount in charge.items():
        if value := total.get(quota, 0) + sign * amount:
            total[quota] = value
        else:
            total.pop(quota, None)


def has_room(charge: Charge) -> bool:
    return all(amount <= quota.available() for quota, amount in charge.items())


@contextmanager
def without(*charges: Charge) -> Iterator[None]:
    for charge in charges:
        add(charge, -1)
    try:
        yield
    finally:
        for charge in charges:
            add(charge)


class ResourceNode:
    """A ClusterQueue or a cohort."""

    __slots__ = ("height", "lendable", "name", "parent", "quotas", "weight")

    def __init__(self, name: str) -> None:
        self.name = name
        self.reset(None, 1.0)

    def reset(self, parent: "ResourceNode | None", weight: float) -> None:
        self.parent = parent
        self.weight = weight
        self.height = 0  # levels down to its farthest leaf
        self.quotas: dict[FlavorResource, FlavorQuota] = {}
        self.lendable: dict[str, int] = {}  # resource -> the most that its children could borrow

    def quota(self, key: FlavorResource) -> FlavorQuota:
        quota = self.quotas.get(key)
        if quota is None:
            quota = self.quotas[key] = FlavorQuota(self, key, self.parent.quota(key) if self.parent else None)
        return quota

    def ancestors(self) -> Iterator["ResourceNode"]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def lend(self, groups: tuple[ResourceGroupInfo, ...]) -> None:
        """Adds its own quota, and passes what it lends to the parent. Children must have lent first."""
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
        """Ancestors must have found theirs first."""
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
        """The largest part that it borrows of any resource, in thousandths, divided by its weight."""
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
