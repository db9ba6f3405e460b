"""Finds what is valid in a queue or a flavor, but is unlikely to be what its author meant.

The validating webhook returns these as warnings, and `sluice doctor` as findings. To add a check, yield from `of`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from sluice.api import defragmentation, keys, known_annotations
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.flavor import ResourceFlavor
from sluice.api.parse_errors import closest
from sluice.api.quantity import parse_quantity
from sluice.api.queue_annotations import MAX_PER_USER
from sluice.api.queues import ClusterQueue, Cohort, ResourceQuota
from sluice.api.quota_share import format_share, read_share
from sluice.api.scalars import parse_flag
from sluice.api.usage import PRICES, parse_prices
from sluice.api.user_annotations import max_per_user
from sluice.kube.store import Change
from sluice.scheduler.nodes.node_info import Node
from sluice.scheduler.quantity import counts_bytes, format_rounded
from sluice.scheduler.types import FlavorResource, Key
from sluice.state.cluster_state import ClusterState
from sluice.state.cohort_typos import are_siblings, one_letter_from
from sluice.state.queue_sync import ObjectRef, put_or_remove
from sluice.translate import queues
from sluice.translate.records import annotations_of, labels_of

RESOURCES = (kinds.FLAVORS, kinds.COHORTS, kinds.CLUSTER_QUEUES, kinds.LOCAL_QUEUES)  # that are checked

_KINDS = {resource.kind for resource in RESOURCES}
_FAR_ABOVE = 2  # times what the nodes can allocate
_FEW_BYTES = 64 * 2**20  # A smaller quota without a unit was meant in megabytes or gigabytes.
_IF_AUTOSCALED = f'if its nodes are autoscaled, annotate the flavor {keys.NODE_FIT}: "false"'


class QueueWarning(NamedTuple):
    """The problem does not name the queue, so that the doctor can list the queues that share it."""

    problem: str
    fix: str


class _Member(NamedTuple):
    """What a ClusterQueue or a Cohort brings to the cohort above it."""

    cohort: str
    nominal: Mapping[FlavorResource, int]


_NO_MEMBER = _Member("", {})


class QueueWarnings:
    """It keeps totals between calls, so that applying thousands of queues does not walk all nodes for each."""

    def __init__(self, state: ClusterState) -> None:
        self._store, self._queue_sync, self._nodes = state.store, state.queue_sync, state.scheduler.nodes
        settings = state.configuration.resources
        # Quota for these is not counted in what nodes allocate.
        self._derived = {name for each in settings.transformations for name in each.outputs}
        self._derived |= {each.name for each in settings.device_class_mappings}
        self._seen_nodes: dict[str, Node] = {}
        self._allocatable: dict[frozenset[tuple[str, str]], Counter[str] | None] = {}  # by node labels
        self._members: dict[ObjectRef, _Member] = {}
        self._member_counts = Counter[str]()  # by cohort
        self._cohort_quota = Counter[tuple[str, FlavorResource]]()
        self._dirty = {(kinds.CLUSTER_QUEUES, Key("", name)) for name in self._queue_sync.cluster_queues}
        self._dirty |= {(kinds.COHORTS, Key("", name)) for name in self._queue_sync.cohorts}
        self._queue_sync.subscribe(self._on_queue)
        self._store.listen(kinds.NODES, self._on_node)

    def once_listed(self, obj: Obj) -> list[QueueWarning]:
        """Returns none until the cluster is listed, since every node would seem to be missing."""
        return self.of(obj) if self._store.synced.is_set() else []

    def of(self, obj: Obj) -> list[QueueWarning]:
        """Takes a v1beta2 object, which stands in for the stored one of its name."""
        if obj["kind"] not in _KINDS or obj["metadata"].get("deletionTimestamp"):
            return []
        found = [*_of_annotations(obj)]
        try:
            match obj["kind"]:
                case kinds.FLAVORS.kind:
                    found += self._of_flavor(ResourceFlavor.model_validate(obj))
                case kinds.CLUSTER_QUEUES.kind:
                    queue = ClusterQueue.model_validate(obj)
                    found += (*self._of_queue(queue), *_of_user_limits(queue))
                case kinds.COHORTS.kind:
                    found += self._of_queue(Cohort.model_validate(obj))
        except ValueError:
            pass  # It is invalid, which validation reports.
        return list(dict.fromkeys(found))

    def _of_flavor(self, flavor: ResourceFlavor) -> Iterator[QueueWarning]:
        labels = flavor.spec.node_labels
        if labels and not queues.autoscaled(flavor) and self._allocatable_on(labels) is None:
            wanted = ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
            problem = f"flavor {flavor.metadata.name} matches no node, since none has {wanted}"
            yield QueueWarning(problem, f"correct its nodeLabels or, {_IF_AUTOSCALED}")

    def _of_queue(self, queue: ClusterQueue | Cohort) -> Iterator[QueueWarning]:
        self._count_members()
        resource = kinds.COHORTS if isinstance(queue, Cohort) else kinds.CLUSTER_QUEUES
        stored = self._members.get((resource, Key("", queue.metadata.name)), _NO_MEMBER)
        member = _member(queue)
        yield from self._of_cohort_names(queue, member, stored)
        if isinstance(queue, ClusterQueue):
            yield from self._of_share(queue)
        for entry in (entry for group in queue.spec.resource_groups for entry in group.flavors):
            for quota in entry.resources:
                # A queue with a quota share has no nominal quota of its own here.
                yield from _of_units(quota, nominal_counts=bool(member.nominal))
            # A flavor that is applied along with the queue may not have arrived. It can have no more than all nodes.
            known = self._queue_sync.flavors.get(entry.name)
            if known and queues.autoscaled(known.obj):
                continue
            if known and (unmatched := [*self._of_flavor(known.obj)]):
                yield from unmatched
            elif on_nodes := self._allocatable_on(known.obj.spec.node_labels if known else {}):
                for quota in entry.resources:
                    yield from self._of_quota(
                        FlavorResource(entry.name, quota.name), on_nodes, member, stored
                    )

    def _of_share(self, queue: ClusterQueue) -> Iterator[QueueWarning]:
        if (share := read_share(queue.metadata.annotations)) is None:
            return
        totals: dict[str, Fraction] = {}  # by flavor, of its most shared resource
        for key in queues.quotas(queue):
            total = share + self._queue_sync.shares.of_others(queue.metadata.name, key)
            totals[key.flavor] = max(total, totals.get(key.flavor, total))
        for flavor, total in totals.items():
            if share and total > 1:
                problem = (
                    f"the quota shares of flavor {flavor} add up to {format_share(total)}, which is over 100%"
                )
                yield QueueWarning(problem, "lower some, or more work is admitted than its nodes can hold")
            if (known := self._queue_sync.flavors.get(flavor)) and queues.autoscaled(known.obj):
                problem = f"a quota share of flavor {flavor} admits no work that would make its autoscaler add nodes"
                yield QueueWarning(problem, "give the queue a nominalQuota instead")

    def _of_cohort_names(
        self, queue: ClusterQueue | Cohort, member: _Member, stored: _Member
    ) -> Iterator[QueueWarning]:
        """Of two names that are nearly the same, it suspects the one that has no Cohort, or fewer members."""
        defined, own = self._queue_sync.cohorts, queue.metadata.name if isinstance(queue, Cohort) else ""

        def others_in(cohort: str) -> int:
            return self._member_counts[cohort] - (stored.cohort == cohort)

        suspects = [own] if own and not others_in(own) else []
        suspects += [member.cohort] if member.cohort and member.cohort not in defined else []
        for name in suspects:
            near = {n for n in one_letter_from(name) if n in defined or n in self._member_counts}
            for other in sorted(near - {own, member.cohort}):
                if (other in defined or others_in(other) > others_in(name)) and not are_siblings(name, other):
                    problem = (
                        f"cohort {name} is one letter from cohort {other}, with which it shares no quota"
                    )
                    if_meant = "give it a member" if name == own else "create a Cohort of that name"
                    yield QueueWarning(problem, f"correct the name or, if it is meant, {if_meant}")

    def _of_quota(
        self, key: FlavorResource, on_nodes: Counter[str], member: _Member, stored: _Member
    ) -> Iterator[QueueWarning]:
        flavor, resource = key
        if resource in self._derived or self._is_served_by_devices(resource):
            return
        anywhere, nominal = self._allocatable_on({}) or Counter[str](), member.nominal.get(key, 0)
        if not anywhere[resource]:
            meant = closest(resource, +anywhere, cutoff=0.8)
            fix = f"check its name and the device plugin or, {_IF_AUTOSCALED}"
            yield QueueWarning(f"no node has {resource}", f"did you mean {meant}?" if meant else fix)
            return
        if not nominal:
            return
        if not on_nodes[resource]:
            yield QueueWarning(f"no node of flavor {flavor} has {resource}", "set its quota there to 0")
            return
        holder, amount, most = "the quota is", nominal, _FAR_ABOVE * on_nodes[resource]
        if member.cohort and nominal <= most:
            replaced = stored.nominal.get(key, 0) if stored.cohort == member.cohort else 0
            holder = f"the quotas in cohort {member.cohort} add up to"
            amount += self._cohort_quota[member.cohort, key] - replaced
        if amount > most:
            given, present = format_rounded(resource, amount), format_rounded(resource, on_nodes[resource])
            problem = f"{holder} {given} {resource} of flavor {flavor}, far above the {present} of its nodes"
            yield QueueWarning(problem, f"lower it or, {_IF_AUTOSCALED}")

    def _is_served_by_devices(self, resource: str) -> bool:
        """Whether pods get this extended resource through a DeviceClass, so that no node lists it."""
        return any(resource in each.resources for _, each in self._nodes.device_classes.items())

    def _allocatable_on(self, labels: Mapping[str, str]) -> Counter[str] | None:
        """Returns None if no node has the labels. Nodes that are away for the moment count too."""
        key = frozenset(labels.items())
        if key not in self._allocatable:
            matching = [info for info in self._nodes.node_infos() if labels.items() <= info.labels.items()]
            total = Counter[str]()
            for info in matching:
                total.update(info.allocatable)
            self._allocatable[key] = total if matching else None
        return self._allocatable[key]

    def _on_node(self, change: Change) -> None:
        """Most events are heartbeats, after which the node cache still holds the same Node."""
        name, node = change.key.name, self._nodes.node_info(change.key.name).node
        if node is None or node is not self._seen_nodes.get(name):
            self._allocatable.clear()
            put_or_remove(self._seen_nodes, name, node)

    def _on_queue(self, ref: ObjectRef) -> None:
        if ref[0] in (kinds.CLUSTER_QUEUES, kinds.COHORTS):
            self._dirty.add(ref)

    def _count_members(self) -> None:
        while self._dirty:
            resource, key = ref = self._dirty.pop()
            sync = self._queue_sync
            entry = (sync.cohorts if resource is kinds.COHORTS else sync.cluster_queues).get(key.name)
            new = _member(entry.obj) if entry and not entry.problem else None
            for member, sign in ((self._members.get(ref), -1), (new, 1)):
                if member and member.cohort:
                    self._member_counts[member.cohort] += sign
                    self._cohort_quota.update(
                        {(member.cohort, k): sign * n for k, n in member.nominal.items()}
                    )
            put_or_remove(self._members, ref, new)


def _member(queue: ClusterQueue | Cohort) -> _Member:
    cohort = queue.spec.parent_name if isinstance(queue, Cohort) else queue.spec.cohort_name
    if isinstance(queue, ClusterQueue) and read_share(queue.metadata.annotations) is not None:
        return _Member(cohort or "", {})  # Its written quota is ignored.
    return _Member(cohort or "", {key: quota.nominal for key, quota in queues.quotas(queue).items()})


def _of_annotations(obj: Obj) -> Iterator[QueueWarning]:
    annotations = annotations_of(obj)
    for key, hint in known_annotations.without_effect(obj["kind"], annotations):
        yield QueueWarning(f"the annotation {key} has no effect", hint)
    for key in sorted(labels_of(obj).keys() & known_annotations.KINDS.keys() - annotations.keys()):
        fix = f"make it an annotation of a {known_annotations.KINDS[key]}"
        yield QueueWarning(f"the label {key} has no effect", fix)
    if obj["kind"] == kinds.FLAVORS.kind and parse_flag(annotations.get(keys.NODE_FIT, "true")) is None:
        problem = f"the annotation {keys.NODE_FIT} is neither true nor false, so it has no effect"
        yield QueueWarning(problem, 'set it to "true" or "false"')
    read = {key: text for key, text in annotations.items() if known_annotations.KINDS.get(key) == obj["kind"]}
    yield from (QueueWarning(*mistake) for mistake in defragmentation.mistakes(read))
    try:
        parse_prices(annotations.get(PRICES, "") if obj["kind"] == kinds.FLAVORS.kind else "")
    except ValueError as error:
        yield QueueWarning(f"the annotation {PRICES} cannot be read, so it has no effect", str(error))


def _of_user_limits(queue: ClusterQueue) -> Iterator[QueueWarning]:
    covered = {"pods", *(name for group in queue.spec.resource_groups for name in group.covered_resources)}
    for name, _ in max_per_user(queue.metadata.annotations):
        if name not in covered:
            problem = f"{MAX_PER_USER} limits {name}, which the queue does not count"
            yield QueueWarning(problem, f"name one of {', '.join(sorted(covered))}")


def _of_units(quota: ResourceQuota, *, nominal_counts: bool) -> Iterator[QueueWarning]:
    amounts = quota.nominal_quota if nominal_counts else None, quota.borrowing_limit, quota.lending_limit
    for text in (str(amount) for amount in amounts if amount is not None and counts_bytes(quota.name)):
        # A large amount in millibytes is right: it is how Go's clients write 1.1Gi.
        if not 0 < parse_quantity(text) < _FEW_BYTES:
            continue
        if text.endswith("m"):
            yield QueueWarning(f"{quota.name} {text} is in millibytes", f"did you mean {text[:-1]}Mi?")
        elif text[-1].isdigit():
            yield QueueWarning(f"{quota.name} {text} is in bytes", f"did you mean {text}Gi or {text}Mi?")
