"""Work that someone else started, and pods that a Job makes beyond its admission."""

import copy

import pytest

from e2e.support import builders
from sluice.api import keys
from sluice.jobs import gates
from sluice.scheduler.types import Key
from sluice.state.lifecycle import Inadmissible
from tests.controllers.workload.harness import NAMESPACE, Scene, admitted, deleted, held_job, ran, started


def composed(obj):
    return Scene().compose(obj)


def renamed(workload, name):
    return workload | {"metadata": workload["metadata"] | {"name": name, "finalizers": [keys.IN_USE]}}


def pod_of(workload, name, owner="uid-job"):
    marks = {keys.POD_SET: keys.MAIN, keys.CLUSTER_QUEUE: "cq"}
    pod = builders.pod(
        name, queue=None, labels=marks, annotations={keys.WORKLOAD: workload["metadata"]["name"]}
    )
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": owner, "controller": True}
    pod["metadata"]["ownerReferences"] = [reference] if owner else []
    return ran(pod)


def view_of(scene, name):
    return scene.workload_sync.sync(Key(NAMESPACE, name))


@pytest.mark.parametrize("workload_first", [True, False])
@pytest.mark.parametrize("kind", ["Job", "Pod"])
def test_a_workload_under_another_name_is_matched_to_its_owner(kind, workload_first):
    owner = held_job()
    if kind == "Pod":
        gates.gate(owner := builders.pod("pod"))
    usual = composed(owner)
    short = renamed(admitted(usual), "short")
    scene = Scene().show(*([short, owner] if workload_first else [owner, short]))
    for _ in ("as listed", "after a change"):
        assert view_of(scene, "short").job.resource.kind == kind
        assert view_of(scene, usual["metadata"]["name"]).job is None
        scene.show(owner)


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_workloads_of_one_job_the_one_with_quota_wins(order):
    usual = composed(held_job())
    both = [renamed(usual, "idle"), renamed(admitted(usual), "admitted")]
    scene = Scene().show(held_job(), *both[::order])
    assert [view_of(scene, name).job is not None for name in ("idle", "admitted")] == [False, True]


def test_a_job_that_was_started_without_marks_is_left_running():
    scene, job = Scene(), held_job()
    workload = admitted(scene.compose(job))
    running = copy.deepcopy(job) | {"status": {"active": 1}}
    running["spec"]["suspend"] = False
    running["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "a"}
    flavor = builders.flavor(nodeLabels={"pool": "a"})
    assert scene.show(flavor, workload, running).step() is None


def test_early_replacements_are_charged_and_then_delayed():
    scene, job = Scene(), held_job()
    workload = admitted(scene.compose(job))
    scene.show(workload, started(job, workload), deleted(pod_of(workload, "a"), 600), pod_of(workload, "b"))
    assert scene.step() is None
    assert sum(a.usage["cpu"] for a in scene.scheduler.reservation(scene.key).admission.assignments) == 2000

    [write] = scene.show(deleted(pod_of(workload, "b"), 600)).step().writes
    assert write.patch == {"spec": {"podReplacementPolicy": "Failed"}}


@pytest.mark.parametrize(("owner", "evicted"), [("uid-job", False), (None, True)])
def test_a_job_with_surplus_pods_is_evicted_only_if_it_has_lost_one(owner, evicted):
    scene, job = Scene(), held_job()
    workload = admitted(scene.compose(job))
    scene.show(workload, started(job, workload), pod_of(workload, "a", owner), pod_of(workload, "b"))
    assert ("Evicted" in scene.change()) == evicted


def test_a_job_that_grew_past_the_limit_is_held_with_the_cause():
    scene = Scene()
    scene.show(scene.compose(held_job(pods=2**31 - 1))).step()
    assert scene.workload_sync.get(scene.key).inadmissible == Inadmissible(
        "Misconfigured", "It asks for 2147483647 pods at once, and 100000 is the limit"
    )
