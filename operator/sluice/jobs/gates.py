"""Holding a pod behind its scheduling gate, and letting it go."""

import hashlib

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.api.writes import Update, merge_patch
from sluice.jobs.injection import Injection, unmark
from sluice.translate.records import Pod, annotations_of, is_gated, labels_of, marked
from sluice.translate.topology_requests import topology_request

_SHAPE = (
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
    """Changes a pod that is being created. Raises ValueError."""
    metadata, spec = pod["metadata"], pod["spec"]
    if spec.get("nodeName"):
        raise ValueError(
            "a queued pod cannot set spec.nodeName, which would start it without admission: "
            "use a nodeSelector on kubernetes.io/hostname"
        )
    topology_request(annotations_of(pod))
    unmark(metadata)
    for key in (keys.FOLLOWER, keys.CHARGED_TO, keys.PLANNED_NODE, keys.PLANNED_AT):
        annotations_of(pod).pop(key, None)
    if spec.get("resourceClaims") and not marked(pod, keys.PREBUILT_WORKLOAD):
        annotations_of(pod).pop(keys.ROLE, None)  # only the hash tells its devices from another member's
    ready_made = is_gated(spec) and labels_of(pod).get(keys.MANAGED) == "true"
    metadata["labels"] = labels_of(pod) | {keys.MANAGED: "true"}
    metadata["annotations"] = ({} if ready_made else {keys.ROLE: role_hash(spec)}) | annotations_of(pod)
    gates = spec.setdefault("schedulingGates", [])
    if all(entry["name"] != keys.ADMISSION_GATE for entry in gates):
        gates.append({"name": keys.ADMISSION_GATE})


def ungate(pod: Pod, injection: Injection) -> Update:
    """Other controllers' gates stay. Raises ConflictError."""
    old, new = pod.load(), pod.load()
    injection.apply(new)
    if injection.pins:
        injection.pins[pod.uid].apply(new)
    if pod.managed:
        new["metadata"]["labels"][keys.MANAGED] = "true"
    own = (keys.ADMISSION_GATE, keys.TOPOLOGY_GATE)
    new["spec"]["schedulingGates"] = [
        entry for entry in old["spec"]["schedulingGates"] if entry["name"] not in own
    ]
    return Update(PODS, old, merge_patch(old, new))


def role_hash(spec: Obj) -> str:
    """Kueue's hash of what a pod asks of the scheduler. It relies on the API server's order of fields."""
    shape = {name: spec.get(name) for name in _SHAPE}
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


def _requests(holder: Obj) -> Obj | None:
    return (holder.get("resources") or {}).get("requests")
