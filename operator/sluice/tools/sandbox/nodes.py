"""Simulated nodes: Node objects that kube-scheduler binds pods to, with no machine behind them."""

from collections.abc import Mapping, Sequence

from sluice.api.base import Obj

GPU = "nvidia.com/gpu"
POOL = "sandbox.sluice.dev/pool"


def node(
    name: str,
    capacity: Mapping[str, str],
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Obj] = (),
) -> Obj:
    room = {"pods": "110", "ephemeral-storage": "1Ti", **capacity}
    standard = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    ready = {"type": "Ready", "status": "True", "reason": "Simulated", "message": "Containers are not run"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**standard, **(labels or {})}},
        "spec": {"taints": list(taints)},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    }


def cpu_node(index: int) -> Obj:
    return node(f"cpu-{index}", {"cpu": "16", "memory": "64Gi"}, {POOL: "cpu"})


def gpu_node(index: int) -> Obj:
    taint = {"key": GPU, "value": "present", "effect": "NoSchedule"}
    return node(f"gpu-{index}", {"cpu": "32", "memory": "256Gi", GPU: "4"}, {POOL: "gpu"}, [taint])
