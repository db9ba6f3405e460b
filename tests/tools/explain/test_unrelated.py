import pytest

from e2e.support import builders as make
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.local import local_explainer
from sluice.tools.explain.unrelated import unrelated_workloads

COHORTS = {"mine": "team", "sibling": "team", "cousin": "other-team", "stranger": "elsewhere", "loner": None}


def cluster(flavor_annotations=None):
    """Each queue has two Workloads, of which the first is named as the queue."""
    objects = [make.manifest("v1", "Namespace", "n"), make.flavor(annotations=flavor_annotations)]
    objects += [
        make.manifest(make.KUEUE, "Cohort", c, spec={"parentName": "org"}) for c in ("team", "other-team")
    ]
    for queue, cohort in COHORTS.items():
        objects.append(make.cluster_queue(queue, spec={"cohortName": cohort} if cohort else {}, cpu=2))
        objects.append(make.local_queue(queue, queue, namespace="n"))
        spec = {"priority": 0, "maximumExecutionTimeSeconds": 10 * len(queue)}
        objects += [
            make.workload(w, queue=queue, namespace="n", spec=spec, cpu=2) for w in (queue, f"{queue}-2")
        ]
    objects.append(make.workload("lost", queue="none", namespace="n"))
    return ClusterCopy.of_objects(Configuration(), objects)


@pytest.mark.parametrize(
    ("asked", "annotations", "queues"),
    [
        ("mine", None, {"stranger", "loner"}),
        ("loner", None, {"mine", "sibling", "cousin", "stranger"}),
        ("lost", None, set()),
        ("mine", {"sluice.dev/node-fit": "true"}, set()),
    ],
)
def test_only_other_trees_are_passed_over_and_only_without_node_fit(asked, annotations, queues):
    found = unrelated_workloads(cluster(annotations), {Key("n", asked)})
    assert {key.name for key in found} == queues | {f"{queue}-2" for queue in queues}


def test_an_answer_is_the_same_without_them():
    keys = {record.key for record in cluster().store.all(WORKLOADS)}

    def explain(key, only):
        return finish(local_explainer(cluster(), [], 0.0, only=only).explain(WORKLOADS, key))

    together = {key: explain(key, None) for key in keys}
    assert together == {key: explain(key, {key}) for key in keys}
    assert any(answer.starts_in_seconds for answer in together.values())
