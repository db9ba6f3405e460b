"""Several gated pods under one Workload, each in the pod set of its role."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sluice.api.base import Obj
from sluice.api.workload import Workload
from sluice.api.writes import Event, Write
from sluice.jobs.gates import ungate
from sluice.jobs.injection import Injection
from sluice.jobs.interface import Actions, started_event, within
from sluice.jobs.protocols import AdoptableJob, JobWithNodeFit
from sluice.translate.admissions import held_counts
from sluice.translate.records import Pod, Record


class GatedPods(AdoptableJob):
    def __init__(self, record: Record, pods: Sequence[Pod]) -> None:
        super().__init__(record, pods)
        self.roles: dict[str, list[Pod]] = defaultdict(list)  # each oldest first, as `pods` is
        for pod in pods:
            self.roles[pod.role].append(pod)

    @property
    def adoptable(self) -> bool:
        return self.active and not any(pod.waits or pod.deleting for pod in self.pods)

    def start(self, workload: Workload, injections: Mapping[str, Injection]) -> Actions:
        """Lets members go while their pod set has room. One that is still terminating takes up its place."""
        room = held_counts(workload)
        specs = {pod_set.name: pod_set.template.get("spec") or {} for pod_set in workload.spec.pod_sets}
        eligible = set(self.candidates(workload))
        writes: list[Write] = []
        events = []
        for role, members in self.roles.items():
            free = room.get(role, 0) - sum(pod.may_run for pod in members)
            for pod in (pod for pod in members if pod.waits):
                obj = pod.load()
                if role not in injections and isinstance(self, JobWithNodeFit):
                    continue  # a PodGroup's member of another shape follows on its own
                if role not in injections or not within(obj["spec"], specs.get(role, {})):
                    events.append(misfit_event(obj, workload))
                elif free > 0 and pod in eligible and injections[role].lets_go(pod.uid):
                    free -= 1
                    writes.append(ungate(pod, injections[role]))
        if writes and not self.active:
            events.append(started_event(self, workload))
        return Actions(writes, events)

    def ready(self, workload: Workload) -> bool:
        return all_up(self.pods, workload)


def all_up(pods: Sequence[Pod], workload: Workload) -> bool:
    """Whether as many are ready, or have succeeded, as the Workload has places."""
    wanted = sum(pod_set.count for pod_set in workload.spec.pod_sets)
    return sum(pod.phase == "Succeeded" or (pod.ready and pod.may_run) for pod in pods) >= wanted


def newest(pods: Sequence[Pod]) -> Obj | None:
    """Of those that have not ended. A real pod shows what webhooks and defaults make of a template."""
    return next((pod.load() for pod in reversed(pods) if not (pod.ended or pod.deleting)), None)


def misfit_event(pod: Obj, workload: Workload) -> Event:
    message = f"The pod stays gated: Workload {workload.metadata.name} has no pod set of its size"
    return Event(pod, "ErrWorkloadCompose", message, warning=True)
