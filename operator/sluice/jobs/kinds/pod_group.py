"""Pods that Kueue's pod-group labels tie together. They share a Workload that has the group's name."""

import copy
import re
import zlib
from collections.abc import Sequence

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.limits import check_pod_count
from sluice.api.resources import PODS
from sluice.api.scalars import parse_count
from sluice.api.schema import SUBDOMAIN
from sluice.api.workload import MAX_POD_SETS, PodSet, Workload
from sluice.api.writes import Delete, Event, Write
from sluice.jobs.copies import DispatchablePods
from sluice.jobs.gated_pods import GatedPods
from sluice.jobs.interface import (
    Cause,
    ComposeError,
    JobWrites,
    remove_finalizers,
    terminate_pods,
)
from sluice.jobs.pod_checks import is_termination_target, requests_fit
from sluice.jobs.protocols import ComposableJob, JobWithCustomDelete, JobWithReclaimablePods
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import PodRecord, annotation_or_label, annotations_of, labels_of
from sluice.translate.shapes import pod_shape


def total_count(pod: Obj) -> int:
    """Returns the size that a pod gives for its group, or 0 if that is missing or invalid."""
    return parse_count(annotations_of(pod).get(keys.GROUP_TOTAL, "")) or 0


def prepare(pod: Obj) -> None:
    """Validates the group labels of a gated pod that is being created, and adds its finalizer. Raises ValueError."""
    name, annotations = annotation_or_label(pod, keys.GROUP_NAME), annotations_of(pod)
    if not name:
        if keys.GROUP_TOTAL in annotations:
            raise ValueError(f"the annotation {keys.GROUP_TOTAL} needs the label {keys.GROUP_NAME}")
        return
    if len(name) > 253 or not re.fullmatch(SUBDOMAIN, name):
        raise ValueError(
            f"{keys.GROUP_NAME} names a Workload, so {name!r} must be lower case letters, digits, - or ."
        )
    if not total_count(pod):
        given = f", not {annotations[keys.GROUP_TOTAL]!r}" if keys.GROUP_TOTAL in annotations else ""
        raise ValueError(
            f"a pod in a group needs the annotation {keys.GROUP_TOTAL}, a whole number from 1{given}"
        )
    check_pod_count(f"the group {name}", total_count(pod))
    if index := labels_of(pod).get(annotations.get(keys.GROUP_POD_INDEX_LABEL, "")):
        pod["metadata"]["labels"][keys.GROUP_POD_INDEX] = index
    # Without the finalizer, a member that succeeded and was deleted would look like one that failed.
    finalizers = pod["metadata"].get("finalizers") or []
    if keys.MANAGED not in finalizers and annotations.get(keys.GROUP_SERVING) != "true":
        pod["metadata"]["finalizers"] = [*finalizers, keys.MANAGED]


def _fills_place(pod: PodRecord) -> bool:
    """Whether the pod needs no replacement."""
    return pod.phase == "Succeeded" or not (pod.phase == "Failed" or pod.gone)


def _requests(of: PodRecord | Obj) -> tuple[tuple[str, int], ...]:
    """Returns the requests of a pod or of a pod spec."""
    try:
        return (of.shape if isinstance(of, PodRecord) else pod_shape("", {"spec": of})).requests
    except ValueError:  # Its Workload becomes inadmissible, and says why.
        return ()


def _split_roles(pods: Sequence[PodRecord], workload: Workload | None) -> list[PodRecord]:
    """Moves pods whose requests differ from the rest of their role into a pod set of their own.

    The role hash is taken when a pod is gated, and a later webhook may then give only some members a sidecar.
    """
    specs = workload.spec.pod_specs if workload else {}
    sizes = {name: _requests(spec) for name, spec in specs.items()}
    split = []
    for pod in pods:
        # The label of an ungated pod names its pod set already.
        if (pod.gated or workload is None) and sizes.setdefault(pod.pod_set, size := _requests(pod)) != size:
            own = f"{pod.pod_set[:54]}-{zlib.crc32(repr(size).encode()):08x}"
            fits = pod.pod_set in specs and requests_fit(pod.load()["spec"], specs[pod.pod_set])
            if own in specs or not fits:
                pod = copy.copy(pod)
                pod.pod_set = own
        split.append(pod)
    return split


