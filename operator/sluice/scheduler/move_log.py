"""What must outlast a restart of defragmentation. The caller stores these records, under these field names.

They name workloads by UID alone, since people who may not read every namespace can read them.
"""

from dataclasses import dataclass

from sluice.scheduler.types import AdmissionInfo, Amounts

HOUR = 3600.0


@dataclass(frozen=True, slots=True)
class MoveInfo:
    uid: str
    returns_as: str  # as in WorkloadInfo
    origin: tuple[str, ...]  # the node of each pod, sorted
    admission: AdmissionInfo  # the quota that it keeps, with the nodes that it goes to
    requests: tuple[Amounts, ...]  # what a pod of each of the admission's pod sets takes on its node

    @property
    def destination(self) -> list[str]:
        return [node for assignment in self.admission.assignments for node in assignment.nodes]


@dataclass(frozen=True, slots=True)
class MovePlan:
    at: float
    flavor: str
    preemptor: str  # the UID of the workload that the room is made for
    moves: tuple[MoveInfo, ...]


@dataclass(frozen=True, slots=True)
class MoveLog:
    """One flavor's moves."""

    recent: tuple[tuple[float, str], ...] = ()  # the time and UID of those of the last hour, oldest first
    plan: MovePlan | None = None  # the part of it that is still under way

    def last_hour(self, now: float) -> tuple[tuple[float, str], ...]:
        return tuple((at, uid) for at, uid in self.recent if at + HOUR > now)
