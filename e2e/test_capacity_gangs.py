"""Where ProvisioningRequests meet the placement of gangs."""

import pytest

from e2e.support.builders import flavor, job, manifest, node, pod, queues
from e2e.support.capacity import (
    ATOMIC,
    CHECK,
    SHORT_TIMES,
    answer,
    bound_pods,
    checked_queues,
    consuming,
    placeholders,
    provisioning_check,
    request,
)
from e2e.support.cluster import condition
from e2e.support.waits import eventually

NODE_FIT = {"sluice.dev/node-fit": "true"}


def gang(name, size, **options):
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": size})
    labels = {"scheduling.x-k8s.io/pod-group": name}
    return [
        group,
        *(pod(f"{name}-{index}", labels=labels, **{"queue": None} | options) for index in range(size)),
    ]


@pytest.mark.parametrize("kind", [CHECK, ATOMIC])
def test_booked_room_holds_against_gangs_but_for_the_one_that_consumes_it(cluster, nodes, kind):
    nodes(node("n0", cpu=4), node("n1", cpu=4))
    cluster.create(request("r", kind, 2, cpu=4))
    eventually(lambda: answer(cluster, "r")[0], "True")
    cluster.create(gang("other", 2, cpu=2))
    eventually(
        lambda: condition(cluster.workload("PodGroup/other"), "QuotaReserved")["reason"],
        "TopologyPlacementFailed",
    )

    cluster.create(gang("own", 2, cpu=4, annotations=consuming("r", kind)))
    eventually(lambda: bound_pods(cluster), ["own-0", "own-1"])
    eventually(lambda: answer(cluster, "r", "BookingExpired"), ("True", "CapacityBookingConsumed"))


def test_a_flavor_with_node_fit_asks_for_its_nodes_before_it_is_placed(cluster, nodes):
    _, *rest = checked_queues("capacity", cpu=8)
    cluster.create(provisioning_check(ATOMIC), flavor(annotations=NODE_FIT), rest, job("j", pods=2, cpu=4))

    def assignment():
        return cluster.workload("Job/j")["status"]["admission"]["podSetAssignments"][0]

    eventually(lambda: len(placeholders(cluster)), 2)
    assert (assignment()["delayedTopologyRequest"], "topologyAssignment" in assignment()) == (
        "Pending",
        False,
    )
    nodes(node("n0", cpu=4), node("n1", cpu=4))
    eventually(lambda: len(bound_pods(cluster)), 2)
    assert (assignment()["delayedTopologyRequest"], "topologyAssignment" in assignment()) == ("Ready", True)
    eventually(lambda: placeholders(cluster), [])


@pytest.mark.config(SHORT_TIMES)
def test_a_gang_that_fits_nowhere_asks_for_nodes_of_its_flavor(cluster, nodes):
    _, *rest = queues(cpu=8)
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"scheduling.x-k8s.io/pod-group": "g"}},
    }
    spec = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}
    nodes(node("n0", labels={"pool": "a"}), node("elsewhere"))
    cluster.create(flavor(nodeLabels={"pool": "a"}), rest, gang("g", 2, queue="lq", spec=spec))
    eventually(lambda: sorted(p["spec"].get("nodeName", "") for p in placeholders(cluster)), ["", "n0"])
    assert bound_pods(cluster) == []

    nodes(node("n1", labels={"pool": "a"}))
    eventually(lambda: bound_pods(cluster), ["g-0", "g-1"])
    eventually(
        lambda: placeholders(cluster) + cluster.list("ProvisioningRequest") + cluster.list("PodTemplate"), []
    )
