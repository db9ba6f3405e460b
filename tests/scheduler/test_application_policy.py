"""YuniKorn's hierarchy, limits, order and preemption, as the scheduler is given them."""

import pytest

from e2e.support.applications import leaf, queues_yaml
from sluice.api.queues import ClusterQueue, Cohort
from sluice.scheduler.types import FlavorInfo, PodSetInfo
from sluice.translate import queues as translate_queues
from sluice.translate.yunikorn import application_policy, quotas, validation
from sluice.translate.yunikorn.tree import User
from tests.scheduler.builders import Harness


class Queues(Harness):
    def __init__(self, *queues):
        self.tree = validation.load(queues_yaml(*queues))[0]
        objects = quotas.QuotaBuilder(
            self.tree, {"cpu", "memory", "pods", "gpu"}, (), live=True
        ).all_objects()
        read = {
            "Cohort": (translate_queues.cohort, Cohort),
            "ClusterQueue": (translate_queues.cluster_queue, ClusterQueue),
        }
        specs = [read[obj["kind"]][0](read[obj["kind"]][1].model_validate(obj)) for obj in objects]
        super().__init__(FlavorInfo(quotas.OWN_NAME), *specs)

    def tasks(self, names, queue, user="ann", groups=(), requests=None, **options):
        """A task's application is the first letter of its name."""
        for name in names.split():
            own = application_policy.policy_for(self.tree, f"root.{queue}", name[0], User(user, groups))
            pod_sets = (PodSetInfo("main", 1, requests or {"cpu": 1000, "memory": 1}),)
            self.submit(name, f"root.{queue}", application_policy=own, pod_sets=pod_sets, **options)


def test_absent_is_unlimited_and_zero_forbids():
    harness = Queues({"name": "q", "resources": {"max": {"gpu": 0}}})
    harness.tasks("a1", "q", requests={"cpu": 10**9, "memory": 10**15})
    harness.tasks("a2", "q", requests={"gpu": 1})
    assert (harness.running, harness.reason("a2")) == ({"a1"}, "ExceedsMaxQuota")


def test_a_max_holds_over_guarantees_that_leave_its_resource_out():
    children = [leaf("x", guaranteed=1), leaf("y", guaranteed=1)]
    harness = Queues({"name": "p", "resources": {"max": {"memory": 3}}, "queues": children})
    harness.tasks("a1 a2", "p.x")
    harness.tasks("b1 b2", "p.y")
    assert harness.running == {"a1", "a2", "b1"}


def test_maxapplications_counts_applications_under_a_parent():
    harness = Queues(leaf("p", maxapplications=2, queues=[leaf(name, maxapplications=2) for name in "xy"]))
    harness.tasks("a1 b1", "p.x")
    harness.tasks("c1", "p.y")
    harness.tasks("a2", "p.x")
    assert harness.running == {"a1", "a2", "b1"}
    assert harness.waits("c1")[-1][1].endswith("queue root.p: 2 of its 2 applications are running")
    harness.finish("a1")
    assert "c1" not in harness.running
    harness.finish("a2")
    assert harness.running == {"b1", "c1"}


def test_each_user_has_a_limit_of_their_own_across_queues():
    limits = [
        {"users": ["ann"], "maxresources": {"vcore": 2}},
        {"users": ["*"], "maxresources": {"vcore": 1}},
    ]
    harness = Queues(leaf("p", limits=limits, queues=[leaf("x"), leaf("y")]))
    for user, names in (("ann", "a1 a2 a3"), ("bo", "b1 b2"), ("cy", "c1")):
        harness.tasks(names, "p.x", user, schedule=False)
    harness.tasks("d1", "p.y", "ann", schedule=False)
    harness.tasks("d2", "p.y", "ann")
    assert harness.running == {"a1", "d1", "b1", "c1"}
    harness.tasks("b3", "p.x", "bo", requests={"cpu": 2000})
    assert (harness.reason("b2"), harness.reason("b3")) == ("WaitingForQuota", "ExceedsMaxQuota")


def test_a_group_shares_its_limit_and_all_other_groups_share_one():
    limits = [{"groups": ["dev"], "maxapplications": 2}, {"groups": ["*"], "maxapplications": 1}]
    harness = Queues(leaf("q", limits=limits))
    for name, group in zip("abcde", ("dev", "dev", "dev", "ops", "qa"), strict=True):
        harness.tasks(name, "q", name, ("all", group))
    assert harness.running == {"a", "b", "d"}


@pytest.mark.parametrize(
    ("policy", "order"), [("fifo", ["a1", "a2", "a3", "b1"]), ("fair", ["a1", "b1", "a2", "b2"])]
)
def test_order_between_applications(policy, order):
    harness = Queues(leaf("q", 4, properties={"application.sort.policy": policy}))
    harness.tasks("a1 a2 a3 b1 b2 b3", "q", schedule=False)
    harness.run_until_idle()
    assert harness.admissions == order


def test_preemption_stops_at_the_guarantee():
    harness = Queues(leaf("p", 4, queues=[leaf("x", guaranteed=1), leaf("y", guaranteed=2), leaf("z")]))
    harness.tasks("a1 a2 a3 a4", "p.x")
    harness.tasks("c1", "p.z")
    harness.tasks("b1 b2 b3", "p.y")
    assert harness.running == {"a1", "a2", "b1", "b2"}


@pytest.mark.parametrize(
    ("victim", "preemptor", "priority", "victims"),
    [
        ({}, {}, 0, ["a1"]),
        ({}, {}, 1, []),
        ({"preemption.policy": "disabled"}, {}, 0, []),
        ({}, {"preemption.policy": "fence"}, 0, []),
        ({"preemption.policy": "fence"}, {}, 0, ["a1"]),
    ],
)
def test_what_shields_from_preemption(victim, preemptor, priority, victims):
    children = [leaf("x", properties=victim), leaf("y", guaranteed=1, properties=preemptor)]
    harness = Queues(leaf("p", 1, queues=children))
    harness.tasks("a1", "p.x", priority=priority)
    harness.tasks("b1", "p.y")
    assert harness.victims == victims


def test_nobody_is_preempted_for_a_task_over_its_users_limit():
    limits = [{"users": ["ann"], "maxresources": {"vcore": 1}}]
    harness = Queues(leaf("p", 3, limits=limits, queues=[leaf("x"), *(leaf(n, guaranteed=1) for n in "yz")]))
    harness.tasks("a1 a2 a3", "p.x", "bo")
    harness.tasks("b1", "p.y", schedule=False)
    harness.tasks("c1", "p.z")
    assert (len(harness.victims), harness.running & {"b1", "c1"}) == (1, {"b1"})
