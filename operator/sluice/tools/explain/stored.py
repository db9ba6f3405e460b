"""Explains a Workload from its own conditions, which anyone with rights in its namespace can read."""

import re
from functools import cached_property

from sluice.api import conditions
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED
from sluice.api.resources import WORKLOADS
from sluice.api.workload import Workload, WorkloadStatus
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.tools.explain.explanation import Eviction, Explanation

_NEVER = ("ExceedsMaxQuota", "NoMatchingFlavor")


class Preemptors:
    """Names a preemptor for a caller who may list its namespace. An eviction's message has only its UID."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _by_uid(self) -> dict[str, Key]:
        return {record.uid: record.key for record in self._store.all(WORKLOADS)}

    def named_in(self, message: str) -> str | None:
        uid = re.search(r"UID ([\w-]+)", message)
        return str(self._by_uid[uid[1]]) if uid and uid[1] in self._by_uid else None


def from_conditions(workload: Workload, preemptors: Preemptors | None = None) -> Explanation:
    status, metadata = workload.status, workload.metadata
    answer = Explanation(
        subject=f"workload/{metadata.name}",
        namespace=metadata.namespace,
        state="Waiting",
        reason="PendingEvaluation",
        message="Sluice has not looked at it yet",
        workload=metadata.name,
        local_queue=workload.spec.queue_name or None,
        cluster_queue=status.admission.cluster_queue if status.admission else None,
        priority=workload.spec.priority or 0,
        time_limit_seconds=workload.spec.maximum_execution_time_seconds,
        eviction=_eviction(status, preemptors),
    )
    if found := conditions.find_true(status.conditions, FINISHED):
        answer.state = "Finished"
    elif status.admission and (found := conditions.find_true(status.conditions, EVICTED)):
        answer.state = "Evicted"
    elif found := conditions.find_true(status.conditions, ADMITTED):
        answer.state = "Admitted"
        bound = conditions.find(status.conditions, conditions.PODS_SCHEDULED)
        if bound and bound.status != "True":
            answer.nodes = bound.message
    elif status.admission:
        open_checks = [check for check in status.admission_checks if check.state != "Ready"]
        states = "; ".join(f"{c.name} is {c.state}{f' ({c.message})' * bool(c.message)}" for c in open_checks)
        answer.state, answer.reason = "Reserved", "UnsatisfiedAdmissionChecks"
        answer.message = "holds its quota, and waits to be admitted" + f": {states}" * bool(states)
        answer.estimate = "it depends on the admission checks"
    elif found := conditions.find(status.conditions, QUOTA_RESERVED):
        answer.can_never_fit = found.reason in _NEVER or found.message.startswith("can never fit")
    if found:
        answer.reason, answer.message = found.reason, found.message
    return answer


def _eviction(status: WorkloadStatus, preemptors: Preemptors | None) -> Eviction | None:
    if (evicted := conditions.find_true(status.conditions, EVICTED)) is None:
        return None
    preempted = conditions.find_true(status.conditions, PREEMPTED)
    rule = preempted.reason if preempted else None
    preemptor = preemptors.named_in(evicted.message) if preemptors else None
    return Eviction(reason=evicted.reason, message=evicted.message, rule=rule, preemptor=preemptor)
