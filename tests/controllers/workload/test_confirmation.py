"""A step that cannot be undone is written only after a live read that was made for it."""

import asyncio
from types import SimpleNamespace

import pytest

from sluice.api.resources import JOBS, PODS, WORKLOADS
from sluice.api.writes import Delete
from sluice.controllers.workload.plan import WorkloadAction
from sluice.controllers.workload.reconciler import WorkloadReconciler
from sluice.kube.workqueue import Priority
from sluice.scheduler.types import Key

KEY = Key("team", "w")


def deleting(pod, unless):
    return WorkloadAction([Delete(PODS, {"metadata": {"uid": pod}})], confirm=[(unless, KEY)])


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (deleting("a", WORKLOADS), ["read Workload", "delete a"]),
        (deleting("a", JOBS), ["read Workload", "read Job", "delete a"]),
        (deleting("b", WORKLOADS), ["read Workload", "read Workload", "delete b"]),
    ],
)
def test_a_plan_that_changed_during_the_read_is_confirmed_again(second, expected):
    done = []

    def plan(_):
        if not done:
            return None, deleting("a", WORKLOADS)
        return None, None if done[-1].startswith("delete") else second

    async def refresh(resource, _):
        done.append(f"read {resource.kind}")

    async def perform(_, step):
        done.append(f"delete {step.writes[0].obj['metadata']['uid']}")

    loop = SimpleNamespace(_plan=plan, _perform=perform, _cluster=SimpleNamespace(refresh=refresh))
    asyncio.run(WorkloadReconciler._reconcile(loop, KEY, Priority.CHANGES))
    assert done == expected
