"""The transition table, against the statuses that the transitions write and those that earlier releases stored."""

import pytest

from sluice.jobs.interface import Cause
from sluice.scheduler.types import AdmissionInfo
from sluice.state.lifecycle import (
    IN_MEMORY,
    TRANSITIONS,
    EvictionCause,
    EvictionReason,
    Transition,
    WorkloadState,
    stored_state,
)
from sluice.state.status_builder import StatusBuilder
from tests.controllers.workload.harness import NOW, Scene, admitted, having, held_job

WRITES = {
    Transition.RESERVE: lambda status: status.reserve(AdmissionInfo("cq", ())),
    Transition.ADOPT: lambda status: status.reserve(AdmissionInfo("cq", ()), adopted=True),
    Transition.ADMIT: lambda status: status.admit(),
    Transition.EVICT: lambda status: status.evict(EvictionReason.DEACTIVATED, ""),
    Transition.RELEASE: lambda status: status.release("Pending", ""),
    Transition.FINISH: lambda status: status.finish(Cause("Succeeded", "")),
}
STORED = {
    WorkloadState.QUOTA_RESERVED: lambda workload: having(
        admitted(workload), "Admitted", "Checks", holds=False
    ),
    WorkloadState.ADMITTED: admitted,
    WorkloadState.EVICTED: lambda workload: having(admitted(workload), "Evicted", "Preempted"),
    WorkloadState.FINISHED: lambda workload: having(admitted(workload), "Finished", "Succeeded"),
}


@pytest.mark.parametrize("state", [state for state in WorkloadState if state is not WorkloadState.ABSENT])
@pytest.mark.parametrize("transition", WRITES)
def test_a_transition_writes_a_status_that_reads_back_as_its_target(state, transition):
    scene = Scene()
    view = scene.show(STORED.get(state, dict)(scene.compose(held_job()))).workload_sync.sync(scene.key)
    status = StatusBuilder(view, view.workload, state, NOW)
    assert status.state is state
    if (target := TRANSITIONS[state].get(transition)) is None:
        with pytest.raises(RuntimeError, match=f"{state.name} cannot {transition.name}"):
            WRITES[transition](status)
        assert status.update() is None
    else:
        WRITES[transition](status)
        assert stored_state(status.desired) is (WorkloadState.PENDING if target in IN_MEMORY else target)


@pytest.mark.parametrize(
    ("stored", "reason", "by_sluice", "requeued"),
    [
        ("Preempted", "Preempted", False, None),
        ("PlacementFailed", "PlacementFailed", False, None),
        ("PodsReadyTimeout", "PodsReadyTimeout", False, "BackoffFinished"),
        ("LocalQueueStopped", "LocalQueueStopped", False, "LocalQueueRestarted"),
        ("Deactivated", "Deactivated", False, "Reactivated"),
        ("DeactivatedDueToMaximumExecutionTimeExceeded", "Deactivated", True, "Reactivated"),
        ("DeactivatedDueToAnotherControllersCause", "Deactivated", True, "Reactivated"),
        ("MovedDueToMaintenance", "MovedDueToMaintenance", False, "BackoffFinished"),
    ],
)
def test_stored_eviction_reasons_are_understood(stored, reason, by_sluice, requeued):
    cause = EvictionCause.decode(stored)
    assert (cause.reason, cause.deactivated_by_sluice, cause.encode()) == (reason, by_sluice, stored)
    assert (cause.policy.requeued and cause.policy.requeued[0]) == requeued
