"""Builders and questions for tests of PodGroups and placement."""

from pathlib import Path

from e2e.support import builders as b
from e2e.support.cluster import condition

GROUP = "scheduling.x-k8s.io/pod-group"
NODE_FIT = {"sluice.dev/node-fit": "true"}
EXAMPLES = Path(__file__).parents[2] / "examples"


def pod_group(name, minimum, *, labels=None, **spec):
    spec = {"minMember": minimum, **spec}
    return b.manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, labels=labels, spec=spec)


def members(group, count, *, first=0, queue=None, **options):
    names = (f"{group}-{index}" for index in range(first, first + count))
    return [b.pod(name, queue=queue, labels={GROUP: group}, **options) for name in names]


def node_fit_queues(spec=None, **quotas):
    return [b.flavor(annotations=NODE_FIT), b.cluster_queue(spec=spec, **quotas), b.local_queue()]


def live(cluster):
    return [
        pod
        for pod in cluster.list("Pod")
        if pod["status"]["phase"] in ("Pending", "Running") and "deletionTimestamp" not in pod["metadata"]
    ]


def bound(cluster):
    """The node of each live pod that has one."""
    return {
        pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in live(cluster) if "nodeName" in pod["spec"]
    }


def ungated(cluster):
    return {pod["metadata"]["name"] for pod in live(cluster) if not pod["spec"].get("schedulingGates")}


def said(cluster, ref, kind="QuotaReserved"):
    """The reason and message of a condition of this object's Workload."""
    found = condition(cluster.workload(ref), kind)
    return f"{found.get('reason')}: {found.get('message')}"


def reasons(cluster, ref):
    return {event["reason"] for event in cluster.events(ref)}
