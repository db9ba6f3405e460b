"""Suggests what would let a waiting workload start. Each suggestion is tried on a snapshot before it is given.

One that lets the work be admitted, only for its pods to find no node, is no help. So a trial checks the nodes even
for a flavor without node fit, unless no node of the kind exists, as in an autoscaled pool that is empty.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from sluice.api import keys
from sluice.api.queue_annotations import MAX_PER_USER, QUOTA_SHARE
from sluice.api.quota_share import format_share
from sluice.api.scalars import format_span
from sluice.scheduler.decisions import BUDGET_EXHAUSTED, WAITING_FOR_NODE_RESERVATION
from sluice.scheduler.diagnosis.detail import BudgetShortfall, Diagnosis, FlavorRejection
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.scheduler.quantity import format_amount, format_use
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.simulation.forecast import Forecaster, Moment, Start
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import UNQUEUED, ClusterQueueInfo, PodSetInfo, Resources, WorkloadInfo
from sluice.text import abbreviated, counted
from sluice.visibility.forecasts import Forecasts

_HALVINGS = 3  # how often smaller pods are tried at half the size again
_MOST_NEW_NODES = 256
_EVER = Moment(2**62, math.inf)


class PriorityChoice(NamedTuple):
    """A priority class that the work may name."""

    value: int
    name: str


class Advisor:
    def __init__(
        self,
        forecasts: Forecasts,
        workload: WorkloadInfo,
        found: Diagnosis,
        classes: Sequence[PriorityChoice],
        *,
        in_file: bool,
    ) -> None:
        """`in_file` says that the queue is one of YuniKorn's, and so is no Kubernetes object."""
        self._forecasts, self._found = forecasts, found
        self._workload = replace(workload, node_reservation="") if found.never else workload
        self._classes, self._in_file = classes, in_file
        # For work that can never fit, it is enough that it then could: that it would start if nothing else ran.
        self._snapshot = forecasts.snapshot.emptied() if found.never else forecasts.snapshot
        self._spec = self._snapshot.queue(workload.queue).spec
        self._outcome = "it could then fit" if found.never else "it would then start now"
        self.advice: list[str] = []  # as far as `run` has got

    def run(self) -> Steps[None]:
        found, spec = self._found, self._spec
        if found.reason in ("Misconfigured", "Suspended") or spec is None:
            self.advice.append(
                f"Use another queue, or ask an administrator about ClusterQueue {self._workload.queue}."
            )
        elif found.reason == BUDGET_EXHAUSTED and found.budget:
            yield from self._within_budget(found.budget)
        elif found.reason == WAITING_FOR_NODE_RESERVATION:
            yield from self._without_reservation()
        elif found.reason == "NoMatchingFlavor":
            self.advice.append(
                "Change its requests, node selector or tolerations to suit a flavor, or use another queue."
            )
        elif any(pod_set.count for pod_set in self._workload.pod_sets):
            yield from self._shorter_limit()
            yield from self._with_reservations()
            yield from self._without_reservation()
            yield from self._fewer_pods()
            yield from self._smaller_pods()
            yield from self._more_quota(spec)
            yield from self._higher_user_limit(spec)
            yield from self._more_nodes()
            if not found.never:
                yield from self._higher_priority()
                yield from self._preemption(spec)

    # Trials

    def _begin(
        self, workload: WorkloadInfo, change: Callable[[Scheduler], None] | None = None
    ) -> Steps[Forecaster]:
        others = [] if self._found.never else [w for w in self._forecasts.added if w.key != workload.key]
        trial = Forecaster(self._snapshot, self._forecasts.queues, self._forecasts.now, [*others, workload])
        yield from trial.begin(change)
        return trial

    def _starts_now(
        self, workload: WorkloadInfo, change: Callable[[Scheduler], None] | None = None
    ) -> Steps[Start | None]:
        trial = yield from self._begin(
            replace(workload, node_fit=workload.node_fit or bool(self._nodes)), change
        )
        return (yield from trial.starts_now(workload.key))

    @cached_property
    def _largest(self) -> PodSetInfo:
        """The pod set that most likely is the obstacle."""
        refused = {rejection.pod_set for rejection in self._found.rejections if rejection.shortfalls}
        return max(self._workload.pod_sets, key=lambda each: (each.name in refused, each.count))

    @cached_property
    def _nodes(self) -> list[NodeInfo]:
        """The nodes that are of the right kind for that pod set, however full or small they are."""
        nodes, shape, spec = self._snapshot.nodes, self._largest.shape, self._spec
        names = [name for group in (spec.groups if spec else ()) for name in group.flavors]
        flavors = [flavor for name in names if (flavor := self._snapshot.flavors.get(name))]
        demands = [
            PodSetDemand(shape, 1, f.node_labels, f.tolerations) for f in flavors if not f.mismatch(shape)
        ]
        filters = [NodeFilter.of(nodes, demand) for demand in demands or [PodSetDemand(shape)]]
        return [
            info
            for info in nodes.node_infos()
            if all(info.allocatable.get(resource) for resource, amount in shape.requests if amount)
            and any(not each.rejection(info) for each in filters)
        ]

    @cached_property
    def _nearest(self) -> FlavorRejection | None:
        """The flavor that is least short. One that has none of a resource, such as GPUs on CPU nodes, is last."""

        def distance(refusal: FlavorRejection) -> tuple[bool, int]:
            return not all(each.possible for each in refusal.shortfalls), len(refusal.shortfalls)

        return min((each for each in self._found.rejections if each.shortfalls), key=distance, default=None)

    def _shortfalls(self) -> Iterator[tuple[str, int, int]]:
        """Yields each resource that it lacks there, with how much it needs and how much it could have."""
        for each in self._nearest.shortfalls if self._nearest else ():
            if each.needs > (has := each.possible if self._found.never else each.free):
                yield each.resource, each.needs, has

    def _with(self, pod_set: PodSetInfo) -> WorkloadInfo:
        pod_sets = tuple(pod_set if each.name == pod_set.name else each for each in self._workload.pod_sets)
        return replace(self._workload, pod_sets=pod_sets)

    def _which(self) -> str:
        return f" of pod set {self._largest.name}" if len(self._workload.pod_sets) > 1 else ""

    # What its owner can do

    def _shorter_limit(self) -> Steps[None]:
        found, workload = self._found, self._workload
        if found.has_head_reservation or found.head_starts_at is None:
            return
        gap = found.head_starts_at - self._forecasts.now
        if 2 <= gap < (workload.run_limit or math.inf) and (
            yield from self._starts_now(replace(workload, run_limit=gap - 1))
        ):
            label = keys.MAX_EXECUTION_TIME
            self.advice.append(
                f"Give it a time limit under {format_span(gap)} (the label {label}) to backfill."
            )

    def _with_reservations(self) -> Steps[None]:
        workload = self._workload
        for spec in self._found.kept_off:
            gap = spec.start - self._forecasts.now
            if gap >= 2 and (yield from self._starts_now(replace(workload, run_limit=gap - 1))):
                self.advice.append(
                    f"Give it a time limit under {format_span(gap)} (the label {keys.MAX_EXECUTION_TIME}), so that "
                    f"it ends before NodeReservation {spec.name} starts: {self._outcome}."
                )
                return
            joined = replace(workload, node_reservation=spec.name, node_fit=True)
            if spec.admits(joined) and (yield from self._starts_now(joined)):
                self.advice.append(f"Label it {keys.NODE_RESERVATION}={spec.name}: {self._outcome}.")
                return

    def _without_reservation(self) -> Steps[None]:
        workload = self._workload
        if workload.node_reservation and (
            yield from self._starts_now(replace(workload, node_reservation=""))
        ):
            self.advice.append(f"Remove its label {keys.NODE_RESERVATION}: {self._outcome}.")

    def _within_budget(self, shortfall: BudgetShortfall) -> Steps[None]:
        (report, resource, cost), workload = shortfall, self._workload
        # A tenth is kept back, since running work may use some of what is left meanwhile.
        seconds = math.floor(0.9 * (workload.run_limit or 0) * report.left(resource) / cost) if cost else 0
        if seconds and (yield from self._starts_now(replace(workload, run_limit=seconds))):
            label = keys.MAX_EXECUTION_TIME
            self.advice.append(f"Give it a time limit of {seconds} s (the label {label}): {self._outcome}.")
        needed = report.used[resource] + (report.committed[resource] + cost if cost else 0)
        self.advice.append(
            f"Have the limit on {resource} in Budget {report.spec.name} raised above {format_use(resource, needed)}."
        )

    def _fewer_pods(self) -> Steps[None]:
        pod_set = self._largest
        # Partial admission finds the most pods that fit.
        if pod_set.min_pods > 1 and (
            start := (yield from self._starts_now(self._with(replace(pod_set, min_count=1))))
        ):
            count = next(each.count for each in start.admission.assignments if each.name == pod_set.name)
            if count < pod_set.min_pods:
                self.advice.append(
                    f"Ask for at most {counted(count, 'pod')}{self._which()}: {self._outcome}."
                )

    def _smaller_pods(self) -> Steps[None]:
        pod_set = self._largest
        most = {resource: has // pod_set.min_pods for resource, _, has in self._shortfalls()}
        for resource, _ in pod_set.shape.requests if self._nodes else ():
            on_a_node = max(info.free(resource) for info in self._nodes)
            most[resource] = min(most.get(resource, on_a_node), on_a_node)
        cuts = {
            resource: amount
            for resource, amount in most.items()
            if amount < pod_set.requests.get(resource, 0)
        }
        for _ in range(1 + _HALVINGS):
            if not (cuts and all(cuts.values())):
                return
            if (yield from self._starts_now(self._with(_shrunk(pod_set, cuts)))):
                each = f" for each pod{self._which()}" if pod_set.count > 1 or self._which() else ""
                self.advice.append(f"Ask for at most {_amounts(cuts)}{each}: {self._outcome}.")
                return
            cuts = {resource: amount // 2 for resource, amount in cuts.items()} if pod_set.count > 1 else {}

    def _higher_priority(self) -> Steps[None]:
        """Names the lowest class that starts it sooner. Only that one and the highest are tried."""
        workload = self._workload
        higher = sorted(choice for choice in self._classes if choice.value > workload.priority)
        by_pods = self._in_file or workload.queue == UNQUEUED
        for choice in dict.fromkeys(higher[:1] + higher[-1:]):
            raised = replace(
                workload, priority=choice.value, pod_priority=None if by_pods else workload.pod_priority
            )
            how = "as its pods' priorityClassName" if by_pods else f"with the label {keys.PRIORITY_CLASS}"
            if start := (yield from self._starts_now(raised)):
                victims = f", by preempting {counted(len(start.victims), 'workload')}" * bool(start.victims)
                outcome = self._outcome + victims
            else:
                start = yield from (yield from self._begin(raised)).play(workload.key, _EVER)
                # If it is admitted now although the first trial failed, its pods would find no node.
                if start is None or start.moment <= Moment(0, self._forecasts.now):
                    continue
                if not (yield from self._forecasts.starts_after(workload.key, start.moment)):
                    continue
                wait = format_span(start.moment.at - self._forecasts.now)
                outcome = "it would then start " + (
                    "sooner" if start.moment.unlimited_endings else f"in {wait}"
                )
            self.advice.append(f"Name the priority class {choice.name} {how}: {outcome}.")
            return

    # What an administrator can do

    def _more_quota(self, spec: ClusterQueueInfo) -> Steps[None]:
        more = {resource: needs - has for resource, needs, has in self._shortfalls()}
        if not (more and self._nearest):
            return
        flavor = self._nearest.flavor
        # The pod sets start together, so those that the flavor also refuses need room too.
        for other in self._found.rejections:
            for each in other.shortfalls if other.flavor == flavor and other is not self._nearest else ():
                more[each.resource] = more.get(each.resource, 0) + each.needs
        if (yield from self._starts_now(self._workload, _setting(_with_more_quota(spec, flavor, more)))):
            if self._in_file:
                what = f"the max of queue {spec.name}, or of one above it, raised by {_amounts(more)} in queues.yaml"
            elif spec.quota_share is not None:
                what = (
                    f"the {QUOTA_SHARE} of ClusterQueue {spec.name} raised above {format_share(spec.quota_share)}, "
                    f"or nodes added to flavor {flavor}, to give it {_amounts(more)} more"
                )
            else:
                what = f"the quota of flavor {flavor} in ClusterQueue {spec.name} raised by {_amounts(more)}"
            self.advice.append(f"Have {what}: {self._outcome}.")

    def _higher_user_limit(self, spec: ClusterQueueInfo) -> Steps[None]:
        applies, unlimited = spec.max_per_user and self._workload.submitter, replace(spec, max_per_user=())
        if applies and (yield from self._starts_now(self._workload, _setting(unlimited))):
            self.advice.append(f"Have {MAX_PER_USER} of ClusterQueue {spec.name} raised: {self._outcome}.")

    def _more_nodes(self) -> Steps[None]:
        requests = self._largest.shape.requests
        large_enough = [i for i in self._nodes if all(i.allocatable.get(r, 0) >= n for r, n in requests)]
        if not (self._found.nodes and large_enough):
            return
        model = max(large_enough, key=lambda info: ([info.allocatable[r] for r, _ in requests], info.name))
        count = min(sum(pod_set.count for pod_set in self._workload.pod_sets), _MOST_NEW_NODES)
        names = {f"{model.name}/{index}" for index in range(count)}  # no real node has such a name

        def add_nodes(scheduler: Scheduler) -> None:
            assert model.node
            for name in sorted(names):
                labels = {**model.node.labels, keys.HOSTNAME: name}
                scheduler.nodes.set_node(name, replace(model.node, name=name, labels=labels))

        if start := (yield from self._starts_now(self._workload, add_nodes)):
            used = names.intersection(node for each in start.admission.assignments for node in each.nodes)
            size = _amounts({resource: model.allocatable[resource] for resource, _ in requests})
            if used:
                with_size = f" with {size}" * bool(size)
                self.advice.append(
                    f"Have {counted(len(used), 'more node')}{with_size} added: {self._outcome}."
                )

    def _preemption(self, spec: ClusterQueueInfo) -> Steps[None]:
        workload, policy = self._workload, spec.preemption
        if self._in_file or spec.preempts_by_pod_priority:
            return
        users = self._found.quota_users
        own_lower = any(user.queue == spec.name and user.priority < workload.priority for user in users)
        changes = []
        if policy.within_queue == "Never" and own_lower:
            changes.append(
                ("withinClusterQueue: LowerPriority", replace(policy, within_queue="LowerPriority"))
            )
        if policy.reclaim != "Any" and any(user.queue != spec.name for user in users):
            changes.append(("reclaimWithinCohort: Any", replace(policy, reclaim="Any")))
        for setting, changed in changes:
            start = yield from self._starts_now(workload, _setting(replace(spec, preemption=changed)))
            if start and start.victims:
                where = abbreviated(sorted({victim.queue for victim in start.victims}), 5)
                victims = f"by preempting {counted(len(start.victims), 'workload')} of {where}"
                self.advice.append(
                    f"Have ClusterQueue {spec.name} set to {setting}: {self._outcome}, {victims}."
                )


def _setting(spec: ClusterQueueInfo) -> Callable[[Scheduler], None]:
    return lambda scheduler: scheduler.set_queue(spec)


def _shrunk(pod_set: PodSetInfo, cuts: Resources) -> PodSetInfo:
    requests = tuple((resource, cuts.get(resource, amount)) for resource, amount in pod_set.shape.requests)
    shape, *members = (replace(each, requests=requests) for each in (pod_set.shape, *pod_set.members))
    return replace(pod_set, requests={**pod_set.requests, **cuts}, shape=shape, members=tuple(members))


def _with_more_quota(spec: ClusterQueueInfo, flavor: str, more: Resources) -> ClusterQueueInfo:
    groups = []
    for group in spec.groups:
        quotas = group.flavors.get(flavor, {})
        raised = {
            name: replace(quota, nominal=quota.nominal + more.get(name, 0)) for name, quota in quotas.items()
        }
        groups.append(replace(group, flavors={**group.flavors, flavor: raised}) if quotas else group)
    return replace(spec, groups=tuple(groups))


def _amounts(amounts: Mapping[str, int]) -> str:
    return " and ".join(f"{format_amount(name, amount)} {name}" for name, amount in amounts.items())
