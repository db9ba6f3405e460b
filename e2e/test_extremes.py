"""The largest and smallest values that the API server takes stop no other work."""

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_admitted, await_waiting
from e2e.support.gangs import members, pod_group

INT32, INT64 = 2**31 - 1, 2**63 - 1
AMOUNTS = ["1e400", "1e99", "1n"]
PREEMPTING = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}

pytestmark = pytest.mark.config(
    {
        "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]},
        "admissionFairSharing": {"usageHalfLifeTime": "1m", "usageSamplingInterval": "1s"},
    }
)


def queue(name, quota, **spec):
    shared = {"cohortName": "all", "preemption": PREEMPTING}
    return [b.cluster_queue(name, spec=shared | spec, cpu=quota), b.local_queue(name, name)]


def extreme_queues():
    by_usage = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
    for n, amount in enumerate(AMOUNTS):
        weight = {"fairSharing": {"weight": "2n" if amount == "1n" else amount}}  # 1n is refused
        limits = {"nominalQuota": amount, "borrowingLimit": amount, "lendingLimit": amount}
        yield from queue(f"quota-{n}", limits)
        yield from queue(f"weight-{n}", 0, **weight)
        yield b.cluster_queue(f"usage-{n}", spec=by_usage, cpu=amount)
        yield b.local_queue(f"usage-{n}", f"usage-{n}", **weight)
        groups = [b.resource_group({"default": {"cpu": amount}})]
        spec = {"parentName": "all", "resourceGroups": groups, **weight}
        yield b.manifest(b.KUEUE, "Cohort", f"cohort-{n}", spec=spec)
        yield from queue(f"cohort-{n}", 0, cohortName=f"cohort-{n}")


def extreme_work():
    for n, amount in enumerate(AMOUNTS):
        for kind in ("quota", "weight", "usage", "cohort"):
            yield b.pod(f"small-{kind}-{n}", queue=f"{kind}-{n}")
            yield b.workload(f"odd-{kind}-{n}", queue=f"{kind}-{n}", cpu=amount)
    yield b.workload("wide", pods=INT32, queue="quota-0")
    yield b.workload("long", queue="quota-0", spec={"maximumExecutionTimeSeconds": INT32})
    for name, value in (("highest", INT32), ("lowest", -INT32 - 1)):
        yield b.priority_class(name, value)
        yield b.pod(name, queue="weight-1", priority=name)
    yield b.pod("deadline", queue="quota-0", spec={"activeDeadlineSeconds": INT32})
    yield b.job("deadline", queue="quota-0", spec={"activeDeadlineSeconds": INT64})
    yield b.job("limit", queue="quota-0", labels={"kueue.x-k8s.io/max-exec-time-seconds": str(INT32)})
    yield pod_group("wide", INT32)
    yield pod_group("patient", 1, scheduleTimeoutSeconds=INT32, minResources={"cpu": AMOUNTS[0]})
    yield from members("wide", 1) + members("patient", 1)


def test_extreme_values_leave_the_operator_deciding_and_explaining(cluster, operator):
    cluster.create(b.queues(cpu=2), list(extreme_queues()), list(extreme_work()), b.pod("before"))
    await_admitted(cluster, "Pod/before")
    await_waiting(cluster, "Workload/wide", "Misconfigured")
    operator.restart()
    cluster.create(b.pod("after"))
    await_admitted(cluster, "Pod/after")
    assert operator.metric("sluice_scheduling_failures_total") == 0
    for ref in ("workload/wide", "workload/odd-usage-1", "podgroup/wide"):
        assert cluster.sluice("explain", ref, "-n", cluster.namespace).stdout
    assert "odd-weight-1" in cluster.sluice("list", "workloads", "-n", cluster.namespace).stdout
