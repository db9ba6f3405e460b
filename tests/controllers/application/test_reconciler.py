"""Applications and their tasks. "Case N" is that of YuniKorn's own tests of its context, in Sluice's terms."""

import asyncio
import copy

import pytest

from e2e.support import builders
from e2e.support.applications import Y, driver, executor, leaf, queues_yaml, task
from sluice.api import keys
from sluice.api.application import MOST_TASKS_LISTED
from sluice.api.resources import BATCH_APPLICATIONS, PODS
from sluice.controllers.application.reconciler import ApplicationReconciler, UnschedulablePodWarner
from sluice.scheduler.types import Key
from tests.clocks import run_in_virtual_time
from tests.controllers.application.builders import Stage
from tests.controllers.failing_client import OUTAGE
from tests.controllers.harness import ControllerScenario
from tests.controllers.workload.harness import NAMESPACE, ran

QUEUES = queues_yaml(leaf("a", 2), leaf("b"), leaf("other"))
ENABLED = {"sluice": {"applications": {"enabled": True}}}


@pytest.fixture
def stage():
    return Stage(QUEUES)


def test_case_1_the_first_pod_fixes_the_queue(stage):
    stage.show(builders.manifest("sluice.dev/v1alpha1", "BatchApplication", "app", spec={"queue": "root.a"}))
    stage.settle()
    assert (stage.status()["state"], stage.tasks()) == ("New", {})
    stage.submit(task("t1", queue="root.other"), task("t2", "two", "root.b"), task("t3", "two", "root.other"))
    assert stage.charged() == {"t1": "root.a", "t2": "root.b", "t3": "root.b"}


def test_case_2_applications_are_found_by_id(stage):
    stage.submit(task("t1", "app00001"), task("t2", "app00002", "root.b"), user="test-user")
    specs = [stage.application(name)["spec"] for name in ("app00001", "app00002")]
    assert [(s["applicationId"], s["queue"], s["user"]) for s in specs] == [
        ("app00001", "root.a", "test-user"),
        ("app00002", "root.b", "test-user"),
    ]
    assert stage.application("unknown") is None


def test_cases_6_and_7_only_live_pods_are_charged(stage):
    stage.submit(task("live"), task("ends"))
    stage.edit("ends", {"status": {"phase": "Succeeded"}})
    stage.edit("live", {"metadata": {"annotations": {"note": "changed"}}})
    assert (stage.charged(), stage.status()["usage"]) == ({"live": "root.a"}, {"cpu": "1"})
    stage.remove("ends")
    stage.submit(task("ends", annotations={"note": "again"}))
    assert stage.charged() == {"live": "root.a", "ends": "root.a"}


def test_cases_8_and_12_deleted_pods_leave_whether_or_not_that_was_seen(stage):
    stage.submit(task("t1"), task("t2"))
    stage.store.forget(PODS, Key(NAMESPACE, "unknown"), "uid-unknown")
    stage.store.forget(PODS, Key("elsewhere", "t1"), "uid-elsewhere")
    stage.settle()
    assert stage.tasks().keys() == {"t1", "t2"}
    stage.remove("t1")
    assert stage.tasks().keys() == {"t2"}
    stage.store.listed(PODS, (), stage.version)  # a listing without it
    stage.settle()
    assert (stage.tasks(), stage.charged(), stage.status()["state"]) == ({}, {}, "Completed")


def test_cases_9_and_13_a_task_is_listed_once_and_only_in_its_application(stage):
    stage.submit(task("t1", cpu=3), task("t2", cpu=3), task("t3", "two", cpu=3))
    stage.show(stage.pod("t2"))
    stage.settle()
    assert stage.tasks() == {"t1": ("New", None), "t2": ("New", None)}
    assert stage.tasks("two") == {"t3": ("New", None)}
    assert stage.status()["counts"] == {"total": 2, "waiting": 2, "running": 0, "completed": 0}


