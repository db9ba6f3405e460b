"""A Job and its Workload in each state that a restart could find them in."""

import pytest

from e2e.support import builders
from sluice.api import keys, multikueue
from sluice.api.resources import JOBS, NAMESPACES
from sluice.state.lifecycle import Inadmissible
from tests.controllers.workload.harness import NOW, Scene, admitted, ago, having, held_job, ran, started

READINESS = {
    "waitForPodsReady": {
        "timeout": "100s",
        "recoveryTimeout": "20s",
        "blockAdmission": True,
        "requeuingStrategy": {"backoffBaseSeconds": 10, "backoffMaxSeconds": 30, "backoffLimitCount": 3},
    }
}
RETENTION = {
    "objectRetentionPolicies": {"workloads": {"afterFinished": "10s", "afterDeactivatedByKueue": "10s"}}
}


def suspension(seen):
    return {"conditions": [{"type": "Suspended", "status": str(seen)}]}


def test_an_eviction_suspends_clears_restores_and_only_then_releases():
    scene, job = Scene(), held_job()
    workload = having(admitted(scene.compose(job)), "Evicted", "Preempted")

    def patch(state):
        [write] = scene.show(workload, state).step().writes
        return write.patch

    assert patch(started(job, workload)) == {"spec": {"suspend": True}}
    assert patch(started(job, workload, {"startTime": ago(9)}, suspend=True)) == {
        "status": {"startTime": None}
    }
    restored = patch(started(job, workload, suspend=True))
    assert restored["spec"]["template"]["metadata"]["annotations"] == {keys.WORKLOAD: None}
    assert scene.show(job | {"status": suspension(seen=False)}).step() is None
    assert scene.show(job | {"status": suspension(seen=True) | {"active": 1}}).step() is None
    assert patch(job | {"status": suspension(seen=True)})["status"]["admission"] is None


def test_a_job_that_is_left_to_multikueue_in_a_local_queue_says_why_it_stays_suspended():
    scene, job = Scene(), held_job()
    job["spec"]["managedBy"] = multikueue.CONTROLLER
    workload = admitted(scene.compose(job))
    assert scene.show(workload).step() is None
    [warning] = scene.planner.warnings
    assert warning.reason == "NotDispatched"
    assert "without spec.managedBy" in warning.message
    workload["status"]["clusterName"] = "east"
    assert scene.show(workload).step().writes[0].patch["spec"]["suspend"] is False


@pytest.mark.parametrize("ending", ["SuccessCriteriaMet", "FailureTarget"])
def test_a_job_that_ends_as_it_is_evicted_gets_the_start_time_that_it_needs_to_finish(ending):
    scene, job = Scene(), held_job()
    workload = having(admitted(scene.compose(job)), "Evicted", "Preempted")
    status = {"active": 1, "conditions": [{"type": ending, "status": "True"}]}
    [write] = scene.show(workload, job | {"status": status}).step().writes
    assert write.patch == {"status": {"startTime": ago(0)}}
    assert scene.show(started(job, workload, status | write.patch["status"], suspend=True)).step() is None


@pytest.mark.parametrize(
    ("spec", "status", "reclaimable"),
    [
        ({}, {"succeeded": 1}, 1),
        ({"completions": 9}, {"succeeded": 5}, 0),
        ({"completions": 9}, {"succeeded": 7}, 2),
        ({"completionMode": "Indexed"}, {"completedIndexes": "0-1", "failedIndexes": "3"}, 3),
        ({}, {"succeeded": 4}, 0),
        ({"parallelism": 1}, {}, 3),
        ({"parallelism": 0}, {}, 4),
    ],
)
def test_a_running_job_gives_back_the_pods_that_it_no_longer_needs(spec, status, reclaimable):
    scene, job = Scene(), held_job(pods=4)
    workload = admitted(scene.compose(job))
    step = scene.show(workload, started(job, workload, status, **spec)).step()
    given = step.writes[0].patch["status"] if step else {}
    assert given == ({"reclaimablePods": [{"name": "main", "count": reclaimable}]} if reclaimable else {})


def test_a_job_is_not_queued_with_reclaimable_pods_from_its_earlier_size():
    scene = Scene()
    workload = scene.compose(held_job(pods=2)) | {
        "status": {"reclaimablePods": [{"name": "main", "count": 2}]}
    }
    [write] = scene.show(workload).step().writes
    assert scene.workload_sync.get(scene.key).inadmissible == Inadmissible()
    assert not write.patch["status"]["reclaimablePods"]


