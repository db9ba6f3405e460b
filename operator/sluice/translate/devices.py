"""DRA objects as the node model's facts."""

from collections.abc import Sequence

from sluice.api.base import Obj
from sluice.scheduler.nodes.dra.index import (
    ClaimSpec,
    Device,
    DeviceClass,
    DeviceId,
    DeviceRequest,
    DeviceSlice,
    ResourceClaim,
)
from sluice.scheduler.nodes.node_info import NodeTerms
from sluice.scheduler.selectors import TaintInfo
from sluice.translate.device_selectors import CelSelector, traits
from sluice.translate.selectors import node_terms, taints, tolerations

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


def device_taints(listed: Sequence[Obj] | None) -> tuple[TaintInfo, ...]:
    """Any other effect is only for information."""
    return tuple(taint for taint in taints(listed) if taint.effect in ("NoSchedule", "NoExecute"))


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
                taints=device_taints(device.get("taints")),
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


def claim(obj: Obj) -> ResourceClaim:
    status = obj.get("status") or {}
    allocation = status.get("allocation")
    results = ((allocation or {}).get("devices") or {}).get("results") or ()
    held = tuple(DeviceId(r["driver"], r["pool"], r["device"]) for r in results if not r.get("adminAccess"))
    return ResourceClaim(
        _claim_spec(obj.get("spec") or {}),
        allocated=None if allocation is None else held,
        reach=_reach(allocation or {}),
        reserved_for=frozenset(consumer["uid"] for consumer in status.get("reservedFor") or ()),
        deleting=bool(obj["metadata"].get("deletionTimestamp")),
    )
