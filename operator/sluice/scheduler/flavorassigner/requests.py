"""What a workload asks of a queue's resource groups, and which flavors its pods could run on."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sluice.scheduler.cache.records import FlavorOption, PendingWorkload
from sluice.scheduler.cache.resource_node import FlavorQuota
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.selectors import untolerated
from sluice.scheduler.types import UNQUEUED, FlavorInfo, PodSetInfo, Resources, SchedulerSettings


class GroupRequest(NamedTuple):
    """One pod set's request to one resource group. All of it comes from one flavor."""

    slot: tuple[int, int]  # the indexes of the pod set and of the group
    requests: dict[str, int]  # for one pod
    options: list[
        tuple[FlavorOption, str | None]
    ]  # each with the reason, if any, why the pods cannot run there
    shared: Resources  # once for the set

    def amounts(self, count: int) -> Resources:
        if count == 1 and not self.shared:
            return self.requests
        amounts = {resource: amount * count for resource, amount in self.requests.items()}
        if self.shared and count:
            for resource in amounts:
                amounts[resource] += self.shared.get(resource, 0)
        return amounts


@dataclass(slots=True)
class WorkloadRequests:
    offer: list[list[FlavorOption]]  # the queue's options that it was worked out for
    needs: list[GroupRequest]
    uncovered: tuple[str, ...] = ()  # requested resources that the queue has no quota for
    without_topology: tuple[str, ...] = ()  # pod sets that ask for a topology, which no flavor has
    may_clash: bool = False  # flavors of two resource groups set the same node label
    wait_reason: tuple[str, str] | None = None  # as far as it follows from the queue's definition
    # What the nodes last answered, each with the version of the facts that it holds for.
    unresolvable: tuple[int, bool] | None = None
    refusals: tuple[Hashable, str] | None = None
    least: list[list[list[tuple[FlavorQuota, int]]]] | None = (
        None  # by need and suitable flavor, at the fewest pods
    )


def requests_of(entry: PendingWorkload, settings: SchedulerSettings) -> WorkloadRequests:
    eq_class = entry.eq_class
    if (
        eq_class is not None
        and eq_class.requests is not None
        and eq_class.requests.offer is entry.queue.options
    ):
        return eq_class.requests
    requests = WorkloadRequests(entry.queue.options, [])
    for index, pod_set in enumerate(entry.workload.pod_sets):
        _add_needs(requests, entry, index, pod_set)
        if pod_set.closeness:
            _require_topology(requests, index, pod_set)
    if settings.ignore_undeclared or entry.queue.name == UNQUEUED:
        requests.uncovered = ()
    if len(entry.queue.options) > 1:
        requests.may_clash = _share_a_label(entry.queue.options)
    if eq_class is not None:
        eq_class.requests = requests
    return requests


def has_quota(entry: PendingWorkload, settings: SchedulerSettings) -> bool:
    """False if it surely does not fit without preempting. Much cheaper than a nomination."""
    for flavors in _least(entry, settings):
        for amounts in flavors:
            for quota, amount in amounts:
                if amount > quota.available():
                    break
            else:
                break
        else:
            return False
    return True


def could_have_quota(entry: PendingWorkload, settings: SchedulerSettings) -> bool:
    """The same, in an empty tree."""
    requests = requests_of(entry, settings)
    return not (requests.uncovered or requests.without_topology) and all(
        any(all(amount <= quota.potential for quota, amount in amounts) for amounts in flavors)
        for flavors in _least(entry, settings)
    )


def _least(entry: PendingWorkload, settings: SchedulerSettings) -> list[list[list[tuple[FlavorQuota, int]]]]:
    requests = requests_of(entry, settings)
    if requests.least is None:
        requests.least = []
        for need in requests.needs:
            amounts = need.amounts(entry.workload.pod_sets[need.slot[0]].fewest)
            suitable = (option.quotas for option, mismatch in need.options if not mismatch)
            requests.least.append([[(quotas[r], n) for r, n in amounts.items() if n] for quotas in suitable])
    return requests.least


def _add_needs(requests: WorkloadRequests, entry: PendingWorkload, index: int, pod_set: PodSetInfo) -> None:
    left = {**dict.fromkeys(pod_set.shared, 0), **pod_set.requests, "pods": 1}
    for position, (group, options) in enumerate(
        zip(entry.queue.spec.groups, entry.queue.options, strict=True)
    ):
        if per_pod := {resource: left.pop(resource) for resource in group.resources if resource in left}:
            judged = [(option, mismatch(option.flavor, pod_set.shape)) for option in options]
            requests.needs.append(GroupRequest((index, position), per_pod, judged, pod_set.shared))
    left.pop("pods", None)
    requests.uncovered += tuple(
        resource
        for resource, amount in sorted(left.items())
        if pod_set.count and (amount or pod_set.shared.get(resource)) and resource not in requests.uncovered
    )


def _require_topology(requests: WorkloadRequests, index: int, pod_set: PodSetInfo) -> None:
    """One flavor with a topology is enough, so the others are ruled out only where no other group has one."""
    with_topology = [
        need
        for need in requests.needs
        if need.slot[0] == index and any(o.flavor.levels for o, _ in need.options)
    ]
    if not with_topology:
        requests.without_topology += (pod_set.name,)
    elif len(with_topology) == 1:
        options = with_topology[0].options
        lack = "has no topology, which the pods ask for"
        options[:] = [(option, why or (None if option.flavor.levels else lack)) for option, why in options]


def _share_a_label(groups: list[list[FlavorOption]]) -> bool:
    keys = [{key for option in options for key in option.flavor.node_labels} for options in groups]
    return sum(map(len, keys)) > len(set().union(*keys))


def clash(
    need: GroupRequest, option: FlavorOption, chosen: Iterable[tuple[GroupRequest, FlavorOption]]
) -> str | None:
    """Why no node can be of this flavor and of those that the same pods have from other resource groups."""
    labels = option.flavor.node_labels
    for other, (flavor, _) in chosen:
        for key, value in flavor.node_labels.items() if other.slot[0] == need.slot[0] else ():
            if labels.get(key, value) != value:
                return f"has {key}={labels[key]}, but flavor {flavor.name} has {key}={value}"
    return None


def mismatch(flavor: FlavorInfo, shape: PodShape) -> str | None:
    """Why the pod cannot run on the flavor's nodes. Only the label keys that the flavor sets are judged."""
    if taint := untolerated(flavor.taints, shape.tolerations + flavor.tolerations):
        value = f"={taint.value}" if taint.value else ""
        return f"has the taint {taint.key}{value}:{taint.effect}, which the pods do not tolerate"
    labels = flavor.node_labels
    for key, value in shape.node_selector:
        if labels.get(key, value) != value:
            return f"has {key}={labels[key]}, but the pods select {key}={value}"
    if shape.node_affinity and not any(
        all(requirement.matches(labels) for requirement in term if requirement.key in labels)
        for term in shape.node_affinity
    ):
        return "has labels that the pods' node affinity rules out"
    return None
