"""Deployments and StatefulSets. Their pods are gated one by one as their controllers create them."""

from collections.abc import Mapping, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.defragmentation import MOVABLE
from sluice.api.limits import check_pod_count
from sluice.api.resources import DEPLOYMENTS, PODS, STATEFUL_SETS
from sluice.api.workload import PodSet, Workload
from sluice.api.writes import Delete, Event
from sluice.jobs.copies import copy_of
from sluice.jobs.gated_pods import GatedPods
from sluice.jobs.injection import Injection
from sluice.jobs.integration import AsyncLookup, Integration, JobIntegration, JobRecord, Lookup
from sluice.jobs.interface import Cause, GenericJob, JobWrites
from sluice.jobs.pod_checks import newest_pod, requests_fit, same_scheduling
from sluice.jobs.protocols import DispatchableJob, IncrementalJob, JobWithOnHold
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import PodRecord, annotations_of, controller_of, labels_of

_REVISION = "controller-revision-hash"


class DeploymentIntegration(Integration):
    name, resource, marks_templates = "deployment", DEPLOYMENTS, True

    def hold(self, obj: Obj, old: Obj | None) -> None:
        mark_template(obj, old)
        # Sluice sees only its pods, so they must gain and lose what the Deployment does.
        for entries_of, key in (
            (labels_of, keys.PRIORITY_CLASS),
            (labels_of, keys.NODE_RESERVATION),
            (annotations_of, MOVABLE),
        ):
            of_pods = entries_of(obj["spec"]["template"])
            if key in entries_of(obj):
                of_pods[key] = entries_of(obj)[key]
            elif old and of_pods.get(key) == entries_of(old).get(key):
                of_pods.pop(key, None)


class StatefulSetIntegration(JobIntegration):
    name, resource, marks_templates = keys.STATEFUL_SET_PARENT, STATEFUL_SETS, True
    dispatchable = True

    def hold(self, obj: Obj, old: Obj | None) -> None:
        """Its Workload reads the other labels from the set, since a change of template would restart its pods."""
        mark_template(obj, old)
        # A dispatched copy and its pods find their Workload by the UID of the original.
        if old is None and (uid := annotations_of(obj).get(keys.ORIGIN_UID)):
            annotations_of(obj["spec"]["template"])[keys.ORIGIN_UID] = uid

    def paid_elsewhere(self, obj: Obj, configuration: Configuration) -> bool | None:
        """The pods of a LeaderWorkerSet's StatefulSet are gated by their own labels."""
        if suspending_parent(template := obj["spec"]["template"]) != keys.LEADER_WORKER_SET_PARENT:
            return None
        return keys.QUEUE in labels_of(template) or configuration.manage_jobs_without_queue_name

    async def before_gating(self, pod: Obj, find: AsyncLookup) -> None:
        """Gives a pod its StatefulSet's queue. A template that Kueue marked names none."""
        if keys.QUEUE in labels_of(pod) or suspending_parent(pod) != self.name:
            return
        name = (controller_of(pod) or {}).get("name")
        if name and (queue := labels_of(await find(STATEFUL_SETS, name) or {}).get(keys.QUEUE)):
            pod["metadata"]["labels"] = labels_of(pod) | {keys.QUEUE: queue}

    def workload_name(self, obj: Obj) -> str | None:
        marked = suspending_parent(obj["spec"]["template"]) == self.name
        return _workload_name(obj["metadata"], obj["spec"]["template"]) if marked else None

    def new_job(self, record: JobRecord, name: str, pods: Sequence[PodRecord], lookup: Lookup) -> GenericJob:
        return StatefulSet(record, pods)


def suspending_parent(pod_or_template: Obj) -> str | None:
    """Returns the name of the integration that marked the template."""
    return annotations_of(pod_or_template).get(keys.SUSPENDING_PARENT)


def mark_template(owner: Obj, old: Obj | None = None) -> None:
    """Makes the pods of a Deployment or a StatefulSet join its queue. Raises ValueError."""
    check_pod_count(f"the {owner['kind']}", owner["spec"].get("replicas", 1))
    before = old["spec"]["template"] if old else {}
    mark_pods(owner["spec"]["template"], labels_of(owner), (keys.QUEUE,), owner["kind"].lower(), before)


