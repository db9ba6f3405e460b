"""Works explanations out on a ClusterCopy, which holds as much as the caller may read. It performs no I/O."""

import math
from collections.abc import Collection, Sequence, Set
from typing import NamedTuple

from sluice.api.base import Obj
from sluice.api.resources import PROVISIONING_REQUESTS, Resource
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.scheduler.types import Key
from sluice.state import node_sync
from sluice.state.tracked_workload import TrackedWorkload
from sluice.state.workload_view import WorkloadView
from sluice.text import abbreviated
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain import forecasts, stored, targets
from sluice.tools.explain.cache import ExplanationCache
from sluice.tools.explain.explanation import NO_RIGHTS, Explanation
from sluice.tools.explain.unrelated import unrelated_workloads
from sluice.translate.records import find_condition, true_condition


class Subject(NamedTuple):
    name: str  # as the user knows it
    resource: Resource
    obj: Obj  # the object that has the Workload


def describe_forbidden(forbidden: Sequence[Resource]) -> str:
    """Returns the start of a sentence on what the caller may not see."""
    kinds = abbreviated([resource.plural for resource in forbidden], 3) + " kinds" * (len(forbidden) > 3)
    return f"You may not list {kinds} in the whole cluster"


class Explainer:
    def __init__(self, cluster: ClusterCopy, forbidden: Sequence[Resource], now: float) -> None:
        self._cluster, self._forbidden, self._now = cluster, forbidden, now
        self._answers: dict[Key, Explanation] = {}
        self.preemptors = stored.Preemptors(cluster.store)

    @property
    def sees_queues(self) -> bool:
        """Whether the caller may list everything but the nodes, which matter only to work that is placed on them."""
        return all(resource in node_sync.RESOURCES for resource in self._forbidden)

    def sync(self, asked: Set[Key], cache: ExplanationCache | None = None) -> None:
        """Gives the scheduler all Workloads, and notes what the conditions of the `asked` ones say."""
        cluster = self._cluster
        cluster.restore_bookings()
        if cache:
            cache.begin(cluster)
        for key in cluster.unsynced() if self.sees_queues else ():
            if cache and (cached := cache.get(cluster, key)):
                info, answer = cached
                cluster.workload_sync.dirty.discard(key)
                cluster.scheduler.enqueue(info)
            else:
                view = cluster.workload_sync.sync(key)
                answer = self._as_stored(view) if key in asked else None
                if cache:
                    cache.put(cluster, view, answer)
            if answer:
                self._answers[key] = answer
        for key in asked - self._answers.keys():
            self._answers[key] = self._as_stored(cluster.view(key))

    def about(self, subjects: Sequence[Subject]) -> list[Explanation]:
        """Subjects that share a Workload get one answer."""
        keys = [targets.workload_key(self._cluster.store, each.resource, each.obj) for each in subjects]
        asked = set(filter(None, keys))
        found, answers = self.about_workloads(asked, detailed=asked), []
        for subject, key in zip(subjects, keys, strict=True):
            if key is None:
                answers.append(_unqueued(subject))
            elif answer := found.pop(key, None):
                answer.subject = subject.name
                answers.append(answer)
        return answers

    def about_workloads(self, keys: Set[Key], detailed: Collection[Key]) -> dict[Key, Explanation]:
        """Only the Workloads in `detailed` get more than a reason, a position and an estimate."""
        for key in unrelated_workloads(self._cluster, keys):
            self._cluster.workload_sync.dirty.discard(key)
        self.sync(keys)
        answers = {key: self._answers[key] for key in keys}
        pending = {
            key: answer
            for key, answer in answers.items()
            if answer.state == "Waiting" and answer.workload and answer.estimate != NO_RIGHTS
        }
        forecasts.complete(pending, self._cluster, self._now, brief=pending.keys() - detailed)
        return answers

    def _as_stored(self, view: WorkloadView) -> Explanation:
        workload = view.workload
        answer = stored.from_conditions(workload, self.preemptors) if workload else self._absent(view)
        if answer.state == "Waiting" and self._forbidden and (not self.sees_queues or view.may_be_placed):
            answer.estimate = NO_RIGHTS
            answer.notes.append(
                f"{describe_forbidden(self._forbidden)}, so this is only what its own namespace holds: "
                "its Workload's condition, with no position and no estimate."
            )
        return answer

    def _absent(self, view: WorkloadView) -> Explanation:
        message = "it has no Workload yet"
        if self.sees_queues:
            # With the time at infinity, every warning about missing pods is due.
            planner = WorkloadPlanner(view, TrackedWorkload(), math.inf)
            planner.next_action()
            message = planner.warnings[0].message if planner.warnings else message
        return Explanation(
            subject=f"workload/{view.key.name}",
            namespace=view.key.namespace,
            state="Waiting",
            reason="PendingEvaluation",
            message=message,
            local_queue=(view.job and view.job.queue) or None,
            estimate="it is not in line",
        )


def _unqueued(subject: Subject) -> Explanation:
    obj = subject.obj
    answer = Explanation(
        subject=subject.name,
        namespace=obj["metadata"]["namespace"],
        state="NotQueued",
        reason="NotQueued",
        message="Sluice does not hold it: it is in no queue, or has no pods",
    )
    if subject.resource is PROVISIONING_REQUESTS:
        final = true_condition(obj, "Failed", "BookingExpired")
        last = final or find_condition(obj, "Provisioned") or find_condition(obj, "Accepted")
        provisioned = true_condition(obj, "Provisioned")
        answer.state = "Finished" if final else "Admitted" if provisioned else "Waiting"
        answer.reason = last.get("reason", "PendingEvaluation")
        answer.message = last.get("message", "it has no answer yet")
    return answer
