"""A quota share on real Node objects. The arithmetic is tested in tests/state."""

import pytest

from e2e.support import builders as make
from e2e.support.admission import TUNED, await_waiting
from e2e.support.cluster import condition
from e2e.support.waits import eventually


@pytest.mark.config(TUNED)
def test_quota_follows_the_nodes_and_is_shown_everywhere(cluster, operator, nodes):
    def message():
        return (condition(cluster.get("ClusterQueue/cq"), "sluice.dev/QuotaShare") or {}).get("message")

    nodes(make.node("a", gpu=8))  # With its eight CPUs, that makes 88 credits.
    queue = make.cluster_queue(annotations={"sluice.dev/quota-share": "50%"}, **{"example.com/credits": 0})
    cluster.create(make.flavor(), queue, make.local_queue(), make.pod("first", gpu=4))
    eventually(lambda: cluster.phase("first"), "Running")
    cluster.create(make.pod("second", gpu=4))
    await_waiting(cluster, "Pod/second", "WaitingForQuota")
    assert "quota-share of ClusterQueue cq raised above 50%" in " ".join(
        cluster.sluice("explain", "pod/second", "-n", cluster.namespace).stdout.split()
    )

    nodes(make.node("b", gpu=8))
    eventually(lambda: cluster.phase("second"), "Running")
    eventually(message, "Its nominal quota is 50% of the nodes: 88 example.com/credits in default")

    cluster.patch("Node/b", {"spec": {"unschedulable": True}})
    eventually(message, "Its nominal quota is 50% of the nodes: 44 example.com/credits in default")
    assert operator.metric("kueue_cluster_queue_nominal_quota", cluster_queue="cq") == 44
    assert "cq (50% of the nodes)  2 admitted" in cluster.sluice("tree").stdout
    assert cluster.get("ClusterQueue/cq")["metadata"]["generation"] == 1