def test_cases_10_and_11_pods_that_yunikorn_bound_are_recovered(stage):
    stage.show(*(ran(task(phase.lower()), phase) for phase in ("Running", "Succeeded", "Failed")))
    stage.show(ran(task("second")), ran(task("homeless", "lost", "root.gone")))
    stage.submit(task("pending"))
    ended = dict.fromkeys(("succeeded", "failed"), ("Completed", "node"))
    live = dict.fromkeys(("running", "second"), ("Allocated", "node"))
    assert stage.tasks() == ended | live | {"pending": ("New", None)}
    assert [each["uid"] for each in stage.status()["tasks"]][:1] == [stage.pod("running")["metadata"]["uid"]]
    assert stage.application("lost")["spec"]["queue"] == "root.@recovery@"
    stage.edit("second", {"status": {"phase": "Succeeded"}})
    assert [stage.tasks()[name][0] for name in ("running", "second", "pending")] == [
        "Allocated",
        "Completed",
        "Scheduling",
    ]


def test_cases_14_to_17_events_go_only_to_objects_that_exist(stage):
    stage.submit(task("refused", queue="root.gone"), task("deleted", "two", "root.gone"), settle=False)
    stage.remove("deleted")
    warnings = [(e.about["kind"], e.about["metadata"]["name"], e.reason) for e in stage.events if e.warning]
    assert warnings == [
        ("Pod", "refused", "ApplicationRejected"),
        ("BatchApplication", "app", "ApplicationRejected"),
    ]
    assert all(e.about["metadata"]["name"] not in ("deleted", "two") for e in stage.events)
    assert stage.pod("refused")["status"]["message"].endswith("queue root.gone does not exist")


def test_case_21_a_promised_node_counts_until_the_task_binds():
    stage = Stage(queues_yaml(leaf("a")), nodes={"host0001": 2, "host0002": 1})
    stage.submit(task("promised", cpu=2), task("next", cpu=2))
    assert stage.tasks() == {"promised": ("Scheduling", "host0001"), "next": ("New", None)}
    assert stage.pod("promised")["spec"]["nodeSelector"] == {keys.HOSTNAME: "host0001"}
    stage.edit("promised", {"spec": {"nodeName": "host0001"}})
    assert stage.tasks() == {"promised": ("Allocated", "host0001"), "next": ("New", None)}
    stage.remove("promised")
    assert stage.tasks() == {"next": ("Scheduling", "host0001")}
    stage.remove("next")
    stage.submit(task("last", cpu=2))
    assert stage.tasks() == {"last": ("Scheduling", "host0001")}


def test_a_long_task_list_is_cut_and_its_counts_are_not(stage):
    stage.show(*(ran(task(f"done{i}"), "Succeeded") for i in range(MOST_TASKS_LISTED)))
    stage.submit(task("last"))
    assert len(stage.tasks()) == MOST_TASKS_LISTED
    assert "last" in stage.tasks()
    assert stage.status()["counts"] == {"total": 201, "waiting": 0, "running": 1, "completed": 200}


def test_a_finished_application_goes_on_then_starts_anew_then_expires(stage):
    for name, pause, queue in (("t1", 0, "root.a"), ("t2", 5, "root.a"), ("t3", 60, "root.b")):
        stage.now += pause
        stage.submit(task(name, queue="root.b" if pause else "root.a"))
        assert stage.charged() == {name: queue}
        stage.edit(name, {"status": {"phase": "Succeeded"}})
    stage.now += 72 * 3600
    stage.settle()
    assert not stage.store.all(BATCH_APPLICATIONS)


def test_a_rejected_deployment_waits_for_its_queue(stage):
    pod = task("replica", queue="root.later", spec={"restartPolicy": "Always"})
    pod["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r", "controller": True}
    ]
    stage.submit(pod)
    assert (stage.status()["state"], stage.tasks()) == ("Rejected", {"replica": ("New", None)})
    stage.configure(queues_yaml(leaf("later")))
    assert stage.charged() == {"replica": "root.later"}


def test_a_large_rejected_application_fails_a_few_pods_at_a_time(stage):
    stage.submit(*(task(f"t{index}", queue="root.gone") for index in range(70)), settle=False)
    stage.step_applications()
    stage.step_applications()
    assert {pod.ended for pod in stage.store.all(PODS)} == {True, False}
    stage.settle()
    assert all(pod.ended for pod in stage.store.all(PODS))