def test_a_job_that_is_suspended_into_another_queue_is_not_resumed_in_the_old_one():
    scene, job = Scene(), held_job()
    workload = admitted(scene.compose(job))
    moved = started(held_job(queue="other"), workload, {"active": 1}, suspend=True)
    assert scene.show(workload, moved).change() == {"Evicted": ("True", "NoMatchingWorkload")}


@pytest.mark.parametrize(("earlier", "left"), [(0, 20), (15, 5), (20, 0)])
def test_the_execution_limit_counts_earlier_admissions(earlier, left):
    scene, job = Scene(), held_job(labels={keys.MAX_EXECUTION_TIME: "50"})
    workload = admitted(scene.compose(job), since=30)
    workload["status"]["accumulatedPastExecutionTimeSeconds"] = earlier
    change = scene.show(workload, started(job, workload)).change()
    assert change == ({} if left else {"DeactivationTarget": ("True", "MaximumExecutionTimeExceeded")})
    assert scene.action.requeue_at == (NOW + left if left else None)


@pytest.mark.parametrize(
    ("limit", "earlier", "since", "outcome"),
    [
        (50, 0, 49, "starts"),
        (50, 0, 50, "requeued"),
        (50, 20, 30, "requeued"),
        (1, 0, 9, "starts"),
        (50, 50, 0, "spent"),
    ],
)
def test_work_that_was_not_started_within_its_time_limit_keeps_its_time(limit, earlier, since, outcome):
    scene, job = Scene(), held_job(labels={keys.MAX_EXECUTION_TIME: str(limit)})
    workload = admitted(scene.compose(job), since=since)
    workload["status"]["accumulatedPastExecutionTimeSeconds"] = earlier
    [write] = scene.show(workload).step().writes
    if outcome == "starts":
        assert write.patch["spec"]["suspend"] is False
    elif outcome == "requeued":
        assert write.patch["status"].keys() == {"admission", "conditions"}
        assert scene.change()["QuotaReserved"] == ("False", "PendingEvaluation")
    else:
        assert scene.change() == {"DeactivationTarget": ("True", "MaximumExecutionTimeExceeded")}


@pytest.mark.parametrize(("requeues", "delay"), [(0, 10), (1, 20), (2, 30), (3, None)])
def test_the_backoff_doubles_up_to_its_limits(requeues, delay):
    scene, job = Scene(READINESS), held_job()
    workload = admitted(scene.compose(job), since=100)
    workload["status"]["requeueState"] = {"count": requeues}
    scene.show(workload, started(job, workload))
    if delay:
        assert scene.step().writes[0].patch["status"]["requeueState"] == {
            "count": requeues + 1,
            "requeueAt": ago(-delay),
        }
    else:
        assert scene.change()["DeactivationTarget"] == ("True", "RequeuingLimitExceeded")


@pytest.mark.parametrize(
    ("status", "evicted"),
    [({"ready": 1}, True), ({"ready": 2}, False), ({"ready": 1, "failedIndexes": "0"}, False)],
)
def test_a_job_must_recover_but_for_indexes_that_failed_for_good(status, evicted):
    scene, job = Scene(READINESS), held_job(pods=2, spec={"completionMode": "Indexed"})
    workload = having(admitted(scene.compose(job)), "PodsReady", "WaitForRecovery", holds=False, since=20)
    assert ("Evicted" in scene.show(workload, started(job, workload, status)).change()) == evicted


def test_an_evicted_job_that_never_became_ready_blocks_no_admission():
    scene, job = Scene(READINESS), held_job()
    workload = admitted(scene.compose(job))
    scene.show(workload, started(job, workload)).step()
    assert not scene.scheduler.reservation(scene.key).ready
    scene.show(having(workload, "Evicted", "Preempted")).step()
    assert scene.scheduler.reservation(scene.key).ready


@pytest.mark.parametrize(
    ("reason", "since", "deleted"), [("Failed", 10, True), ("Failed", 9, False), ("FailedToStart", 99, False)]
)
def test_retention_spares_a_workload_that_would_only_be_made_again(reason, since, deleted):
    scene, job = Scene(RETENTION), held_job()
    workload = having(scene.compose(job), "Finished", reason, since=since)
    workload["metadata"]["finalizers"] = []
    scene.show(workload, job | {"status": {"conditions": [{"type": reason, "status": "True"}]}})
    assert scene.writes() == [f"Delete {scene.key.name}"] * deleted


@pytest.mark.parametrize(
    ("reason", "deleted"), [("DeactivatedDueToAdmissionCheck", True), ("Deactivated", False)]
)
def test_retention_deletes_only_jobs_that_sluice_deactivated(reason, deleted):
    scene = Scene(RETENTION)
    workload = having(scene.compose(held_job()), "Evicted", reason)
    workload["spec"]["active"] = False
    assert ("Delete job" in scene.show(workload).writes()) == deleted


