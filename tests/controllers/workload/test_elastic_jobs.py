"""Jobs that change size as they run, on the real planner and scheduler. Each pod asks for one CPU."""

import copy
import random
from collections import Counter

import pytest

from e2e.support import builders as b
from sluice.api import keys
from sluice.api.conditions import timestamp
from sluice.api.queue_annotations import MAX_PER_USER
from sluice.scheduler.types import Key
from sluice.translate.records import annotations_of, find_condition
from tests.clocks import NOW
from tests.controllers.workload.elastic_cluster import ElasticCluster, elastic_job, lone_pod, name_of
from tests.controllers.workload.harness import NAMESPACE

REPLACED = "WorkloadSliceReplaced"
PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def running(*objects, cpu=5, spec=PREEMPTING, config=None):
    return ElasticCluster(
        *b.queues(spec, cpu=cpu), b.priority_class("high", 10), *objects, config=config
    ).settle()


def test_growth_is_a_slice_that_is_charged_the_difference():
    cluster = running(elastic_job(pods=2), lone_pod("other", cpu=2))
    first = cluster.running()
    assert cluster.resize(5).running() == first
    assert (cluster.slices(), cluster.charged()) == ([(2, "Admitted"), (5, "Pending")], 4)
    old, new = (each for each in cluster.all("Workload") if keys.ELASTIC in annotations_of(each))
    assert annotations_of(new)[keys.SLICE_REPLACEMENT_FOR] == f"{NAMESPACE}/{name_of(old)}"
    assert annotations_of(new)[keys.SLICE_NAME] == name_of(old)
    assert "needs 3" in find_condition(new, "QuotaReserved")["message"]

    cluster.remove("Pod", "other")
    assert len(cluster.settle().running()) == 5 and first < cluster.running()
    assert (cluster.slices(), cluster.charged()) == ([(2, REPLACED), (5, "Admitted")], 5)
    assert cluster.scheduler.queue_report("cq").usage.admitted == 1


def test_a_pending_slice_follows_its_job_and_goes_when_it_is_not_needed():
    cluster = running(elastic_job(pods=2))
    assert cluster.resize(9).resize(7).slices() == [(2, "Admitted"), (7, "Pending")]
    assert cluster.resize(2).slices() == [(2, "Admitted")]
    assert cluster.resize(0).resize(3).slices() == [(0, REPLACED), (3, "Admitted")]


def test_shrinking_gives_quota_back_as_the_pods_end():
    cluster = running(elastic_job(pods=5), lone_pod("next", cpu=4))
    first, cluster.pods_linger = cluster.running(), True
    assert (cluster.resize(1).charged(), cluster.running("next")) == (5, set())
    cluster.end_terminating()
    assert cluster.settle().running("next") and cluster.running() < first
    assert cluster.slices() == [(1, "Admitted")]


def test_growth_stays_on_the_flavor_of_the_pods_that_run():
    group = b.resource_group({"default": {"cpu": 2}, "other": {"cpu": 9}})
    cluster = running(b.flavor("other"), elastic_job(pods=2), spec={"resourceGroups": [group]})
    assert len(cluster.resize(3).running()) == 2


def test_a_users_limit_counts_the_growth_once():
    job = elastic_job(pods=2)
    job["metadata"]["annotations"][keys.SUBMITTER] = "ana"
    cluster = running(b.cluster_queue(annotations={MAX_PER_USER: "cpu=4"}, cpu=9), job)
    assert len(cluster.resize(4).running()) == 4
    assert len(cluster.resize(5).running()) == 4


@pytest.mark.parametrize("restarts", [False, True])
def test_usage_counts_each_size_for_as_long_as_it_was_held(restarts):
    cluster = running(elastic_job(pods=2)).wait(100).resize(5).wait(100)
    if restarts:  # Nothing is stored yet, so it is worked out again from timestamps, a second late.
        cluster.restart()
    cluster.resize(1).wait(100)
    assert cluster.state.usage.used(NOW - 86400)["cpu"] / 1e6 == 200 + 500 + 100 - 5 * restarts


