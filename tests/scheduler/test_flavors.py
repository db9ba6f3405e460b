import pytest

from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.selectors import Requirement, TaintInfo, TolerationInfo
from sluice.scheduler.types import (
    FlavorInfo,
    Fungibility,
    PodSetAssignmentInfo,
    PodSetInfo,
    Quota,
    ResourceGroupInfo,
    SchedulerSettings,
)
from tests.scheduler.builders import Harness, cohort, cpu_group, queue

STOP, NEXT = "MayStopSearch", "TryNextFlavor"
BOTH = {"spot": 2, "reserved": 2}


def pods(count=1, name="main", shape=None, min_count=None, **requests):
    return PodSetInfo(name, count, {"cpu": 1000, **requests}, shape or PodShape(), min_count)


def affinity(*terms):
    return PodShape(node_affinity=tuple((Requirement(key, "In", (value,)),) for key, value in terms))


def test_flavors_fill_in_their_listed_order():
    harness = Harness(queue("q", BOTH))
    harness.submit("a", "q", 2)
    harness.submit("b", "q", 1)
    assert (harness.flavor("a"), harness.flavor("b")) == ("spot", "reserved")


def test_reordering_flavors_is_an_edit():
    harness = Harness(queue("q", BOTH), queue("q", {"reserved": 2, "spot": 2}))
    harness.submit("a", "q")
    assert harness.flavor("a") == "reserved"


@pytest.mark.parametrize(
    ("spot", "shape", "flavor"),
    [
        (FlavorInfo("spot", taints=(TaintInfo("t"),)), PodShape(), "reserved"),
        (FlavorInfo("spot", taints=(TaintInfo("t"),)), PodShape(tolerations=(TolerationInfo("t"),)), "spot"),
        (
            FlavorInfo("spot", taints=(TaintInfo("t"),), tolerations=(TolerationInfo("t"),)),
            PodShape(),
            "spot",
        ),
        (FlavorInfo("spot", taints=(TaintInfo("t", effect="PreferNoSchedule"),)), PodShape(), "spot"),
        (FlavorInfo("spot", {"zone": "a"}), PodShape(node_selector=(("zone", "b"),)), "reserved"),
        (FlavorInfo("spot", {"zone": "a"}), PodShape(node_selector=(("disk", "ssd"),)), "spot"),
        (FlavorInfo("spot", {"zone": "a"}), affinity(("zone", "b")), "reserved"),
        (FlavorInfo("spot", {"zone": "a"}), affinity(("zone", "b"), ("zone", "a")), "spot"),
        (FlavorInfo("spot", {"zone": "a"}), affinity(("zone", "b"), ("disk", "ssd")), "spot"),
    ],
)
def test_a_flavor_is_skipped_if_the_pods_cannot_run_on_it(spot, shape, flavor):
    harness = Harness(spot, queue("q", BOTH))
    harness.submit("a", "q", pod_sets=(pods(shape=shape),))
    assert harness.flavor("a") == flavor


@pytest.mark.parametrize(("policy", "flavor"), [(STOP, "spot"), (NEXT, "reserved")])
def test_when_can_borrow(policy, flavor):
    own = queue("q", {"spot": 0, "reserved": 1}, "all", fungibility=Fungibility(when_can_borrow=policy))
    harness = Harness(cohort("all", {"spot": 1}), own)
    harness.submit("a", "q")
    assert harness.flavor("a") == flavor


@pytest.mark.parametrize(("policy", "flavor"), [(STOP, "spot"), (NEXT, "reserved")])
def test_when_can_preempt(policy, flavor):
    harness = Harness(
        queue("q", BOTH, within="LowerPriority", fungibility=Fungibility(when_can_preempt=policy))
    )
    harness.submit("low", "q", 2)
    harness.submit("high", "q", 2, priority=1)
    assert harness.flavor("high") == flavor
    assert harness.running == {"low", "high"}


@pytest.mark.parametrize(
    ("preference", "flavor"),
    [(None, "reserved"), ("BorrowingOverPreemption", "reserved"), ("PreemptionOverBorrowing", "spot")],
)
def test_preference(preference, flavor):
    fungibility = Fungibility(NEXT, NEXT, preference)
    own = queue("q", {"spot": 1, "reserved": 0}, "all", within="LowerPriority", fungibility=fungibility)
    harness = Harness(cohort("all", {"reserved": 1}), own)
    harness.submit("low", "q")
    harness.submit("high", "q", priority=1)
    assert harness.flavor("high") == flavor


def test_a_head_that_loses_its_flavor_goes_on_to_the_next():
    none = {"spot": 0, "reserved": 0}
    harness = Harness(cohort("all", BOTH), queue("a", none, "all"), queue("b", none, "all"))
    harness.submit("a", "a", 2, schedule=False)
    harness.submit("b", "b", 2)
    assert (harness.flavor("a"), harness.flavor("b")) == ("spot", "reserved")


