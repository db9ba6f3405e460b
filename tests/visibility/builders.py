"""Hand-written Workloads, and the Explainer of a cluster that holds them."""

import math

from e2e.support import builders as make
from sluice.api.conditions import timestamp
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.local import local_explainer
from sluice.visibility.explainer import Effort

NOW = 1_800_000_000
UNLIMITED = Effort(math.inf, math.inf)


def condition(kind, status, reason, message="as stored"):
    found = {"type": kind, "status": status, "reason": reason, "message": message}
    return found | {"lastTransitionTime": timestamp(NOW - 100)}


def pending(
    name, *, age=0, limit=None, found=None, priority=0, pods=1, queue="lq", namespace="ns", **resources
):
    spec = {"priority": priority} | ({"maximumExecutionTimeSeconds": limit} if limit else {})
    obj = make.workload(name, pods=pods, queue=queue, namespace=namespace, spec=spec, **resources)
    obj["metadata"]["creationTimestamp"] = timestamp(NOW - age)
    return obj | {"status": {"conditions": [condition("QuotaReserved", "False", found)] if found else []}}


def running(
    name="running", *, limit=None, cluster_queue="cq", queue="lq", namespace="ns", priority=0, **resources
):
    """It was admitted 100 s ago."""
    usage = make.amounts(**resources)
    assignment = {
        "name": "main",
        "count": 1,
        "flavors": dict.fromkeys(usage, "default"),
        "resourceUsage": usage,
    }
    status = {
        "admission": {"clusterQueue": cluster_queue, "podSetAssignments": [assignment]},
        "conditions": [condition(kind, "True", kind) for kind in ("QuotaReserved", "Admitted")],
    }
    obj = pending(
        name, age=100, limit=limit, priority=priority, queue=queue, namespace=namespace, **resources
    )
    return obj | {"status": status}


def queues(spec=None, annotations=None, node_fit=False, **quotas):
    return [
        make.flavor(annotations={"sluice.dev/node-fit": "true"} if node_fit else None),
        make.cluster_queue(spec=spec, annotations=annotations, **quotas),
        *(make.local_queue(namespace=name) for name in ("ns", "other")),
    ]


def bound_pod(name, node, **resources):
    """One that is not queued."""
    pod = make.pod(name, queue=None, namespace="other", spec={"nodeName": node}, **resources)
    return pod | {"status": {"phase": "Running"}}


def cluster(*objects):
    namespaces = [make.manifest("v1", "Namespace", name) for name in ("ns", "other")]
    return ClusterCopy.of_objects(Configuration(), [*namespaces, *objects])


def explainer(*objects, effort=UNLIMITED):
    return local_explainer(cluster(*objects), [], NOW, effort)


def explain(*objects, name="mine"):
    return finish(explainer(*objects).explain(WORKLOADS, Key("ns", name)))