def test_retention_counts_from_the_deactivation_and_not_from_an_earlier_eviction():
    scene = Scene(RETENTION)
    workload = having(scene.compose(held_job()), "Evicted", "Preempted", since=50)
    workload["spec"]["active"] = False
    step = scene.show(having(workload, "DeactivationTarget", "AdmissionCheck")).step()
    assert step.status.since("Evicted") == NOW


@pytest.mark.parametrize(
    ("queue", "policy", "is_admitted", "change"),
    [
        ("ClusterQueue", "Hold", True, None),
        ("LocalQueue", "Hold", True, None),
        ("ClusterQueue", "HoldAndDrain", True, ("Evicted", ("True", "ClusterQueueStopped"))),
        ("LocalQueue", "HoldAndDrain", True, ("Evicted", ("True", "LocalQueueStopped"))),
        ("ClusterQueue", "Hold", False, ("QuotaReserved", ("False", "Suspended"))),
        ("LocalQueue", "HoldAndDrain", False, ("QuotaReserved", ("False", "Suspended"))),
    ],
)
def test_stop_policies(queue, policy, is_admitted, change):
    scene, job = Scene(), held_job()
    workload = having(admitted(scene.compose(job)), "Admitted", "Any", holds=is_admitted)
    [stopped] = [obj for obj in builders.queues(cpu=8) if obj["kind"] == queue]
    stopped["spec"]["stopPolicy"] = policy
    found = scene.show(stopped, workload, started(job, workload) if is_admitted else job).change()
    assert change in found.items() if change else not found


def pod_of(workload, name, cpu, **options):
    labels = {keys.POD_SET: "main", keys.CLUSTER_QUEUE: "cq"}
    annotations = {keys.WORKLOAD: workload["metadata"]["name"]}
    return ran(builders.pod(name, queue=None, labels=labels, annotations=annotations, cpu=cpu, **options))


def reserved_cpu(scene):
    scene.step()
    return sum(scene.scheduler.queue_report("cq").usage.reserved.values())


def test_pods_larger_than_their_template_are_charged_as_they_are():
    scene, job = Scene(), held_job(pods=3)
    workload = admitted(scene.compose(job))
    scene.show(workload, started(job, workload), pod_of(workload, "plain", 1))
    assert reserved_cpu(scene) == 3000
    scene.show(pod_of(workload, "with-sidecar", "1500m"))
    assert reserved_cpu(scene) == 3500


@pytest.mark.parametrize(("namespace", "charged"), [({}, 2000), ({"namespace": "unmanaged"}, 0)])
def test_marks_on_a_pod_count_only_in_a_managed_namespace(namespace, charged):
    scene = Scene().show(pod_of({"metadata": {"name": "gone"}}, "stray", 2, **namespace))
    assert reserved_cpu(scene) == charged


@pytest.mark.parametrize(("namespace_left", "charged"), [(True, 1000), (False, 0)])
def test_a_workload_that_outlives_its_job_and_its_namespace_holds_no_quota(namespace_left, charged):
    scene = Scene()
    scene.show(admitted(scene.compose(held_job())))
    for resource in (JOBS,) if namespace_left else (JOBS, NAMESPACES):
        [record] = scene.store.all(resource)
        scene.store.forget(resource, record.key, record.uid)
    assert reserved_cpu(scene) == charged


def owner(api_version, kind, **more):
    return {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "o", "uid": "o", **more}]}


@pytest.mark.parametrize(
    ("metadata", "external"),
    [
        ({}, True),
        (owner("v1", "ConfigMap"), True),
        (owner("example.com/v1", "Run", controller=True) | {"labels": {keys.JOB_UID: "o"}}, True),
        # Sluice made these, for work that is gone or has been orphaned. No author would give their quota back.
        (owner("v1", "Pod", controller=True) | {"labels": {keys.JOB_UID: "o"}}, False),
        ({"labels": {keys.JOB_UID: "o"}}, False),
        ({"annotations": {keys.IS_GROUP: "true"}}, False),
    ],
)
def test_only_an_evicted_workload_that_someone_else_wrote_waits_for_its_author(metadata, external):
    workload = having(admitted(builders.workload("w") | {"status": {}}), "Evicted", "Preempted")
    workload["metadata"] |= metadata
    assert bool(Scene().show(workload).writes()) is not external


def test_an_imported_pod_that_is_evicted_is_stopped_without_any_author():
    scene, pod = Scene(), ran(builders.pod("imported", labels={keys.MANAGED: "true"}))
    workload = having(admitted(scene.compose(pod)), "Evicted", "Preempted")
    assert scene.show(workload).writes() == ["Update imported"]