def test_a_budget_refuses_only_the_growth_that_it_cannot_pay_for():
    job = elastic_job(pods=2, labels={keys.MAX_EXECUTION_TIME: "100"})
    cluster = running(b.budget(cpu="300s"), job, cpu=9).wait(50)
    assert len(cluster.resize(5).running()) == 2
    assert (
        len(cluster.resize(4).running()) == 4
    )  # Two more pods for the 50 s that are left cost just the rest.


def test_the_time_limit_counts_from_the_first_slice():
    cluster = running(elastic_job(pods=2, labels={keys.MAX_EXECUTION_TIME: "100"}))
    assert len(cluster.wait(60).resize(3).wait(39).running()) == 3
    assert cluster.wait(1).running() == set()


def test_pods_that_wait_to_grow_do_not_count_as_unready():
    config = {"waitForPodsReady": {"timeout": "10s", "recoveryTimeout": "10s"}}
    cluster = running(elastic_job(pods=2), config=config)
    assert len(cluster.wait(60).resize(3).resize(9).wait(60).wait(60).running()) == 3


@pytest.mark.parametrize(("unready_after", "allowed"), [(0, 100), (200, 10)])
def test_the_pods_of_a_growth_have_the_whole_timeout_to_start(unready_after, allowed):
    config = {"waitForPodsReady": {"timeout": "100s", "recoveryTimeout": "10s"}}
    cluster = running(elastic_job(pods=2), config=config)
    newest = max(cluster.wait(500).resize(3).wait(unready_after).running())
    cluster.patch("Pod", newest, {"status": {"conditions": []}})
    assert len(cluster.settle().wait(allowed - 1).running()) == 3
    assert cluster.wait(1).running() == set()


def test_growth_waits_for_its_own_admission_checks():
    check = b.manifest(b.KUEUE, "AdmissionCheck", "check", spec={"controllerName": "example.com/check"})
    check["status"] = {
        "conditions": [{"type": "Active", "status": "True", "reason": "Active", "message": ""}]
    }
    check["status"]["conditions"][0]["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    cluster = running(
        check, elastic_job(pods=2), spec={"admissionChecksStrategy": {"admissionChecks": [{"name": "check"}]}}
    )

    def approve():
        latest = cluster.all("Workload")[-1]
        ready = [each | {"state": "Ready"} for each in latest["status"]["admissionChecks"]]
        cluster.patch("Workload", name_of(latest), {"status": {"admissionChecks": ready}})
        return cluster.settle()

    assert (len(approve().resize(5).running()), cluster.charged()) == (2, 5)
    assert (len(approve().running()), cluster.charged()) == (5, 5)


def test_it_goes_on_after_its_first_slice_is_deleted():
    config = {"objectRetentionPolicies": {"workloads": {"afterFinished": "10s"}}}
    cluster = running(elastic_job(pods=1), config=config).resize(2).wait(11)
    cluster.restart()
    assert cluster.resize(4).wait(11).slices() == [(4, "Admitted")]
    assert (len(cluster.running()), cluster.charged()) == (4, 4)


def test_a_job_whose_current_slice_was_removed_queues_again():
    cluster = running(elastic_job(pods=1)).resize(2)
    cluster.remove("Workload", name_of(cluster.all("Workload")[-1]))
    assert (cluster.settle().slices(), len(cluster.running())) == ([(2, "Admitted")], 2)


def test_an_evicted_job_queues_again_at_its_latest_size():
    cluster = running(elastic_job(pods=2)).resize(3).resize(9)
    cluster.put(lone_pod("urgent", cpu=5, priority="high"))
    assert cluster.settle().slices() == [(2, REPLACED), (9, "Pending")]
    assert (cluster.running(), cluster.running("urgent")) == (set(), {"urgent"})
    cluster.remove("Pod", "urgent")
    assert len(cluster.resize(4).running()) == 4


# A minimum


def test_work_that_is_admitted_below_its_size_grows_back_step_by_step():
    cluster = running(lone_pod("a", cpu=2), lone_pod("b", cpu=1))
    cluster.put(elastic_job(pods=5, least=2))
    assert len(first := cluster.settle().running()) == 2
    for gone, size in (("b", 3), ("a", 5)):
        cluster.remove("Pod", gone)
        assert len(cluster.settle().running()) == size
    assert first < cluster.running()


