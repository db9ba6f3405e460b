"""How often each feature really acted, by what the API server stored."""

from soak.checker.features import NOT_READY, OUT_OF_TIME
from soak.states import Job, NodeReservation, Pod, ProvisioningRequest, Workload


def acted(replay):
    """Each figure counts objects, however often the same happened to one."""

    def count(kind, test):
        return len({step.uid for step in replay if isinstance(step.state, kind) and test(step.state, step)})

    def waited(reason):
        return count(Workload, lambda workload, _: workload.waits_for == reason)

    def evicted(reason):
        return count(Workload, lambda workload, _: reason in workload.evictions)

    def marked(mark):
        return count(Workload, lambda workload, _: mark in workload.marks)

    def started(test):
        return count(Pod, lambda pod, step: step.starts and test(pod))

    def started_in(queue):
        return started(lambda pod: pod.queue == queue)

    def timed_out(*, job):
        """In the scenarios a lone pod is never ready, and a Job stops being so."""
        return count(
            Workload, lambda workload, step: step.evicts(NOT_READY) and job == (workload.item in jobs)
        )

    jobs = {job.item for job in replay.last.values() if isinstance(job, Job)}
    sweeps = {job.item for job in replay.last.values() if isinstance(job, Job) and job.sweep}
    chosen, outlasted = {}, 0
    for step in replay:
        if isinstance(step.state, NodeReservation) and step.state.nodes:
            since = chosen.setdefault(step.uid, step.version)
            outlasted += step.gone and any(since < at < step.version for at in replay.history.failovers)
    return {
        "preemptions": evicted("Preempted"),
        "reservations in an annotation": count(
            Workload, lambda workload, _: workload.reserved == "annotation"
        ),
        "pods pinned by node fit": started(lambda pod: replay.queues[pod.queue].fitted and pod.node),
        "waits for a node": waited("TopologyPlacementFailed"),
        "backfilled pods": started(lambda pod: pod.time_limit and _passes_larger(replay, pod)),
        "preemptions by fair sharing": marked("InCohortFairSharing"),
        "pods that borrowed through a parent cohort": started(lambda pod: replay.queues[pod.queue].parent),
        "pods on a second flavor": started(lambda pod: pod.node.startswith("second-")),
        "pods with a device": started_in("devices"),
        "pods of Jobs that lost a node": started_in("failing"),
        "waits under a user's limit": waited("UserLimit"),
        "waits for a budget": waited("BudgetExhausted"),
        "evictions by a budget": evicted("BudgetExhausted"),
        "pods on reserved nodes": started(lambda pod: pod.node_reservation),
        "evictions from reserved nodes": evicted("NodeReserved"),
        "NodeReservations across a failover": outlasted,
        "moves": evicted("Defragmentation"),
        "growths of elastic Jobs": marked("Resized"),
        "elastic Jobs shrunk by a preemptor": marked("Shrinking"),
        "pods of sweeps": started(lambda pod: pod.item in sweeps),
        "stops at a time limit": evicted(OUT_OF_TIME),
        "provisioned requests": count(ProvisioningRequest, lambda request, _: request.provisioned),
        "YuniKorn tasks": started(lambda pod: pod.queue.startswith("root.")),
        "pods kept in one rack": started(lambda pod: pod.one_rack),
        "pods put first by admission fair sharing": started(
            lambda pod: replay.queues[pod.queue].usage_based and replay.live(Pod, after=pod.item, gated=True)
        ),
        "evictions of pods that were never ready": timed_out(job=False),
        "evictions of Jobs that stopped being ready": timed_out(job=True),
        "scale-ups": count(
            ProvisioningRequest, lambda request, _: request.provisioned and request.placeholders
        ),
        "pods of gangs that asked for nodes": started_in("scaled-gangs"),
        "pods of PyTorchJobs": started_in("pytorch"),
        "pods of Deployments": started_in("deployments"),
        "pods of StatefulSets": started_in("statefulsets"),
        "pods of partly admitted Jobs": started_in("partial"),
        "pods under a quota share": started_in("halved"),
        "waits at an admission gate": waited("AdmissionGated"),
        "evictions from a stopped queue": evicted("ClusterQueueStopped"),
    }


def _passes_larger(replay, pod):
    waiting = replay.live(Pod, queue=pod.queue, gated=True)
    return any(each.item < pod.item and each.cpu > pod.cpu for each in waiting)
