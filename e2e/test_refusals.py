"""What the webhooks convert and refuse, and what the admission policies refuse."""

import pytest

from e2e.support import builders as make
from e2e.support import features
from e2e.support.admission import await_admitted, await_pods, await_waiting, relabel
from e2e.support.waits import eventually
from sluice.api import keys
from sluice.kube.client import ApiError

V1BETA1 = "kueue.x-k8s.io/v1beta1"


def refusal(write, *args, **options):
    with pytest.raises(ApiError) as caught:
        write(*args, **options)
    assert caught.value.status in (400, 403, 422), caught.value
    return str(caught.value)


def resize(cluster, pod, amount):
    patch = [{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": amount}]
    return cluster.patch(pod, patch, subresource="resize")


def test_v1beta1_is_written_and_read_through_conversion(cluster):
    objects = [*make.queues({"cohort": "all"}, cpu=1), make.workload("by-hand")]
    cluster.apply([obj | {"apiVersion": V1BETA1} for obj in objects])
    await_admitted(cluster, "Workload/by-hand")
    assert cluster.get("ClusterQueue/cq")["spec"]["cohortName"] == "all"
    assert cluster.get("ClusterQueue/cq", api_version=V1BETA1)["spec"]["cohort"] == "all"
    [old] = cluster.list("Workload", api_version=V1BETA1)
    assert old["status"]["admission"]["clusterQueue"] == "cq"


def test_bad_objects_are_refused_with_the_cause(cluster):
    twice = [make.resource_group({"a": {"cpu": 1}}), make.resource_group({"b": {"cpu": 1}})]
    for obj, cause in [
        (make.cluster_queue(cpu=-1), "nominalQuota"),
        (make.cluster_queue(memory="4GB"), "nominalQuota"),
        (make.cluster_queue(cpu={"nominalQuota": 1, "borrowingLimit": 1}), "cohort"),
        (make.cluster_queue(spec={"resourceGroups": twice}), "one group only"),
        (make.flavor(nodeLabels={"bad key": "x"}), "bad key"),
        (make.workload("w", cpu=-1), "negative"),
        (make.pod("p", queue="Upper"), "must be lower case"),
        (make.pod("p", spec={"nodeName": "roomy"}), "cannot set spec.nodeName"),
        (make.job("j", labels={keys.MAX_EXECUTION_TIME: "1h"}), "whole number of seconds"),
        (make.job("j", annotations={keys.MIN_PARALLELISM: "5"}), "below the Job's 1 pods"),
    ]:
        assert cause in refusal(cluster.create, obj)


def test_admitted_work_cannot_grow_or_change_queues(cluster):
    cluster.create(make.queues(cpu=3), make.priority_class("high", 1), make.pod("pod"), make.job("job"))
    cluster.create(make.pod("free", queue=None), make.job("waiting", pods=9, priority="high"))
    [member] = await_pods(cluster, "Job/job", 1)
    eventually(lambda: [cluster.phase(name) for name in ("pod", "free")], ["Running"] * 2)
    await_waiting(cluster, "Job/waiting", "ExceedsMaxQuota")

    if features.has(cluster, "InPlacePodVerticalScaling"):
        for pod in ("Pod/pod", member):
            assert "cannot grow" in refusal(resize, cluster, pod, "1001m")
            resize(cluster, pod, "500m")
        resize(cluster, "Pod/free", "2")
    for ref, labels, cause in [
        ("Job/job", {make.QUEUE_LABEL: "other"}, "only while the Job is suspended"),
        ("Job/job", {make.QUEUE_LABEL: None}, "only while the Job is suspended"),
        ("Job/job", {make.PRIORITY_LABEL: "high"}, "added only while the Job is suspended"),
        ("Job/waiting", {make.PRIORITY_LABEL: None}, "not removed"),
    ]:
        assert cause in refusal(relabel, cluster, ref, labels)
    relabel(cluster, "Job/job", {"unrelated": "label"})
    growth = [{"op": "replace", "path": "/spec/podSets/0/count", "value": 2}]
    assert "podSets" in refusal(cluster.patch, cluster.workload("Job/job"), growth)
