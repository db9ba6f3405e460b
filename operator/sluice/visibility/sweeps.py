"""Explains a sweep: how many of its pods run and wait, and what the next one waits for."""

from collections.abc import Iterable

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.api.visibility import Explanation, SweepCounts
from sluice.kube.store import Store
from sluice.scheduler.steps import Steps
from sluice.translate.records import (
    PodRecord,
    is_gated,
    key_of,
    labels_of,
    phase_of,
    submitter_of,
    true_condition,
)

JOB_UID = keys.JOB_UID_LABELS[0]
_KEPT_OF_NAME = 40  # characters of a Job's name that surely start the names of its pods
_PER_STEP = 500  # pods


def stored_pods(store: Store, job: Obj) -> Steps[list[Obj]]:
    """The store has no index by owner. Names narrow the search, so that few other pods are parsed."""
    (namespace, name), found = key_of(job), []
    for index, record in enumerate(list(store.all(PODS))):
        near = record.key.namespace == namespace and record.key.name.startswith(name[:_KEPT_OF_NAME])
        if near and isinstance(record, PodRecord) and record.managed and not record.ended:
            if labels_of(pod := record.load()).get(JOB_UID) == job["metadata"]["uid"]:
                found.append(pod)
            yield
        elif index % _PER_STEP == 0:
            yield
    return found


class Sweep:
    def __init__(self, job: Obj, pods: Iterable[Obj]) -> None:
        live = [pod for pod in pods if _is_live(pod)]
        waiting, status = [pod for pod in live if is_gated(pod["spec"])], job.get("status", {})
        self._job, self._ended = job, true_condition(job, "Complete", "Failed")
        self._counts = SweepCounts(
            running=len(live) - len(waiting),
            waiting=len(waiting),
            succeeded=status.get("succeeded", 0),
            failed=status.get("failed", 0),
        )
        stopped = self._ended or job["spec"].get("suspend")
        # The pod that is next to start, or else one that runs.
        self.pod = None if stopped else min(waiting or live, key=_arrival, default=None)

    def explanation(self, of_pod: Explanation | None) -> Explanation:
        """Takes the explanation of `pod`, if there is one."""
        answer, counts = of_pod or self._without_pod(), self._counts
        summary = f"of its pods, {counts.running} run and {counts.waiting} wait"
        summary += f", {counts.succeeded} succeeded" * bool(counts.succeeded)
        summary += f", {counts.failed} failed" * bool(counts.failed)
        if of_pod:
            answer.message = f"For {of_pod.subject}: {of_pod.message}"
            answer.notes.append("Its pods are admitted one by one. All but the counts is about that one pod.")
        answer.message = ". ".join(filter(None, (summary, answer.message)))
        answer.subject, answer.sweep = f"job/{key_of(self._job).name}", counts
        return answer

    def _without_pod(self) -> Explanation:
        job, (namespace, name) = self._job, key_of(self._job)
        answer = Explanation(
            subject="",
            namespace=namespace,
            state="Waiting",
            reason="PendingEvaluation",
            message="The Job controller has yet to create more",
            local_queue=labels_of(job).get(keys.QUEUE),
            submitter=submitter_of(job) or None,
        )
        if self._ended:
            answer.state, answer.message = "Finished", self._ended.get("message", "")
            answer.reason = "Failed" if self._ended["type"] == "Failed" else "Succeeded"
        elif job["spec"].get("suspend"):
            answer.reason = "Deactivated"
            answer.message = f"It is suspended: `sluice resume job/{name}` lets it go on"
        return answer


def _is_live(pod: Obj) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and phase_of(pod) not in ("Succeeded", "Failed")


def _arrival(pod: Obj) -> tuple[str, int]:
    """Versions order the pods that were created in one second."""
    return pod["metadata"]["creationTimestamp"], int(pod["metadata"]["resourceVersion"])
