"""Limits that cut across the quota tree: on a user, on a group, and on how many applications run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.scheduler.cache.local_queue import accumulate
from sluice.scheduler.decisions import WaitReason
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.types import ApplicationPolicy, FlavorResource, UserLimit, WorkloadInfo


@dataclass(slots=True)
class _Meter:
    used: dict[str, int] = field(default_factory=dict)
    applications: dict[str, int] = field(default_factory=dict)  # how many workloads of each hold quota


class UserLimits:
    """Counts what admitted workloads use, by the name of a limit and by application."""

    def __init__(self) -> None:
        self._meters: dict[str, _Meter] = {}
        self._applications: dict[str, _Meter] = {}

    def count(self, policy: ApplicationPolicy, usage: Mapping[FlavorResource, int], sign: int) -> None:
        names = [(self._meters, limit.name) for limit in policy.limits]
        for meters, name in (*names, (self._applications, policy.application)):
            meter = meters.setdefault(name, _Meter())
            for (_, resource), amount in usage.items():
                accumulate(meter.used, {resource: amount}, sign)
            accumulate(meter.applications, {policy.application: 1}, sign)
            if not meter.applications:
                del meters[name]

    def share(self, policy: ApplicationPolicy) -> float:
        """Returns the largest part that the application uses of any resource of its `fair_scale`."""
        used = self._applications.get(policy.application, _Meter()).used
        return max((used.get(resource, 0) / whole for resource, whole in policy.fair_scale), default=0.0)

    def refusal(self, workload: WorkloadInfo, preemptors: Iterable[WorkloadInfo] = ()) -> WaitReason | None:
        """Returns why a limit refuses the workload, counting the `preemptors` that are about to hold quota."""
        if (policy := workload.application_policy) is None or not policy.limits:
            return None
        others = [other for other in preemptors if other is not workload]
        needed = _requests(workload)
        for limit in policy.limits:
            if lacks := _lacks(limit, needed, {}):
                message = f"can never fit in the limit of {limit.name}: {lacks}"
                return WaitReason("ExceedsMaxQuota", message, never=True)
        for limit in policy.limits:
            meter = self._meters.get(limit.name, _Meter())
            used, running = dict(meter.used), meter.applications.keys() | set()
            for other in others:
                if other.application_policy and limit in other.application_policy.limits:
                    accumulate(used, _requests(other), 1)
                    running.add(other.application_policy.application)
            if lacks := _lacks(limit, needed, used):
                return WaitReason("WaitingForQuota", f"must wait under the limit of {limit.name}: {lacks}")
            if 0 < limit.applications <= len(running) and policy.application not in running:
                counted = f"{len(running)} of its {limit.applications} applications are running"
                return WaitReason("WaitingForQuota", f"must wait under the limit of {limit.name}: {counted}")
        return None


class ApplicationQueue(NamedTuple):
    """The pending workloads of one application, in a queue where the one that uses least goes first."""

    limits: UserLimits
    policy: ApplicationPolicy

    @property
    def share(self) -> float:
        return self.limits.share(self.policy)


def _requests(workload: WorkloadInfo) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod_set in workload.pod_sets:
        accumulate(total, {**pod_set.requests, "pods": 1}, pod_set.count)
        accumulate(total, pod_set.shared, 1)
    return total


def _lacks(limit: UserLimit, needed: Mapping[str, int], used: Mapping[str, int]) -> str:
    free = {resource: max(0, most - used.get(resource, 0)) for resource, most in limit.resources}
    return " and ".join(
        f"{resource}: needs {format_amount(resource, needed[resource])}, {format_amount(resource, left)} free"
        for resource, left in free.items()
        if needed.get(resource, 0) > left
    )
