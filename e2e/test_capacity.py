"""ProvisioningRequests that Sluice answers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.support.builders import container, local_queue, manifest, node, pod, queues
from e2e.support.capacity import (
    ATOMIC,
    CHECK,
    PLACEHOLDER,
    SHORT_TIMES,
    answer,
    bound_pods,
    cause,
    checked_queues,
    checks,
    consumer,
    job_with_defaults,
    placeholders,
    provisioning_check,
    request,
)
from e2e.support.cluster import condition, is_true
from e2e.support.waits import eventually, holds
from sluice.kube.client import ApiError
from sluice.tools.sandbox import autoscaler, examples, local
from sluice.translate.requests import pod_requests

FOUND, NOT_FOUND = ("True", "CapacityIsFound"), ("False", "CapacityIsNotFound")
PROVISIONED, CONSUMED = ("True", "CapacityIsProvisioned"), ("True", "CapacityBookingConsumed")


def unschedulable(cluster):
    return sum(condition(p, "PodScheduled").get("reason") == "Unschedulable" for p in placeholders(cluster))


def fits(cluster, name, cpu):
    """Whether there is room for one more pod, leaving nothing booked."""
    cluster.create(request(name, CHECK, 1, cpu=cpu))
    status = eventually(lambda: answer(cluster, name)[0])
    cluster.delete(f"ProvisioningRequest/{name}")
    return status == "True"


def test_a_booking_holds_across_a_crash_and_is_never_counted_twice(cluster, nodes, operator):
    nodes(node("n0", cpu=10))
    cluster.create(request("first", CHECK, 4, cpu=2))
    eventually(lambda: answer(cluster, "first"), FOUND)
    cluster.create(
        request("second", CHECK, 2, cpu=2), request("once", CHECK, 2, cpu=2, parameters={"noRetry": "true"})
    )
    eventually(lambda: answer(cluster, "second"), NOT_FOUND)
    eventually(lambda: answer(cluster, "once", "Failed"), ("True", "CapacityIsNotFound"))

    cluster.create(consumer(f"p{i}", "first", CHECK, cpu=2) for i in range(2))
    eventually(lambda: bound_pods(cluster), ["p0", "p1"])
    assert (fits(cluster, "two", 2), fits(cluster, "three", 3)) == (True, False)
    operator.kill()
    operator.start()
    assert (fits(cluster, "two-again", 2), fits(cluster, "three-again", 3)) == (True, False)

    cluster.create(consumer(f"p{i}", "first", CHECK, cpu=2) for i in range(2, 4))
    eventually(lambda: answer(cluster, "first", "BookingExpired"), CONSUMED)
    nodes(node("n1", cpu=2))
    eventually(lambda: answer(cluster, "second"), FOUND)  # well within its backoff of a minute

    cluster.create(request("atomic", ATOMIC, 1, cpu=2))
    eventually(lambda: unschedulable(cluster), 1)  # the only free room is booked
    cluster.delete("ProvisioningRequest/second")
    eventually(lambda: answer(cluster, "atomic")[0], "True")


def test_consumers_that_came_before_their_request_are_not_counted_twice(cluster, nodes):
    nodes(node("n0", cpu=4))
    cluster.create(consumer(f"p{i}", "r", CHECK, cpu=2) for i in range(2))
    eventually(lambda: bound_pods(cluster), ["p0", "p1"])
    cluster.create(request("r", CHECK, 2, cpu=2))
    eventually(lambda: (answer(cluster, "r"), answer(cluster, "r", "BookingExpired")), (FOUND, CONSUMED))


def test_a_hopeless_request_fails_with_the_cause(cluster):
    _, orphan = request("orphan", CHECK, 1)
    cluster.create(orphan, request("huge", ATOMIC, 2**31 - 1), reversed(request("late", CHECK, 1)))
    eventually(
        lambda: cause(cluster, "orphan", "Failed"),
        f"PodTemplate orphan does not exist in namespace {cluster.namespace}",
    )
    eventually(lambda: "the limit is 5000" in cause(cluster, "huge", "Failed"))
    eventually(lambda: answer(cluster, "late")[0], "True")
    assert placeholders(cluster) == []


def test_placeholders_are_harmless_and_free_and_nobody_else_is(cluster, nodes):
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    cluster.patch(f"Namespace/{cluster.namespace}", restricted)
    cluster.create(queues(cpu=0), local_queue("default"))
    eventually(lambda: is_true(cluster.get("LocalQueue/default"), "Active"))
    nodes(node("n0", cpu=4))
    risky = {
        "hostNetwork": True,
        "priorityClassName": "system-node-critical",
        "initContainers": [container("init")],
    }
    cluster.create(request("r", ATOMIC, 2, cpu=4, spec=risky))
    eventually(lambda: unschedulable(cluster), 1)
    first, _ = placeholders(cluster)
    assert (first["spec"]["priority"], first["spec"]["preemptionPolicy"]) == (-10, "Never")
    assert cluster.list("Workload") == []

    takeover = [{"op": "replace", "path": "/spec/containers/0/image", "value": "trainer"}]
    for change in (takeover, {"metadata": {"labels": {PLACEHOLDER: None}}}):
        with pytest.raises(ApiError, match="cannot be changed"):
            cluster.patch(first, change)
    copy = manifest(
        "v1", "Pod", "copy", labels=first["metadata"]["labels"], annotations=first["metadata"]["annotations"]
    )
    cluster.create(copy | {"spec": first["spec"] | {"nodeName": ""}})
    assert cluster.gated("copy")
    cluster.delete("Pod/copy")

    nodes(node("n1", cpu=4))
    eventually(lambda: answer(cluster, "r"), PROVISIONED)
    cluster.delete("ProvisioningRequest/r", propagationPolicy="Orphan")  # so that only Sluice can remove them
    eventually(lambda: placeholders(cluster), [])


def test_placeholders_obey_a_resource_quota_and_give_way_under_it(cluster, nodes):
    scope = {
        "matchExpressions": [
            {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
        ]
    }
    cluster.create(
        manifest("v1", "ResourceQuota", "all", spec={"hard": {"requests.cpu": "8"}}),
        manifest("v1", "ResourceQuota", "urgent", spec={"hard": {"pods": "0"}, "scopeSelector": scope}),
    )
    eventually(lambda: all(quota["status"]["used"] for quota in cluster.list("ResourceQuota")))
    nodes(node("n0", cpu=8))
    cluster.create(
        request("big", ATOMIC, 5, cpu=2),
        request("scoped", ATOMIC, 1, spec={"priorityClassName": "system-node-critical"}),
    )
    for name, quota in (("big", "all"), ("scoped", "urgent")):
        eventually(lambda name=name: answer(cluster, name), NOT_FOUND)
        assert f"ResourceQuota {quota} has" in cause(cluster, name, "Provisioned")

    # The webhook that makes room for consumers is registered only once the cluster has a request.
    eventually(lambda: "/make-room" in str(cluster.get("ValidatingWebhookConfiguration/sluice")["webhooks"]))
    cluster.create(request("r", ATOMIC, 4, cpu=2))
    eventually(lambda: answer(cluster, "r"), FOUND)
    with pytest.raises(ApiError, match="exceeded quota"):
        cluster.create(pod("stranger", queue=None, cpu=2))
    cluster.create(consumer("p0", "r", ATOMIC, cpu=2))
    holds(lambda: len(placeholders(cluster)), 3)
    with ThreadPoolExecutor() as pool:
        list(pool.map(cluster.create, (consumer(f"p{i}", "r", ATOMIC, cpu=2) for i in range(1, 4))))
    eventually(lambda: bound_pods(cluster), ["p0", "p1", "p2", "p3"])
    eventually(lambda: answer(cluster, "r", "BookingExpired"), CONSUMED)
    assert placeholders(cluster) == []


@pytest.mark.config(SHORT_TIMES)
def test_time_ends_every_request_even_across_a_crash(cluster, nodes, operator):
    nodes(node("n0", cpu=4))
    cluster.create(request("slow", ATOMIC, 2, cpu=4))
    eventually(lambda: "did not all come within 4 s" in cause(cluster, "slow", "Provisioned"))
    eventually(lambda: placeholders(cluster), [])

    nodes(node("n1", cpu=4))
    eventually(lambda: answer(cluster, "slow")[0], "True")
    operator.kill()
    operator.start()
    eventually(lambda: placeholders(cluster), [])
    eventually(lambda: cluster.list("ProvisioningRequest"), [])
    assert cluster.list("Workload") == []


@pytest.fixture
def start_autoscaler(cluster, nodes, control_plane):
    yield lambda: local.start_autoscaler(control_plane, 4)
    if "autoscaler" in control_plane.supervisor.children:
        control_plane.supervisor.stop("autoscaler")
    for added in cluster.list("Node", labels=autoscaler.ADDED):
        cluster.delete(added)


def test_an_autoscaler_adds_nodes_for_placeholders_that_must_keep_off_booked_room(
    cluster, nodes, start_autoscaler
):
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]}  # not for a marker
    cluster.create(manifest("v1", "LimitRange", "defaults", spec=defaults))
    nodes(node("n0", cpu=8))
    cluster.create(request("booking", CHECK, 1, cpu=8))
    eventually(lambda: answer(cluster, "booking"), FOUND)
    cluster.create(request("r", ATOMIC, 2, cpu=4))
    eventually(lambda: unschedulable(cluster), 2)
    assert not fits(cluster, "more", 1)
    start_autoscaler()
    eventually(lambda: answer(cluster, "r"), PROVISIONED)
    eventually(lambda: [p["spec"]["nodeName"] for p in placeholders(cluster)], ["cpu-0"] * 2)


def test_placeholders_keep_off_booked_room_where_markers_are_refused(cluster, nodes):
    least = {"limits": [{"type": "Container", "min": {"cpu": "1"}}]}
    cluster.create(manifest("v1", "LimitRange", "least", spec=least))
    nodes(node("n0", cpu=8))
    cluster.create(request("booking", CHECK, 1, cpu=8))
    eventually(lambda: answer(cluster, "booking"), FOUND)
    cluster.create(request("r", ATOMIC, 1, cpu=4))
    eventually(lambda: unschedulable(cluster), 1)
    assert len(placeholders(cluster)) == 1
    nodes(node("n1", cpu=8))
    eventually(lambda: answer(cluster, "r"), PROVISIONED)


def test_a_template_has_the_defaults_and_the_overhead_that_its_pods_will_have(cluster):
    cluster.create(provisioning_check("theirs.example.com"), checked_queues("capacity", cpu=9, memory="9Gi"))
    cluster.create(job_with_defaults(cluster, "j", cpu=3, overhead=2, memory="1Gi"))
    [asked] = eventually(lambda: cluster.list("PodTemplate"))
    assert pod_requests(asked["template"]["spec"]) == {"cpu": 5000, "memory": 2**30}


def test_the_example_goes_from_no_nodes_to_running_through_a_failed_try(cluster, start_autoscaler):
    config, *rest, pretrain = examples.load("capacity.yaml")
    config["spec"] |= {"parameters": {"ValidUntilSeconds": "3"}, "retryStrategy": {"backoffBaseSeconds": 1}}
    pretrain["spec"]["template"]["metadata"] = {}
    cluster.create(config, rest, pretrain)
    eventually(lambda: checks(cluster, pretrain)["capacity"]["retryCount"] >= 1)
    assert "Not provisioned within 3 s" in condition(cluster.workload(pretrain), "Evicted")["message"]
    assert cluster.get(pretrain)["spec"]["suspend"]

    cluster.patch(config, {"spec": {"parameters": {"ValidUntilSeconds": "600"}}})
    eventually(
        lambda: [r["spec"]["parameters"] for r in cluster.list("ProvisioningRequest")],
        [{"ValidUntilSeconds": "600"}],
    )
    eventually(lambda: unschedulable(cluster), 3)
    start_autoscaler()
    eventually(lambda: [p["status"]["phase"] for p in cluster.owned("Pod", pretrain)], ["Running"] * 3)
    eventually(lambda: placeholders(cluster), [])
    assert len(cluster.list("Node")) == 3
    [asked] = cluster.list("ProvisioningRequest")
    assert asked["metadata"]["name"].endswith(
        f"-capacity-{checks(cluster, pretrain)['capacity']['retryCount'] + 1}"
    )

    for each in cluster.owned("Pod", pretrain):
        cluster.finish(each)
    eventually(lambda: cluster.list("ProvisioningRequest") + cluster.list("PodTemplate"), [])
