import pytest

from sluice.errors import UserError
from sluice.tools.objects import starter_queues
from sluice.tools.sandbox.nodes import GPU, cpu_node, gpu_node, node

PRODUCT = "nvidia.com/gpu.product"


def proposal(nodes, daemons=()):
    (*flavors, queue, _), remarks = starter_queues.propose(nodes, daemons, "main", "default")
    [group] = queue["spec"]["resourceGroups"]
    quotas = {f["name"]: {r["name"]: r["nominalQuota"] for r in f["resources"]} for f in group["flavors"]}
    return {flavor["metadata"]["name"]: flavor["spec"] for flavor in flavors}, quotas, " ".join(remarks)


def test_pools_become_flavors_with_accelerators_last():
    flavors, quotas, _ = proposal([gpu_node(0), gpu_node(1), cpu_node(0)])
    assert [(name, each["cpu"], each[GPU]) for name, each in quotas.items()] == [
        ("cpu", "16", "0"),
        ("gpu", "64", "8"),
    ]
    assert flavors["gpu"]["tolerations"] == [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]


def test_each_model_of_gpu_is_a_flavor_and_zones_are_not():
    models = ["A100-SXM4", "A100-SXM4", "H100"]
    nodes = [
        node(f"g{i}", {"cpu": "8", GPU: "8"}, {PRODUCT: model, "zone": f"z{i % 2}"})
        for i, model in enumerate(models)
    ]
    flavors, quotas, _ = proposal([*nodes, node("c", {"cpu": "4"}, {"zone": "z0"})])
    assert {name: each[GPU] for name, each in quotas.items()} == {
        "standard": "0",
        "a100-sxm4": "16",
        "h100": "8",
    }
    assert flavors["h100"] == {"nodeLabels": {PRODUCT: "H100"}}


def test_only_room_that_work_can_use_counts():
    cordoned = cpu_node(1) | {"spec": {"unschedulable": True}}
    control = node(
        "cp", {"cpu": "4"}, taints=[{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]
    )
    daemon = {
        "metadata": {"name": "d", "namespace": "a"},
        "spec": {
            "nodeName": "cpu-0",
            "containers": [{"name": "c", "resources": {"requests": {"cpu": "500m"}}}],
        },
    }
    _, quotas, remarks = proposal([cpu_node(0), cordoned, control], [daemon])
    assert (quotas["standard"]["cpu"], "Left out: 2" in remarks) == ("15500m", True)
    with pytest.raises(UserError, match="none of the 2 nodes"):
        proposal([cordoned, control])


def test_it_says_when_no_label_tells_nodes_apart():
    flavors, _, remarks = proposal([node("a", {"cpu": "4"}), node("b", {"cpu": "4", GPU: "1"})])
    assert (list(flavors), "no label tells them apart" in remarks) == (["standard"], True)
