"""The examples, as they are written. Those under frameworks/ need other projects' controllers."""

from collections import Counter
from datetime import date

import pytest

from e2e.node.containers import await_ready
from e2e.node.installation import PATIENCE
from e2e.support.cluster import condition, is_true
from e2e.support.waits import eventually
from sluice.api.quantity import parse_quantity
from sluice.tools.sandbox import examples, nodes

# What their comments say of the pods, with the example that each needs first.
OUTCOMES = {
    "pods.yaml": ("queues.yaml", {"Succeeded": 2}),
    "jobs.yaml": ("queues.yaml", {"Succeeded": 4}),
    "capacity.yaml": (None, {"Ready": 3}),
    "pod-group.yaml": (None, {"Ready": 3}),
    "topology.yaml": (None, {"Ready": 4}),
    "yunikorn-application.yaml": ("yunikorn-queues.yaml", {"Ready": 2}),
    "groups/deployment.yaml": ("queues.yaml", {"Ready": 2, "Gated": 1}),
    "groups/pod-group.yaml": ("queues.yaml", {"Ready": 3}),
    "groups/serving-group.yaml": ("queues.yaml", {"Ready": 1}),
    "groups/statefulset.yaml": ("queues.yaml", {"Ready": 2}),
    "lifecycle/elastic-job.yaml": ("queues.yaml", {"Ready": 2}),
    "lifecycle/execution-time.yaml": ("queues.yaml", {"Ready": 1}),
    "lifecycle/never-ready.yaml": ("queues.yaml", {"Running": 1}),
    "lifecycle/partial-admission.yaml": ("queues.yaml", {"Ready": 3}),
    "lifecycle/priority.yaml": ("queues.yaml", {"Ready": 1}),
    "lifecycle/reclaimable-pods.yaml": ("queues.yaml", {"Ready": 2}),
    "lifecycle/sweep.yaml": ("queues.yaml", {"Ready": 3, "Gated": 3}),
}
QUEUES = [
    "backfill.yaml",
    "defragmentation.yaml",
    "sharing/admission-fair-sharing.yaml",
    "sharing/cohort.yaml",
    "sharing/fair-sharing.yaml",
    "sharing/preemption.yaml",
]
# Two cores, less the requests of the chart's two replicas.
MOST_CPU = parse_quantity("1")


@pytest.fixture
def node(cluster):
    """With the labels that the examples ask for. They only sleep, so it may claim GPUs that it lacks."""
    [node] = cluster.list("Node")
    labels = {f"example.com/{level}": "racked" for level in ("pool", "block", "rack")} | {nodes.POOL: "gpu"}
    cluster.patch(node, {"metadata": {"labels": labels}})
    claim_gpus(cluster, node, 12)
    return node


def claim_gpus(cluster, node, count):
    gpus = {nodes.GPU: str(count)}
    cluster.patch(node, {"status": {"capacity": gpus, "allocatable": gpus}}, subresource="status")


def apply(cluster, *names):
    cluster.apply((examples.DIRECTORY / name).read_text() for name in names if name)


def stage(pod):
    if pod["spec"].get("schedulingGates"):
        return "Gated"
    return "Ready" if is_true(pod, "Ready") else pod["status"]["phase"]


def await_pods(cluster, expected):
    """Whatever this machine has, the pods must fit on two cores."""
    peak = 0

    def stages():
        nonlocal peak
        pods = [pod for pod in cluster.list("Pod") if pod["spec"]["containers"][0]["image"] == "busybox:1.37"]
        started = (pod for pod in pods if stage(pod) in ("Pending", "Running", "Ready"))
        requests = (pod["spec"]["containers"][0]["resources"]["requests"] for pod in started)
        peak = max(peak, sum(parse_quantity(request["cpu"]) for request in requests))
        return Counter(map(stage, pods))

    eventually(stages, expected, seconds=PATIENCE)
    assert peak <= MOST_CPU


def test_every_example_is_run():
    # The tutorial needs the sandbox's two GPU nodes, and the others are not for kubectl alone.
    elsewhere = ("config", "frameworks", "multikueue", "simulation", "tutorial")
    names = {str(path.relative_to(examples.DIRECTORY)) for path in examples.DIRECTORY.rglob("*.yaml")}
    below = {"first-jobs.yaml", "lifecycle/drain.yaml", "approval-check.yaml", "budgets.yaml"}
    below.add("node-reservations.yaml")
    run = {*OUTCOMES, *(first for first, _ in OUTCOMES.values()), *QUEUES, *below}
    assert {name for name in names if not name.startswith(elsewhere)} <= run


@pytest.mark.parametrize("name", OUTCOMES)
def test_an_example_of_work_runs(cluster, node, name):
    first, expected = OUTCOMES[name]
    apply(cluster, first, name)
    await_pods(cluster, expected)


@pytest.mark.parametrize("name", QUEUES)
def test_an_example_of_queues_becomes_active(cluster, name):
    apply(cluster, name)
    eventually(lambda: {is_true(queue, "Active") for queue in cluster.list("LocalQueue")}, {True})


def test_the_first_jobs_take_turns_in_the_queue_that_init_prints(cluster, node):
    claim_gpus(cluster, node, 8)
    cluster.apply(cluster.sluice("init", "-n", cluster.namespace).stdout)
    apply(cluster, "first-jobs.yaml")
    await_pods(cluster, {"Ready": 2})
    assert [job["spec"]["suspend"] for job in cluster.list("Job")] == [False, True]


def test_the_budgets_fit_their_queue(cluster):
    apply(cluster, "queues.yaml", "budgets.yaml")
    eventually(
        lambda: {condition(b, "Exhausted")["reason"] for b in cluster.list("Budget")}, {"WithinLimits"}
    )


def test_the_reservations_find_none_of_their_nodes_here(cluster):
    text = (examples.DIRECTORY / "node-reservations.yaml").read_text()
    cluster.apply(text.replace("2030-", f"{date.today().year + 2}-"))
    eventually(
        lambda: [condition(each, "Accepted")["reason"] for each in cluster.list("NodeReservation")],
        ["NoMatchingNodes"] * 2,
    )


def test_draining_stops_what_runs(cluster):
    apply(cluster, "queues.yaml", "groups/serving-group.yaml")
    await_ready(cluster, "server-0")
    apply(cluster, "lifecycle/drain.yaml")
    eventually(lambda: cluster.list("Pod", fields="status.phase=Running"), [], seconds=PATIENCE)


def test_the_approval_queue_waits_for_its_controller(cluster):
    apply(cluster, "approval-check.yaml")
    eventually(lambda: "approval" in condition(cluster.get("ClusterQueue/approved"), "Active")["message"])
    assert not is_true(cluster.get("ClusterQueue/approved"), "Active")
