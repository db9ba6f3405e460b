"""What tests of admission ask of a cluster. The `await_` ones return once Sluice has decided."""

from e2e.support.cluster import condition, is_true
from e2e.support.waits import eventually
from sluice.kube.client import ApiError

# The one Configuration that these tests use besides the default, since each costs a restart.
TUNED = {
    "manageJobsWithoutQueueName": True,
    "managedJobsNamespaceSelector": {"matchExpressions": [{"key": "unmanaged", "operator": "DoesNotExist"}]},
    "integrations": {"labelKeysToCopy": ["team"]},
    "metrics": {"enableClusterQueueResources": True},
    "resources": {
        "excludeResourcePrefixes": ["example.com/free"],
        "transformations": [
            {"input": "nvidia.com/gpu", "strategy": "Replace", "outputs": {"example.com/credits": 10}},
            {"input": "cpu", "outputs": {"example.com/credits": 1}},
        ],
    },
}


def counts(cluster, queue="ClusterQueue/cq"):
    """Admitted and pending, from a queue's status."""
    status = cluster.get(queue)["status"]
    return status["admittedWorkloads"], status["pendingWorkloads"]


def usage(cluster, queue="ClusterQueue/cq"):
    """By "flavor/resource", without the zeros."""
    return {
        f"{flavor['name']}/{resource['name']}": resource["total"]
        for flavor in cluster.get(queue)["status"]["flavorsUsage"]
        for resource in flavor["resources"]
        if resource["total"] != "0"
    }


def released(cluster):
    """The pods that are past their gates and have not ended."""
    return {
        pod["metadata"]["name"]
        for pod in cluster.list("Pod")
        if not pod["spec"].get("schedulingGates") and pod["status"]["phase"] in ("Pending", "Running")
    }


def workload_of(cluster, ref):
    return cluster.get(ref) if isinstance(ref, str) and ref.startswith("Workload/") else cluster.workload(ref)


def await_admitted(cluster, ref):
    """Returns the assignment of the first pod set."""

    def assignment():
        workload = workload_of(cluster, ref)
        assert is_true(workload, "Admitted")
        return workload["status"]["admission"]["podSetAssignments"][0]

    return eventually(assignment)


def await_waiting(cluster, ref, reason, words=""):
    def check():
        reserved = condition(workload_of(cluster, ref), "QuotaReserved")
        assert (reserved["status"], reserved["reason"]) == ("False", reason)
        assert words in reserved["message"]
        return True

    eventually(check)


def await_active(cluster, queue, reason="Ready"):
    eventually(lambda: condition(cluster.get(queue), "Active")["reason"], reason)


def await_pods(cluster, job, count):
    """Returns a Job's pods once that many run, and no others are on their way in or out."""

    def running():
        pods = [p for p in cluster.owned("Pod", job) if p["status"]["phase"] in ("Pending", "Running")]
        assert [(p["status"]["phase"], "deletionTimestamp" in p["metadata"]) for p in pods] == [
            ("Running", False)
        ] * count
        return [pods]

    return eventually(running)[0]


def refusal(write, *args, **options):
    """The message, or nothing if it was allowed."""
    try:
        write(*args, **options)
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        return str(error)
    return ""


def relabel(cluster, ref, labels):
    return cluster.patch(ref, {"metadata": {"labels": labels}})
