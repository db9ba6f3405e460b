"""The base of the jobs whose pods are gated one by one, and share one Workload."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sluice.api.base import Obj
from sluice.api.workload import Workload
from sluice.api.writes import Event, Write
from sluice.jobs.gates import ungate
from sluice.jobs.injection import Injection
from sluice.jobs.interface import JobWrites, started_event
from sluice.jobs.pod_checks import all_ready, free_places, requests_fit
from sluice.jobs.protocols import AdoptableJob, JobWithNodeFit
from sluice.translate.records import ObjectRecord, PodRecord


class GatedPods(AdoptableJob):
    def __init__(self, record: ObjectRecord, pods: Sequence[PodRecord]) -> None:
        super().__init__(record, pods)
        self.members: dict[str, list[PodRecord]] = defaultdict(list)  # By pod set, oldest first.
        for pod in pods:
            self.members[pod.pod_set].append(pod)

    @property
    def adoptable(self) -> bool:
        return self.active and not any(pod.is_waiting or pod.deleting for pod in self.pods)

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> JobWrites:
        """Ungates members while their pod set has room. A pod that is still terminating takes up room."""
        free = free_places(workload, (pod for pod in self.pods if pod.may_be_running))
        specs, eligible = workload.spec.pod_specs, set(self.ungatable_pods(workload))
        writes: list[Write] = []
        events = []
        for name, members in self.members.items():
            for pod in (pod for pod in members if pod.is_waiting):
                obj = pod.load()
                if name not in injections and isinstance(self, JobWithNodeFit):
                    continue  # A PodGroup's member of another shape is admitted on its own.
                if name not in injections or not requests_fit(obj["spec"], specs.get(name, {})):
                    events.append(stays_gated_event(obj, workload))
                elif free[name] > 0 and pod in eligible and injections[name].may_ungate(pod.uid):
                    free[name] -= 1
                    writes.append(ungate(pod, injections[name]))
        if writes and not self.active:
            events.append(started_event(self, workload))
        return JobWrites(writes, events)

    def pods_ready(self, workload: Workload) -> bool:
        return all_ready(self.pods, workload)


def stays_gated_event(pod: Obj, workload: Workload) -> Event:
    message = f"The pod stays gated: Workload {workload.metadata.name} has no pod set of its size"
    return Event(pod, "ErrWorkloadCompose", message, warning=True)
