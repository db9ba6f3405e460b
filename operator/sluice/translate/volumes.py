"""PersistentVolumes and their claims as the node model's facts."""

from sluice.api.base import Obj
from sluice.scheduler.nodes.node_info import NodeTerms, Volume, VolumeClaim
from sluice.scheduler.selectors import Requirement
from sluice.translate.selectors import node_terms

# Each label that confines a volume, and the one that a node may have instead.
_ZONE_LABELS = {
    f"{domain}/{level}": f"topology.kubernetes.io/{level}"
    for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}
_UNZONED = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)


def volume_claim(obj: Obj) -> VolumeClaim:
    metadata, spec = obj["metadata"], obj.get("spec") or {}
    # A volumeName alone is only a wish; kube-scheduler waits for this annotation.
    annotations = metadata.get("annotations") or {}
    bound = "pv.kubernetes.io/bind-completed" in annotations
    storage_class = annotations.get("volume.beta.kubernetes.io/storage-class") or spec.get("storageClassName")
    return VolumeClaim(
        volume=spec.get("volumeName", "") if bound else "",
        exclusive="ReadWriteOncePod" in (spec.get("accessModes") or ()),
        deleting=bool(metadata.get("deletionTimestamp")),
        storage_class="" if spec.get("volumeName") else storage_class or "",
    )


def delayed_binding(storage_class: Obj) -> bool:
    return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"


def volume(obj: Obj) -> Volume:
    required = ((obj.get("spec") or {}).get("nodeAffinity") or {}).get("required")
    reach = [node_terms(required)] if required else []
    labels = obj["metadata"].get("labels") or {}
    reach += [_zone_terms(key, labels[key]) for key in _ZONE_LABELS if labels.get(key)]
    csi = (obj.get("spec") or {}).get("csi") or {}
    return Volume(tuple(reach), csi.get("driver", ""), csi.get("volumeHandle", ""))


def attach_limits(csi_node: Obj) -> dict[str, int]:
    drivers = (csi_node.get("spec") or {}).get("drivers") or ()
    return {d["name"]: d["allocatable"]["count"] for d in drivers if "count" in (d.get("allocatable") or {})}


def _zone_terms(key: str, value: str) -> NodeTerms:
    zones = tuple(value.split("__"))
    renamed = Requirement(key, "DoesNotExist"), Requirement(_ZONE_LABELS[key], "In", zones)
    return (Requirement(key, "In", zones),), renamed, _UNZONED
