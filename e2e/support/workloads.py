"""Following Workloads through their life cycle."""

import time

from e2e.support.cluster import condition
from e2e.support.waits import eventually
from sluice.api.conditions import timestamp


def reaches(cluster, ref, kind, status, reason):
    """Waits until a Workload has this condition, and returns the Workload."""
    __tracebackhide__ = True

    def probe():
        workload = cluster.get(ref)
        found = condition(workload, kind)
        assert (found.get("status"), found.get("reason")) == (str(status), reason), workload.get("status")
        return workload

    return eventually(probe)


def has_events(cluster, ref, *reasons):
    __tracebackhide__ = True
    eventually(lambda: set(reasons) - {event["reason"] for event in cluster.events(ref)}, set())


def backdate(cluster, workload, kind, seconds):
    """Makes a condition this many seconds old. Timers count from those, so tests need no short ones."""
    types = [found["type"] for found in cluster.get(workload)["status"]["conditions"]]
    path = f"/status/conditions/{types.index(kind)}"
    patch = [
        {"op": "test", "path": f"{path}/type", "value": kind},
        {"op": "replace", "path": f"{path}/lastTransitionTime", "value": timestamp(time.time() - seconds)},
    ]
    cluster.patch(workload, patch, subresource="status")


def running(cluster, labels=""):
    """The names of the pods that run and are not being deleted."""
    pods = cluster.list("Pod", labels=labels, fields="status.phase=Running")
    return sorted(pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"])


def runs(cluster, job, pods=1):
    """Waits until a Job has this many pods running, and returns their names."""
    __tracebackhide__ = True
    eventually(lambda: len(running(cluster, f"job-name={job}")), pods)
    return running(cluster, f"job-name={job}")


def cpu_usage(cluster, queue):
    """A ClusterQueue's `total` and `borrowed`, where one flavor has CPUs."""
    flavors = cluster.get(f"ClusterQueue/{queue}")["status"]["flavorsUsage"]
    [cpu] = [entry for flavor in flavors for entry in flavor["resources"] if entry["name"] == "cpu"]
    return cpu["total"], cpu["borrowed"]
