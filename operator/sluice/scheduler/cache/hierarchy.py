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
        self,
        changes: Changes,
        on_invalidate: Callable[[RootCohort], None],
        on_rebuild: Callable[[RootCohort], None],
    ) -> None:
        self.flavors: dict[str, FlavorInfo] = {}
        self.queues: dict[str, ClusterQueueNode] = {}
        self.cohorts: dict[str, CohortNode] = {}
        self._changes = changes
        self._on_invalidate = on_invalidate
        self._on_rebuild = on_rebuild
        self._detached: dict[ClusterQueueNode | CohortNode, None] = {}  # in no tree since an edit
        self._rootless: dict[ClusterQueueNode | CohortNode, None] = {}
        self._failures: dict[str, Inactive] = {}  # by queue

    @property
    def edited(self) -> bool:
        return bool(self._detached)

    @property
    def is_settled(self) -> bool:
        return not (self._detached or self._rootless)

    def queue(self, name: str) -> ClusterQueueNode:
        queue = self.queues.get(name)
        if queue is None:
            queue = self.queues[name] = ClusterQueueNode(name)
            queue.exists = name == UNQUEUED
            self._detached[queue] = None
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
                self._invalidate(queue)

    def set_queue(self, queue: ClusterQueueNode, spec: ClusterQueueInfo | None) -> None:
        self._invalidate(queue)
        if queue.spec.cohort:
            self._touch(queue.spec.cohort).queues.pop(queue)
        queue.spec, queue.exists = spec or ClusterQueueInfo(queue.name), spec is not None
        if queue.spec.cohort:
            self._touch(queue.spec.cohort).queues[queue] = None

    def set_cohort(self, name: str, spec: CohortInfo | None) -> None:
        known = self.cohorts.get(name)
        if (known.spec if known else None) == spec:
            return
        cohort = self._touch(name)
        if cohort.spec and cohort.spec.parent:
            self._touch(cohort.spec.parent).children.pop(cohort)
        cohort.spec = spec
        if spec and spec.parent:
            self._touch(spec.parent).children[cohort] = None
        while self._rootless:
            self._invalidate(self._rootless.popitem()[0])

    def set_failure(self, name: str, failure: Inactive | None) -> None:
        if failure is None:
            del self._failures[name]
        else:
            self._failures[name] = failure
        if name in self.queues:
            self._invalidate(self.queues[name])

    def forget_if_unused(self, queue: ClusterQueueNode) -> None:
        if not (queue.exists or queue.pending or queue.counters.reserving):
            self._invalidate(queue)
            del self._detached[queue], self.queues[queue.name]
            self._rootless.pop(queue, None)

    def rebuild(self) -> None:
        """Gives every loose node a tree."""
        detached, self._detached = self._detached, {}
        for node in detached:
            if isinstance(node, CohortNode):
                self._changes.cohorts.add(node.name)
                if not (node.spec or node.queues or node.children):
                    del self.cohorts[node.name]
                    self._rootless.pop(node, None)
                    continue
            if node.root is None:
                self._place(node)

    def _touch(self, name: str) -> CohortNode:
        cohort = self.cohorts.get(name)
        if cohort is None:
            cohort = self.cohorts[name] = CohortNode(name)
        self._invalidate(cohort)
        return cohort

    def _invalidate(self, node: ClusterQueueNode | CohortNode) -> None:
        self._detached[node] = None
        if (root := node.root) is not None:
            self._on_invalidate(root)
            members: list[ClusterQueueNode | CohortNode] = [*root.cohorts, *root.queues]
            for member in members:
                member.root = None
                self._detached[member] = None

    def _place(self, node: ClusterQueueNode | CohortNode) -> None:
        path: list[str] = []
        name = node.spec.cohort if isinstance(node, ClusterQueueNode) else node.name
        while name and name not in path and len(path) < _MOST_DEPTH:
            path.append(name)
            spec = self.cohorts[name].spec
            name = spec.parent if spec else None
        cycle = _rotated(path[path.index(name) :]) if name in path else ()
        if name:
            self._rootless[node] = None
        if path and not name:
            self._build(self._descend(self.cohorts[path[-1]]), None)
        elif isinstance(node, ClusterQueueNode):
            node.reset(None, node.spec.weight)
            self._build(RootCohort([node], []), _rootless(cycle) if name else None)
        else:
            node.reset(None, 1.0)
            node.cycle, node.counters = cycle, Counters()

    @staticmethod
    def _descend(top: CohortNode) -> RootCohort:
        root, depths = RootCohort([], [top]), {top: 1}
        top.reset(None, top.spec.weight if top.spec else 1.0)
        for cohort in root.cohorts:  # grows as it goes, parents first
            cohort.cycle, cohort.counters, cohort.root = (), Counters(), root
            for child in cohort.children if depths[cohort] < _MOST_DEPTH else ():
                depths[child] = depths[cohort] + 1
                child.reset(cohort, child.spec.weight if child.spec else 1.0)
                root.cohorts.append(child)
            for queue in cohort.queues:
                queue.reset(cohort, queue.spec.weight)
                root.queues.append(queue)
        return root

    def _build(self, root: RootCohort, rootless: Inactive | None) -> None:
        for queue in root.queues:
            queue.lend(queue.spec.groups)
        for cohort in reversed(root.cohorts):
            cohort.lend(cohort.spec.groups if cohort.spec else ())
        lineages: dict[resource_node.ResourceNode | None, tuple[CohortNode, ...]] = {None: ()}
        for cohort in root.cohorts:
            cohort.find_potential()
            lineages[cohort] = (cohort, *lineages[cohort.parent])
        for queue in root.queues:
            queue.find_potential()
            queue.root, queue.cohorts = root, lineages[queue.parent]
            queue.nested = len(queue.cohorts) > 1 and any(cohort.spec for cohort in queue.cohorts[:-1])
            queue.inactive = self._inactive(queue, rootless)
            queue.options = [] if queue.inactive else self._options(queue)
            self._charge(root, queue)
        self._on_rebuild(root)

    @staticmethod
    def _charge(root: RootCohort, queue: ClusterQueueNode) -> None:
        for admitted in queue.admitted:
            admitted.charge = {queue.quota(key): amount for key, amount in admitted.usage.items()}
        for key, amount in queue.counters.reserved.items():
            queue.quota(key).add(amount)
        root.borrowers.note(queue)
        for cohort in queue.cohorts:
            cohort.counters.admitted += queue.counters.admitted
            accumulate(cohort.counters.reserved, queue.counters.reserved, 1)

    def _options(self, queue: ClusterQueueNode) -> list[list[FlavorOption]]:
        return [
            [
                FlavorOption(
                    self.flavors[name],
                    {r: queue.quota(resource_node.flavor_resource(name, r)) for r in group.resources},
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
