"""Adds Sluice's scheduling gate to a pod, and removes it."""

import hashlib

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.api.writes import Update, merge_patch
from sluice.jobs.injection import Injection, add_gate, remove_admission_marks
from sluice.translate.pod_sets import topology_request
from sluice.translate.records import PodRecord, annotation_or_label, annotations_of, is_gated, labels_of

_HASHED_FIELDS = (
    "affinity",
    "containers",
    "initContainers",
    "nodeSelector",
    "overhead",
    "priority",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
)


def gate(pod: Obj) -> None:
    """Gates a pod that is being created, and removes marks that only Sluice may set. Raises ValueError."""
    metadata, spec = pod["metadata"], pod["spec"]
    if spec.get("nodeName"):
        raise ValueError(
            "a queued pod cannot set spec.nodeName, which would start it without admission: "
            "use a nodeSelector on kubernetes.io/hostname"
        )
    topology_request(annotations_of(pod))
    remove_admission_marks(metadata)
    for key in (keys.FOLLOWER, keys.CHARGED_TO, keys.PLANNED_NODE, keys.PLANNED_AT):
        annotations_of(pod).pop(key, None)
    if spec.get("resourceClaims") and not annotation_or_label(pod, keys.PREBUILT_WORKLOAD):
        # Only the computed hash tells its devices from those of another member.
        annotations_of(pod).pop(keys.ROLE_HASH, None)
    already_gated = is_gated(spec) and labels_of(pod).get(keys.MANAGED) == "true"
    metadata["labels"] = labels_of(pod) | {keys.MANAGED: "true"}
    computed = {} if already_gated else {keys.ROLE_HASH: role_hash(spec)}
    metadata["annotations"] = computed | annotations_of(pod)
    add_gate(spec, keys.ADMISSION_GATE)


def ungate(pod: PodRecord, injection: Injection) -> Update:
    """Returns the write that applies an admission and removes only Sluice's gates. Raises ConflictError."""
    old, new = pod.load(), pod.load()
    injection.apply_to_pod(new, pod.uid)
    if pod.managed:
        new["metadata"]["labels"][keys.MANAGED] = "true"
    new["spec"]["schedulingGates"] = [
        entry for entry in old["spec"]["schedulingGates"] if entry["name"] not in keys.GATES
    ]
    return Update(PODS, old, merge_patch(old, new))


def role_hash(spec: Obj) -> str:
    """Returns Kueue's hash of what a pod asks of a node. It relies on the API server's order of fields."""
    shape = {name: spec.get(name) for name in _HASHED_FIELDS}
    for name in ("containers", "initContainers"):
        shape[name] = [
            {"ports": container.get("ports"), "resources": {"requests": _requests(container)}}
            for container in spec.get(name) or ()
        ] or None
    if "resources" in spec:
        shape["resources"] = _requests(spec)
    else:
        del shape["resources"]
    return hashlib.sha256(orjson.dumps({"spec": shape})).hexdigest()[:8]


def _requests(container_or_pod: Obj) -> Obj | None:
    return (container_or_pod.get("resources") or {}).get("requests")
