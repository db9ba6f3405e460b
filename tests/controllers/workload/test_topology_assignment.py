"""The check of a Workload's nodes just before its pods are pinned to them."""

import pytest

from e2e.support import builders
from e2e.support.gangs import NODE_FIT
from sluice.api import keys
from sluice.api.topology_assignment import encode
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.jobs import gates
from sluice.scheduler.types import Key
from tests.clocks import NOW
from tests.controllers.workload.harness import NAMESPACE, Scene, admitted, ran


def planned(name):
    """A gated pod of one CPU, and its Workload, which has placed it on the node."""
    pod = builders.pod(name)
    gates.gate(pod)
    workload = admitted(Scene().compose(pod))
    [assignment] = workload["status"]["admission"]["podSetAssignments"]
    assignment["topologyAssignment"] = encode([keys.HOSTNAME], [(("node",), 1)]).wire()
    return pod, workload


def key_of(workload):
    return Key(NAMESPACE, workload["metadata"]["name"])


@pytest.mark.parametrize(("bound", "evicted"), [("its neighbour", False), ("a stranger", True)])
def test_a_pod_that_was_just_bound_takes_the_room_that_was_planned_for_it_and_no_more(bound, evicted):
    (neighbour, theirs), (pod, workload) = planned("neighbour"), planned("pod")
    scene = Scene().show(builders.flavor(annotations=NODE_FIT), builders.node("node", cpu=2))
    scene.show(neighbour, theirs, pod, workload).workload_sync.sync(key_of(theirs))

    # The neighbour's Workload is not synced again before this one is planned.
    scene.show(ran(neighbour if bound == "its neighbour" else builders.pod("stranger", queue=None)))
    view = scene.workload_sync.sync(key_of(workload))
    action = WorkloadPlanner(view, scene.workload_sync.get(view.key), NOW).next_action()

    conditions = action.status.desired.conditions if action.status else ()
    assert any(condition.reason == "PlacementFailed" for condition in conditions) == evicted
