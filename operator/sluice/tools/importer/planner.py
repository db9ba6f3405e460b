"""Decides whether and how each pod is imported, with no I/O."""

import enum
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sluice.api import conditions, keys, resources
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.flavor import ResourceFlavor
from sluice.api.queues import ClusterQueue, LocalQueue
from sluice.api.validation import problems
from sluice.api.workload import Workload
from sluice.jobs import registry
from sluice.jobs.kinds.pod import LonePod
from sluice.jobs.new_workload import WorkloadPriority, execution_limit, new_workload
from sluice.scheduler import types
from sluice.tools.importer.inventory import Inventory
from sluice.tools.importer.mapping import MappingRule, first_match
from sluice.translate import queues
from sluice.translate.adoption import IMPORTED, adopt
from sluice.translate.records import annotations_of, controller_of, key_of, labels_of
from sluice.translate.requests import charge, pod_requests


class SkipReason(enum.Enum):
    """Why a pod is not imported. The values are printed in the report."""

    IMPORTED = "imported before"
    QUEUED = "already in a queue"
    OF_QUEUED_JOB = "of a queued Job, which the operator suspends until it is admitted"
    BY_RULE = "skipped by a rule"
    ENDED = "ended, terminating or gone"
    SHARED = "part of a group or of a prebuilt Workload"
    STATIC = "static, and so out of any queue's reach"


@dataclass(frozen=True, slots=True)
class Unimportable:
    # These do not name the pod, so that pods with the same problem can be listed together.
    problems: list[str]


@dataclass(frozen=True, slots=True)
class ImportPlan:
    """The labels, Workload and admission that an imported pod ends up with."""

    pod_labels: Mapping[str, str]
    workload_labels: Mapping[str, str]
    workload: Obj
    admission: types.AdmissionInfo


@dataclass(frozen=True, slots=True)
class _TargetQueue:
    queue: types.ClusterQueueInfo
    flavors: Mapping[str, types.FlavorInfo]


def workload_name(pod: Obj) -> str:
    metadata = pod["metadata"]
    return keys.workload_name(resources.PODS.kind, resources.PODS.group, metadata["name"], metadata["uid"])


