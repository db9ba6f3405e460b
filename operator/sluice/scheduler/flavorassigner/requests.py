"""Matches a workload's requests with its queue's flavors, and tells cheaply when a search would be in vain."""

from collections.abc import Iterable

from sluice.scheduler.cache.records import ClusterQueueNode, PendingWorkload, RootCohort
from sluice.scheduler.cache.requests import FlavorOption, GroupRequest, WorkloadRequests
from sluice.scheduler.cache.resource_node import FlavorQuota, UsageOverlay
from sluice.scheduler.types import PodSetInfo


def requests_of(entry: PendingWorkload) -> WorkloadRequests:
    queue, eq_class = entry.queue, entry.eq_class
    if eq_class is not None and eq_class.requests is not None and eq_class.requests.options is queue.options:
        return eq_class.requests
    requests = WorkloadRequests(queue.options, [])
    for index, pod_set in enumerate(entry.workload.pod_sets):
        _add_needs(requests, queue, index, pod_set)
        if pod_set.topology_request:
            _require_topology(requests, index, pod_set)
    if queue.ignores_undeclared:
        requests.uncovered = ()
    if len(queue.options) > 1:
        keys = [{key for option in options for key in option.flavor.node_labels} for options in queue.options]
        requests.may_clash = sum(map(len, keys)) > len(set().union(*keys))
    if eq_class is not None:
        eq_class.requests = requests
    return requests


def _add_needs(requests: WorkloadRequests, queue: ClusterQueueNode, index: int, pod_set: PodSetInfo) -> None:
    left = {**dict.fromkeys(pod_set.shared, 0), **pod_set.requests, "pods": 1}
    for position, (group, options) in enumerate(zip(queue.spec.groups, queue.options, strict=True)):
        if per_pod := {resource: left.pop(resource) for resource in group.resources if resource in left}:
            judged = [(option, option.flavor.mismatch(pod_set.shape)) for option in options]
            if held := {flavor for resource, flavor in pod_set.flavors if resource in per_pod}:
                other = "is not the flavor of the pods that run already"
                judged = [(option, why if option.flavor.name in held else other) for option, why in judged]
            requests.needs.append(GroupRequest((index, position), per_pod, judged, pod_set.shared))
    left.pop("pods", None)
    requests.uncovered += tuple(
        resource
        for resource, amount in sorted(left.items())
        if pod_set.count and (amount or pod_set.shared.get(resource)) and resource not in requests.uncovered
    )


def _require_topology(requests: WorkloadRequests, index: int, pod_set: PodSetInfo) -> None:
    """One flavor with a topology is enough, so the others are ruled out only if no other group has one."""
    found = [n for n in requests.needs if n.slot[0] == index and any(o.flavor.levels for o, _ in n.options)]
    if not found:
        requests.without_topology += (pod_set.name,)
    elif len(found) == 1:
        options, lack = found[0].options, "has no topology, which the pods ask for"
        options[:] = [(option, why or (None if option.flavor.levels else lack)) for option, why in options]


def clash(
    need: GroupRequest, option: FlavorOption, chosen: Iterable[tuple[GroupRequest, FlavorOption]]
) -> str | None:
    """Returns why no node can be of this flavor and of those that the same pods have from other groups."""
    labels = option.flavor.node_labels
    for other, (flavor, _) in chosen:
        for key, value in flavor.node_labels.items() if other.slot[0] == need.slot[0] else ():
            if labels.get(key, value) != value:
                return f"has {key}={labels[key]}, but flavor {flavor.name} has {key}={value}"
    return None


def may_have_quota(entry: PendingWorkload, usage: UsageOverlay | None = None) -> bool:
    """Returns False if the workload surely does not fit without preempting. It costs far less than a search."""
    for flavors in _least(entry):
        for amounts in flavors:
            for quota, amount in amounts:
                if amount > (usage[quota] if usage else quota).available():
                    break
            else:
                break
        else:
            return False
    return True


def could_ever_have_quota(entry: PendingWorkload) -> bool:
    """Returns False if the workload would not fit even if nothing else ran."""
    requests = requests_of(entry)
    return not (requests.uncovered or requests.without_topology) and all(
        any(all(amount <= quota.potential for quota, amount in amounts) for amounts in flavors)
        for flavors in _least(entry)
    )


def _least(entry: PendingWorkload) -> list[list[list[tuple[FlavorQuota, int]]]]:
    requests = requests_of(entry)
    if requests.least is None:
        requests.least = []
        for need in requests.needs:
            amounts = need.amounts(entry.workload.pod_sets[need.slot[0]].min_pods)
            suitable = (option.quotas for option, mismatch in need.options if not mismatch)
            requests.least.append([[(quotas[r], n) for r, n in amounts.items() if n] for quotas in suitable])
    return requests.least


def may_admit_any(root: RootCohort, queue: ClusterQueueNode) -> bool:
    """Returns False only if none of the queue's workloads can fit or preempt now, so none need be tried."""
    if queue.inactive or not queue.order.classes:
        return False
    policy = queue.spec.preemption
    if policy.within_queue != "Never" and queue.admitted:
        victim = queue.admitted[0]
        if victim.reservation.evicting or victim.workload.priority <= queue.preemption_ceiling():
            return True
    reclaims = policy.reclaim != "Never" and root.borrowers.any_besides(queue)
    if reclaims and (root.fair_strategies or policy.while_borrowing != "Never" or len(queue.cohorts) > 1):
        return True
    if queue.spec.head_blocks and not reclaims:
        head = queue.order.head()
        return head is not None and (head.may_be_placed or may_have_quota(head))
    return _min_requests_fit(queue, reclaims)


def _min_requests_fit(queue: ClusterQueueNode, reclaims: bool) -> bool:
    """A queue that `reclaims` may also count on the unused part of its own quota."""
    least = queue.order.min_requests.least()
    for options in queue.options:
        for _, quotas in options:
            for resource, quota in quotas.items():
                n = least.get(resource)
                if n and n > quota.available() and not (reclaims and quota.used + n <= quota.total):
                    break
            else:
                break
        else:
            if options:
                return False
    return True