def test_each_pod_set_and_group_gets_a_flavor_and_earlier_sets_count():
    gpus = ResourceGroupInfo(("gpu", "pods"), {"default": {"gpu": Quota(2), "pods": Quota(3)}})
    harness = Harness(queue("q", (*cpu_group(BOTH), gpus)))
    harness.submit("a", "q", pod_sets=(pods(1, "driver"), pods(2, "workers", gpu=1)))
    assert harness.assignments("a") == (
        PodSetAssignmentInfo("driver", 1, {"cpu": "spot", "pods": "default"}, {"cpu": 1000, "pods": 1}),
        PodSetAssignmentInfo(
            "workers",
            2,
            {"cpu": "reserved", "gpu": "default", "pods": "default"},
            {"cpu": 2000, "gpu": 2, "pods": 2},
        ),
    )
    harness.submit("b", "q")
    assert "lacks pods: needs 1, 0 free" in harness.waits("b")[-1][1]


@pytest.mark.parametrize(
    ("ignore", "gpu", "admitted"), [(False, 1, False), (False, 0, True), (True, 1, True)]
)
def test_resources_that_the_queue_does_not_cover(ignore, gpu, admitted):
    harness = Harness(queue("q", 1), settings=SchedulerSettings(ignore_undeclared=ignore))
    harness.submit("a", "q", pod_sets=(pods(gpu=gpu),))
    assert bool(harness.running) == admitted


@pytest.mark.parametrize(("quota", "count"), [(12, 10), (9, 9), (6, 6), (3, 3), (2, None)])
def test_partial_admission_takes_the_most_pods_that_fit(quota, count):
    harness = Harness(queue("q", quota))
    harness.submit("a", "q", pod_sets=(pods(10, min_count=3),))
    assert (harness.assignments("a")[0].count if harness.running else None) == count


def test_partial_admission_preempts_for_more_pods():
    harness = Harness(queue("q", 6, within="LowerPriority"))
    harness.submit("low", "q", 2)
    harness.submit("peer", "q", 2, priority=1)
    harness.submit("a", "q", priority=1, pod_sets=(pods(6, min_count=2),))
    assert (harness.victims, harness.assignments("a")[0].count) == (["low"], 4)


@pytest.mark.parametrize("policy", [STOP, NEXT])
@pytest.mark.parametrize("flavors", [{"spot": 0, "reserved": 3}, {"reserved": 3, "spot": 0}])
def test_an_early_pod_set_gives_way_to_a_later_one_that_has_no_choice(policy, flavors):
    own = queue("q", flavors, "all", fungibility=Fungibility(when_can_borrow=policy))
    harness = Harness(cohort("all", {"spot": 1}), own)
    harness.submit("busy", "q", 3)
    harness.submit("a", "q", pod_sets=(pods(1, "driver"), pods(3, "workers")))
    assert harness.reason("a") == "WaitingForQuota"
    harness.finish("busy")
    assert [assignment.flavors["cpu"] for assignment in harness.assignments("a")] == ["spot", "reserved"]


def test_an_earlier_pod_set_leaves_the_only_flavor_that_could_hold_a_later_one():
    harness = Harness(queue("q", {"spot": 3, "reserved": 1}))
    harness.submit("a", "q", pod_sets=(pods(name="driver"), pods(3, name="workers")))
    assert [each.flavors["cpu"] for each in harness.assignments("a")] == ["reserved", "spot"]


def zoned(cpu_zones, gpu_zone):
    cpu = ResourceGroupInfo(("cpu",), {f"cpu-{zone}": {"cpu": Quota(9000)} for zone in cpu_zones})
    gpu = ResourceGroupInfo(("gpu",), {"gpu": {"gpu": Quota(9)}})
    flavors = [FlavorInfo(f"cpu-{zone}", {"zone": zone}) for zone in cpu_zones]
    harness = Harness(*flavors, FlavorInfo("gpu", {"zone": gpu_zone}), queue("q", (cpu, gpu)))
    harness.submit("a", "q", pod_sets=(pods(gpu=1),))
    return harness


def test_the_flavors_of_one_pod_set_agree_on_node_labels():
    assert zoned("ab", "b").assignments("a")[0].flavors == {"cpu": "cpu-b", "gpu": "gpu"}


def test_a_workload_waits_if_no_flavors_agree():
    cause = "flavor gpu has zone=c, but flavor cpu-a has zone=a"
    assert zoned("ab", "c").waits("a") == [
        ("NoMatchingFlavor", f"no flavor of ClusterQueue q suits it: {cause}")
    ]
