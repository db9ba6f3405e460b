"""The objects that fill the node cache, as the API server sends them."""

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.translate.nodes import NodeCacheUpdater
from sluice.translate.shapes import pod_shape

DRIVER = "test.driver.com"


def obj(kind, name, metadata=None, **fields):
    return {
        "kind": kind,
        "metadata": {"name": name, "namespace": "ns", "uid": name, **(metadata or {})},
        **fields,
    }


def node(name="n", labels=None, **allocatable):
    allocatable = {"cpu": "8", "pods": "110"} | allocatable
    return obj("Node", name, {"labels": labels}, status={"allocatable": allocatable})


def pod(name="p", on=None, requests=None, port=None, status=None, **spec):
    container = {"name": "c", "resources": {"requests": requests or {"cpu": "1"}}}
    container |= {"ports": [{"containerPort": port, "hostPort": port}]} if port else {}
    return obj("Pod", name, spec={"nodeName": on, "containers": [container], **spec}, status=status or {})


def uses(*claims, templates=()):
    entries = [{"name": name, "resourceClaimName": name} for name in claims]
    return {
        "resourceClaims": entries + [{"name": name, "resourceClaimTemplateName": name} for name in templates]
    }


def resource_slice(name, devices, pool=None, generation=1, count=1, **where):
    devices = [{"name": device} if isinstance(device, str) else device for device in devices]
    pool = {"name": pool or name, "generation": generation, "resourceSliceCount": count}
    return obj("ResourceSlice", name, spec={"driver": DRIVER, "pool": pool, "devices": devices, **where})


def request(selector=None, **fields):
    selectors = [{"cel": {"expression": selector}}] if selector else []
    return {"deviceClassName": "gpu", "selectors": selectors, **fields}


def _devices(requests, fields):
    named = [{"name": "r", "firstAvailable" if isinstance(r, list) else "exactly": r} for r in requests]
    return {"devices": {"requests": named, **fields}}


def template(name, *requests, **fields):
    return obj("ResourceClaimTemplate", name, spec={"spec": _devices(requests, fields)})


def claim(name, *requests, status=None):
    return obj("ResourceClaim", name, spec=_devices(requests, {}), status=status)


def allocated(on, *devices, users=(), **result):
    results = [{"driver": DRIVER, "pool": on, "device": device, **result} for device in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    return {"allocation": allocation, "reservedFor": [{"uid": user} for user in users]}


def updater_with(*objects):
    updater = NodeCacheUpdater(NodeCache())
    for each in objects:
        updater.apply(each)
    return updater


def demand(count=1, **spec):
    return PodSetDemand(pod_shape("ns", pod(**spec)), count)


def placed(updater, count=1, **spec):
    return place(updater.cache, [demand(count, **spec)])
