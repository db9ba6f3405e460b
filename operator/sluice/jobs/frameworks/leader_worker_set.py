"""LeaderWorkerSet. It cannot be suspended, so its pods are gated, and each of its groups has a Workload."""

import copy
from collections.abc import Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import LEADER_WORKER_SET, LEADER_WORKER_SETS, value_at, values_at
from sluice.api.limits import check_pod_count
from sluice.api.scalars import parse_count
from sluice.api.workload import PodSet, Workload
from sluice.jobs.frameworks.layout import whole_number
from sluice.jobs.gated_pods import GatedPods, newest
from sluice.jobs.interface import ComposeError, within
from sluice.jobs.protocols import IncrementalJob, JobWithPodChanges, JobWithPriorityClass
from sluice.jobs.serving import DECISIVE, mark_pods
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import Pod, Record, annotations_of, labels_of
from sluice.translate.shapes import AddedLabels
from sluice.translate.topology_requests import POD_SET_GROUP, topology_request

_PREFIX = "leaderworkerset.sigs.k8s.io/"
SET_NAME, _GROUP_INDEX, _WORKER_INDEX = (_PREFIX + key for key in ("name", "group-index", "worker-index"))
_OTHER_LABELS = ("group-key", "subgroup-index", "subgroup-key", "template-revision-hash")
_EXCLUSIVE = (f"{_PREFIX}exclusive-topology", f"{_PREFIX}subgroup-exclusive-topology")
_MOST_GROUPS = 10_000


def _roles(obj: Obj) -> list[tuple[str, int, Obj]]:
    """Each one's name, count and template. Raises ComposeError."""
    group = value_at(obj, "spec.leaderWorkerTemplate", {})
    size, leader, worker = (
        whole_number(group, "size"),
        *(value_at(group, f"{r}Template") for r in ("leader", "worker")),
    )
    if not size or not all(value_at(template, "spec.containers") for template in (leader or worker, worker)):
        raise ComposeError("spec.leaderWorkerTemplate needs a size from 1, and templates with containers")
    return [("leader", 1, leader), ("worker", size - 1, worker)] if leader else [(keys.MAIN, size, worker)]


def _workload_name(obj: Obj, index: int) -> str:
    metadata, resource = obj["metadata"], LEADER_WORKER_SETS
    return keys.workload_name(resource.kind, resource.group, f"{metadata['name']}-{index}", metadata["uid"])


def is_member(template: Obj) -> bool:
    """Of a pod, or of the template of one of its StatefulSets."""
    return annotations_of(template).get(keys.SUSPENDING_PARENT) == LEADER_WORKER_SET


def mark_templates(obj: Obj, old: Obj | None = None) -> None:
    """Makes its pods join its queue. `old` is the object, if it was queued already. Raises ValueError."""
    try:
        roles, replicas = _roles(obj), whole_number(obj, "spec.replicas")
    except ComposeError as error:
        raise ValueError(f"this LeaderWorkerSet cannot be queued: {error}") from None
    if replicas > _MOST_GROUPS:
        raise ValueError(f"the LeaderWorkerSet has {replicas} groups, and {_MOST_GROUPS} is the limit")
    check_pod_count("each group", sum(count for _, count, _ in roles))
    for name, count, template in roles:
        before = value_at(
            old or {}, f"spec.leaderWorkerTemplate.{'leader' if name == 'leader' else 'worker'}Template", {}
        )
        topology_request(annotations_of(template), count)
        mark_pods(template, labels_of(obj), (keys.QUEUE,), LEADER_WORKER_SET, before)
        # Kueue adds these at any edit, so a template without them would roll once Kueue has taken over again.
        added = {keys.GROUP_SERVING: "true"}
        if name == "worker" and POD_SET_GROUP not in annotations_of(template):
            added[keys.POD_INDEX_OFFSET] = "1"
        kept = annotations_of(before) if is_member(before) else added
        template["metadata"]["annotations"] |= {key: value for key, value in added.items() if key in kept}


