"""Keeps a node model true from the cluster's objects."""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.quantity import parse_amount
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import DisruptionBudget, Node, PodInfo
from sluice.translate import devices, volumes
from sluice.translate.device_taints import TaintedSlices, taint_rule
from sluice.translate.placeholders import stands_in_for
from sluice.translate.records import annotations_of, key_of, labels_of
from sluice.translate.selectors import label_selector, taints
from sluice.translate.shapes import resident_shape


def node(obj: Obj) -> Node:
    spec, status = obj.get("spec") or {}, obj.get("status") or {}
    return Node(
        obj["metadata"]["name"],
        {name: parse_amount(name, amount) for name, amount in (status.get("allocatable") or {}).items()},
        _labels(obj),
        taints(spec.get("taints")),
        cordoned=bool(spec.get("unschedulable")),
        ready=all(c["status"] == "True" for c in status.get("conditions") or () if c["type"] == "Ready"),
    )


def budget(obj: Obj) -> DisruptionBudget | None:
    """None for one without a selector, which covers no pod."""
    selector, status = (obj.get("spec") or {}).get("selector"), obj.get("status") or {}
    if selector is None:
        return None
    disrupted = frozenset(status.get("disruptedPods") or ())
    return DisruptionBudget(
        label_selector(selector, "spec.selector"), status.get("disruptionsAllowed", 0), disrupted
    )


def _labels(obj: Obj) -> dict[str, str]:
    return dict(labels_of(obj))


def _name(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


# How an object is named, what it means, and where that goes.
_Route = tuple[Callable[[Obj], Any], Callable[[Obj], Any], Callable[[Any, Any], None]]


def _routes(model: NodeCache) -> dict[str, _Route]:
    """For each kind but Pod."""
    slices = TaintedSlices(model)
    return {
        "Node": (_name, node, model.set_node),
        "Namespace": (_name, _labels, model.set_namespace),
        "PersistentVolumeClaim": (key_of, volumes.volume_claim, model.set_volume_claim),
        "PersistentVolume": (_name, volumes.volume, model.set_volume),
        "StorageClass": (_name, volumes.delayed_binding, model.set_delayed_binding),
        "CSINode": (_name, volumes.attach_limits, model.set_attach_limits),
        "DeviceClass": (_name, devices.device_class, model.set_device_class),
        "ResourceSlice": (_name, devices.device_slice, slices.set_slice),
        "DeviceTaintRule": (_name, taint_rule, slices.set_rule),
        "ResourceClaim": (key_of, devices.claim, model.set_claim),
        "ResourceClaimTemplate": (key_of, devices.claim_template, model.set_claim_template),
        "PodDisruptionBudget": (key_of, budget, model.set_budget),
    }


def nominated_node(pod: Obj) -> str:
    return str((pod.get("status") or {}).get("nominatedNodeName") or "")


class _Nominee(NamedTuple):
    uid: str


class NodeFeed:
    """Takes pods and the kinds of `_routes`, each with its `kind` set, in any order. It keeps none of them.

    A pod occupies its node under its UID. A plan made under that key stays while the pod is unbound, gives
    way to the binding, and goes when the pod ends or is deleted. A pod that has preempted others occupies the
    node that it is nominated to, since kube-scheduler keeps that room for it.
    """

    def __init__(self, model: NodeCache) -> None:
        self.model, self._routes = model, _routes(model)
        self._digests: dict[str, int] = {}  # of bound pods, by UID
        self._nominees: set[str] = set()

    def apply(self, obj: Obj) -> None:
        if obj["kind"] == "Pod":
            self._apply_pod(obj)
        else:
            identify, translate, store = self._routes[obj["kind"]]
            fact = None  # what cannot be read counts as absent, rather than as it was before
            try:
                fact = translate(obj)
            finally:
                store(identify(obj), fact)

    def delete(self, obj: Obj) -> None:
        """Needs only the kind, and the name, namespace and UID in the metadata."""
        if obj["kind"] == "Pod":
            self._digests.pop(obj["metadata"]["uid"], None)
            self.model.vacate(obj["metadata"]["uid"])
            self._unnominate(obj["metadata"]["uid"])
        else:
            identify, _, store = self._routes[obj["kind"]]
            store(identify(obj), None)

    def _apply_pod(self, pod: Obj) -> None:
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
        if status.get("phase") in ("Succeeded", "Failed"):
            self.delete(pod)
        elif spec.get("nodeName"):
            uid, digest = metadata["uid"], _digest(metadata, spec, status)
            if self._digests.get(uid) != digest or self.model.occupant(uid) is None:
                self.model.occupy(uid, _occupant(pod))
                self._digests[uid] = digest
                self._unnominate(uid)
        elif (name := nominated_node(pod)) and not (
            metadata.get("deletionTimestamp") or annotations_of(pod).get(keys.PLANNED_NODE)
        ):
            self._nominees.add(metadata["uid"])
            nominee = PodInfo(name, resident_shape(pod), priority=spec.get("priority") or 0)
            self.model.occupy(_Nominee(metadata["uid"]), nominee)
        elif self._nominees:
            self._unnominate(metadata["uid"])

    def _unnominate(self, uid: str) -> None:
        if uid in self._nominees:
            self._nominees.remove(uid)
            self.model.vacate(_Nominee(uid))


def _occupant(pod: Obj) -> PodInfo:
    metadata, spec = pod["metadata"], pod["spec"]
    # Deleting the store of a static pod does not stop the pod.
    static = keys.STATIC_POD in annotations_of(pod)
    return PodInfo(
        sys.intern(spec["nodeName"]),
        resident_shape(pod),
        terminating=bool(metadata.get("deletionTimestamp")),
        name="" if static or stands_in_for(pod) else metadata["name"],  # booked room is no gang's to take
        priority=spec.get("priority") or 0,
        grace_ends_at=seconds(metadata.get("deletionTimestamp")) or math.inf,
    )


def _digest(metadata: Obj, spec: Obj, status: Obj) -> int:
    """Of what can change about a bound pod's room. Most of a pod's events change none of it."""
    parts = [
        metadata.get("labels"),
        metadata.get("deletionTimestamp"),
        spec.get("resources"),
        status.get("resources"),
        status.get("allocatedResources"),
        status.get("resourceClaimStatuses"),
        status.get("extendedResourceClaimStatus"),
        [c.get("reason") for c in status.get("conditions") or () if c["type"] == "PodResizePending"],
    ]
    for listed in (
        spec.get("initContainers"),
        spec.get("containers"),
        status.get("initContainerStatuses"),
        status.get("containerStatuses"),
    ):
        for container in listed or ():
            parts += container.get("resources"), container.get("allocatedResources")
    return hash(orjson.dumps(parts))
