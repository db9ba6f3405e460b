import pytest

from sluice.tools.sandbox import nodes
from sluice.tools.sandbox.autoscaler import idle, nodes_to_add

GPU = {"tolerations": [{"operator": "Exists"}], "containers": [{"resources": {"limits": {nodes.GPU: "4"}}}]}


def pods(count, cpu=8, reason="Unschedulable", phase="Pending", nominated="", **spec):
    spec = {"containers": [{"resources": {"requests": {"cpu": cpu}}}]} | spec
    status = {
        "phase": phase,
        "nominatedNodeName": nominated,
        "conditions": [{"type": "PodScheduled", "reason": reason}],
    }
    return [
        {"kind": "Pod", "metadata": {"namespace": "ns", "uid": str(i)}, "spec": spec, "status": status}
        for i in range(count)
    ]


def avoiding(kind, key):
    terms = [{kind: [{"key": key, "operator": "NotIn", "values": ["other"]}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(
    ("waiting", "added"),
    [
        (pods(2), []),  # kube-scheduler has yet to notice cpu-0
        (pods(5), ["cpu-1", "cpu-2"]),
        (pods(50), ["cpu-1", "cpu-2", "cpu-3"]),
        (pods(2, **GPU), ["gpu-0", "gpu-1"]),
        (pods(1, cpu=64), []),
        (pods(3, priority=-10), ["cpu-1"]),
        (pods(3, priority=-11), []),
        (pods(3, nominated="cpu-0"), []),
        (pods(3, reason="SchedulingGated"), []),
        (pods(3, affinity=avoiding("matchExpressions", "rack")), ["cpu-1"]),
        (pods(3, affinity=avoiding("matchExpressions", "kubernetes.io/hostname")), []),
        (pods(3, affinity=avoiding("matchFields", "metadata.name")), []),
    ],
)
def test_just_enough_nodes_are_added(waiting, added):
    assert [node["metadata"]["name"] for node in nodes_to_add([nodes.cpu_node(0)], waiting, 3)] == added


def test_only_its_own_empty_nodes_are_idle():
    present = [nodes.gpu_node(0), *nodes_to_add([], pods(4), 2)]
    for node in present:
        node["metadata"]["uid"] = node["metadata"]["name"]
    running = pods(1, phase="Running", nodeName="cpu-0") + pods(1, phase="Succeeded", nodeName="cpu-1")
    assert list(idle(present, running)) == ["cpu-1"]