def join(pod: Obj, owner: Obj) -> None:
    """Makes a pod that is being created a member of its group's Workload, which lets no more go than it holds."""
    labels = labels_of(pod)
    # The project's own webhook, which may run after this one, takes a missing index from the pod's name.
    ordinal = pod["metadata"].get("name", "").rpartition("-")[2]
    index, worker = (parse_count(labels.get(key) or ordinal) for key in (_GROUP_INDEX, _WORKER_INDEX))
    try:
        roles = _roles(owner)
    except ComposeError:
        return
    if index is None or worker is None:
        return
    name = roles[0 if worker == 0 else -1][0]
    pod["metadata"]["annotations"] |= {
        keys.GROUP_NAME: _workload_name(owner, index),
        keys.GROUP_TOTAL: str(sum(count for _, count, _ in roles)),
        keys.GROUP_SERVING: "true",
        keys.GROUP_POD_INDEX: str(worker - (name == "worker")),
        keys.ROLE: name,
    }


class Groups(Record):
    __slots__ = ("_names",)

    def __init__(self, obj: Obj, *, queued: bool) -> None:
        super().__init__(obj)
        queued = queued and is_member(value_at(obj, "spec.leaderWorkerTemplate.workerTemplate", {}))
        replicas = min(whole_number(obj, "spec.replicas"), _MOST_GROUPS) if queued else 0
        self._names = tuple(_workload_name(obj, index) for index in range(replicas))

    @property
    def claims(self) -> tuple[str, ...]:
        return self._names


class LeaderWorkerGroup(GatedPods, IncrementalJob, JobWithPodChanges, JobWithPriorityClass):
    """One group. It is incremental because a leader may have to run before its workers are created."""

    resource = LEADER_WORKER_SETS

    def __init__(self, record: Groups, name: str, pods: Sequence[Pod]) -> None:
        super().__init__(copy.copy(record), pods)
        self.record.workload = name

    @property
    def adoptable(self) -> bool:
        whole = len(self.pods) >= value_at(self.obj, "spec.leaderWorkerTemplate.size", 1)
        return whole and super().adoptable

    @property
    def priority_class(self) -> str:
        named = values_at(self.obj, "spec.leaderWorkerTemplate.*.spec.priorityClassName")
        return str(next(filter(None, named), ""))

    def _newest(self, role: str) -> Obj | None:
        return newest(self.roles.get(role, ()))

    def pod_sets(self) -> list[PodSet]:
        roles = _roles(self.obj)
        return [pod_set_of_pod(name, self._newest(name) or template, n) for name, n, template in roles if n]

    def added_labels(self, pod_set: str) -> AddedLabels:
        """Its pod sets are taken as those of real pods are, without any labels."""
        role = "leader" if pod_set == "leader" else "worker"
        return {
            **dict.fromkeys((_GROUP_INDEX, _WORKER_INDEX, *(_PREFIX + name for name in _OTHER_LABELS))),
            **labels_of(value_at(self.obj, f"spec.leaderWorkerTemplate.{role}Template", {})),
            SET_NAME: self.record.key.name,
        }

    def unjudged(self, pod_set: str) -> tuple[str, ...]:
        """Its webhook keeps each group in a domain of its own, by rules that it adds to the pods."""
        return tuple(f"the annotation {key}" for key in _EXCLUSIVE if key in annotations_of(self.obj))

    def describes(self, workload: Workload) -> bool:
        try:
            wanted, sets = self.pod_sets(), workload.spec.pod_sets
        except ComposeError:
            return False
        if [(s.name, s.count) for s in wanted] != [(s.name, s.count) for s in sets]:
            return False
        for new, old in zip(wanted, sets, strict=True):
            spec, described = new.template["spec"], old.template.get("spec") or {}
            if not within(spec, described):
                return False
            # What an earlier pod showed stays true for the next, so only a real pod can ask for less.
            if self._newest(new.name) and not (
                within(described, spec) and all(spec.get(name) == described.get(name) for name in DECISIVE)
            ):
                return False
        return True

    def outgrew(self, workload: Workload) -> bool:
        """A group that runs is left to its rolling update. Only a new pod that has no place ends its reservation."""
        sets = {s.name: s for s in workload.spec.pod_sets}
        total = str(sum(s.count for s in sets.values()))
        for pod in (pod for pod in self.pods if pod.waits):
            obj, place = pod.load(), sets.get(pod.role)
            fits = place and within(obj["spec"], place.template.get("spec") or {})
            if not (fits and annotations_of(obj).get(keys.GROUP_TOTAL) == total):
                return not self.describes(workload)
        return False
