"""Pod groups and StatefulSets in states that are slow or hard to reach on a cluster."""

import pytest

from e2e.support import builders
from sluice.api import keys
from sluice.jobs import gates
from sluice.jobs.kinds import serving
from tests.controllers.workload.harness import NOW, Scene, admitted, ago, deleted, having, member, ran

A, B = member("a"), member("b")


def problems(scene):
    scene.step()
    return [event.message for event in scene.planner.warnings]


def test_an_incomplete_group_says_what_it_lacks_once_pods_stop_arriving():
    fresh = A | {"metadata": A["metadata"] | {"creationTimestamp": ago(1)}}
    scene = Scene().show(fresh)
    assert (problems(scene), scene.action.requeue_at) == ([], NOW + 4)
    assert problems(scene.show(A)) == ["No Workload is made yet: group group has 1 of its 2 pods"]


@pytest.mark.parametrize(
    ("other", "problem"),
    [(member("b", total=3), keys.GROUP_TOTAL), (member("b", queue="other"), keys.QUEUE)],
)
def test_members_must_agree(other, problem):
    assert problems(Scene().show(A, other)) == [
        f"No Workload can be made: pods a and b disagree on {problem}"
    ]


def test_a_pod_that_joins_a_finished_group_is_told_so_after_its_workload_has_gone():
    done = [ran(pod, "Succeeded") for pod in (A, B)]
    scene = Scene().show(
        *(pod | {"metadata": pod["metadata"] | {"finalizers": []}} for pod in done), member("c")
    )
    assert problems(scene) == ["Workload group has finished: delete its pods, or use another name"]


@pytest.mark.parametrize(("marks", "released"), [(["TerminationTarget"], []), ([], ["Update a", "Update b"])])
def test_an_evicted_group_keeps_only_the_pods_that_sluice_deleted(marks, released):
    scene = Scene()
    workload = having(scene.compose(A, B), "Evicted", "Preempted")
    scene.show(workload, *(deleted(ran(pod, "Failed", *marks)) for pod in (A, B)))
    noted = workload["status"] | scene.step().writes[0].patch["status"]
    assert [
        write for write in scene.show(workload | {"status": noted}).writes() if "group" not in write
    ] == released


@pytest.mark.parametrize("mark", [keys.TERMINATION_TARGET, keys.DISRUPTION_TARGET])
@pytest.mark.parametrize("phases", [("Succeeded", "Succeeded"), ("Succeeded", "Failed")])
def test_stopped_members_need_replacing_whatever_their_exit_codes(mark, phases):
    scene = Scene()
    workload = admitted(scene.compose(A, B))
    scene.show(workload, *(deleted(ran(pod, phase, mark)) for pod, phase in zip((A, B), phases, strict=True)))
    assert scene.change() == {"WaitingForReplacementPods": ("True", "PodsFailed")}
    assert scene.step().status.desired.reclaimable_pods == []


@pytest.mark.parametrize(
    "done",
    [deleted(ran(B, "Succeeded")), ran(B, "Succeeded", keys.TERMINATION_TARGET)],
    ids=["deleted by its user", "ended before its deletion"],
)
def test_a_member_that_was_not_interrupted_has_succeeded(done):
    scene = Scene()
    scene.show(admitted(scene.compose(A, B)), ran(A, "Succeeded"), done)
    assert scene.change()["Finished"] == ("True", "Succeeded")


def test_an_evicted_group_holds_its_quota_while_a_member_terminates():
    scene = Scene()
    workload = having(admitted(scene.compose(A, B)), "Evicted", "Preempted")
    first = deleted(ran(A, "Failed", "TerminationTarget"))
    assert "QuotaReserved" not in scene.show(workload, first, deleted(ran(B), grace=30)).change()
    assert scene.show(deleted(ran(B, "Failed"))).change()["QuotaReserved"][0] == "False"


@pytest.mark.parametrize(("old", "writes"), [(deleted(ran(B), grace=30), []), (ran(B), ["Update c"])])
def test_a_replacement_waits_for_a_terminating_member_and_is_excess_beside_a_running_one(old, writes):
    scene = Scene()
    workload = admitted(scene.compose(A, B, member("c")))
    assert scene.show(workload, ran(A), old).writes() == writes
    assert not writes or scene.step().writes[0].patch == {"metadata": {"finalizers": []}}


@pytest.mark.parametrize(("phase", "evicted"), [("Failed", True), ("Running", False)])
def test_a_group_that_is_replaced_by_larger_pods_queues_again_unless_a_member_runs(phase, evicted):
    scene = Scene()
    workload = admitted(scene.compose(A, B, member("c", cpu=2), member("d", cpu=2)))
    change = scene.show(workload, ran(A, "Failed"), ran(B, phase)).change()
    assert (change.get("Evicted") == ("True", "NoMatchingWorkload")) == evicted


def test_a_serving_pod_that_exits_is_not_ready():
    scene = Scene({"waitForPodsReady": {}})
    a, b = (member(name, annotations={keys.GROUP_SERVING: "true"}) for name in "ab")
    workload = admitted(scene.compose(a, b))
    assert (
        scene.show(workload, ran(a, "Running", "Ready"), ran(b, "Succeeded")).change()["PodsReady"][0]
        == "False"
    )


def stateful_set(replicas=2, revision="1", partition=0, priority="low"):
    labels = {keys.QUEUE: "lq", keys.PRIORITY_CLASS: priority}
    spec = {
        "replicas": replicas,
        "template": {},
        "updateStrategy": {"rollingUpdate": {"partition": partition}},
    }
    status = {"observedGeneration": 1, "updateRevision": revision}
    obj = builders.manifest("apps/v1", "StatefulSet", "db", labels=labels, spec=spec, status=status)
    obj["metadata"]["generation"] = 1
    serving.mark_template(obj)
    return obj


def replica(name="db-0", **options):
    marks = {
        "labels": {"controller-revision-hash": "1"},
        "annotations": {keys.SUSPENDING_PARENT: "statefulset"},
    }
    pod = builders.pod(name, **marks, **options)
    pod["metadata"]["ownerReferences"] = [
        {"kind": "StatefulSet", "name": "db", "uid": "uid-db", "controller": True}
    ]
    gates.gate(pod)
    return pod


def test_a_new_priority_leaves_a_stateful_sets_template_alone():
    assert stateful_set(priority="high")["spec"] == stateful_set(priority="low")["spec"]


def test_a_waiting_stateful_set_follows_its_node_selector():
    scene = Scene()
    workload = scene.compose(stateful_set(), replica())
    [write] = scene.show(workload, replica(spec={"nodeSelector": {"pool": "b"}})).step().writes
    assert write.patch["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] == {"pool": "b"}


@pytest.mark.parametrize(
    ("edited", "deletes"),
    [
        (stateful_set(revision="2"), True),
        (stateful_set(revision="2", partition=1), False),
        (stateful_set(), False),
    ],
)
def test_a_gated_replica_is_deleted_only_if_it_comes_back_newer(edited, deletes):
    scene = Scene()
    workload = scene.compose(stateful_set(), replica())
    assert ("Delete db-0" in scene.show(workload, edited).writes()) == deletes


def test_a_stateful_set_that_grew_all_the_same_keeps_running_and_is_told_what_to_do():
    scene = Scene()
    workload = admitted(scene.compose(stateful_set(replicas=1), replica()))
    scene.show(workload, stateful_set(replicas=2), ran(replica()), replica("db-1"))
    assert scene.step() is None
    assert problems(scene) == ["Only 1 replicas are admitted: scale to zero first, then to 2"]
