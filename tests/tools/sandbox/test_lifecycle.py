import math

import pytest

from sluice.tools.sandbox.lifecycle import (
    EXIT_CODE,
    READY_SECONDS,
    RUN_SECONDS,
    STOP_SECONDS,
    PodUpdate,
    next_step,
)

START = 1_000_000_000  # 2001-09-09T01:46:40Z


def bound(annotations=None, **spec):
    containers = [{"name": "main", "image": "busybox", "resources": {"requests": {"cpu": "1"}}}]
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": {"containers": containers, **spec},
        "status": {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "True"}]},
    }


def settled(pod, now):
    """The pod once the kubelet has nothing more to write."""
    for _ in range(3):
        if not (status := next_step(pod, now).status):
            return pod
        pod = pod | {"status": pod["status"] | status}
    raise AssertionError("the status keeps changing")


def deleted_after_ten_seconds(pod):
    deletion = {"deletionTimestamp": "2001-09-09T01:47:20Z", "deletionGracePeriodSeconds": 30}
    return pod | {"metadata": pod["metadata"] | deletion}


def summary(pod):
    conditions = {c["type"]: c["status"] for c in pod["status"]["conditions"]}
    assert conditions["PodScheduled"] == "True"
    return pod["status"]["phase"], conditions.get("Ready")


@pytest.mark.parametrize(
    ("annotations", "elapsed", "expected", "again_after"),
    [
        ({}, 10**6, ("Running", "True"), math.inf),
        ({RUN_SECONDS: "5"}, 4, ("Running", "True"), 5),
        ({RUN_SECONDS: "5"}, 5, ("Succeeded", "False"), math.inf),
        ({RUN_SECONDS: "0", EXIT_CODE: "3"}, 0, ("Failed", "False"), math.inf),
        ({READY_SECONDS: "2", RUN_SECONDS: "5"}, 1, ("Running", "False"), 2),
        ({READY_SECONDS: "2", RUN_SECONDS: "5"}, 2, ("Running", "True"), 5),
        ({READY_SECONDS: "never"}, 10**6, ("Running", "False"), math.inf),
    ],
)
def test_a_pod_follows_its_annotations(annotations, elapsed, expected, again_after):
    pod = settled(settled(bound(annotations), START), START + elapsed)
    assert summary(pod) == expected
    assert next_step(pod, START + elapsed) == PodUpdate(again_at=START + again_after)


@pytest.mark.parametrize(
    ("stop", "elapsed", "gone"), [("0", 10, True), ("5", 14, False), ("5", 15, True), ("never", 10**6, False)]
)
def test_a_deleted_pod_ends_before_it_is_removed(stop, elapsed, gone):
    pod = deleted_after_ten_seconds(settled(bound({STOP_SECONDS: stop}), START))
    pod = settled(pod, START + elapsed)
    assert summary(pod)[0] == ("Failed" if gone else "Running")
    assert next_step(pod, START + elapsed).delete == gone


def test_a_half_finished_deletion_is_repeated_unless_a_finalizer_holds_it():
    pod = deleted_after_ten_seconds(settled(bound({RUN_SECONDS: "0"}), START))
    pod["metadata"]["deletionGracePeriodSeconds"] = 0
    assert next_step(pod, START + 10) == PodUpdate(delete=True)
    pod["metadata"]["finalizers"] = ["example.com/hold"]
    assert next_step(pod, START + 10) == PodUpdate()


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (RUN_SECONDS, "-1"),
        (RUN_SECONDS, "nan"),
        (READY_SECONDS, ""),
        (STOP_SECONDS, "9" * 400),
        (EXIT_CODE, "256"),
    ],
)
def test_a_bad_annotation_keeps_the_pod_pending_but_deletable(key, text):
    pod = settled(bound({key: text}), START)
    assert summary(pod) == ("Pending", None)
    assert key in pod["status"]["message"]
    assert next_step(settled(deleted_after_ten_seconds(pod), START + 10), START + 10).delete


def test_a_resize_takes_effect():
    pod = settled(bound(), START)
    pod["spec"]["containers"] = [
        {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": "2"}}}
    ]
    assert settled(pod, START)["status"]["containerStatuses"][0]["resources"] == {"requests": {"cpu": "2"}}


def test_sidecars_run_while_other_init_containers_are_done():
    inits = [{"name": "setup", "image": "a"}, {"name": "sidecar", "image": "a", "restartPolicy": "Always"}]
    statuses = settled(bound(initContainers=inits), START)["status"]["initContainerStatuses"]
    assert [list(status["state"]) for status in statuses] == [["terminated"], ["running"]]


def test_a_readiness_gate_holds_readiness():
    pod = settled(bound(readinessGates=[{"conditionType": "example.com/warm"}]), START)
    assert summary(pod) == ("Running", "False")
    pod["status"]["conditions"].append({"type": "example.com/warm", "status": "True"})
    assert summary(settled(pod, START)) == ("Running", "True")
