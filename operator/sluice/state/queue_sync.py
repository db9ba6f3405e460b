"""Parses queues, flavors and the other objects that Workloads refer to, and syncs them into the scheduler."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from pydantic import ValidationError

from sluice.api import conditions, keys, multikueue
from sluice.api import resources as kinds
from sluice.api.base import Obj, Object
from sluice.api.checks import AdmissionCheck
from sluice.api.defragmentation import MOVES
from sluice.api.flavor import ResourceFlavor, Topology
from sluice.api.provisioning import CHECK_CONTROLLER
from sluice.api.queue_annotations import QUOTA_SHARE
from sluice.api.queues import ClusterQueue, ClusterQueueSpec, Cohort, LocalQueue
from sluice.api.resources import Resource
from sluice.api.validation import problems
from sluice.kube.store import Change, Store
from sluice.scheduler import types
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.selectors import Labels, Selector, selects
from sluice.scheduler.types import Inactive, Key
from sluice.state.quota_shares import QuotaShares
from sluice.translate import queues
from sluice.translate.records import annotations_of, labels_of
from sluice.translate.yunikorn.application_policy import ApplicationInfo

logger = logging.getLogger(__name__)

ObjectRef = tuple[Resource, Key]
M = TypeVar("M", bound=Object)
K = TypeVar("K")
V = TypeVar("V")

_MODELS: dict[Resource, type[Object]] = {
    kinds.FLAVORS: ResourceFlavor,
    kinds.CLUSTER_QUEUES: ClusterQueue,
    kinds.LOCAL_QUEUES: LocalQueue,
    kinds.COHORTS: Cohort,
    kinds.TOPOLOGIES: Topology,
    kinds.ADMISSION_CHECKS: AdmissionCheck,
}
_PLAIN = (kinds.WORKLOAD_PRIORITY_CLASSES, kinds.PRIORITY_CLASSES, kinds.RUNTIME_CLASSES, kinds.LIMIT_RANGES)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
RESOURCES = (*_MODELS, *_PLAIN, kinds.NAMESPACES)


@dataclass(frozen=True, slots=True)
class Parsed(Generic[M]):
    """An object as of its last change of spec. Its status may be older than the store's."""

    obj: M
    problem: str  # why it is invalid, if it was stored while the webhook was away


