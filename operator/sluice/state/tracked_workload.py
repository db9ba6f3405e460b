"""All that the operator knows of one Workload beyond what the cluster stores."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.jobs.interface import Cause
from sluice.scheduler.decisions import Wait
from sluice.scheduler.types import AdmissionInfo, Key, WorkloadInfo
from sluice.state.accounting.meter import Run
from sluice.state.lifecycle import Inadmissible, Transition, WorkloadState, next_state
from sluice.state.pending_counts import Counted
from sluice.state.queue_sync import ObjectRef
from sluice.state.quota_reservation import Unpinned

NOT_CREATED = 0  # stands for the version of a Workload that does not exist


class AssumedPreemption(NamedTuple):
    preemptor: Key
    cluster_queue: str  # the preemptor's
    reason: str


@dataclass(slots=True)
class TrackedWorkload:
    state: WorkloadState = WorkloadState.ABSENT
    inadmissible: Inadmissible | None = None  # while it is INADMISSIBLE
    info: WorkloadInfo | None = None  # what the scheduler was given, while it is PENDING or ASSUMED
    wait: Wait | None = None  # why the scheduler does not admit it, while it is PENDING
    admission: AdmissionInfo | None = None  # while it is ASSUMED
    moved: bool = False  # whether that admission completes a move
    # The Workload's version when the admission was sent. Until the version moves on, that write may still land.
    sent_at_version: int | None = None
    preemption: AssumedPreemption | None = None  # until the Evicted condition is stored
    shrink: AssumedPreemption | None = None  # of its spare pods, until the Shrinking condition is stored
    growing: bool = False  # It was a slice that asks to replace another, when it was last synced.
    revoked: Cause | None = None  # why a reservation that has started nothing must be released
    # By pod set, the nodes chosen for pods that are not pinned. A restart may lose this guess.
    unpinned: Unpinned = field(default_factory=dict)

    unreadable: str = ""  # why it or its job cannot be read
    refusal: str = ""  # why the API server refused its admission or its start, until the backoff is over
    refusals: int = 0  # backoffs since it last started
    was_refused: bool = False  # Since it last started, a write that creates or admits it was refused.
    start_refused_at: float | None = None  # the first of a series of refusals, by the monotonic clock
    creation_failed_at: float | None = None  # likewise, of failures that may pass

    dependencies: tuple[ObjectRef, ...] = ()
    counted: Counted | None = None
    run: Run | None = None  # what its account is charged for, or was last

    @property
    def is_draft(self) -> bool:
        """Whether the scheduler was given it before it was created."""
        return bool(self.info and self.info.is_draft)

    def observe(self, state: WorkloadState, inadmissible: Inadmissible | None = None) -> None:
        """Takes the state that a sync has found. That confirms or outdates an assumed admission."""
        self.state, self.inadmissible = state, inadmissible
        self.info = self.wait = self.admission = None

    def assume(self, admission: AdmissionInfo) -> None:
        self.state = next_state(self.state, Transition.ASSUME)
        self.admission, self.wait = admission, None
        self.unpinned = {entry.name: entry.nodes for entry in admission.assignments if entry.unmodeled}

    def forget(self) -> None:
        """Takes an assumed admission back. The next sync gives its quota back to the scheduler."""
        if self.state is WorkloadState.ASSUMED:
            self.state = next_state(self.state, Transition.FORGET)
        self.admission = self.sent_at_version = None
