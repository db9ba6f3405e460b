"""Builds root cohorts from ClusterQueues, cohorts and flavors, which may arrive in any order.

An edit only invalidates the root cohorts that it touches. They are rebuilt when they are next needed, so loading
a thousand queues builds their cohort once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.local_queue import Counters, accumulate
from sluice.scheduler.cache.pending_queue import PendingQueue
from sluice.scheduler.cache.records import ClusterQueueNode, CohortNode, PendingWorkload, RootCohort
from sluice.scheduler.cache.requests import FlavorOption
from sluice.scheduler.cache.resource_node import ResourceNode, flavor_resource
from sluice.scheduler.selectors import Labels
from sluice.scheduler.types import BUILT_IN_QUEUES, ClusterQueueInfo, CohortInfo, FlavorInfo, Inactive

_MAX_DEPTH = 64  # cohorts above a queue

_Listener = Callable[[RootCohort], None]


class Hierarchy:
    def __init__(self, cache: Cache, on_invalidate: _Listener, on_rebuild: _Listener) -> None:
        self.declared_flavors: dict[str, FlavorInfo] = {}
        self.flavors: dict[str, FlavorInfo] = {}  # the same, with node fit for those that have reserved nodes
        self._reserved: Sequence[Labels] = ()
        self.queues: dict[str, ClusterQueueNode] = {}
        self.cohorts: dict[str, CohortNode] = {}
        self.pod_preemptors: list[ClusterQueueNode] = []  # the queues that preempt by pod priority
        self.detached: dict[ClusterQueueNode | CohortNode, None] = {}  # without a root cohort since an edit
        self.rootless: dict[ClusterQueueNode | CohortNode, None] = {}  # under a cycle, or too deep
        self._failures: dict[str, Inactive] = {}  # by queue
        self._cache, self._on_invalidate, self._on_rebuild = cache, on_invalidate, on_rebuild

    def spec_of(self, name: str) -> ClusterQueueInfo:
        queue = self.queues.get(name)
        return queue.spec if queue else BUILT_IN_QUEUES.get(name) or ClusterQueueInfo(name)

    def effective_spec(self, queue: ClusterQueueNode) -> ClusterQueueInfo | None:
        """Returns the spec of a queue that exists. It is inactive while its scheduling has failed."""
        if (failure := self._failures.get(queue.name)) and queue.exists and not queue.spec.inactive:
            return replace(queue.spec, inactive=failure)
        return queue.spec if queue.exists else None

    def queue(self, name: str) -> ClusterQueueNode:
        """Returns the queue's record, which is created if there is none."""
        queue = self.queues.get(name)
        if queue is None:
            spec, counters = self.spec_of(name), Counters()
            order: PendingQueue[PendingWorkload] = PendingQueue(counters)
            queue = self.queues[name] = ClusterQueueNode(name, spec=spec, counters=counters, order=order)
            queue.exists = name in BUILT_IN_QUEUES
            self.detached[queue] = None
            if spec.preempts_by_pod_priority:
                self.pod_preemptors.append(queue)
        return queue

    def set_reserved(self, nodes: Sequence[Labels]) -> None:
        """Takes the labels of each node that work has to keep off."""
        self._reserved = nodes
        for name, flavor in self.declared_flavors.items():
            self.set_flavor(name, flavor)

    def set_flavor(self, name: str, flavor: FlavorInfo | None) -> None:
        if flavor is None:
            self.declared_flavors.pop(name, None)
        else:
            self.declared_flavors[name], wanted = flavor, flavor.node_labels.items()
            if not flavor.autoscaled and any(wanted <= labels.items() for labels in self._reserved):
                flavor = replace(flavor, node_fit=True)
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
            self._edit_cohort(queue.spec.cohort).queues.pop(queue)
        queue.spec, queue.exists = spec or ClusterQueueInfo(queue.name), spec is not None
        queue.order.strict_fifo = queue.spec.strict_fifo
        queue.order.usage_based = queue.spec.usage_based_order and bool(self._cache.settings.usage_decay)
        if queue.spec.cohort:
            self._edit_cohort(queue.spec.cohort).queues[queue] = None

    def set_cohort(self, name: str, spec: CohortInfo | None) -> None:
        known = self.cohorts.get(name)
        if (known.spec if known else None) == spec:
            return
        cohort = self._edit_cohort(name)
        if cohort.spec and cohort.spec.parent:
            self._edit_cohort(cohort.spec.parent).children.pop(cohort)
        cohort.spec = spec
        if spec and spec.parent:
            self._edit_cohort(spec.parent).children[cohort] = None
        while self.rootless:
            self._invalidate(self.rootless.popitem()[0])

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
            del self.detached[queue], self.queues[queue.name]
            self.rootless.pop(queue, None)

    def rebuild(self) -> None:
        """Gives every detached queue and cohort a root cohort again."""
        detached, self.detached = self.detached, {}
        for node in detached:
            if isinstance(node, CohortNode):
                self._cache.changes.cohorts.add(node.name)
                if not (node.spec or node.queues or node.children):
                    del self.cohorts[node.name]
                    self.rootless.pop(node, None)
                    continue
            if node.root is None:
                self._attach(node)

    def _edit_cohort(self, name: str) -> CohortNode:
        cohort = self.cohorts.get(name)
        if cohort is None:
            cohort = self.cohorts[name] = CohortNode(name)
        self._invalidate(cohort)
        return cohort

    def _invalidate(self, node: ClusterQueueNode | CohortNode) -> None:
        self.detached[node] = None
        if (root := node.root) is not None:
            self._on_invalidate(root)
            members: list[ClusterQueueNode | CohortNode] = [*root.cohorts, *root.queues]
            for member in members:
                member.root = None
                self.detached[member] = None

    def _attach(self, node: ClusterQueueNode | CohortNode) -> None:
        path: list[str] = []
        name = node.spec.cohort if isinstance(node, ClusterQueueNode) else node.name
        while name and name not in path and len(path) < _MAX_DEPTH:
            path.append(name)
            spec = self.cohorts[name].spec
            name = spec.parent if spec else None
        cycle = _rotated(path[path.index(name) :]) if name in path else ()
        if name:
            self.rootless[node] = None
        if path and not name:
            self._build(self._descend(self.cohorts[path[-1]]), None)
        elif isinstance(node, ClusterQueueNode):
            node.reset(None, node.spec.weight)
            root = RootCohort([node], [], self._cache.settings.fair_strategies)
            self._build(root, _why_rootless(cycle) if name else None)
        else:
            node.reset(None, 1.0)
            node.cycle, node.counters = cycle, Counters()

    def _descend(self, top: CohortNode) -> RootCohort:
        root, depths = RootCohort([], [top], self._cache.settings.fair_strategies), {top: 1}
        top.reset(None, top.spec.weight if top.spec else 1.0)
        for cohort in root.cohorts:  # the loop appends to this list
            cohort.cycle, cohort.counters, cohort.root = (), Counters(), root
            for child in cohort.children if depths[cohort] < _MAX_DEPTH else ():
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
        paths: dict[ResourceNode | None, tuple[CohortNode, ...]] = {None: ()}
        for cohort in root.cohorts:
            cohort.find_potential()
            paths[cohort] = (cohort, *paths[cohort.parent])
        for queue in root.queues:
            queue.find_potential()
            queue.root, queue.cohorts = root, paths[queue.parent]
            queue.nested = any(cohort.spec for cohort in queue.cohorts[:-1])
            queue.ignores_undeclared = self._cache.settings.ignore_undeclared or not queue.spec.has_quota
            queue.inactive = self._why_inactive(queue, rootless)
            queue.options = [] if queue.inactive else self._options(queue)
            _charge_usage(root, queue)
        self._on_rebuild(root)

    def _options(self, queue: ClusterQueueNode) -> list[list[FlavorOption]]:
        def option(name: str, resources: tuple[str, ...]) -> FlavorOption:
            quotas = {resource: queue.quota(flavor_resource(name, resource)) for resource in resources}
            return FlavorOption(self.flavors[name], quotas)

        return [[option(name, group.resources) for name in group.flavors] for group in queue.spec.groups]

    def _why_inactive(self, queue: ClusterQueueNode, rootless: Inactive | None) -> Inactive | None:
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
        causes += filter(None, [rootless, self._failures.get(queue.name)])
        return Inactive(causes[0].reason, "; ".join(cause.message for cause in causes)) if causes else None


def _charge_usage(root: RootCohort, queue: ClusterQueueNode) -> None:
    for admitted in queue.admitted:
        admitted.charge = {queue.quota(key): amount for key, amount in admitted.usage.items()}
    for key, amount in queue.counters.reserved.items():
        queue.quota(key).add(amount)
    root.borrowers.update(queue)
    for cohort in queue.cohorts:
        cohort.counters.admitted += queue.counters.admitted
        accumulate(cohort.counters.reserved, queue.counters.reserved, 1)


def absent(name: str) -> Inactive:
    return Inactive("ClusterQueueDoesNotExist", f"ClusterQueue {name} does not exist")


def _why_rootless(cycle: tuple[str, ...]) -> Inactive:
    if cycle:
        return Inactive("CohortCycle", f"cohorts form a cycle: {' -> '.join((*cycle, cycle[0]))}")
    return Inactive("CohortTooDeep", f"it is under more than {_MAX_DEPTH} levels of cohorts")


def _rotated(cycle: list[str]) -> tuple[str, ...]:
    start = cycle.index(min(cycle))
    return (*cycle[start:], *cycle[:start])
