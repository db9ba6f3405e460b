"""What is recorded of each way in which work can go, as the store sees it."""

import asyncio
import copy
import itertools

import pytest
from prometheus_client import CollectorRegistry

from e2e.support import builders
from sluice.api import keys
from sluice.history.recorder import Recorder
from sluice.history.rows import merged
from sluice.history.writer import BATCH, Writer
from sluice.jobs import gates
from sluice.scheduler.types import Key
from sluice.tools.sandbox.lifecycle import ended
from tests.clocks import NOW, in_virtual_time
from tests.controllers.workload.harness import NAMESPACE, Scene, admitted, ago, deleted, having, held_job, ran
from tests.history.builders import row


class Recorded(Scene):
    def __init__(self, **options):
        super().__init__()
        self.registry = CollectorRegistry()
        self.writer = Writer(None, 86400, self.state.clock, self.registry, **options)
        self.recorder = Recorder(self.writer)
        self.recorder.follow(self.state)
        self.store.synced.set()

    def remove(self, *objects):
        for obj in objects:
            [resource] = [r for r in self.store.resources if r.kind == obj["kind"]]
            name = obj["metadata"]["name"]
            self.store.forget(resource, Key(NAMESPACE, name), f"uid-{name}")
        return self

    def tick(self):
        asyncio.run(self.recorder.record())
        return self

    def record(self):
        [only] = self.tick().writer.buffer.values()
        return only.load()


def lone_pod(**options):
    pod = builders.pod("pod", **options)
    gates.gate(pod)
    return pod


def exited(pod, code, since, **status):
    pod = ran(pod)
    return pod | {"status": ended(pod, code, NOW - since) | status}


def evicted(workload, reason, since, count=1):
    workload = having(workload, "Evicted", reason, since=since)
    workload["status"]["schedulingStats"] = {"evictions": [{"reason": reason, "count": count}]}
    return workload


def released(workload, since):
    workload = having(
        having(workload, "Admitted", "NoReservation", False, since), "QuotaReserved", "X", False
    )
    return workload | {"status": {k: v for k, v in workload["status"].items() if k != "admission"}}


def job_ended(job, kind, since, reason=""):
    ending = {"type": kind, "status": "True", "reason": reason, "lastTransitionTime": ago(since)}
    return job | {"status": {"conditions": [ending]}}


def test_waiting_work_that_is_deleted_leaves_all_that_a_replay_needs():
    scene, job = Recorded(), held_job(pods=3, cpu=2, gpu=1, annotations={keys.SUBMITTER: "ann"})
    job["spec"]["activeDeadlineSeconds"] = 600
    job["spec"]["template"]["spec"]["nodeSelector"] = {"gpu": "a100"}
    workload = having(scene.compose(job), "QuotaReserved", "WaitingForQuota", holds=False)
    workload["spec"]["priority"] = 7
    workload["status"]["resourceRequests"] = [{"name": "main", "resources": {"cpu": "7500m", "pods": "3"}}]
    assert (scene.show(workload).record().state, scene.record().reason) == ("Pending", "WaitingForQuota")
    found = scene.remove(job).tick().remove(workload).record()
    assert (found.state, found.started, found.ended, found.wait_seconds(0)) == ("Deleted", None, NOW, 60)
    assert (found.job, found.submitter, found.local_queue, found.cluster_queue) == (
        "Job/job",
        "ann",
        "lq",
        "cq",
    )
    assert (found.priority, found.time_limit_seconds, found.pod_count) == (7, 600, 3)
    assert found.size() == {"cpu": 7500, "nvidia.com/gpu": 3}
    assert found.pod_sets[0].placement == {"nodeSelector": {"gpu": "a100"}}


