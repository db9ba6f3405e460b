"""DRA objects as the node model's facts, and the devices that a pod is charged for."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from sluice.api.base import Obj
from sluice.api.config import Resources
from sluice.engine.model import Key
from sluice.engine.nodes import NodeModel
from sluice.engine.nodes.cluster import NodeTerms
from sluice.engine.nodes.devices import (
    Claim,
    ClaimSpec,
    Device,
    DeviceClass,
    DeviceId,
    DeviceRequest,
    DeviceSlice,
)
from sluice.engine.shape import PodShape
from sluice.facts.device_selectors import CelSelector, traits
from sluice.facts.selectors import node_terms, taints, tolerations

_UNJUDGED_DEVICES = {
    "consumesCounters": "devices that share counters (consumesCounters)",
    "allowMultipleAllocations": "the capacity left on shared devices (allowMultipleAllocations)",
    "bindingConditions": "devices with bindingConditions",
}


def _selectors(parent: Obj) -> tuple[CelSelector, ...]:
    return tuple(
        CelSelector(item.get("cel", {}).get("expression", "")) for item in parent.get("selectors") or ()
    )


def _reach(parent: Obj) -> NodeTerms | None:
    return node_terms(parent["nodeSelector"]) if parent.get("nodeSelector") else None


def device_class(obj: Obj) -> DeviceClass:
    spec = obj.get("spec") or {}
    names = f"deviceclass.resource.kubernetes.io/{obj['metadata']['name']}", spec.get("extendedResourceName")
    return DeviceClass(_selectors(spec), tuple(filter(None, names)))


def device_slice(obj: Obj) -> DeviceSlice:
    spec = obj["spec"]
    driver, pool = spec["driver"], spec["pool"]
    devices = []
    for listed in spec.get("devices") or ():
        device = listed.get("basic") or listed  # v1beta1 nests it
        location = device if spec.get("perDeviceNodeSelection") else spec
        devices.append(
            Device(
                DeviceId(driver, pool["name"], listed["name"]),
                traits(driver, device),
                node=location.get("nodeName") or "",
                reach=_reach(location),
                taints=tuple(
                    t for t in taints(device.get("taints")) if t.effect in ("NoSchedule", "NoExecute")
                ),
                shareable=bool(device.get("allowMultipleAllocations")),
                unjudged=" and ".join(words for key, words in _UNJUDGED_DEVICES.items() if device.get(key)),
            )
        )
    return DeviceSlice(
        driver, pool["name"], tuple(devices), pool.get("generation", 0), pool.get("resourceSliceCount", 1)
    )


def _claim_spec(spec: Obj) -> ClaimSpec:
    devices = spec.get("devices") or {}
    unjudged = [
        f"the device constraint {key} {constraint[key]}"
        for constraint in devices.get("constraints") or ()
        for key in sorted(constraint)
        if key != "requests"
    ]
    requests = []
    for request in devices.get("requests") or ():
        options = request.get("firstAvailable") or [request.get("exactly") or request]
        requests.append(tuple(map(_request, options)))
        if any(option.get("capacity") for option in options):
            unjudged.append(f"the capacity that device request {request['name']} asks for")
    return ClaimSpec(tuple(requests), tuple(unjudged))


def _request(option: Obj) -> DeviceRequest:
    return DeviceRequest(
        option.get("deviceClassName", ""),
        None if option.get("allocationMode") == "All" else option.get("count") or 1,
        _selectors(option),
        tolerations(option.get("tolerations")),
        bool(option.get("adminAccess")),
    )


def claim_template(obj: Obj) -> ClaimSpec:
    return _claim_spec(obj["spec"].get("spec") or {})


def claim(obj: Obj) -> Claim:
    status = obj.get("status") or {}
    allocation = status.get("allocation")
    results = ((allocation or {}).get("devices") or {}).get("results") or ()
    held = tuple(DeviceId(r["driver"], r["pool"], r["device"]) for r in results if not r.get("adminAccess"))
    return Claim(
        _claim_spec(obj.get("spec") or {}),
        allocated=None if allocation is None else held,
        reach=_reach(allocation or {}),
        reserved_for=frozenset(consumer["uid"] for consumer in status.get("reservedFor") or ()),
        deleting=bool(obj["metadata"].get("deletionTimestamp")),
    )


class DeviceCounts(NamedTuple):
    """Devices by the name of their class."""

    per_pod: Mapping[str, int]  # from templates
    shared: Mapping[str, Mapping[str, int]]  # by ResourceClaim; each counts once, however many pods name it


def device_counts(model: NodeModel, shape: PodShape) -> DeviceCounts:
    """Raises ValueError if a claim or template does not exist, or does not say how many devices it takes."""
    per_pod: Counter[str] = Counter()
    shared = {}
    for ref in shape.claims:
        if ref.template:
            spec = model.claim_templates.get(Key(shape.namespace, ref.template))
            per_pod += _count(spec, f"ResourceClaimTemplate {ref.template}")
        else:
            found = model.claims.get(Key(shape.namespace, ref.claim))
            shared[ref.claim] = _count(found.spec if found else None, f"ResourceClaim {ref.claim}")
    return DeviceCounts(per_pod, shared)


def _count(spec: ClaimSpec | None, source: str) -> Counter[str]:
    if spec is None:
        raise ValueError(f"{source} does not exist")
    counts: Counter[str] = Counter()
    for options in spec.requests:
        most: Counter[str] = Counter()  # any of the alternatives may be the one that is given
        for option in options:
            if option.admin:
                continue
            if option.count is None:
                raise ValueError(f"{source} has allocationMode All, so quota cannot count its devices")
            most |= Counter({option.device_class: option.count})
        counts += most
    return counts


def device_charge(counts: Mapping[str, int], resources: Resources) -> dict[str, int]:
    """Devices by class as quota resources. A class that no mapping names costs nothing."""
    totals = {
        mapping.name: sum(counts.get(name, 0) for name in mapping.device_class_names)
        for mapping in resources.device_class_mappings
    }
    return {name: total for name, total in totals.items() if total}
