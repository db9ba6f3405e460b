"""Builds quota trees from queues, cohorts and flavors, which may arrive in any order.

An edit only fells the trees that it touches. They are grown again when next needed, so that loading
a thousand queues builds their tree once.
"""

from collections.abc import Callable

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.local_queue import Counters, accumulate
from sluice.scheduler.cache.records import ClusterQueueNode, CohortNode, FlavorOption, RootCohort
from sluice.scheduler.decisions import Changes
from sluice.scheduler.types import UNQUEUED, ClusterQueueInfo, CohortInfo, FlavorInfo, Inactive

_MOST_DEPTH = 64  # cohorts above a queue


class Hierarchy:
    def __init__(
        self, changes: Changes, on_fell: Callable[[RootCohort], None], on_grow: Callable[[RootCohort], None]
    ) -> None:
        self.flavors: dict[str, FlavorInfo] = {}
        self.queues: dict[str, ClusterQueueNode] = {}
        self.branches: dict[str, CohortNode] = {}
        self._changes = changes
        self._on_fell = on_fell
        self._on_grow = on_grow
        self._loose: dict[ClusterQueueNode | CohortNode, None] = {}  # in no tree since an edit
        self._rootless: dict[ClusterQueueNode | CohortNode, None] = {}
        self._failures: dict[str, Inactive] = {}  # by queue

    @property
    def edited(self) -> bool:
        return bool(self._loose)

    @property
    def is_settled(self) -> bool:
        return not (self._loose or self._rootless)

    def queue(self, name: str) -> ClusterQueueNode:
        queue = self.queues.get(name)
        if queue is None:
            queue = self.queues[name] = ClusterQueueNode(name)
            queue.exists = name == UNQUEUED
            self._loose[queue] = None
        return queue

    def set_flavor(self, name: str, flavor: FlavorInfo | None) -> None:
        if self.flavors.get(name) == flavor:
            return
        if flavor is None:
            del self.flavors[name]
        else:
            self.flavors[name] = flavor
        for queue in self.queues.values():
            if any(name in group.flavors for group in queue.spec.groups):
                self._fell(queue)

    def set_queue(self, queue: ClusterQueueNode, spec: ClusterQueueInfo | None) -> None:
        self._fell(queue)
        if queue.spec.cohort:
            self._touch(queue.spec.cohort).queues.pop(queue)
        queue.spec, queue.exists = spec or ClusterQueueInfo(queue.name), spec is not None
        if queue.spec.cohort:
            self._touch(queue.spec.cohort).queues[queue] = None

    def set_cohort(self, name: str, spec: CohortInfo | None) -> None:
        known = self.branches.get(name)
        if (known.spec if known else None) == spec:
            return
        branch = self._touch(name)
        if branch.spec and branch.spec.parent:
            self._touch(branch.spec.parent).branches.pop(branch)
        branch.spec = spec
        if spec and spec.parent:
            self._touch(spec.parent).branches[branch] = None
        while self._rootless:
            self._fell(self._rootless.popitem()[0])

    def set_failure(self, name: str, failure: Inactive | None) -> None:
        if failure is None:
            del self._failures[name]
        else:
            self._failures[name] = failure
        if name in self.queues:
            self._fell(self.queues[name])

    def forget_if_unused(self, queue: ClusterQueueNode) -> None:
        if not (queue.exists or queue.entries or queue.tally.reserving):
            self._fell(queue)
            del self._loose[queue], self.queues[queue.name]
            self._rootless.pop(queue, None)

    def grow(self) -> None:
        """Gives every loose node a tree."""
        loose, self._loose = self._loose, {}
        for node in loose:
            if isinstance(node, CohortNode):
                self._changes.cohorts.add(node.name)
                if not (node.spec or node.queues or node.branches):
                    del self.branches[node.name]
                    self._rootless.pop(node, None)
                    continue
            if node.tree is None:
                self._place(node)

    def _touch(self, name: str) -> CohortNode:
        branch = self.branches.get(name)
        if branch is None:
            branch = self.branches[name] = CohortNode(name)
        self._fell(branch)
        return branch

    def _fell(self, node: ClusterQueueNode | CohortNode) -> None:
        self._loose[node] = None
        if (tree := node.tree) is not None:
            self._on_fell(tree)
            members: list[ClusterQueueNode | CohortNode] = [*tree.branches, *tree.queues]
            for member in members:
                member.tree = None
                self._loose[member] = None

    def _place(self, node: ClusterQueueNode | CohortNode) -> None:
        path: list[str] = []
        name = node.spec.cohort if isinstance(node, ClusterQueueNode) else node.name
        while name and name not in path and len(path) < _MOST_DEPTH:
            path.append(name)
            spec = self.branches[name].spec
            name = spec.parent if spec else None
        cycle = _rotated(path[path.index(name) :]) if name in path else ()
        if name:
            self._rootless[node] = None
        if path and not name:
            self._build(self._descend(self.branches[path[-1]]), None)
        elif isinstance(node, ClusterQueueNode):
            node.reset(None, node.spec.weight)
            self._build(RootCohort([node], []), _rootless(cycle) if name else None)
        else:
            node.reset(None, 1.0)
            node.cycle, node.tally = cycle, Counters()

    @staticmethod
    def _descend(root: CohortNode) -> RootCohort:
        tree, depths = RootCohort([], [root]), {root: 1}
        root.reset(None, root.spec.weight if root.spec else 1.0)
        for branch in tree.branches:  # grows as it goes, parents first
            branch.cycle, branch.tally, branch.tree = (), Counters(), tree
            for child in branch.branches if depths[branch] < _MOST_DEPTH else ():
                depths[child] = depths[branch] + 1
                child.reset(branch, child.spec.weight if child.spec else 1.0)
                tree.branches.append(child)
            for queue in branch.queues:
                queue.reset(branch, queue.spec.weight)
                tree.queues.append(queue)
        return tree

    def _build(self, tree: RootCohort, rootless: Inactive | None) -> None:
        for queue in tree.queues:
            queue.lend(queue.spec.groups)
        for branch in reversed(tree.branches):
            branch.lend(branch.spec.groups if branch.spec else ())
        lineages: dict[resource_node.ResourceNode | None, tuple[CohortNode, ...]] = {None: ()}
        for branch in tree.branches:
            branch.find_potential()
            lineages[branch] = (branch, *lineages[branch.parent])
        for queue in tree.queues:
            queue.find_potential()
            queue.tree, queue.branches = tree, lineages[queue.parent]
            queue.nested = len(queue.branches) > 1 and any(branch.spec for branch in queue.branches[:-1])
            queue.inactive = self._inactive(queue, rootless)
            queue.options = [] if queue.inactive else self._options(queue)
            self._charge(tree, queue)
        self._on_grow(tree)

    @staticmethod
    def _charge(tree: RootCohort, queue: ClusterQueueNode) -> None:
        for holder in queue.holders:
            holder.charge = {queue.cell(key): amount for key, amount in holder.usage.items()}
        for key, amount in queue.tally.reserved.items():
            queue.cell(key).add(amount)
        tree.borrowers.note(queue)
        for branch in queue.branches:
            branch.tally.admitted += queue.tally.admitted
            accumulate(branch.tally.reserved, queue.tally.reserved, 1)

    def _options(self, queue: ClusterQueueNode) -> list[list[FlavorOption]]:
        return [
            [
                FlavorOption(
                    self.flavors[name],
                    {r: queue.cell(resource_node.cell_key(name, r)) for r in group.resources},
                )
                for name in group.flavors
            ]
            for group in queue.spec.groups
        ]

    def _inactive(self, queue: ClusterQueueNode, rootless: Inactive | None) -> Inactive | None:
        if not queue.exists:
            return absent(queue.name)
        causes = [queue.spec.inactive] if queue.spec.inactive else []
        missing = [name for group in queue.spec.groups for name in group.flavors if name not in self.flavors]
        if missing:
            subject = "ResourceFlavor {} does" if len(missing) == 1 else "ResourceFlavors {} do"
            cause = Inactive("FlavorNotFound", f"{subject.format(', '.join(missing))} not exist")
            # Stopped and Terminating outrank a missing flavor, which outranks the caller's other causes.
            outranked = causes and causes[0].reason in ("Stopped", "Terminating")
            causes.insert(1 if outranked else 0, cause)
        if rootless:
            causes.append(rootless)
        if queue.name in self._failures:
            causes.append(self._failures[queue.name])
        return Inactive(causes[0].reason, "; ".join(cause.message for cause in causes)) if causes else None


def absent(name: str) -> Inactive:
    return Inactive("ClusterQueueDoesNotExist", f"ClusterQueue {name} does not exist")


def _rootless(cycle: tuple[str, ...]) -> Inactive:
    if cycle:
        return Inactive("CohortCycle", f"cohorts form a cycle: {' -> '.join((*cycle, cycle[0]))}")
    return Inactive("CohortTooDeep", f"it is under more than {_MOST_DEPTH} levels of cohorts")


def _rotated(cycle: list[str]) -> tuple[str, ...]:
    start = cycle.index(min(cycle))
    return (*cycle[start:], *cycle[:start])