def test_attempts_that_come_and_go_within_one_interval_are_all_kept():
    scene, job = Recorded(), held_job()
    first = admitted(scene.compose(job), since=50)
    stopped = evicted(first, "Preempted", since=50)
    second = having(admitted(released(stopped, 50), since=50), "Evicted", "QuotaReserved", holds=False)
    scene.show(first, stopped, released(stopped, since=50), second)
    found = scene.show(
        job_ended(job, "Complete", 20), having(second, "Finished", "Succeeded", since=1)
    ).record()
    attempts = [(NOW - each.started, NOW - each.ended, each.reason) for each in found.attempts]
    assert attempts == [(50, 50, "Preempted"), (50, 20, "Succeeded")]
    assert (found.state, found.preemptions, found.ended, found.run_seconds(0)) == (
        "Succeeded",
        1,
        NOW - 20,
        30,
    )


@pytest.mark.parametrize(
    ("kind", "reason", "state"),
    [
        ("Complete", "", "Succeeded"),
        ("Failed", "BackoffLimitExceeded", "Failed"),
        ("Failed", "DeadlineExceeded", "TimedOut"),
    ],
)
def test_a_job_that_is_deleted_as_it_ends_keeps_its_outcome(kind, reason, state):
    scene, job = Recorded(), held_job()
    workload = admitted(scene.compose(job))
    scene.show(workload, job_ended(job, kind, 5, reason)).remove(job).tick()
    found = scene.show(deleted(workload)).tick().remove(workload).record()
    assert (found.state, found.reason, found.ended) == (state, reason or "Succeeded", NOW - 5)


def disrupted(pod, reason):
    pod = deleted(exited(pod, 143, 0))
    pod["status"]["conditions"].append({"type": "DisruptionTarget", "status": "True", "reason": reason})
    return pod


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("end", "eviction", "state", "code"),
    [
        (lambda pod: exited(pod, 0, 10), None, "Succeeded", 0),
        (lambda pod: deleted(exited(pod, 0, 0)), None, "Succeeded", 0),
        (lambda pod: deleted(exited(pod, 3, 0)), None, "Failed", 3),
        (lambda pod: deleted(exited(pod, 137, 10)), None, "Failed", 137),
        (lambda pod: deleted(exited(pod, 143, 0)), None, "Deleted", 143),
        (lambda pod: ran(pod), None, "Deleted", None),
        (lambda pod: exited(pod, 143, 0, reason="DeadlineExceeded"), None, "TimedOut", 143),
        (lambda pod: disrupted(pod, "EvictionByEvictionAPI"), None, "Evicted", 143),
        (lambda pod: disrupted(pod, "PreemptionByScheduler"), None, "Preempted", 143),
        (lambda pod: deleted(exited(pod, 143, 0)), "Preempted", "Preempted", 143),
        (lambda pod: ran(pod), "Preempted", "Preempted", None),
        (lambda pod: ran(pod), "ClusterQueueStopped", "Evicted", None),
    ],
)
def test_a_lone_pods_outcome(end, eviction, state, code, together):
    scene, pod = Recorded(), lone_pod()
    workload = admitted(scene.compose(pod))
    scene.show(evicted(workload, eviction, 2) if eviction else workload, end(pod)).remove(pod)
    found = (scene if together else scene.tick()).remove(workload).record()
    assert (found.state, found.exit_code, found.nodes) == (state, code, ["node"])
    assert [each.ended for each in found.attempts] == [found.ended]


def test_work_that_ended_during_an_outage_has_its_real_end():
    scene, pod = Recorded(), lone_pod()
    workload = having(admitted(scene.compose(pod), since=50), "Finished", "Succeeded", since=0)
    assert scene.show(exited(pod, 0, since=40), workload).record().ended == NOW - 40

    scene, job = Recorded(), held_job()
    workload = deleted(admitted(scene.compose(job), since=50), grace=-35)
    assert scene.show(workload).remove(job, workload).record().ended == NOW - 35