def mark_pods(template: Obj, labels: Mapping[str, str], wanted: Sequence[str], parent: str, old: Obj) -> None:
    """Copies the `wanted` labels of an owner to its template. `old` is the template before this edit, or empty."""
    marks = {key: labels[key] for key in wanted if key in labels}
    # Whichever of Sluice and Kueue marked the template, it keeps its labels, since a change would restart the pods.
    marked = suspending_parent(old) == parent
    if marked and parent == keys.STATEFUL_SET_PARENT and keys.QUEUE not in labels_of(old):
        marks.pop(keys.QUEUE, None)  # Each pod gets the label from the webhook instead.
    # Only a Deployment's template gets this label, since a Kueue that takes over would give each new pod that has it
    # a Workload of its own.
    managed = keys.MANAGED in labels_of(old) if marked else parent == DeploymentIntegration.name
    if managed:
        marks[keys.MANAGED] = "true"
    metadata = template.setdefault("metadata", {})
    metadata["labels"] = labels_of(template) | marks
    metadata["annotations"] = annotations_of(template) | {keys.SUSPENDING_PARENT: parent}


def _workload_name(metadata_or_reference: Obj, pod_or_template: Obj) -> str:
    name = metadata_or_reference["name"]
    uid = annotations_of(pod_or_template).get(keys.ORIGIN_UID) or metadata_or_reference["uid"]
    return keys.workload_name(STATEFUL_SETS.kind, STATEFUL_SETS.group, name, uid)


def shared_workload_name(pod: Obj) -> str | None:
    """Returns the Workload that a StatefulSet's pod shares with the others, or None for any other pod."""
    if suspending_parent(pod) != keys.STATEFUL_SET_PARENT:
        return None
    owner = controller_of(pod)
    if owner and owner["kind"] == STATEFUL_SETS.kind:
        return _workload_name(owner, pod)
    return annotations_of(pod).get(keys.WORKLOAD)  # An orphaned pod stays charged where it was.


class StatefulSet(GatedPods, DispatchableJob, IncrementalJob, JobWithOnHold):
    resource = STATEFUL_SETS

    def __init__(self, record: JobRecord, pods: Sequence[PodRecord]) -> None:
        super().__init__(record, pods)
        self._replicas: int = self.obj["spec"].get("replicas", 1)

    def owner_references(self) -> list[Obj]:
        return [self.resource.owner_reference(self.record.key.name, self.record.uid)]

    def workload_metadata(self) -> Obj:
        annotations = {keys.OWNER_KIND: "apps/v1, Kind=StatefulSet", keys.OWNER_NAME: self.record.key.name}
        return super().workload_metadata() | {"annotations": annotations}

    def pod_sets(self) -> list[PodSet] | None:
        pod = newest_pod(self.pods)
        return [pod_set_of_pod(keys.MAIN, pod, self._replicas)] if pod and self._replicas else None

    def matches(self, workload: Workload) -> bool:
        pod, sets = newest_pod(self.pods), workload.spec.pod_sets
        if pod is None or not self._replicas:
            return True
        same_count = [each.count for each in sets] == [self._replicas]
        # Another cluster, or a Kueue before Sluice, may have made a dispatched Workload from the bare template.
        matches = requests_fit if self.prebuilt or workload.status.cluster_name else same_scheduling
        return same_count and matches(pod["spec"], sets[0].pod_spec)

    def exceeds_reservation(self, workload: Workload) -> bool:
        """Running replicas are never stopped for an edit. New ones that do not fit stay gated meanwhile."""
        return not self.active and not self.matches(workload)

    def clean_up(self, workload: Workload | None) -> JobWrites:
        """Deletes gated pods of an old revision. The StatefulSet controller updates only pods that are ready."""
        status, rolling = self.obj.get("status", {}), self.obj["spec"].get("updateStrategy", {})
        # Only with this strategy is a deleted pod sure to come back as the latest revision.
        renewing = (rolling.get("rollingUpdate") or {}).get("partition") == 0
        observed = status.get("observedGeneration") == self.obj["metadata"]["generation"]
        if self.active or not (renewing and observed):
            return super().clean_up(workload)
        waiting = (pod.load() for pod in self.pods if pod.is_waiting)
        outdated = [pod for pod in waiting if labels_of(pod).get(_REVISION) != status.get("updateRevision")]
        return JobWrites([Delete(PODS, pod) for pod in outdated]) if outdated else super().clean_up(workload)

    def copies(self, workload: Workload) -> list[Obj]:
        return [copy_of(STATEFUL_SETS, self.record.load())]

    def on_hold(self) -> Cause | None:
        return None if self._replicas else Cause("OnHold", "The StatefulSet is scaled to zero")

    def pods_ready(self, workload: Workload) -> bool:
        wanted = min(self._replicas, workload.spec.pod_sets[0].count)
        return sum(pod.ready and pod.may_be_running for pod in self.pods) >= wanted

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> JobWrites:
        result = super().start(workload, injections)
        if self._replicas <= (admitted := workload.spec.pod_sets[0].count):
            return result
        message = f"Only {admitted} replicas are admitted: scale to zero first, then to {self._replicas}"
        warning = Event(self.obj, "ErrWorkloadCompose", message, warning=True)
        return JobWrites(result.writes, [*result.events, warning])
