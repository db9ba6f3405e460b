"""The validation that a CRD's schema cannot express, and that Kueue's CRDs leave out.

The validating webhook refuses an object that fails it, and the controller sets aside one that got in anyway.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from pydantic import ValidationError

from sluice.api import labels
from sluice.api.base import Obj, Object
from sluice.api.budget import budget_problems
from sluice.api.crds import MODELS
from sluice.api.flavor import ResourceFlavor, Topology
from sluice.api.node_reservation import node_reservation_problems
from sluice.api.parse_errors import describe
from sluice.api.podgroup import PodGroup
from sluice.api.quantity import parse_quantity, quantity_problems
from sluice.api.queue_annotations import policy_problems, read_timing
from sluice.api.queues import ClusterQueue, Cohort, FairSharing, LocalQueue, ResourceGroup, ResourceQuota
from sluice.api.quota_share import share_problems
from sluice.api.user_annotations import user_problems
from sluice.api.workload_validation import workload_problems, workload_update_problems

_MAX_NAMES = 256
_MAX_QUOTAS_PER_GROUP = 512
_MIN_WEIGHT = Fraction(1, 10**9)


def problems(obj: Obj, old: Obj | None = None) -> list[str]:
    """Returns what is wrong with a v1beta2 object, each problem as "field.path: cause". It never raises.

    Given the `old` object, it validates the update. Problems that were already there do not count, so a bad object
    can still be given a status, repaired in steps and rid of its finalizers.
    """
    parsed, found = _parse_and_validate(obj)
    if old is None:
        return found
    before, known = _parse_and_validate(old)
    found = [problem for problem in found if problem not in known]
    if parsed and before and parsed.kind == before.kind and parsed.kind in _UPDATE_RULES:
        found.extend(_UPDATE_RULES[parsed.kind](parsed, before))
    return found


def _parse_and_validate(obj: Obj) -> tuple[Object | None, list[str]]:
    model = MODELS.get(str(obj.get("kind")))
    if model is None:
        return None, []
    try:
        parsed = model.model_validate(obj)
    except ValidationError as error:
        return None, describe(error)
    return parsed, list(_RULES[parsed.kind](parsed)) if parsed.kind in _RULES else []


def _flavor(flavor: ResourceFlavor) -> Iterator[str]:
    yield from labels.label_problems(flavor.spec.node_labels, "spec.nodeLabels")
    yield from labels.toleration_problems(flavor.spec.tolerations, "spec.tolerations")
    seen = set()
    for index, taint in enumerate(flavor.spec.node_taints):
        path = f"spec.nodeTaints[{index}]"
        yield from labels.key_problems(taint.key, f"{path}.key")
        yield from labels.value_problems(taint.value or "", f"{path}.value")
        if (taint.key, taint.effect) in seen:
            yield f"{path}: an earlier taint has the same key and effect"
        seen.add((taint.key, taint.effect))


def _flavor_update(flavor: ResourceFlavor, old: ResourceFlavor) -> Iterator[str]:
    # The schema's rule is not run when the whole spec is removed.
    if old.spec.topology_name not in (None, flavor.spec.topology_name):
        yield "spec.topologyName: cannot be changed or removed once set"


def _topology(topology: Topology) -> Iterator[str]:
    if not topology.spec.levels:
        yield "spec.levels: at least one level is required"


def _cluster_queue(queue: ClusterQueue) -> Iterator[str]:
    spec = queue.spec
    yield from read_timing(queue.metadata.annotations)[1]
    yield from policy_problems(queue.metadata.annotations)
    yield from user_problems(queue.metadata.annotations)
    yield from _resource_groups(spec.resource_groups)
    yield from _size(spec.resource_groups)
    yield from share_problems(queue.metadata.annotations)
    for path, quota in _quotas(spec.resource_groups):
        yield from _quota(quota, path, "" if spec.cohort_name else "cohortName")
        yield from _lending(quota, path)
    yield from labels.selector_problems(spec.namespace_selector, "spec.namespaceSelector")
    yield from _weight(spec.fair_sharing)
    flavors = set(spec.flavor_names)
    for index, check in enumerate(spec.check_rules):
        path = f"spec.admissionChecksStrategy.admissionChecks[{index}].onFlavors"
        for name in check.on_flavors:
            if name not in flavors:
                yield f"{path}: {name} is not a flavor of this queue"


def _cluster_queue_update(queue: ClusterQueue, old: ClusterQueue) -> Iterator[str]:
    if queue.spec.concurrent_admission_policy != old.spec.concurrent_admission_policy:
        yield "spec.concurrentAdmissionPolicy: cannot be changed"


def _cohort(cohort: Cohort) -> Iterator[str]:
    yield from _resource_groups(cohort.spec.resource_groups)
    for path, quota in _quotas(cohort.spec.resource_groups):
        yield from _quota(quota, path, "" if cohort.spec.parent_name else "parentName")
    yield from _weight(cohort.spec.fair_sharing)


def _local_queue(queue: LocalQueue) -> Iterator[str]:
    if queue.spec.fair_sharing:
        yield from quantity_problems(queue.spec.fair_sharing.weight, "spec.fairSharing.weight")


def _local_queue_update(queue: LocalQueue, old: LocalQueue) -> Iterator[str]:
    # The schema's rule is not run when the field is removed.
    if old.spec.cluster_queue not in ("", queue.spec.cluster_queue):
        yield "spec.clusterQueue: cannot be changed; delete the LocalQueue and create it again"


def _pod_group(group: PodGroup) -> Iterator[str]:
    for name, value in group.spec.min_resources.items():
        yield from quantity_problems(value, f"spec.minResources[{name}]")


def _resource_groups(groups: list[ResourceGroup]) -> Iterator[str]:
    resources, flavors = set(), set()
    for index, group in enumerate(groups):
        path = f"spec.resourceGroups[{index}]"
        for name in group.covered_resources:
            yield from labels.key_problems(name, f"{path}.coveredResources")
            if name in resources:
                yield f"{path}.coveredResources: {name} is already covered; a resource belongs to one group"
            resources.add(name)
        for position, flavor in enumerate(group.flavors):
            if flavor.name in flavors:
                yield f"{path}.flavors[{position}].name: {flavor.name} is already in a group"
            flavors.add(flavor.name)
            if [quota.name for quota in flavor.resources] != group.covered_resources:
                covered = ", ".join(group.covered_resources)
                yield f"{path}.flavors[{position}].resources: must be these, in this order: {covered}"


def _size(groups: list[ResourceGroup]) -> Iterator[str]:
    totals = {
        "flavors": sum(len(group.flavors) for group in groups),
        "resources": sum(len(group.covered_resources) for group in groups),
    }
    for what, total in totals.items():
        if total > _MAX_NAMES:
            yield f"spec.resourceGroups: has {total} {what} in all; the most is {_MAX_NAMES}"
    for index, group in enumerate(groups):
        if (total := sum(len(flavor.resources) for flavor in group.flavors)) > _MAX_QUOTAS_PER_GROUP:
            yield f"spec.resourceGroups[{index}]: has {total} quotas; the most is {_MAX_QUOTAS_PER_GROUP}"


def _quotas(groups: list[ResourceGroup]) -> Iterator[tuple[str, ResourceQuota]]:
    for g, group in enumerate(groups):
        for f, flavor in enumerate(group.flavors):
            for r, quota in enumerate(flavor.resources):
                yield f"spec.resourceGroups[{g}].flavors[{f}].resources[{r}]", quota


def _quota(quota: ResourceQuota, path: str, missing_parent: str) -> Iterator[str]:
    """`missing_parent` is the field that would name a cohort, if it is unset."""
    yield from quantity_problems(quota.nominal_quota, f"{path}.nominalQuota")
    for field, limit in (("borrowingLimit", quota.borrowing_limit), ("lendingLimit", quota.lending_limit)):
        if limit is not None:
            yield from quantity_problems(limit, f"{path}.{field}")
            if missing_parent:
                yield f"{path}.{field}: needs a cohort: set spec.{missing_parent} or remove the limit"


def _lending(quota: ResourceQuota, path: str) -> Iterator[str]:
    lending, nominal = _value(quota.lending_limit), _value(quota.nominal_quota)
    if lending is not None and nominal is not None and lending > nominal:
        yield f"{path}.lendingLimit: {quota.lending_limit} exceeds the nominalQuota of {quota.nominal_quota}"


def _weight(fair_sharing: FairSharing | None) -> Iterator[str]:
    if fair_sharing:
        yield from quantity_problems(fair_sharing.weight, "spec.fairSharing.weight")
        if 0 < (_value(fair_sharing.weight) or 0) <= _MIN_WEIGHT:
            yield f"spec.fairSharing.weight: must be 0 or more than 1n, but is {fair_sharing.weight}"


def _value(quantity: str | int | None) -> Fraction | None:
    """Returns None if the quantity is unset or malformed. The latter is reported separately."""
    try:
        return None if quantity is None else parse_quantity(quantity)
    except ValueError:
        return None


_RULES: dict[str, Callable[[Any], Iterator[str]]] = {
    "ResourceFlavor": _flavor,
    "Topology": _topology,
    "ClusterQueue": _cluster_queue,
    "Cohort": _cohort,
    "LocalQueue": _local_queue,
    "Workload": workload_problems,
    "PodGroup": _pod_group,
    "Budget": budget_problems,
    "NodeReservation": node_reservation_problems,
}
_UPDATE_RULES: dict[str, Callable[[Any, Any], Iterator[str]]] = {
    "ResourceFlavor": _flavor_update,
    "ClusterQueue": _cluster_queue_update,
    "LocalQueue": _local_queue_update,
    "Workload": workload_update_problems,
}