@pytest.mark.parametrize(("asked", "left"), [(1, 4), (3, 2), (4, 0)])
def test_a_preemptor_shrinks_it_and_evicts_it_only_if_that_is_not_enough(asked, left):
    cluster = running(elastic_job(pods=5, least=2))
    first = cluster.running()
    cluster.put(lone_pod("urgent", cpu=asked, priority="high"))
    cluster.settle().wait(3)
    assert (cluster.running("urgent"), len(cluster.running())) == ({"urgent"}, left)
    assert len(first & cluster.running()) == min(left, 2)
    assert cluster.objects["Job", "job"]["spec"]["parallelism"] == 5
    cluster.remove("Pod", "urgent")
    assert len(cluster.settle().running()) == 5


def test_it_is_shrunk_before_newer_work_of_its_priority_is_evicted():
    cluster = running(elastic_job(pods=4, least=2)).wait(5)
    cluster.put(lone_pod("newer"))
    cluster.settle().put(lone_pod("urgent", priority="high"))
    assert cluster.settle().wait(3).running("newer") and cluster.running("urgent")


def test_a_restart_while_it_shrinks_takes_no_more_pods():
    cluster = running(elastic_job(pods=5, least=2))
    cluster.pods_linger = True
    cluster.put(lone_pod("urgent", cpu=3, priority="high"))
    kept = cluster.settle().running()
    cluster.restart()
    assert (cluster.wait(3).charged(), cluster.running("urgent")) == (5, set())
    cluster.end_terminating()
    assert cluster.wait(3).running("urgent") and cluster.running() == kept and len(kept) == 2


def test_a_preemptor_does_not_wait_for_ever_for_pods_that_are_stuck():
    cluster = running(elastic_job(pods=5, least=2))
    cluster.pods_linger = True
    cluster.put(lone_pod("urgent", cpu=2, priority="high"))
    assert len(cluster.settle().wait(3).running()) == 2
    assert cluster.wait(600).wait(3).running() == set()


# The feature gate

GATE_OFF = {"featureGates": {"ElasticJobsViaWorkloadSlices": False}}


def test_without_the_feature_gate_it_is_an_ordinary_job_even_if_its_template_has_the_gate():
    job = elastic_job(pods=2)
    job["spec"]["template"]["spec"]["schedulingGates"] = [{"name": keys.ELASTIC}]
    cluster = running(job, config=GATE_OFF)
    assert (len(first := cluster.running()), cluster.slices()) == (2, [])
    assert not first & cluster.resize(3).running()


def test_work_that_runs_when_the_feature_gate_is_turned_off_stays_elastic():
    cluster = running(elastic_job(pods=2))
    first, cluster.config = cluster.running(), GATE_OFF
    cluster.restart()
    assert first < cluster.resize(3).running()


# Taking over from Kueue


def as_kueue_left_it(cluster, marks):
    """Renames the slices to Kueue's kind of name, and gives the Job's template and its pods these marks."""
    names = {name_of(w): f"job-job-{index:05x}" for index, w in enumerate(cluster.all("Workload"))}
    for old, new in names.items():
        workload = cluster.objects.pop(("Workload", old))
        workload["metadata"]["name"], annotations = new, annotations_of(workload)
        annotations[keys.SLICE_NAME] = "job-job-00000"
        if replaced := annotations.get(keys.SLICE_REPLACEMENT_FOR):
            annotations[keys.SLICE_REPLACEMENT_FOR] = f"{NAMESPACE}/{names[replaced.partition('/')[2]]}"
        cluster.objects["Workload", new] = workload
    for part in (cluster.objects["Job", "job"]["spec"]["template"], *cluster.all("Pod")):
        part["metadata"]["annotations"] = dict(marks)
    cluster.restart()
    return cluster