def test_an_edit_above_a_leaf_reaches_the_applications_in_it():
    def queues(most):
        return queues_yaml(
            leaf("a", maxapplications=most, queues=[leaf("child", maxapplications=1)]), leaf("b")
        )

    stage = Stage(queues(2))
    stage.submit(task("t1", "one", "root.a.child"), task("t2", "two", "root.b"))
    stage.configure(queues(3))
    limits = stage.queue_sync.applications[Key(NAMESPACE, "one")].terms.limits
    assert [limit.applications for limit in limits] == [1, 3]


def test_a_dynamic_queue_of_two_namespaces_follows_that_of_its_newest_application():
    stage = Stage(queues_yaml(rules=[{"name": "provided", "create": True}]))
    for sequence, (namespace, most) in enumerate((("first", "5"), ("second", "7"), ("plain", ""))):
        spec = {"queue": "root.shared", "sequence": sequence}
        stage.show(
            builders.manifest("v1", "Namespace", namespace, annotations={Y + "namespace.maxApps": most}),
            builders.manifest(
                "sluice.dev/v1alpha1", "BatchApplication", "app", namespace=namespace, spec=spec
            ),
        )

    def limits():
        return {each.terms.limits[0].applications for each in stage.queue_sync.applications.values()}

    assert limits() == {7}
    newest = stage.store.get(BATCH_APPLICATIONS, Key("second", "app"))
    stage.store.forget(BATCH_APPLICATIONS, newest.key, newest.uid)
    assert limits() == {5}


def test_a_pod_that_yunikorn_left_unbound_gets_a_warning(stage):
    stage.submit(task("taken"))

    async def run():
        scenario = ControllerScenario(UnschedulablePodWarner, ENABLED)
        scenario.show(builders.manifest("v1", "Namespace", NAMESPACE), stage.pod("taken"), task("left"))
        scenario.show(task("bound-since"), ran(task("bound")), ran(task("bound-since")))
        await asyncio.sleep(60)
        return [(e.about["metadata"]["name"], e.reason, e.warning) for e in scenario.events]

    assert run_in_virtual_time(run()) == [("left", "NoScheduler", True)]


def test_an_application_is_created_only_after_its_queues_and_namespace_were_read_live(stage):
    stage.submit(task("t1"), settle=False)

    async def run():
        scenario = ControllerScenario(ApplicationReconciler, ENABLED)
        await scenario.reconciler.load()
        scenario.refusals["get"] = OUTAGE
        scenario.show(builders.manifest("v1", "Namespace", NAMESPACE), stage.pod("t1"))
        await asyncio.sleep(60)
        assert not scenario.count("create")
        scenario.refusals.clear()
        scenario.requests.clear()
        await asyncio.sleep(60)
        return [request.rsplit(maxsplit=1)[0] for request in scenario.requests]

    first_of_each = list(dict.fromkeys(run_in_virtual_time(run())))
    assert first_of_each[:3] == ["get ConfigMap", "get Namespace", "create BatchApplication"]


def test_a_leaf_that_becomes_a_parent_keeps_its_applications(stage):
    stage.submit(task("t1"), task("t2", cpu=2))
    stage.configure(queues_yaml(leaf("a", 3, queues=[leaf("child")])))
    stage.submit(task("t3", "two", "root.a.child"))
    assert stage.charged() == {"t1": "root.a", "t2": "root.a"}


def test_a_limit_that_comes_later_finds_the_resource_counted():
    stage = Stage(queues_yaml(leaf("a")))
    stage.submit(task("t1", gpu=1))
    stage.configure(queues_yaml({"name": "a", "resources": {"max": {"nvidia.com/gpu": 1, "pods": 2}}}))
    stage.submit(task("t2", gpu=1), task("t3"), task("t4"))
    assert stage.charged().keys() == {"t1", "t3"}


