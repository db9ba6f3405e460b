"""A first set of flavors and queues for the nodes that a cluster has."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.quantity import parse_amount
from sluice.api.resources import CLUSTER_QUEUES, FLAVORS, LOCAL_QUEUES
from sluice.errors import UserError
from sluice.scheduler.diagnosis.format import format_amount
from sluice.tools.objects.manifests import manifest, without_empty
from sluice.translate.records import annotations_of, controller_of, labels_of
from sluice.translate.shapes import pod_shape
from sluice.translate.status import holds

# Labels that name a model of accelerator, a way of paying or a processor: such nodes are not interchangeable.
_HARDWARE = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "cloud.google.com/gke-spot",
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/capacityType",
    "kubernetes.azure.com/scalesetpriority",
    "kubernetes.io/arch",
    "kubernetes.io/os",
)
_POOLS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
)
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_MOST_FLAVORS = 64
_Pool = tuple[dict[str, str], list[Obj]]  # the labels that select it, and its nodes


def is_daemon(pod: Obj) -> bool:
    owner = controller_of(pod)
    tied = keys.STATIC_POD in annotations_of(pod) or (owner is not None and owner["kind"] == "DaemonSet")
    return tied and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def propose(
    nodes: Sequence[Obj], daemons: Sequence[Obj], name: str, namespace: str
) -> tuple[list[Obj], list[str]]:
    """The objects, and remarks on them."""
    usable = [node for node in nodes if _usable(node)]
    if not usable:
        raise UserError(
            f"none of the {len(nodes)} nodes found is ready for work, so there is nothing to give quota for"
        )
    remarks = [f"Quota is what {len(usable)} nodes can allocate, less what DaemonSets request."]
    if len(usable) < len(nodes):
        remarks.append(
            f"Left out: {len(nodes) - len(usable)} that are cordoned, not ready or for the control plane."
        )
    pools = sorted(_pools(usable), key=lambda pool: (bool(_devices(pool[1][0])), sorted(pool[0].items())))
    flavors, room = [], dict[str, Counter[str]]()
    for labels, members in pools:
        flavor = _flavor_name(labels, room)
        room[flavor] = _capacity(members, daemons)
        flavors.append(manifest(FLAVORS, flavor, _flavor_spec(labels, members)))
        remarks.append(f"Flavor {flavor} has {len(members)} of them.")
        if len(set(map(_hardware, members))) > 1:
            remarks.append("Its nodes differ, but no label tells them apart: label them and run this again.")
    # One group, so that a pod's CPUs and accelerators always come from the same nodes.
    covered = sorted(
        {resource for amounts in room.values() for resource in amounts},
        key=lambda r: (r not in ("cpu", "memory"), r),
    )
    quotas = [
        {"name": flavor, "resources": [{"name": r, "nominalQuota": _rounded(r, amounts[r])} for r in covered]}
        for flavor, amounts in room.items()
    ]
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": covered, "flavors": quotas}]}
    remarks.append(f"To queue a Job in namespace {namespace}, label it {keys.QUEUE}: {name}")
    queues = [
        manifest(CLUSTER_QUEUES, name, spec),
        manifest(LOCAL_QUEUES, name, {"clusterQueue": name}, namespace),
    ]
    return [*flavors, *queues], remarks


def _usable(node: Obj) -> bool:
    reserved = any(key in _CONTROL_PLANE for key, _, _ in _taints(node))
    return holds(node, "Ready") and not reserved and not node.get("spec", {}).get("unschedulable")


def _taints(node: Obj) -> frozenset[tuple[str, str, str]]:
    """Those that keep pods out, and that are not a passing condition."""
    return frozenset(
        (taint["key"], taint.get("value", ""), taint["effect"])
        for taint in node.get("spec", {}).get("taints") or ()
        if taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith("node.kubernetes.io/")
    )


def _allocatable(node: Obj) -> dict[str, int]:
    listed = node["status"].get("allocatable", {}).items()
    amounts = {
        r: parse_amount(r, v) for r, v in listed if r != "pods" and not r.startswith("attachable-volumes-")
    }
    return without_empty(amounts)


def _devices(node: Obj) -> frozenset[str]:
    return frozenset(resource for resource in _allocatable(node) if "/" in resource)


def _hardware(node: Obj) -> Hashable:
    return _devices(node), _taints(node), tuple(map(labels_of(node).get, _HARDWARE))


def _pools(nodes: Sequence[Obj]) -> list[_Pool]:
    """Splits by one label after another, each time by that which best tells unlike nodes apart."""
    sorts = [_hardware(node) for node in nodes]
    labels = [labels_of(node) for node in nodes]

    def rank(chosen: list[str]) -> tuple[int, bool, bool, int, str]:
        values = [tuple(map(own.get, chosen)) for own in labels]
        count, last = len(set(values)), chosen[-1] if chosen else ""
        mixed = len(set(zip(values, sorts, strict=True))) - count
        partial = any(last not in own for own in labels)  # no selector keeps pods on the nodes that lack it
        return (
            mixed if count <= _MOST_FLAVORS else len(nodes),
            partial,
            last not in (*_HARDWARE, *_POOLS),
            count,
            last,
        )

    chosen: list[str] = []
    candidates = {key for own in labels for key in own} - {keys.HOSTNAME}
    while candidates and (best := min(rank([*chosen, key]) for key in candidates))[0] < rank(chosen)[0]:
        chosen.append(best[-1])
    pools: dict[tuple[tuple[str, str], ...], list[Obj]] = defaultdict(list)
    for node, own in zip(nodes, labels, strict=True):
        pools[tuple((key, own[key]) for key in chosen if key in own)].append(node)
    return [(dict(selector), members) for selector, members in pools.items()]


def _flavor_name(labels: dict[str, str], taken: dict[str, Counter[str]]) -> str:
    words = (key.rpartition("/")[2] if value in ("", "true") else value for key, value in labels.items())
    base = re.sub("[^a-z0-9]+", "-", "-".join(words).lower())[:60].strip("-") or "standard"
    return next(
        name for name in (base, *(f"{base}-{n}" for n in range(2, len(taken) + 2))) if name not in taken
    )


def _flavor_spec(labels: dict[str, str], nodes: Sequence[Obj]) -> Obj:
    """An accelerator's taint is tolerated for the work. Any other is for the work to tolerate."""
    devices = frozenset[str]().union(*map(_devices, nodes))
    of_devices = {(key, effect) for node in nodes for key, _, effect in _taints(node) if key in devices}
    shared = frozenset.intersection(*map(_taints, nodes))
    spec = {
        "nodeLabels": labels,
        "nodeTaints": [
            without_empty({"key": k, "value": v, "effect": e})
            for k, v, e in sorted(shared)
            if k not in devices
        ],
        "tolerations": [
            {"key": key, "operator": "Exists", "effect": effect} for key, effect in sorted(of_devices)
        ],
    }
    return without_empty(spec)


def _capacity(nodes: Sequence[Obj], daemons: Sequence[Obj]) -> Counter[str]:
    room, names = Counter[str](), {node["metadata"]["name"] for node in nodes}
    for node in nodes:
        room.update(_allocatable(node))
    for pod in daemons:
        if pod["spec"].get("nodeName") in names:
            room.subtract(dict(pod_shape(pod["metadata"]["namespace"], pod).requests))
    return +room


def _rounded(resource: str, amount: int) -> str:
    """Down to whole Gi, where that loses little."""
    coarse = resource in ("memory", "ephemeral-storage") and amount > 2**34
    return format_amount(resource, amount - amount % 2**30 if coarse else amount)