@pytest.mark.parametrize(
    "mark",
    [{keys.WORKLOAD: "job-job-00000"}, {keys.WORKLOAD: "job-job-00001"}, {}],
    ids=["first-slice", "restarted-on-a-later-slice", "without-topology-aware-scheduling"],
)
def test_kueues_slices_and_pods_are_taken_over(mark):
    cluster = running(elastic_job(pods=2), cpu=4).resize(3).resize(4).resize(5)
    first = cluster.running()
    as_kueue_left_it(cluster, mark | {keys.SLICE_NAME: "job-job-00000"})
    assert (cluster.settle().running(), cluster.charged()) == (first, 4)
    cluster.put(b.cluster_queue(cpu=9))
    assert (first < cluster.settle().running(), len(cluster.running()), cluster.charged()) == (True, 5, 5)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_chain_that_kueue_has_abandoned_does_not_take_the_job(reverse):
    cluster = running(elastic_job(pods=2)).resize(3)
    first = as_kueue_left_it(
        cluster, dict.fromkeys((keys.WORKLOAD, keys.SLICE_NAME), "job-job-00000")
    ).running()
    abandoned = copy.deepcopy(cluster.objects["Workload", "job-job-00000"])
    abandoned["metadata"] |= {"name": "job-job-older", "uid": "older"}
    annotations_of(abandoned)[keys.SLICE_NAME] = "job-job-older"
    cluster.objects["Workload", "job-job-older"] = abandoned
    cluster.restart(lambda objects: objects.sort(key=name_of, reverse=reverse))
    assert (cluster.settle().running(), cluster.charged()) == (first, 3)


def test_the_pods_that_kueue_lists_as_reclaimable_are_given_back_once():
    cluster = running(elastic_job(pods=5))
    for name in sorted(cluster.running())[:3]:
        cluster.remove("Pod", name)
    cluster.patch("Job", "job", {"spec": {"parallelism": 2}})
    [workload] = cluster.all("Workload")
    cluster.patch(
        "Workload", name_of(workload), {"status": {"reclaimablePods": [{"name": "main", "count": 3}]}}
    )
    assert (cluster.settle().slices(), cluster.charged()) == ([(5, "Admitted")], 2)
    assert (len(cluster.resize(4).running()), cluster.charged()) == (4, 4)


# Nodes


def placed(job, config=None, **nodes):
    topology = b.manifest(
        b.KUEUE, "Topology", "racks", spec={"levels": [{"nodeLabel": k} for k in ("rack", keys.HOSTNAME)]}
    )
    made = [b.node(name, labels={"rack": name[0], "pool": "x"}, cpu=cpu) for name, cpu in nodes.items()]
    for node in made:
        node["spec"] = {}
        node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    flavor = b.flavor(topologyName="racks", nodeLabels={"pool": "x"})
    cluster = running(topology, flavor, *made[:1], job, cpu=99, config=config)
    cluster.put(*made[1:])
    return cluster


def nodes_of(cluster):
    return Counter(pod["spec"]["nodeName"] for pod in cluster.live() if pod["spec"].get("nodeName"))


def test_only_the_new_pods_are_placed_and_near_the_old_ones():
    cluster = placed(elastic_job(pods=2), a1=3, b1=2, a2=9)
    first = cluster.running()
    assert nodes_of(cluster.resize(3)) == {"a1": 3}
    assert nodes_of(cluster.resize(5)) == {"a1": 3, "a2": 2}
    assert nodes_of(cluster.resize(2).resize(14)) == {"a1": 3, "a2": 9, "b1": 2}
    assert first < cluster.running()


def test_without_the_feature_gate_for_topology_new_pods_go_where_they_fit_best():
    config = {"featureGates": {"ElasticJobsViaWorkloadSlicesWithTAS": False}}
    assert nodes_of(placed(elastic_job(pods=2), config, a1=2, a2=9, b1=1).resize(3)) == {"a1": 2, "b1": 1}
    assert nodes_of(placed(elastic_job(pods=2), a1=2, a2=9, b1=1).resize(3)) == {"a1": 2, "a2": 1}


def test_growth_waits_for_room_in_the_required_domain():
    job = elastic_job(pods=2, pod_annotations={"kueue.x-k8s.io/podset-required-topology": "rack"})
    cluster = placed(job, a1=2, b1=9, a2=1)
    assert nodes_of(cluster.resize(4)) == {"a1": 2}
    assert nodes_of(cluster.resize(3)) == {"a1": 2, "a2": 1}


def test_a_preemptor_that_lacks_only_nodes_shrinks_it():
    cluster = placed(elastic_job(pods=4, least=1), a1=4)
    first = cluster.running()
    cluster.put(lone_pod("urgent", cpu=3, priority="high"))
    assert cluster.settle().wait(3).running("urgent")
    assert len(cluster.running()) == 1 and cluster.running() < first


