"""The priority classes that a ClusterQueue allows."""

import pytest

from e2e.support import builders as make
from sluice.api import keys
from sluice.api.queue_annotations import ALLOWED_PRIORITY_CLASSES
from tests.controllers.workload.harness import Scene, admitted, held_job, member, ran


def pod_class(name, value, **fields):
    return make.manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def scene():
    return Scene().show(
        make.cluster_queue(annotations={ALLOWED_PRIORITY_CLASSES: "normal,pods-normal"}, cpu=8),
        *(make.priority_class(*each) for each in (("normal", 5), ("top", 9), (keys.DEFAULT, 1))),
        pod_class("pods-normal", 4),
        pod_class("pods-top", 9),
        pod_class("pods-default", 2, globalDefault=True),
    )


def refusal(s, workload):
    s.show(workload).workload_sync.sync(s.key)
    tracked = s.workload_sync.get(s.key)
    assert tracked.info or tracked.inadmissible.message
    return tracked.inadmissible.message if tracked.inadmissible else ""


@pytest.mark.parametrize(
    ("label", "of_pods", "refused"),
    [
        (None, None, ""),
        ("normal", "pods-normal", ""),
        (keys.DEFAULT, "pods-default", ""),
        ("top", None, "It names the WorkloadPriorityClass top"),
        (None, "pods-top", "It names the PriorityClass pods-top"),
        ("normal", "pods-top", "It names the PriorityClass pods-top"),
    ],
)
def test_work_may_name_the_listed_classes_and_the_defaults(label, of_pods, refused):
    s, job = scene(), held_job(priority=label)
    job["spec"]["template"]["spec"] |= {"priorityClassName": of_pods} if of_pods else {}
    assert refusal(s, s.compose(job)).partition(",")[0] == refused


@pytest.mark.parametrize(("priority", "refused"), [(-1, ""), (5, ""), (6, "Its priority of 6 is above 5")])
def test_a_hand_written_priority_is_bounded_by_the_classes(priority, refused):
    reference = {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "normal"}
    workload = make.workload("w", spec={"priority": priority, "priorityClassRef": reference})
    workload["metadata"]["annotations"] = {"sluice.dev/priority-class-value": "5"}
    assert refusal(scene(), workload).partition(":")[0] == refused


def of_role(name, named):
    """A user may choose the role, so the pod set need not show each member's class."""
    return member(name, annotations={keys.ROLE_HASH: "role"}, spec={"priorityClassName": named})


def test_every_member_of_a_group_counts():
    s = scene()
    assert "pods-top" in refusal(s, s.compose(of_role("a", "pods-normal"), of_role("b", "pods-top")))


@pytest.mark.parametrize(
    ("admitted_with", "later", "writes"),
    [("pods-normal", "pods-top", []), ("pods-top", "pods-top", ["Update b"])],
)
def test_a_new_pod_may_keep_the_class_of_its_admission_but_not_bring_another(admitted_with, later, writes):
    s, first = scene(), of_role("a", admitted_with)
    workload = admitted(s.compose(first, of_role("b", admitted_with)))
    assert s.show(workload, ran(first), of_role("b", later)).writes() == writes
    assert any("pods-top" in warning.message for warning in s.planner.warnings) == (not writes)
