"""Plain pods. Each has a Workload of its own, unless it is in a group or belongs to a StatefulSet."""

from collections.abc import Mapping, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.api.workload import PodSet, Workload
from sluice.jobs.copies import DispatchablePods
from sluice.jobs.gates import role_hash, ungate
from sluice.jobs.injection import Injection, marked_workload
from sluice.jobs.integration import Integration
from sluice.jobs.interface import Cause, GenericJob, JobWrites, started_event
from sluice.jobs.kinds import pod_group, serving
from sluice.jobs.pod_checks import requests_fit, same_fields
from sluice.jobs.protocols import AdoptableJob, JobWithOnHold, JobWithoutFinalizer
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import PodRecord, annotation_or_label, annotations_of, is_gated, labels_of


class PodIntegration(Integration):
    name, resource, dispatchable = "pod", PODS, True

    def hold(self, obj: Obj, old: Obj | None) -> None:
        """Only prepares a group's member. The webhook gates first, so that others can add the pod to a group."""
        pod_group.prepare(obj)


def is_managed(pod: Obj) -> bool:
    """Whether Sluice gates and ungates the pod itself, rather than suspending its owner."""
    labels, gates = labels_of(pod), pod["spec"].get("schedulingGates") or ()
    return labels.get(keys.MANAGED) == "true" or (
        keys.QUEUE in labels and {"name": keys.ADMISSION_GATE} in gates
    )


def is_lone(pod: Obj) -> bool:
    return not (serving.shared_workload_name(pod) or annotation_or_label(pod, keys.GROUP_NAME))


def admitted_pod_set(pod: Obj) -> str:
    """Returns the pod set that an ungated pod was admitted in. Ungating changes what its role hash covers."""
    return "" if is_gated(pod["spec"]) else labels_of(pod).get(keys.POD_SET, "")


def own_workload_name(pod: Obj) -> str:
    return keys.workload_name(PODS.kind, PODS.group, pod["metadata"]["name"], pod["metadata"]["uid"])


def read_pod(pod: Obj, gang: str | None = None) -> PodRecord:
    """Returns the record of a pod, which names its Workload and its pod set."""
    if not is_managed(pod):
        # A pod that a suspendable owner started carries the marks of its admission.
        pod_set = labels_of(pod).get(keys.POD_SET, "")
        return PodRecord(pod, marked_workload(pod) if pod_set else None, pod_set, gang=gang)
    if shared := serving.shared_workload_name(pod):
        return PodRecord(pod, shared, keys.MAIN, managed=True, gang=gang)
    prebuilt = annotation_or_label(pod, keys.PREBUILT_WORKLOAD)
    if group := annotation_or_label(pod, keys.GROUP_NAME):
        pod_set = admitted_pod_set(pod) or annotations_of(pod).get(keys.ROLE_HASH) or role_hash(pod["spec"])
        return PodRecord(pod, prebuilt or group, pod_set, managed=True, gang=gang)
    return PodRecord(pod, prebuilt or own_workload_name(pod), keys.MAIN, managed=True, gang=gang)


def new_job(
    pod: PodRecord, obj: Obj, members: Sequence[PodRecord], workload: Workload | None
) -> GenericJob | None:
    """Returns the job of a managed pod, or None if that would be a StatefulSet which is gone."""
    if serving.shared_workload_name(obj):
        return None
    if annotation_or_label(obj, keys.GROUP_NAME):
        return pod_group.KueuePodGroup(members, workload)
    return LonePod(pod, obj)


class LonePod(AdoptableJob, DispatchablePods, JobWithOnHold, JobWithoutFinalizer):
    resource = PODS

    def __init__(self, pod: PodRecord, obj: Obj) -> None:
        super().__init__(pod, [pod], obj)
        self.pod = pod

    @property
    def adoptable(self) -> bool:
        return self.pod.may_be_running and not self.pod.deleting

    def pod_sets(self) -> list[PodSet] | None:
        return None if self.pod.deleting else [pod_set_of_pod(keys.MAIN, self.obj, 1)]

    def matches(self, workload: Workload) -> bool:
        sets = workload.spec.pod_sets
        if len(sets) != 1 or sets[0].count != 1:
            return False
        described, spec = sets[0].pod_spec, self.obj["spec"]
        # A gated pod's selector, affinity and tolerations can still be narrowed.
        narrowable = () if self.prebuilt else ("nodeSelector", "affinity", "tolerations")
        return requests_fit(spec, described) and same_fields(spec, described, narrowable)

    def exceeds_reservation(self, workload: Workload) -> bool:
        sets = workload.spec.pod_sets
        return self.pod.gated and not (len(sets) == 1 and requests_fit(self.obj["spec"], sets[0].pod_spec))

    def finished(self, workload: Workload | None) -> Cause | None:
        if not self.pod.ended:
            return None
        what = "was stopped" if self.pod.interrupted else self.pod.phase.lower()
        return Cause(self.pod.phase, self.obj["status"].get("message") or f"The pod {what}")

    def on_hold(self) -> Cause | None:
        return Cause("OnHold", "The pod is being deleted") if self.pod.deleting else None

    def pods_ready(self, workload: Workload) -> bool:
        return self.pod.ready

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> JobWrites:
        (injection,) = injections.values()
        if not injection.may_ungate(self.pod.uid):
            return JobWrites()
        return JobWrites([ungate(self.pod, injection)], [started_event(self, workload)])
