"""A lone pod, with a Workload of its own."""

from collections.abc import Mapping

from sluice.api import keys
from sluice.api.resources import PODS
from sluice.api.workload import PodSet, Workload
from sluice.jobs.gates import ungate
from sluice.jobs.injection import Injection
from sluice.jobs.interface import Actions, Cause, started_event, within
from sluice.jobs.protocols import AdoptableJob, JobWithOnHold, JobWithoutFinalizer
from sluice.translate.pod_sets import pod_set_of_pod
from sluice.translate.records import Pod


class LonePod(AdoptableJob, JobWithOnHold, JobWithoutFinalizer):
    resource = PODS

    def __init__(self, pod: Pod) -> None:
        super().__init__(pod, [pod])
        self.pod = pod

    @property
    def adoptable(self) -> bool:
        return self.pod.may_run and not self.pod.deleting

    def pod_sets(self) -> list[PodSet] | None:
        return None if self.pod.deleting else [pod_set_of_pod(keys.MAIN, self.obj, 1)]

    def describes(self, workload: Workload) -> bool:
        sets = workload.spec.pod_sets
        if len(sets) != 1 or sets[0].count != 1:
            return False
        described, spec = sets[0].template.get("spec") or {}, self.obj["spec"]
        # A gated pod's selector, affinity and tolerations can still be narrowed.
        narrowable = () if self.prebuilt else ("nodeSelector", "affinity", "tolerations")
        return within(spec, described) and all(described.get(name) == spec.get(name) for name in narrowable)

    def outgrew(self, workload: Workload) -> bool:
        sets = workload.spec.pod_sets
        return self.pod.gated and not (
            len(sets) == 1 and within(self.obj["spec"], sets[0].template.get("spec") or {})
        )

    def outcome(self, workload: Workload | None) -> Cause | None:
        if not self.pod.ended:
            return None
        what = "was stopped" if self.pod.interrupted else self.pod.phase.lower()
        return Cause(self.pod.phase, self.obj["status"].get("message") or f"The pod {what}")

    def on_hold(self) -> Cause | None:
        return Cause("OnHold", "The pod is being deleted") if self.pod.deleting else None

    def ready(self, workload: Workload) -> bool:
        return self.pod.ready

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        (injection,) = injections.values()
        if not injection.lets_go(self.pod.uid):
            return Actions()
        return Actions([ungate(self.pod, injection)], [started_event(self, workload)])
