"""Small wire objects, and a way to vary one field of them."""

import copy

from sluice.api.base import KUEUE_V1BETA2

NOW = "2026-01-01T00:00:00Z"
ABSENT = object()


def manifest(kind, api_version=KUEUE_V1BETA2, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, **fields}


def edit(obj, path, value):
    """A copy with the value at a dotted path set, or removed if ABSENT. Numbers index lists."""
    obj = parent = copy.deepcopy(obj)
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        parent = parent[step] if isinstance(step, int) else parent.setdefault(step, {})
    if value is ABSENT:
        del parent[last]
    else:
        parent[last] = value
    return obj


def paths(value, path=""):
    """Every path that `edit` can take."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        if "." not in str(key):
            yield f"{path}{key}"
            yield from paths(child, f"{path}{key}.")


def group(flavors=("default",), resources=("cpu",), **quota):
    def quotas():
        return [{"name": name, "nominalQuota": 4, **quota} for name in resources]

    return {
        "coveredResources": list(resources),
        "flavors": [{"name": name, "resources": quotas()} for name in flavors],
    }


def cluster_queue(*groups, **spec):
    return manifest("ClusterQueue", spec={"resourceGroups": list(groups or [group()]), **spec})


def cohort(*groups, **spec):
    return cluster_queue(*groups, **spec) | {"kind": "Cohort"}


def flavor(**spec):
    return manifest("ResourceFlavor", spec=spec)


def pod_set(name="main", **fields):
    container = {"name": "c", "image": "i", "resources": {"requests": {"cpu": "1"}}}
    return {"name": name, "count": 2, "template": {"spec": {"containers": [container]}}, **fields}


def workload(**spec):
    return manifest("Workload", spec={"queueName": "lq", "podSets": [pod_set()], **spec})


def condition(kind, status="True"):
    return {"type": kind, "status": status, "reason": kind, "message": "", "lastTransitionTime": NOW}


def admitted(obj, **status):
    assignment = {"name": "main", "count": 2, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "2"}}
    admission = {"clusterQueue": "cq", "podSetAssignments": [assignment]}
    conditions = [condition("QuotaReserved"), condition("Admitted")]
    return obj | {"status": {"conditions": conditions, "admission": admission, **status}}
