"""Objects as users write them. Each is a plain dict, which a test may edit before it creates it.

Keyword amounts are resources: `cpu=2`, `memory="1Gi"`, and `gpu=1` for nvidia.com/gpu.
"""

from sluice.api.conditions import timestamp
from sluice.tools.sandbox import nodes

KUEUE = "kueue.x-k8s.io/v1beta2"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"


def amounts(**resources):
    return {nodes.GPU if name == "gpu" else name: str(amount) for name, amount in resources.items()}


def manifest(api_version, kind, name, *, namespace=None, labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": _present(metadata), **fields}


def container(name="main", **resources):
    requests = amounts(**resources)
    # Kubernetes wants a limit on every extended resource.
    limits = {resource: amount for resource, amount in requests.items() if "/" in resource}
    return {
        "name": name,
        "image": "busybox:1.37",
        "command": ["sleep", "3600"],
        "resources": {"requests": requests, "limits": limits},
    }


def pod_spec(spec=None, **resources):
    """Requests one CPU unless told otherwise. `spec` adds or replaces fields."""
    containers = [container(**(resources or {"cpu": 1}))]
    return {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": containers} | (
        spec or {}
    )


def pod(
    name, *, queue="lq", priority=None, namespace=None, labels=None, annotations=None, spec=None, **resources
):
    """`queue=None` leaves it unqueued. `priority` names a WorkloadPriorityClass."""
    metadata = {
        "namespace": namespace,
        "labels": _labels(queue, priority, labels),
        "annotations": annotations,
    }
    return manifest("v1", "Pod", name, **metadata, spec=pod_spec(spec, **resources))


def job(
    name,
    *,
    pods=1,
    queue="lq",
    priority=None,
    namespace=None,
    labels=None,
    annotations=None,
    pod_annotations=None,
    spec=None,
    **resources,
):
    """A Job of `pods` pods at once, each with these resources. `spec` adds to the Job's spec."""
    template = {"metadata": {"annotations": pod_annotations or {}}, "spec": pod_spec(**resources)}
    spec = {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template} | (spec or {})
    metadata = {
        "namespace": namespace,
        "labels": _labels(queue, priority, labels),
        "annotations": annotations,
    }
    return manifest("batch/v1", "Job", name, **metadata, spec=spec)


def serving(kind, name, *, replicas=2, queue="lq", pod_annotations=None):
    """A Deployment or a StatefulSet."""
    labels = {"app": name}
    metadata = {"labels": labels, "annotations": pod_annotations or {}}
    template = {"metadata": metadata, "spec": pod_spec({"restartPolicy": "Always"})}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", kind, name, labels=_labels(queue, None, None), spec=spec)


def workload(name, *, pods=1, queue="lq", namespace=None, spec=None, **resources):
    """A hand-written Workload."""
    pod_sets = [{"name": "main", "count": pods, "template": {"spec": pod_spec(**resources)}}]
    spec = {"queueName": queue, "podSets": pod_sets} | (spec or {})
    return manifest(KUEUE, "Workload", name, namespace=namespace, spec=spec)


def flavor(name="default", *, annotations=None, **spec):
    return manifest(KUEUE, "ResourceFlavor", name, annotations=annotations, spec=spec)


def resource_group(flavors):
    """Quotas by flavor: `{"spot": {"cpu": 4}, "reserved": {"cpu": {"nominalQuota": 2}}}`."""

    def entry(resource, quota):
        [name] = amounts(**{resource: 0})
        return {"name": name, **(quota if isinstance(quota, dict) else {"nominalQuota": str(quota)})}

    entries = [
        {"name": name, "resources": [entry(*item) for item in quotas.items()]}
        for name, quotas in flavors.items()
    ]
    return {
        "coveredResources": [resource["name"] for resource in entries[0]["resources"]],
        "flavors": entries,
    }


def cluster_queue(name="cq", *, annotations=None, spec=None, **quotas):
    """Open to all namespaces, with `quotas` in the flavor `default`. `spec` adds or replaces fields."""
    groups = [resource_group({"default": quotas})] if quotas else []
    spec = {"namespaceSelector": {}, "resourceGroups": groups} | (spec or {})
    return manifest(KUEUE, "ClusterQueue", name, annotations=annotations, spec=spec)


def local_queue(name="lq", cluster_queue="cq", *, namespace=None, **spec):
    return manifest(
        KUEUE, "LocalQueue", name, namespace=namespace, spec={"clusterQueue": cluster_queue, **spec}
    )


def queues(spec=None, **quotas):
    """The usual three: flavor `default`, ClusterQueue `cq` with these quotas, and LocalQueue `lq`."""
    return [flavor(), cluster_queue(spec=spec, **quotas), local_queue()]


def budget(name="team", *, spec=None, **limits):
    """For the ClusterQueue `cq`, unless `spec` is given. Limits are durations, as in `cpu="40s"`."""
    spec = {"limits": amounts(**limits)} | ({"clusterQueue": "cq"} if spec is None else spec)
    return manifest("sluice.dev/v1alpha1", "Budget", name, spec=spec)


def node_reservation(name, start, end, **spec):
    """The times are seconds since the epoch."""
    spec = {"start": timestamp(start), "end": timestamp(end), **spec}
    return manifest("sluice.dev/v1alpha1", "NodeReservation", name, spec=spec)


def priority_class(name, value):
    return manifest(KUEUE, "WorkloadPriorityClass", name, value=value)


def node(name, *, labels=None, taints=(), **capacity):
    """A simulated node, for the `nodes` fixture."""
    return nodes.node(name, amounts(**({"cpu": 8, "memory": "32Gi"} | capacity)), labels, taints)


def owned_by(obj, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference]}}


def _labels(queue, priority, others):
    return _present({QUEUE_LABEL: queue, PRIORITY_LABEL: priority}) | (others or {})


def _present(fields):
    return {key: value for key, value in fields.items() if value is not None}
