import pytest
from sluice.tools.explain.explainer import Explainer

from e2e.support import builders as make
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.dashboard import quota_tree


def cluster(*objects):
    made = ClusterCopy.of_objects(
        Configuration(), [make.manifest("v1", "Namespace", "n"), make.flavor(), *objects]
    )
    Explainer(made, [], 0.0).sync(set())
    return made


def cohort(name, parent=None, **quotas):
    groups = [make.resource_group({"default": quotas})] if quotas else []
    spec = {"resourceGroups": groups} | ({"parentName": parent} if parent else {})
    return make.manifest(make.KUEUE, "Cohort", name, spec=spec)


def test_cohorts_add_up_what_their_queues_report():
    queue = make.cluster_queue("q", spec={"cohortName": "team"}, cpu=2)
    held = [{"name": "default", "resources": [{"name": "cpu", "total": "2500m"}]}]
    queue["status"] = {"pendingWorkloads": 3, "flavorsReservation": held}
    tree = quota_tree.reported(cluster(queue, cohort("team", "org", cpu=1)))
    shown = [
        (depth, node.name, node.waiting, bar.figures, node.remark(bar))
        for depth, node in quota_tree.walk(tree)
        for bar in node.bars()
    ]
    assert shown == [
        (0, "org", 3, "2.5 / 3", ""),
        (1, "team", 3, "2.5 / 3", ""),
        (2, "q", 3, "2.5 / 2", "borrows 0.5"),
    ]


def test_a_cycle_of_cohorts_hides_nothing():
    queue = make.cluster_queue("q", spec={"cohortName": "a"}, cpu=2)
    tree = quota_tree.counted(cluster(queue, cohort("a", "b"), cohort("b", "a")))
    assert [(node.name, bool(node.problem)) for _, node in quota_tree.walk(tree)] == [
        ("a", True),
        ("q", True),
        ("b", True),
    ]


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [("cpu", 0, "0"), ("cpu", 100_000, "100"), ("memory", 2**30, "1Gi"), ("memory", 3 * 2**29 + 1, "1.5Gi")],
)
def test_amounts_are_readable(resource, amount, text):
    assert quota_tree.readable(resource, amount) == text


def test_a_list_says_what_explain_says_of_each():
    def answers(detailed):
        specs = [{"priority": index % 3, "maximumExecutionTimeSeconds": 60 + index} for index in range(12)]
        work = [
            make.workload(f"w{i}", namespace="n", spec=spec, cpu=1 + i % 4) for i, spec in enumerate(specs)
        ]
        made = cluster(make.cluster_queue(cpu=3), make.local_queue(namespace="n"), *work)
        records = made.store.all(WORKLOADS)
        found = Explainer(made, [], 1000.0).about_workloads(
            {r.key for r in records}, [r.key for r in records if detailed]
        )
        return {
            key: (a.position, a.reason, a.message, a.starts_in_seconds, a.can_never_fit)
            for key, a in found.items()
        }

    brief = answers(detailed=False)
    assert brief == answers(detailed=True)
    assert len({answer[3] for answer in brief.values()}) > 3


def test_advice_passes_over_a_flavor_that_has_none_of_what_is_missing():
    groups = [make.resource_group({"default": {"gpu": 0}, "gpus": {"gpu": 4}})]
    queues = [
        make.flavor("gpus"),
        make.cluster_queue(spec={"resourceGroups": groups}),
        make.local_queue(namespace="n"),
    ]
    made = cluster(*queues, make.workload("w", namespace="n", spec={"priority": 0}, gpu=6))
    [record] = made.store.all(WORKLOADS)
    answer = Explainer(made, [], 0.0).about_workloads({record.key}, [record.key])[record.key]
    assert "flavor gpus in ClusterQueue cq raised by 2" in " ".join(answer.advice)
