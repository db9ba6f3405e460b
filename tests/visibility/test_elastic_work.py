"""What is said of a job that waits to grow, and of work that would shrink it."""

from sluice.api.config import Configuration
from sluice.api.resources import JOBS, PODS, WORKLOADS
from sluice.kube.store import Store
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.local import local_explainer
from tests.controllers.workload.elastic_cluster import elastic_job, lone_pod, name_of
from tests.controllers.workload.harness import NAMESPACE
from tests.controllers.workload.test_elastic_jobs import running
from tests.visibility.builders import UNLIMITED


def explained(cluster, resource, name):
    copied = ClusterCopy(Configuration(), Store(cluster.state.store.readers))
    for obj in cluster.objects.values():
        copied.add(next(each for each in copied.store.resources if each.kind == obj["kind"]), obj)
    explainer = local_explainer(copied, [], cluster.clock.now(), UNLIMITED)
    return finish(explainer.explain(resource, Key(NAMESPACE, name)))


def test_a_job_is_admitted_and_its_growth_waits_for_the_difference():
    cluster = running(elastic_job(pods=1), lone_pod("other", cpu=2)).resize(2).resize(5)
    _, current, pending = (name_of(w) for w in cluster.all("Workload") if name_of(w).startswith("job"))
    job, growth = explained(cluster, JOBS, "job"), explained(cluster, WORKLOADS, pending)
    assert (job.state, job.workload) == ("Admitted", current)
    assert job.notes[0].startswith(f"It waits to grow to 5 pods, as workload/{pending}: ")
    assert growth.state == "Waiting" and "needs 3, 1 free" in growth.message


def test_a_preemptor_is_told_that_it_takes_only_the_pods_above_the_minimum():
    cluster = running(elastic_job(pods=5, least=2))
    cluster.put(lone_pod("urgent", cpu=2, priority="high"))
    [victim] = explained(cluster, PODS, "urgent").preempts
    assert victim.endswith("(above its minimum)")
