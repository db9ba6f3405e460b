"""What the scheduler is told that running work uses."""

import pytest

from e2e.support import builders
from sluice.api import keys
from sluice.scheduler.decisions import Admit
from sluice.scheduler.types import Key, PodSetInfo, WorkloadInfo
from sluice.state.unreadable import UNREADABLE
from tests.controllers.workload.harness import NOW, Scene, admitted, deleted, held_job, ran, started


def charged(scene):
    scene.workload_sync.sync(scene.key)
    assignments = scene.scheduler.reservation(scene.key).admission.assignments
    return sum(assignment.usage.get("cpu", 0) for assignment in assignments) / 1000


def pod_of(workload, name, role, **resources):
    labels = {keys.POD_SET: role, keys.CLUSTER_QUEUE: "cq"}
    annotations = {keys.WORKLOAD: workload["metadata"]["name"]}
    return ran(builders.pod(name, queue=None, labels=labels, annotations=annotations, **resources))


def running_job(scene, **cpus):
    """Admitted with one pod of each of these pod sets."""
    workload = scene.compose(job := held_job())
    [template] = workload["spec"]["podSets"]
    workload["spec"]["podSets"] = [template | {"name": name} for name in cpus]
    workload = admitted(workload)
    for assignment in workload["status"]["admission"]["podSetAssignments"]:
        assignment["resourceUsage"]["cpu"] = cpus[assignment["name"]]
    scene.show(workload, started(job, workload))
    return workload


@pytest.mark.parametrize(
    ("pods", "cpus"),
    [
        ([("head", 1), ("worker", 8)], 9),
        ([("worker", 8), ("worker", 8), ("head", 1)], 17),
        ([("worker", 8), ("worker", 8)], 17),
        ([("head", 1), ("worker", 8), ("head", 1), ("worker", 8)], 18),
        ([("head", 2), ("worker", 8)], 10),
        ([("head", 1), ("unknown", 8)], 9),
    ],
)
def test_a_pod_beyond_the_places_of_its_own_pod_set_is_charged_on_top(pods, cpus):
    workload = running_job(scene := Scene(), head=1, worker=8)
    scene.show(*(pod_of(workload, f"p{index}", role, cpu=cpu) for index, (role, cpu) in enumerate(pods)))
    assert charged(scene) == cpus


def test_a_sidecar_is_charged_for_a_resource_that_the_template_does_not_ask_for():
    workload = running_job(scene := Scene().show(builders.cluster_queue(cpu=8, gpu=8)), main=1)
    scene.show(pod_of(workload, "p", "main", cpu=1, gpu=2)).workload_sync.sync(scene.key)
    [assignment] = scene.scheduler.reservation(scene.key).admission.assignments
    assert assignment.usage == {"cpu": 1000, "nvidia.com/gpu": 2}


def test_work_with_an_unreadable_pod_is_charged_its_admission_and_says_so_while_that_lasts():
    workload = running_job(scene := Scene(), main=1)
    odd = pod_of(workload, "p", "main", cpu=1, memory="1e9999")
    assert charged(scene.show(odd)) == 1
    [write] = scene.step().writes
    told = write.patch["status"]["conditions"][-1]
    assert (told["type"], "1e9999" in told["message"]) == (UNREADABLE, True)

    assert scene.show(workload | {"status": workload["status"] | write.patch["status"]}).step() is None
    [write] = scene.show(deleted(odd)).step().writes
    assert write.patch["status"]["conditions"] == workload["status"]["conditions"]


def test_a_workload_that_cannot_be_parsed_is_charged_its_admission():
    workload = running_job(scene := Scene(), main=3)
    with pytest.raises(ValueError, match="podSets"):
        charged(scene.show(workload | {"spec": {"podSets": "none"}}))
    [assignment] = scene.scheduler.reservation(scene.key).admission.assignments
    assert assignment.usage == {"cpu": 3000}


def test_waiting_work_whose_update_cannot_be_read_is_not_admitted_as_it_was():
    scene = Scene()
    pod = builders.pod(
        "p", labels={keys.MANAGED: "true"}, spec={"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
    )
    scene.show(scene.compose(pod)).step()
    assert scene.scheduler.workload(scene.key)
    assert scene.woken_by(pod | {"status": {"conditions": [{}]}})
    assert scene.change()["QuotaReserved"] == ("False", "Misconfigured")
    assert scene.scheduler.workload(scene.key) is None


@pytest.mark.parametrize("spec", [{"queueingStrategy": "Random"}, {"resourceGroups": "none"}])
def test_a_queue_whose_update_cannot_be_read_is_inactive(spec):
    scene = Scene().show(builders.cluster_queue(spec=spec, cpu=8))
    assert next(iter(spec)) in scene.scheduler.queue_report("cq").inactive.message


def test_what_an_invalid_queue_has_borrowed_is_not_lent_again():
    shared = {"cohortName": "all"}
    scene = Scene().show(
        builders.cluster_queue(spec=shared, cpu=0), builders.cluster_queue("lender", spec=shared, cpu=4)
    )
    running_job(scene, main=3)
    scene.show(builders.cluster_queue(spec=shared, cpu="1e9999")).workload_sync.sync(scene.key)
    scene.scheduler.enqueue(
        WorkloadInfo(Key("team", "w"), "w", "lender", "", (PodSetInfo("main", 1, {"cpu": 2000}),))
    )
    assert not any(isinstance(decision, Admit) for decision in scene.scheduler.schedule(NOW))
