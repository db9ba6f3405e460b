"""Deployments and StatefulSets. Their pods are gated one by one as their controllers create them."""

from collections.abc import Mapping, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import PODS, STATEFUL_SETS
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Delete, Event
from sluice.jobs.gated_pods import GatedPods, newest
from sluice.jobs.injection import Injection
from sluice.jobs.interface import Actions, Cause, owner_reference, within
from sluice.jobs.protocols import IncrementalJob, JobWithOnHold
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import Pod, Record, annotations_of, controller_of, labels_of

STATEFUL_SET, _DEPLOYMENT = "statefulset", "deployment"
_REVISION = "controller-revision-hash"
# Besides its size, what decides a pod's flavors and its place in the queue.
DECISIVE = ("nodeSelector", "affinity", "tolerations", "priorityClassName")


def mark_template(owner: Obj, old: Obj | None = None) -> None:
    """Makes the pods of a Deployment or a StatefulSet join its queue. `old` is the object, if it was queued already."""
    template, labels = owner["spec"]["template"], labels_of(owner)
    # A StatefulSet's Workload reads the priority from the set, and a change of template would restart its pods.
    wanted = (keys.QUEUE,) if owner["kind"] == STATEFUL_SETS.kind else (keys.QUEUE, keys.PRIORITY_CLASS)
    mark_pods(template, labels, wanted, owner["kind"].lower(), old["spec"]["template"] if old else {})


def mark_pods(template: Obj, labels: Mapping[str, str], wanted: Sequence[str], parent: str, old: Obj) -> None:
    """Passes on those of an owner's labels that are `wanted`. `old` is the template before this edit, or empty."""
    marks = {key: labels[key] for key in wanted if key in labels}
    # Whichever of Sluice and Kueue marked the template, it keeps its labels, since a change would restart the pods.
    marked = annotations_of(old).get(keys.SUSPENDING_PARENT) == parent
    if marked and parent == STATEFUL_SET and keys.QUEUE not in labels_of(old):
        marks.pop(keys.QUEUE, None)  # each pod gets it from the webhook
    # A Kueue that takes over would give a Workload of its own to each new pod that has this label.
    if keys.MANAGED in labels_of(old) if marked else parent == _DEPLOYMENT:
        marks[keys.MANAGED] = "true"
    metadata = template.setdefault("metadata", {})
    metadata["labels"] = labels_of(template) | marks
    metadata["annotations"] = annotations_of(template) | {keys.SUSPENDING_PARENT: parent}


def stateful_set_workload(name: str, uid: str) -> str:
    return keys.workload_name(STATEFUL_SETS.kind, STATEFUL_SETS.group, name, uid)


def workload_of_member(pod: Obj) -> str | None:
    """The Workload that a StatefulSet's pod shares with the others."""
    if annotations_of(pod).get(keys.SUSPENDING_PARENT) != STATEFUL_SET:
        return None
    owner = controller_of(pod)
    if owner and owner["kind"] == STATEFUL_SETS.kind:
        return stateful_set_workload(owner["name"], owner["uid"])
    return annotations_of(pod).get(keys.WORKLOAD)  # orphaned, and still charged where it was


class StatefulSet(GatedPods, IncrementalJob, JobWithOnHold):
    resource = STATEFUL_SETS

    def __init__(self, record: Record, pods: Sequence[Pod]) -> None:
        super().__init__(record, pods)
        self._replicas: int = self.obj["spec"].get("replicas", 1)

    @staticmethod
    def workload_name(obj: Obj) -> str | None:
        if annotations_of(obj["spec"]["template"]).get(keys.SUSPENDING_PARENT) != STATEFUL_SET:
            return None
        return stateful_set_workload(obj["metadata"]["name"], obj["metadata"]["uid"])

    def owners(self) -> list[Obj]:
        return [owner_reference(self.resource, self.record)]

    def workload_metadata(self) -> Obj:
        annotations = {keys.OWNER_KIND: "apps/v1, Kind=StatefulSet", keys.OWNER_NAME: self.record.key.name}
        return super().workload_metadata() | {"annotations": annotations}

    def pod_sets(self) -> list[PodSet] | None:
        pod = newest(self.pods)
        return [pod_set_of_pod(keys.MAIN, pod, self._replicas)] if pod and self._replicas else None

    def describes(self, workload: Workload) -> bool:
        pod, sets = newest(self.pods), workload.spec.pod_sets
        if pod is None or not self._replicas:
            return True
        described = sets[0].template.get("spec") or {}
        same_size = within(pod["spec"], described) and within(described, pod["spec"])
        alike = same_size and all(described.get(name) == pod["spec"].get(name) for name in DECISIVE)
        return len(sets) == 1 and sets[0].count == self._replicas and alike

    def outgrew(self, workload: Workload) -> bool:
        """Running replicas are never stopped for it; those that do not fit stay gated meanwhile."""
        return not self.active and not self.describes(workload)

    def tidy(self, workload: Workload | None) -> Actions:
        """Its controller updates only pods that are ready, so an edit would never reach those that wait."""
        status, rolling = self.obj.get("status", {}), self.obj["spec"].get("updateStrategy", {})
        # Only then is a deleted pod sure to come back as the latest revision.
        renewing = (rolling.get("rollingUpdate") or {}).get("partition") == 0
        if (
            self.active
            or not renewing
            or status.get("observedGeneration") != self.obj["metadata"]["generation"]
        ):
            return super().tidy(workload)
        waiting = (pod.load() for pod in self.pods if pod.waits)
        outdated = [pod for pod in waiting if labels_of(pod).get(_REVISION) != status.get("updateRevision")]
        return Actions([Delete(PODS, pod) for pod in outdated]) if outdated else super().tidy(workload)

    def on_hold(self) -> Cause | None:
        return None if self._replicas else Cause("OnHold", "The StatefulSet is scaled to zero")

    def ready(self, workload: Workload) -> bool:
        wanted = min(self._replicas, workload.spec.pod_sets[0].count)
        return sum(pod.ready and pod.may_run for pod in self.pods) >= wanted

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        actions = super().start(workload, injections)
        if self._replicas <= (admitted := workload.spec.pod_sets[0].count):
            return actions
        message = f"Only {admitted} replicas are admitted: scale to zero first, then to {self._replicas}"
        return Actions(
            actions.writes, [*actions.events, Event(self.obj, "ErrWorkloadCompose", message, warning=True)]
        )
