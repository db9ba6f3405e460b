"""Works answers out on a replica, as far as the caller's rights let it be filled. It performs no I/O."""

import math
from collections.abc import Collection, Sequence, Set
from typing import NamedTuple

from sluice.api.base import Obj
from sluice.api.resources import PROVISIONING_REQUESTS, Resource
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.scheduler.types import Key
from sluice.state import node_sync
from sluice.state.workload_sync import WorkloadRecord
from sluice.state.workload_view import WorkloadView
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain import live, stored, targets
from sluice.tools.explain.answer import BLIND, Explanation
from sluice.tools.explain.bystanders import bystanders
from sluice.tools.explain.recall import Recall
from sluice.translate.status import condition, holds


class Subject(NamedTuple):
    name: str  # as the user knows it
    resource: Resource
    obj: Obj  # that stands for it


def hidden(forbidden: Sequence[Resource]) -> str:
    """The start of a sentence on what the caller may not see."""
    names = [resource.plural for resource in forbidden]
    some = ", ".join(names[:3]) + f" and {len(names) - 3} more kinds" * (len(names) > 3)
    return f"You may not list {some} in the whole cluster"


class Examiner:
    """Good for one question, since a forecast uses the replica up."""

    def __init__(self, replica: ClusterCopy, forbidden: Sequence[Resource], now: float) -> None:
        self._replica, self._forbidden, self._now = replica, forbidden, now
        self._answers: dict[Key, Explanation] = {}
        self.preemptors = stored.Preemptors(replica.store)

    @property
    def sees_queues(self) -> bool:
        """All but the nodes, which matter only to work that is placed on them."""
        return all(resource in node_sync.RESOURCES for resource in self._forbidden)

    def settle(self, asked: Set[Key], recall: Recall | None = None) -> None:
        """Until the answers are given, the scheduler then stands as the operator's does."""
        replica = self._replica
        if recall:
            recall.begin(replica)
        for key in replica.arrivals() if self.sees_queues else ():
            if recall and (known := recall.take(replica, key)):
                demand, answer = known
                replica.scheduler.submit(demand)
            else:
                view = replica.workload_sync.settle(key)
                answer = self._as_stored(view) if key in asked else None
                if recall:
                    recall.keep(replica, view, answer)
            if answer:
                self._answers[key] = answer
        for key in asked - self._answers.keys():
            self._answers[key] = self._as_stored(replica.view(key))

    def about(self, subjects: Sequence[Subject]) -> list[Explanation]:
        """Subjects that share a Workload get one answer."""
        keys = [targets.workload_key(self._replica.store, each.resource, each.obj) for each in subjects]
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
        """Of any number at once. Only those in `detailed` get more than a reason, a position and an estimate."""
        self._replica.pass_over(bystanders(self._replica, keys))
        self.settle(keys)
        answers = {key: self._answers[key] for key in keys}
        pending = {
            key: answer
            for key, answer in answers.items()
            if answer.state == "Waiting" and answer.workload and answer.estimate != BLIND
        }
        live.complete(pending, self._replica, self._now, brief=pending.keys() - detailed)
        return answers

    def _as_stored(self, view: WorkloadView) -> Explanation:
        answer = (
            stored.from_conditions(view.workload, self.preemptors) if view.workload else self._absent(view)
        )
        if answer.state == "Waiting" and self._forbidden and (not self.sees_queues or view.may_be_placed):
            answer.estimate = BLIND
            answer.notes.append(
                f"{hidden(self._forbidden)}, so this is only what its own namespace holds: "
                "its Workload's condition, with no position and no estimate."
            )
        return answer

    def _absent(self, view: WorkloadView) -> Explanation:
        message = "it has no Workload yet"
        if self.sees_queues:
            planner = WorkloadPlanner(
                view, WorkloadRecord(), ("", ""), math.inf
            )  # with no patience for what is missing
            planner.next_step()
            message = planner.problems[0].message if planner.problems else message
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
        final = next(
            (condition(obj, kind) for kind in ("Failed", "BookingExpired") if holds(obj, kind)), None
        )
        last = final or condition(obj, "Provisioned") or condition(obj, "Accepted")
        answer.state = "Finished" if final else "Admitted" if holds(obj, "Provisioned") else "Waiting"
        answer.reason = last.get("reason", "PendingEvaluation")
        answer.message = last.get("message", "it has no answer yet")
    return answer