def test_work_that_ran_out_of_time_can_be_activated_again():
    scene = Recorded()
    running = admitted(scene.compose(held_job()))
    stopped = evicted(copy.deepcopy(running), "DeactivatedDueToMaximumExecutionTimeExceeded", since=10)
    stopped["spec"]["active"] = False
    found = scene.show(running, stopped, idle := released(stopped, since=8)).record()
    assert (found.state, found.ended, found.attempts[0].ended) == ("TimedOut", NOW - 8, NOW - 8)
    found = scene.show(idle | {"spec": running["spec"]}).record()
    assert (found.state, found.ended, found.attempts[0].ended) == ("Pending", None, NOW - 8)
    assert scene.show(idle).remove(idle).record().state == "TimedOut"


def test_a_malformed_template_is_recorded_all_the_same():
    scene, workload = Recorded(), builders.workload("odd")
    workload["spec"]["podSets"][0]["template"]["spec"]["containers"] = "none"
    assert scene.show(workload).record().size() == {}


def test_a_listing_is_recorded_a_batch_at_a_time_and_again_after_an_overflow():
    scene = Recorded()
    scene.store.synced.clear()
    scene.show(*(builders.workload(f"w{index}") for index in range(BATCH + 1))).store.synced.set()
    assert len(scene.tick().tick().writer.buffer) == BATCH
    scene.writer.buffer.clear()
    assert len(scene.tick().writer.buffer) == 1

    scene = Recorded(most_bytes=1500)
    scene.tick().show(*(builders.workload(name) for name in "abc")).remove(builders.workload("c")).tick()
    assert list(scene.writer.buffer) == ["uid-a"]
    assert scene.registry.get_sample_value("sluice_history_lost_records_total") == 1
    scene.writer._most_bytes *= 2
    assert list(scene.tick().writer.buffer) == ["uid-a", "uid-b"]


def test_sightings_merge_to_the_same_record_in_any_order_and_however_often():
    scene, job, rows = Recorded(), held_job(), []
    pending = scene.compose(job)
    stopped = evicted(admitted(pending, since=50), "Preempted", since=41)
    second = having(admitted(released(stopped, 40), since=30), "Evicted", "QuotaReserved", holds=False)
    for version in (
        pending,
        stopped,
        released(stopped, 40),
        second,
        having(second, "Finished", "Failed", since=9),
    ):
        rows += scene.show(version).tick().writer.buffer.values()
        scene.writer.buffer.clear()
    results = set()
    for first, *others in itertools.permutations(rows):
        for other in (*others, first):
            first = merged(first, other)
        results.add(first)
    [result] = results
    assert [(NOW - a.ended, a.reason) for a in result.load().attempts] == [(40, "Preempted"), (9, "Failed")]


def test_a_restored_etcd_does_not_freeze_a_record():
    assert merged(row("a", 900, seen_at=100, state="Running"), row("a", 5, seen_at=1000)).state == "Pending"


@pytest.mark.parametrize(
    ("owner", "policy", "serving"),
    [("Pod", "Always", True), ("Pod", "Never", False), ("RayCluster", None, True), ("RayJob", None, False)],
)
def test_serving_work_is_marked(owner, policy, serving):
    workload = builders.workload("w")
    workload["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": owner, "name": "o", "uid": "o"}]
    workload["spec"]["podSets"][0]["template"]["spec"] = {"restartPolicy": policy} if policy else {}
    assert Recorded().show(workload).record().serving is serving


@in_virtual_time
async def test_a_burst_puts_the_recording_off_but_not_for_ever():
    scene, counts = Recorded(), []
    scene.writer.flush = lambda _: asyncio.sleep(0, True)
    running = asyncio.create_task(scene.recorder.run())
    await asyncio.sleep(0.5)
    for second in range(22):
        scene.show(*(builders.workload(f"w{second}-{index}") for index in range(30 if second < 21 else 1)))
        await asyncio.sleep(1)
        counts.append(len(scene.writer.buffer))
    running.cancel()
    assert counts == [0] * 19 + [600, 600, 631]