class ImportPlanner:
    def __init__(
        self,
        inventory: Inventory,
        rules: Sequence[MappingRule],
        extra_labels: Mapping[str, str],
        configuration: Configuration,
    ) -> None:
        self._inventory, self._rules, self._extra_labels = inventory, rules, extra_labels
        self._configuration = configuration
        self._target = functools.cache(self._find_target)

    def plan(self, pod: Obj, workload: Obj | None) -> ImportPlan | SkipReason | Unimportable:
        if reason := self._skip_reason(pod, workload):
            return reason
        rule, label = first_match(self._rules, pod), labels_of(pod).get(keys.QUEUE)
        if workload and _admitted(workload):
            # The operator may have finished an interrupted import, but it does not copy --add-labels.
            same_run = self._extra_labels.items() <= labels_of(pod).items()
            if not same_run or self._extra_labels.items() <= labels_of(workload).items():
                return SkipReason.IMPORTED
            rule = MappingRule(to_local_queue=label or "")
        if rule is None:
            return Unimportable(["no rule matches"])
        return SkipReason.BY_RULE if rule.skip else self._plan_import(pod, rule.to_local_queue)

    def _skip_reason(self, pod: Obj, workload: Obj | None) -> SkipReason | None:
        record, owner = registry.pod_record(pod), controller_of(pod)
        if record.ended or record.deleting:
            return SkipReason.ENDED
        if keys.STATIC_POD in annotations_of(pod):
            return SkipReason.STATIC
        released = keys.POD_SET in labels_of(pod) and record.workload
        if record.gated or released or record.workload not in (None, workload_name(pod)):
            return SkipReason.QUEUED
        if owner and owner["uid"] in self._inventory.queued_jobs:
            return SkipReason.OF_QUEUED_JOB
        if workload and _taken_over(Workload.model_validate(workload)):
            return SkipReason.QUEUED
        return None

    def _plan_import(self, pod: Obj, queue: str) -> ImportPlan | SkipReason | Unimportable:
        labels = {**self._extra_labels, keys.QUEUE: queue, keys.MANAGED: "true"}
        labelled = pod | {"metadata": pod["metadata"] | {"labels": labels_of(pod) | labels}}
        record = registry.pod_record(labelled)
        if record.workload != workload_name(pod):
            return SkipReason.SHARED
        job = LonePod(record, record.load())
        # Changing an existing label could detach the pod from its controller or its Service.
        found = [
            f"the label {key} is already {labels_of(pod)[key]!r}, and would become {value!r}"
            for key, value in labels.items()
            if labels_of(pod).get(key, value) != value
        ]
        found += self._missing_classes(job.obj)
        target = self._target(key_of(pod).namespace, queue)
        if isinstance(target, Unimportable):
            return Unimportable(found + target.problems)
        admission, uncovered = self._admission(pod, target)
        copied = [*self._configuration.integrations.label_keys_to_copy, *self._extra_labels]
        workload = new_workload(
            job, job.pod_sets() or [], self._priority(job.obj), copied, execution_limit(job.obj)
        )
        kind = resources.WORKLOADS.type_meta
        found += uncovered + [f"the Workload would be invalid: {p}" for p in problems(kind | workload)]
        return Unimportable(found) if found else ImportPlan(labels, self._extra_labels, workload, admission)

    def _admission(self, pod: Obj, target: _TargetQueue) -> tuple[types.AdmissionInfo, list[str]]:
        cost = charge(pod_requests(pod["spec"]), self._configuration.resources)
        if queues.settings(self._configuration).ignore_undeclared:
            covered = {resource for group in target.queue.groups for resource in group.resources}
            cost = {resource: amount for resource, amount in cost.items() if resource in covered}
        node = self._inventory.node_labels.get(pod["spec"].get("nodeName", ""))
        adoption = adopt(keys.MAIN, pod, cost, node, target.queue, target.flavors)
        return types.AdmissionInfo(target.queue.name, (adoption.assignment,)), adoption.problems

    def _missing_classes(self, pod: Obj) -> Iterator[str]:
        for resource, name in (
            (resources.WORKLOAD_PRIORITY_CLASSES, labels_of(pod).get(keys.PRIORITY_CLASS)),
            (resources.PRIORITY_CLASSES, pod["spec"].get("priorityClassName")),
        ):
            if name and self._inventory.get(resource, name) is None:
                yield f"{resource.kind} {name} does not exist"

    def _priority(self, pod: Obj) -> WorkloadPriority:
        name = labels_of(pod).get(keys.PRIORITY_CLASS, "")
        if found := self._inventory.get(resources.WORKLOAD_PRIORITY_CLASSES, name):
            return WorkloadPriority(found["value"], workload_class=name)
        spec = pod["spec"]
        return WorkloadPriority(spec.get("priority", 0), pod_class=spec.get("priorityClassName", ""))

    def _find_target(self, namespace: str, name: str) -> _TargetQueue | Unimportable:
        obj = self._inventory.get(resources.LOCAL_QUEUES, name, namespace)
        found = list(_unusable(f"LocalQueue {namespace}/{name}", obj))
        if obj is None:
            return Unimportable(found)
        name = LocalQueue.model_validate(obj).spec.cluster_queue
        obj = self._inventory.get(resources.CLUSTER_QUEUES, name)
        if (unusable := list(_unusable(f"ClusterQueue {name}", obj))) or obj is None:
            return Unimportable(found + unusable)
        queue, flavors = queues.cluster_queue(ClusterQueue.model_validate(obj)), {}
        if not queue.groups:
            found.append(f"ClusterQueue {name} has no resource groups")
        for flavor in (flavor for group in queue.groups for flavor in group.flavors):
            obj = self._inventory.get(resources.FLAVORS, flavor)
            found += _unusable(f"ResourceFlavor {flavor} of ClusterQueue {name}", obj)
            if obj:
                flavors[flavor] = queues.resource_flavor(ResourceFlavor.model_validate(obj))
        return Unimportable(found) if found else _TargetQueue(queue, flavors)


def _unusable(what: str, obj: Obj | None) -> Iterator[str]:
    if obj is None:
        yield f"{what} does not exist"
    elif "deletionTimestamp" in obj["metadata"]:
        yield f"{what} is being deleted"
    elif obj.get("spec", {}).get("stopPolicy") == "HoldAndDrain":
        yield f"{what} is draining, and would evict what is imported"
    else:
        yield from (f"{what} is invalid: {problem}" for problem in problems(obj))


def _admitted(workload: Obj) -> bool:
    return bool(workload.get("status", {}).get("admission"))


def _taken_over(workload: Workload) -> bool:
    """Returns whether the Workload has moved on since the import, so that only the operator may change it."""
    held = workload.status.conditions
    reserved = conditions.find_true(held, conditions.QUOTA_RESERVED)
    return bool(
        workload.metadata.deletion_timestamp
        or not workload.spec.active
        or conditions.find_true(held, conditions.FINISHED)
        or (reserved and reserved.reason != IMPORTED)
    )