class QueueSync:
    def __init__(
        self, store: Store, scheduler: Scheduler, shares: QuotaShares, managed_namespaces: Selector
    ) -> None:
        self.shares = shares
        self._store, self._scheduler, self._managed_namespaces = store, scheduler, managed_namespaces
        self.flavors: dict[str, Parsed[ResourceFlavor]] = {}
        self.cluster_queues: dict[str, Parsed[ClusterQueue]] = {}
        self.local_queues: dict[Key, Parsed[LocalQueue]] = {}
        self.cohorts: dict[str, Parsed[Cohort]] = {}
        self.checks: dict[str, Parsed[AdmissionCheck]] = {}
        self.topologies: dict[str, Parsed[Topology]] = {}
        self.namespaces: dict[str, Labels] = {}
        self.limit_ranges: dict[str, dict[str, Obj]] = defaultdict(dict)
        self.default_priority_class: Obj | None = None
        self.applications: dict[Key, ApplicationInfo] = {}  # the unfinished ones
        self._declared: dict[ObjectRef, Obj] = {}
        self._revisions: dict[ObjectRef, object] = {}
        self._subscribers: list[tuple[Callable[[ObjectRef], None], bool]] = []
        for resource in RESOURCES:
            store.listen(resource, self._on_change)

    def subscribe(self, subscriber: Callable[[ObjectRef], None], *, quotas: bool = True) -> None:
        """With `quotas` off, the subscriber is not told of changes to a ClusterQueue that only the scheduler reads."""
        self._subscribers.append((subscriber, quotas))

    def manages(self, namespace: str) -> bool:
        return namespace in self.namespaces and selects(self._managed_namespaces, self.namespaces[namespace])

    def load(self, resource: Resource, name: str) -> Obj | None:
        record = self._store.get(resource, Key("", name))
        return record.load() if record else None

    def default_queue_namespaces(self) -> list[str]:
        return sorted(key.namespace for key in self.local_queues if key.name == keys.DEFAULT)

    def quotas(self, cluster_queue: str) -> dict[types.FlavorResource, types.Quota]:
        """Returns the quotas in force, and none for a ClusterQueue that is missing or invalid."""
        if spec := self.shares.in_force(cluster_queue):
            return spec.quotas()
        entry = self.cluster_queues.get(cluster_queue)
        return queues.quotas(entry.obj) if entry and not entry.problem else {}

    def local_queue_inactive(self, key: Key) -> Inactive | None:
        entry = self.local_queues[key]
        name = entry.obj.spec.cluster_queue
        if entry.problem:
            return Inactive("Unknown", entry.problem)
        if entry.obj.spec.stopped:
            return Inactive("Stopped", f"Its stopPolicy is {entry.obj.spec.stop_policy}")
        if name not in self.cluster_queues:
            return Inactive("ClusterQueueDoesNotExist", f"ClusterQueue {name} does not exist")
        if inactive := self._scheduler.queue_report(name).inactive:
            return Inactive("ClusterQueueIsInactive", f"ClusterQueue {name} is inactive: {inactive.message}")
        return None

    def flavors_using(self, topology: str) -> list[str]:
        return [name for name, entry in self.flavors.items() if entry.obj.spec.topology_name == topology]

    def levels(self, flavor: str) -> list[str]:
        entry = self.flavors.get(flavor)
        topology = self.topologies.get(entry.obj.spec.topology_name or "") if entry else None
        return [level.node_label for level in topology.obj.spec.levels] if topology else []

    def queues_using(self, resource: Resource, name: str) -> list[str]:
        def used(spec: ClusterQueueSpec) -> list[str]:
            return spec.flavor_names if resource is kinds.FLAVORS else spec.check_names

        return [queue for queue, entry in self.cluster_queues.items() if name in used(entry.obj.spec)]

    def declare(self, objects: Iterable[Obj], names: Iterable[str] | None = None) -> None:
        """Replaces the flavors, cohorts and queues of YuniKorn's file. A stored object of the same name wins.

        With `names`, it replaces only the cohorts and queues of those names.
        """
        by_kind = {resource.kind: resource for resource in _MODELS}
        after: dict[ObjectRef, Obj] = {
            (by_kind[obj["kind"]], Key("", obj["metadata"]["name"])): obj for obj in objects
        }
        replaced: list[ObjectRef] = (
            list(self._declared)
            if names is None
            else [(kind, Key("", name)) for name in names for kind in (kinds.COHORTS, kinds.CLUSTER_QUEUES)]
        )
        before = {ref: self._declared.pop(ref) for ref in replaced if ref in self._declared}
        self._declared |= after
        for ref in after | before:
            if after.get(ref) == before.get(ref):
                continue
            if self._store.get(*ref) is None:
                self._on_change(Change(*ref, None, None, None))
            elif ref not in before:
                logger.warning("%s %s takes the place of YuniKorn's queue of that name", ref[0].kind, ref[1])

    def only_declared(self, queue: str) -> bool:
        """Whether it is one of YuniKorn's queues, with no object behind it."""
        ref = (kinds.CLUSTER_QUEUES, Key("", queue))
        return ref in self._declared and self._store.get(*ref) is None

    def set_application(self, application: Key, info: ApplicationInfo | None) -> None:
        if self.applications.get(application) != info:
            put_or_remove(self.applications, application, info)
            self.publish((kinds.BATCH_APPLICATIONS, application))

    def _parse(self, kind: type[M], ref: ObjectRef, obj: Obj | None) -> Parsed[M] | None:
        if obj is None:
            return Parsed(kind.model_validate(self._declared[ref]), "") if ref in self._declared else None
        if problem := "; ".join(problems(obj)):
            logger.warning("%s %s is invalid: %s", obj["kind"], obj["metadata"]["name"], problem)
        try:
            return Parsed(kind.model_validate(obj), problem)
        except ValidationError:  # It becomes inactive. Its last readable version does not stay in force.
            return Parsed(kind.model_validate({"metadata": obj["metadata"]}), problem)

    def _on_change(self, change: Change) -> None:
        resource, key, obj = change.resource, change.key, change.obj
        if resource in _MODELS and not self._spec_changed(resource, key, obj):
            return
        ref, only_quotas = (resource, key), False
        match resource:
            case kinds.FLAVORS:
                self._sync_flavor(key.name, self._parse(ResourceFlavor, ref, obj))
            case kinds.CLUSTER_QUEUES:
                only_quotas = self._on_cluster_queue(key.name, self._parse(ClusterQueue, ref, obj))
            case kinds.LOCAL_QUEUES:
                self._sync_local_queue(key, self._parse(LocalQueue, ref, obj))
            case kinds.COHORTS:
                self._sync_cohort(key.name, self._parse(Cohort, ref, obj))
            case kinds.ADMISSION_CHECKS:
                put_or_remove(self.checks, key.name, self._parse(AdmissionCheck, ref, obj))
                for queue in self.queues_using(resource, key.name):
                    self._sync_cluster_queue(queue)
            case kinds.TOPOLOGIES:
                put_or_remove(self.topologies, key.name, self._parse(Topology, ref, obj))
                for name in self.flavors_using(key.name):
                    self._sync_flavor(name, self.flavors[name])
            case kinds.NAMESPACES:
                if not self._sync_namespace(key.name, obj):
                    return
            case kinds.LIMIT_RANGES:
                put_or_remove(self.limit_ranges[key.namespace], key.name, obj)
                if not self.limit_ranges[key.namespace]:
                    del self.limit_ranges[key.namespace]
                ref = (kinds.NAMESPACES, Key("", key.namespace))
            case kinds.PRIORITY_CLASSES:
                self._find_default_priority_class()
        self.publish(ref, only_quotas=only_quotas)

    def publish(self, ref: ObjectRef, *, only_quotas: bool = False) -> None:
        for subscriber, quotas in self._subscribers:
            if quotas or not only_quotas:
                subscriber(ref)

    def _spec_changed(self, resource: Resource, key: Key, obj: Obj | None) -> bool:
        """Most events on queues are Sluice's own status writes, which need no parsing."""
        if obj is None:
            self._revisions.pop((resource, key), None)
            return True
        parts = ("uid", "generation", "deletionTimestamp", "labels")
        revision = [obj["metadata"].get(part) for part in parts]
        revision.append({key: text for key, text in annotations_of(obj).items() if key != MOVES})
        if resource is kinds.ADMISSION_CHECKS:
            revision.append(obj.get("status"))
        before, self._revisions[resource, key] = self._revisions.get((resource, key)), revision
        return before != revision

    def _sync_flavor(self, name: str, entry: Parsed[ResourceFlavor] | None) -> None:
        put_or_remove(self.flavors, name, entry)
        flavor = queues.resource_flavor(entry.obj, self.levels(name)) if entry else None
        self.shares.set_flavor(name, flavor)
        if flavor:
            self._scheduler.set_flavor(flavor)
        else:
            self._scheduler.remove_flavor(name)
        for queue in self.queues_using(kinds.FLAVORS, name):
            self._sync_cluster_queue(queue)

    def _on_cluster_queue(self, name: str, entry: Parsed[ClusterQueue] | None) -> bool:
        """Returns whether only its quotas, or how it shares them, have changed."""
        before = self.cluster_queues.get(name)
        put_or_remove(self.cluster_queues, name, entry)
        self._sync_cluster_queue(name)
        return bool(before and entry and _workload_inputs(before) == _workload_inputs(entry))

    def _sync_local_queue(self, key: Key, entry: Parsed[LocalQueue] | None) -> None:
        put_or_remove(self.local_queues, key, entry)
        if entry and not entry.problem:
            self._scheduler.set_local_queue(queues.local_queue(entry.obj))
        else:
            self._scheduler.remove_local_queue(key)

    def _sync_cohort(self, name: str, entry: Parsed[Cohort] | None) -> None:
        put_or_remove(self.cohorts, name, entry)
        if entry is None:
            self._scheduler.remove_cohort(name)
        elif entry.problem:
            # An invalid cohort lends nothing of its own and has no parent.
            self._scheduler.set_cohort(types.CohortInfo(name))
        else:
            self._scheduler.set_cohort(queues.cohort(entry.obj))

    def _sync_namespace(self, name: str, obj: Obj | None) -> bool:
        labels = labels_of(obj) if obj else None
        if labels == self.namespaces.get(name):
            return False
        put_or_remove(self.namespaces, name, labels)
        if labels is None:
            self._scheduler.remove_namespace(name)
        else:
            self._scheduler.set_namespace(name, labels)
        return True

    def _find_default_priority_class(self) -> None:
        classes = (record.load() for record in self._store.all(kinds.PRIORITY_CLASSES))
        default = min(
            (c for c in classes if c.get("globalDefault")), key=lambda c: int(c["value"]), default=None
        )
        if default != self.default_priority_class:
            self.default_priority_class = default
            self.publish((kinds.PRIORITY_CLASSES, Key("", "")))

    def _sync_cluster_queue(self, name: str) -> None:
        entry = self.cluster_queues.get(name)
        if entry is None:
            self.shares.remove_queue(name)
        elif entry.problem:
            # It stays in its cohort with no quota of its own, so that nobody is lent what its work still uses.
            cohort, inactive = entry.obj.spec.cohort_name, Inactive("Unknown", entry.problem)
            self.shares.set_queue(types.ClusterQueueInfo(name, cohort=cohort, inactive=inactive))
        else:
            queue = queues.cluster_queue(entry.obj, self._inactive(entry.obj))
            self.shares.set_queue(replace(queue, delayed_flavors=self._provisioned_flavors(entry.obj)))

    def _provisioned_flavors(self, queue: ClusterQueue) -> frozenset[str]:
        """Returns the flavors whose nodes are requested, or found on a worker, after their quota is reserved."""
        return frozenset(
            flavor
            for rule in queue.spec.check_rules
            if self.controller_of(rule.name) in (CHECK_CONTROLLER, multikueue.CONTROLLER)
            for flavor in rule.on_flavors or queue.spec.flavor_names
        )

    def controller_of(self, check: str) -> str:
        return entry.obj.spec.controller_name if (entry := self.checks.get(check)) else ""

    def _inactive(self, queue: ClusterQueue) -> Inactive | None:
        if queue.metadata.deletion_timestamp:
            return Inactive(
                "Terminating", "It is being deleted, once its workloads have given back their quota"
            )
        if queue.spec.stopped:
            return Inactive("Stopped", f"Its stopPolicy is {queue.spec.stop_policy}")
        for name in queue.spec.flavor_names:
            if (flavor := self.flavors.get(name)) and flavor.problem:
                return Inactive("Unknown", f"ResourceFlavor {name} is invalid: {flavor.problem}")
            if flavor and (topology := flavor.obj.spec.topology_name) and topology not in self.topologies:
                return Inactive("TopologyNotFound", f"Topology {topology} of flavor {name} does not exist")
        for name in queue.spec.check_names:
            if name not in self.checks:
                return Inactive("AdmissionCheckNotFound", f"AdmissionCheck {name} does not exist")
            if not conditions.find_true(self.checks[name].obj.status.conditions, conditions.ACTIVE):
                return Inactive("AdmissionCheckInactive", f"AdmissionCheck {name} is not active")
        rules = [
            rule for rule in queue.spec.check_rules if self.controller_of(rule.name) == multikueue.CONTROLLER
        ]
        if len(rules) > 1:
            return Inactive("MultipleMultiKueueAdmissionChecks", "Only one of its checks may be MultiKueue's")
        if rules and rules[0].on_flavors and not set(queue.spec.flavor_names) <= set(rules[0].on_flavors):
            message = f"AdmissionCheck {rules[0].name} dispatches work, so it must apply to every flavor"
            return Inactive("MultiKueueAdmissionCheckAppliedPerFlavor", message)
        return None


def _workload_inputs(entry: Parsed[ClusterQueue]) -> object:
    """Returns all that Workloads look up of a queue. A change to it costs seconds if the queue is deep."""
    metadata, spec = entry.obj.metadata, entry.obj.spec
    groups = [(g.covered_resources, [flavor.name for flavor in g.flavors]) for g in spec.resource_groups]
    rest = spec.model_dump(exclude={"resource_groups", "preemption", "fair_sharing", "queueing_strategy"})
    annotations = {
        key: value for key, value in metadata.annotations.items() if key not in (_LAST_APPLIED, QUOTA_SHARE)
    }
    return entry.problem, metadata.uid, metadata.deletion_timestamp, annotations, groups, rest


def put_or_remove(into: dict[K, V], key: K, value: V | None) -> None:
    if value is None:
        into.pop(key, None)
    else:
        into[key] = value