def test_a_dynamic_queue_follows_its_template_and_namespace_and_goes_when_empty():
    template = {"resources": {"max": {"vcore": 1}}}
    rule = {
        "name": "tag",
        "value": "namespace",
        "create": True,
        "parent": {"name": "fixed", "value": "teams"},
    }
    stage = Stage(queues_yaml(leaf("teams", parent=True, childtemplate=template), rules=[rule]))
    stage.submit(*(task(name) for name in "abc"))
    assert stage.charged() == {"a": "root.teams.team"}
    stage.show(
        builders.manifest("v1", "Namespace", NAMESPACE, annotations={Y + "namespace.quota": '{"cpu": "2"}'})
    )
    stage.settle()
    assert stage.charged().keys() == {"a", "b"}
    stage.remove(*"abc")
    assert "root.teams.team" not in stage.queue_sync.cluster_queues


def test_members_without_a_place_go_on_alone():
    stage = Stage(queues_yaml(leaf("a", 7)))
    stage.submit(driver("app", executors=2))
    stage.submit(executor("app", "-large", cpu=3), executor("app", "-1"), executor("app", "-spare", cpu=1))
    # The large one gives its place back, or the 7 CPUs would not do.
    assert stage.released() == {"app-driver", "app-executor-large", "app-executor-1", "app-executor-spare"}


def test_a_failed_members_place_is_kept_for_its_replacement():
    stage = Stage(queues_yaml(leaf("a", 3)))
    stage.submit(driver("app"), executor("app"))
    stage.submit(task("competitor", "two"))
    stage.edit("app-executor", {"status": {"phase": "Failed"}})
    stage.submit(executor("app", "-again"))
    assert stage.released() == {"app-driver", "app-executor-again"}


def test_no_task_starts_before_the_task_groups_have_room():
    stage = Stage(queues_yaml(leaf("a", 4)))
    outside = copy.deepcopy(driver("app"))
    del outside["metadata"]["annotations"][Y + "task-group-name"]
    stage.submit(task("earlier", "two", cpu=2))
    stage.submit(outside, driver("huge", executors=2))
    assert stage.released() == {"earlier"}
    assert stage.status("huge")["message"].endswith("need cpu 5, and queue root.a can hold at most 4")
    stage.remove("earlier")
    assert stage.released() == {"app-driver"}


def test_a_reservation_whose_workload_is_deleted_is_not_made_again():
    stage = Stage(queues_yaml(leaf("a", 3)))
    stage.submit(driver("app"))
    stage.remove_workloads()
    assert (stage.status()["reservation"], stage.charged()) == ("Released", {"app-driver": "root.a"})


def test_a_removed_parent_drains_the_queues_that_rules_made_under_it():
    rules = [{"name": "provided", "create": True}]
    stage = Stage(queues_yaml(leaf("teams", 2, parent=True), rules=rules))
    stage.submit(task("t1", queue="root.teams.x"))
    stage.configure(queues_yaml(rules=rules))
    stage.submit(task("t2"), task("t3"), task("late", "late", "root.teams.x"))
    assert stage.released() == {"t1", "t2"}
    assert stage.status("late")["message"].endswith("queue root.teams.x is draining")


@pytest.mark.parametrize(
    ("victim", "preemptor", "delay", "runs"),
    [
        ({}, {}, "0s", "owed"),
        ({"annotations": {Y + "allow-preemption": "false"}}, {}, "0s", "over"),
        ({"spec": {"priorityClassName": "safe"}}, {}, "0s", "over"),
        (
            {"spec": {"priorityClassName": "safe"}, "annotations": {Y + "allow-preemption": "true"}},
            {},
            "0s",
            "owed",
        ),
        ({}, {"spec": {"preemptionPolicy": "Never"}}, "0s", "over"),
        ({}, {}, "876000h", "over"),
    ],
)
def test_a_guarantee_is_taken_back_on_full_nodes_unless_a_mark_forbids_it(victim, preemptor, delay, runs):
    owed = leaf("b", guaranteed=1, properties={"preemption.delay": delay})
    stage = Stage(queues_yaml(leaf("a"), owed), nodes={"node": 1})
    safe = {Y + "allow-preemption": "false"}
    stage.show(builders.manifest("scheduling.k8s.io/v1", "PriorityClass", "safe", annotations=safe, value=0))
    stage.submit(task("over", **victim))
    stage.edit("over", {"spec": {"nodeName": "node"}})
    stage.submit(task("owed", "two", "root.b", **preemptor))
    assert stage.released() == {runs}