class KueuePodGroup(GatedPods, DispatchablePods, ComposableJob, JobWithReclaimablePods, JobWithCustomDelete):
    resource = PODS

    def __init__(self, pods: Sequence[PodRecord], workload: Workload | None) -> None:
        # The author of a prebuilt Workload has named the pod sets.
        if not annotation_or_label(pods[0].load(), keys.PREBUILT_WORKLOAD):
            pods = _split_roles(pods, workload)
        super().__init__(next((pod for pod in pods if _fills_place(pod)), pods[0]), pods)
        annotations = annotations_of(self.obj)
        self._total = total_count(self.obj)
        self._fast_admission = annotations.get(keys.GROUP_FAST_ADMISSION) == "true"
        # This many pods must exist before the group has a Workload.
        self._needed = 1 if self._fast_admission else self._total
        self._serving = annotations.get(keys.GROUP_SERVING) == "true"
        self.queued_at = None  # A group joins the queue once it is complete.

    def _present(self, pods: Sequence[PodRecord]) -> list[PodRecord]:
        return [pod for pod in pods if _fills_place(pod) and not (self._serving and pod.ended)]

    def owner_references(self) -> list[Obj]:
        return [PODS.owner_reference(pod.key.name, pod.uid) for pod in self.pods if not pod.deleting]

    def workload_metadata(self) -> Obj:
        return {"annotations": {keys.IS_GROUP: "true"}}

    def pod_sets(self) -> list[PodSet] | None:
        present = self._present(self.pods)
        if not self._total:
            raise ComposeError(f"the pod has no valid annotation {keys.GROUP_TOTAL}")
        if len(present) < self._needed or all(pod.ended or pod.deleting for pod in present):
            return None
        first: dict[str, Obj] = {}
        counts: dict[str, int] = {}
        for pod in present[: self._needed]:
            obj = pod.load()
            self._check_agreement(obj, first.setdefault(pod.pod_set, obj))
            counts[pod.pod_set] = self._total if self._fast_admission else counts.get(pod.pod_set, 0) + 1
        if len(first) > MAX_POD_SETS:
            raise ComposeError(
                f"the group has {len(first)} different shapes of pod, and {MAX_POD_SETS} is the limit"
            )
        return [pod_set_of_pod(name, first[name], counts[name]) for name in sorted(first)]

    def incomplete_message(self) -> str:
        if not self.is_held:
            return ""
        return f"group {self.record.workload} has {len(self._present(self.pods))} of its {self._total} pods"

    def _check_agreement(self, pod: Obj, first_of_role: Obj) -> None:
        name, other = pod["metadata"]["name"], self.record.key.name
        if total_count(pod) != self._total:
            raise ComposeError(f"pods {other} and {name} disagree on {keys.GROUP_TOTAL}")
        if labels_of(pod).get(keys.QUEUE, "") != self.queue:
            raise ComposeError(f"pods {other} and {name} disagree on {keys.QUEUE}")
        if not requests_fit(pod["spec"], first_of_role["spec"]):
            raise ComposeError(
                f"pod {name} asks for more than pod {first_of_role['metadata']['name']} of its role"
            )

    def matches(self, workload: Workload) -> bool:
        if self.prebuilt:
            names = workload.spec.pod_counts
            return all(pod.pod_set in names for pod in self._present(self.pods))
        # A complete group that leaves places of the Workload empty has been replaced by pods of other shapes.
        return not self.missing_pod_count(workload) or len(self._present(self.pods)) < self._needed

    def exceeds_reservation(self, workload: Workload) -> bool:
        return not self.active and not self.matches(workload)

    def pods_ready(self, workload: Workload) -> bool:
        if self._serving:
            return sum(pod.ready and pod.may_be_running for pod in self.pods) >= self._total
        return super().pods_ready(workload)

    def finished(self, workload: Workload | None) -> Cause | None:
        if self._serving:
            return None
        succeeded = sum(pod.phase == "Succeeded" for pod in self.pods)
        if 0 < self._total <= succeeded or (
            all(pod.ended or pod.gone for pod in self.pods)
            and any(annotations_of(pod.load()).get(keys.GROUP_RETRIABLE) == "false" for pod in self.pods)
        ):
            return Cause("Succeeded", f"Pods succeeded: {succeeded}/{self._total}.")
        return None

    def reclaimable_pods(self, workload: Workload) -> dict[str, int]:
        if self._serving:
            return {}
        return {name: sum(pod.phase == "Succeeded" for pod in pods) for name, pods in self.members.items()}

    def missing_pod_count(self, workload: Workload) -> int:
        wanted = {s.name: 1 if self._fast_admission else s.count for s in workload.spec.pod_sets}
        return sum(max(0, n - len(self._present(self.members.get(name, ())))) for name, n in wanted.items())

    def clean_up(self, workload: Workload | None) -> JobWrites:
        ended = [pod for pod in self.pods if pod.ended or pod.deleting]
        if workload is None:
            # An incomplete group has nothing to remember, except the successes of an adopted one.
            forgettable = [pod for pod in ended if pod.deleting or not (self.active and _fills_place(pod))]
            return JobWrites(remove_finalizers(forgettable))
        if self._serving or workload.metadata.deletion_timestamp or self._ended(workload):
            return JobWrites(remove_finalizers(ended))
        counts = workload.spec.pod_counts
        replaced: list[PodRecord] = []
        excess: list[PodRecord] = []
        for name, pods in self.members.items():
            present, failed = self._present(pods), [pod for pod in pods if not _fills_place(pod)]
            missing = max(0, counts.get(name, 0) - len(present))
            replaced += failed[: max(0, len(failed) - missing)]
            if name in counts:
                excess += self._excess(present, counts[name])
        if writes := remove_finalizers(replaced + excess):
            return JobWrites(writes)
        deleted = [pod.load() for pod in excess]
        message = f"Deleted, since its group already has the {self._total} pods that it asked for"
        return JobWrites(
            [Delete(PODS, obj) for obj in deleted],
            [Event(obj, "ExcessPodDeleted", message, routine=False) for obj in deleted],
        )

    @staticmethod
    def _excess(present: Sequence[PodRecord], count: int) -> list[PodRecord]:
        """Returns the pods to delete. Only gated pods qualify: first those without the finalizer, then the newest."""
        staying = [pod for pod in present if not pod.deleting or pod.ended]
        gated = sorted((pod for pod in staying[::-1] if pod.is_waiting), key=lambda pod: pod.finalizer)
        return gated[: max(0, len(staying) - count)]

    def _ended(self, workload: Workload) -> bool:
        """Whether the group finished or its user deleted all of it. Pods that an eviction deleted get replaced."""
        if workload.is_true(conditions.FINISHED):
            return True
        deleted = all(pod.deleting for pod in self.pods)
        return deleted and not any(is_termination_target(pod.load()) for pod in self.pods)

    def stop_for_deleted_workload(self, workload: Workload, cause: Cause, now: float) -> JobWrites:
        """Spares gated pods that never joined this Workload, since they start another group of the same name."""
        finished = workload.is_true(conditions.FINISHED)
        joined = {owner.uid for owner in workload.metadata.owner_references if not finished}
        members = [pod for pod in self.pods if pod.uid in joined or pod.may_be_running]
        return terminate_pods(members, cause, now)

    def remove(self) -> list[Write]:
        deletions: list[Write] = [Delete(PODS, pod.load()) for pod in self.pods if not pod.deleting]
        return remove_finalizers(self.pods) or deletions
