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
cell_key = lru_cache(maxsize=4096)(FlavorResource)


class FlavorQuota:
    """One resource of one flavor at one node."""

    __slots__ = ("borrowing_limit", "kept", "key", "node", "parent", "potential", "quota", "used")

    def __init__(self, node: "ResourceNode", key: FlavorResource, parent: "FlavorQuota | None") -> None:
        self.node = node
        self.key = key
        self.parent = parent
        self.quota = 0  # its own, plus what its children lend
        self.kept = 0  # the part of `quota` that a lending limit hides from the parent
        self.borrowing_limit: int | None = None
        self.used = 0  # in a cohort, what the children use beyond what they keep
        self.potential: int = parent.potential if parent else 0  # the most it could hold in an empty tree

    def add(self, amount: int) -> None:
        cell: FlavorQuota | None = self
        while cell is not None and amount:
            before = cell.used
            cell.used = after = before + amount
            if kept := cell.kept:
                amount = max(after, kept) - max(before, kept)
            cell = cell.parent

    def available(self) -> int:
        """Negative when quota was lowered under running work."""
        if self.parent is None:
            return self.quota - self.used
        room = self.parent.available()
        if self.kept > self.used:
            room += self.kept - self.used
        if self.borrowing_limit is not None:
            return min(room, self.quota + self.borrowing_limit - self.used)
        return room

    def lender(self, amount: int) -> "FlavorQuota":
        """The nearest cell, from this one up, whose own quota has room for `amount`; else the root."""
        cell = self
        while cell.parent is not None and cell.used + amount > cell.quota:
            if cell.kept > cell.used:
                amount -= cell.kept - cell.used
            cell = cell.parent
        return cell


# Amounts by the cell of the ClusterQueue that they are charged to.
Charge = dict[FlavorQuota, int]


def add(charge: Charge, sign: int = 1) -> None:
    for cell, amount in charge.items():
        cell.add(sign * amount)


def merge(total: Charge, charge: Charge, sign: int = 1) -> None:
    for cell, amount in charge.items():
        if value := total.get(cell, 0) + sign * amount:
            total[cell] = value
        else:
            total.pop(cell, None)


def has_room(charge: Charge) -> bool:
    return all(amount <= cell.available() for cell, amount in charge.items())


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

    __slots__ = ("cells", "height", "lendable", "name", "parent", "weight")

    def __init__(self, name: str) -> None:
        self.name = name
        self.reset(None, 1.0)

    def reset(self, parent: "ResourceNode | None", weight: float) -> None:
        self.parent = parent
        self.weight = weight
        self.height = 0  # levels down to its farthest leaf
        self.cells: dict[FlavorResource, FlavorQuota] = {}
        self.lendable: dict[str, int] = {}  # resource -> the most that its children could borrow

    def cell(self, key: FlavorResource) -> FlavorQuota:
        cell = self.cells.get(key)
        if cell is None:
            cell = self.cells[key] = FlavorQuota(self, key, self.parent.cell(key) if self.parent else None)
        return cell

    def ancestors(self) -> Iterator["ResourceNode"]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def lend(self, groups: tuple[ResourceGroupInfo, ...]) -> None:
        """Adds its own quota, and passes what it lends to the parent. Children must have lent first."""
        for group in groups:
            for flavor, quotas in group.flavors.items():
                for resource, quota in quotas.items():
                    cell = self.cell(cell_key(flavor, resource))
                    cell.quota += quota.nominal
                    cell.borrowing_limit = quota.borrowing_limit
                    if quota.lending_limit is not None:
                        cell.kept = max(0, cell.quota - quota.lending_limit)
        if self.parent is not None:
            self.parent.height = max(self.parent.height, self.height + 1)
        for cell in self.cells.values():
            if cell.parent is not None:
                cell.parent.quota += cell.quota - cell.kept

    def find_potential(self) -> None:
        """Ancestors must have found theirs first."""
        for cell in self.cells.values():
            cell.potential = cell.kept + cell.parent.potential if cell.parent else cell.quota
            if cell.borrowing_limit is not None:
                cell.potential = min(cell.potential, cell.quota + cell.borrowing_limit)
        if self.height:
            *_, root = self, *self.ancestors()
            for key in root.cells:
                self.lendable[key.resource] = self.lendable.get(key.resource, 0) + self.cell(key).potential

    def borrows(self) -> bool:
        return any(cell.used > cell.quota for cell in self.cells.values())

    def borrows_any(self, keys: set[FlavorResource]) -> bool:
        for key in keys:
            cell = self.cells.get(key)
            if cell is not None and cell.used > cell.quota:
                return True
        return False

    def share(self) -> Share:
        """The largest part that it borrows of any resource, in thousandths, divided by its weight."""
        if self.parent is None:
            return NO_SHARE
        borrowed: dict[str, int] = {}
        for (_, resource), cell in self.cells.items():
            if cell.used > cell.quota:
                borrowed[resource] = borrowed.get(resource, 0) + cell.used - cell.quota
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