def test_a_node_reservation_evicts_it_even_if_only_pods_above_its_minimum_are_in_the_way():
    cluster = placed(elastic_job(pods=1, least=1), a1=1, b1=1)
    assert nodes_of(cluster.resize(2)) == {"a1": 1, "b1": 1}
    times = {"start": timestamp(NOW + 10), "end": timestamp(NOW + 999)}
    spec = times | {"nodeSelector": {"rack": "b"}, "evict": True}
    cluster.put(b.manifest("sluice.dev/v1alpha1", "NodeReservation", "repair", spec=spec))
    assert nodes_of(cluster.settle().wait(11).wait(3)) == {"a1": 1}


# Crashes


def stored_charge(cluster):
    """What the Job holds by its stored slices: the count of the latest that was admitted, if that has quota."""
    ever = [
        w
        for w in cluster.all("Workload")
        if keys.SLICE_NAME in annotations_of(w) and w.get("status", {}).get("admission")
    ]
    replaced = {annotations_of(w).get(keys.SLICE_REPLACEMENT_FOR) for w in ever}
    holding = [
        w for w in ever if f"{NAMESPACE}/{name_of(w)}" not in replaced and not find_condition(w, "Finished")
    ]
    assert len(holding) <= 1
    return sum(
        min(w["spec"]["podSets"][0]["count"], w["status"]["admission"]["podSetAssignments"][0]["count"])
        for w in holding
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_crash_at_any_write_neither_doubles_nor_drops_the_charge(seed):
    rng, quota = random.Random(seed), 6
    cluster = running(elastic_job(pods=2, least=rng.choice([None, 1])), cpu=quota)
    cluster.pods_linger, eldest = True, min(cluster.running(), key=lambda name: int(name.partition("-")[2]))
    preempted, in_flight = seed % 3 == 0, {}
    for step in range(150):
        match rng.choices(["write", "resize", "rival", "controllers", "end"], [12, 1, 1, 3, 1])[0]:
            case "resize":
                cluster.patch("Job", "job", {"spec": {"parallelism": rng.randint(1, quota + 1)}})
            case "rival" if rivals := [p for p in cluster.all("Pod") if name_of(p).startswith("rival")]:
                cluster.remove("Pod", name_of(rivals[0]))
            case "rival":
                cluster.put(
                    lone_pod(f"rival-{step}", cpu=rng.randint(1, 4), priority="high" if preempted else None)
                )
            case "controllers":
                cluster.run_controllers()
            case "end":
                cluster.end_terminating()
                cluster.clock.time += 1
            case "write":
                cluster.schedule()
                # Each Workload has one write under way, and they land in any order.
                for key in [key for key in cluster.sync.tracked if key not in in_flight]:
                    if writes := cluster.plan(key):
                        in_flight[key], tracked = writes[0], cluster.sync.get(key)
                        if tracked.admission and "admission" in getattr(writes[0], "patch", {}).get(
                            "status", {}
                        ):
                            tracked.sent_at_version = int(writes[0].obj["metadata"]["resourceVersion"])
                if in_flight:
                    cluster.perform(in_flight.pop(rng.choice(sorted(in_flight))))
                if rng.random() < 0.3:
                    in_flight.clear()
                    cluster.restart(rng.shuffle)
                    of_job = (
                        Key(NAMESPACE, name_of(w))
                        for w in cluster.all("Workload")
                        if name_of(w).startswith("job")
                    )
                    held = filter(None, map(cluster.scheduler.reservation, of_job))
                    assert sum(sum(each.admission.usage().values()) for each in held) == 1000 * stored_charge(
                        cluster
                    )
        ungated = [pod for pod in cluster.all("Pod") if not pod["spec"].get("schedulingGates")]
        used = sum(int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) for pod in ungated)
        assert used <= cluster.charged() <= quota
        assert preempted or eldest in cluster.running()

    cluster.restart()
    cluster.pods_linger = False
    cluster.end_terminating()
    for pod in [pod for pod in cluster.all("Pod") if name_of(pod).startswith("rival")]:
        cluster.remove("Pod", name_of(pod))
    assert (len(cluster.settle().resize(quota).wait(3).running()), cluster.charged()) == (quota, quota)
