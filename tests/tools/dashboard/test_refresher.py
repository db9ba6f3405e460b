"""Overviews of a cluster that changes."""

import orjson
import pytest

from e2e.support import builders as make
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import FILE_KINDS, ClusterCopy
from sluice.tools.dashboard.overview import build_overview
from sluice.tools.explain import forecasts
from sluice.tools.explain.cache import ExplanationCache

FIRST, LAST = Key("n", "w0"), Key("n", "w5")
LIMIT_RANGE = {"limits": [{"type": "Container", "max": {"cpu": "1"}}]}


def workload(index, cpu=2, **spec):
    spec = {"priority": 0, "maximumExecutionTimeSeconds": 100} | spec
    return make.workload(f"w{index}", namespace="n", spec=spec, cpu=cpu)


def cluster():
    queues = [make.flavor(), make.cluster_queue(cpu=2), make.local_queue(namespace="n")]
    objects = [make.manifest("v1", "Namespace", "n"), *queues, *map(workload, range(6))]
    return ClusterCopy.of_objects(Configuration(), objects)


def answers(cluster, cache, detailed=()):
    stored = {kind: [orjson.dumps(r.load()) for r in cluster.store.all(kind)] for kind in FILE_KINDS.values()}
    overview = build_overview(ClusterCopy.of_objects(Configuration(), []), stored, [], detailed, cache)
    return {key: work.answer for key, work in overview.work.items()}


@pytest.fixture(autouse=True)
def _one_moment(monkeypatch):
    monkeypatch.setattr("sluice.tools.dashboard.overview.time.time", lambda: 1000.0)


@pytest.mark.parametrize(
    "change",
    [
        workload(5, priority=9),
        workload(1, cpu=3),
        workload(2, active=False),
        workload(6),
        make.cluster_queue(cpu=4),
        make.cluster_queue(cpu=2, annotations={"sluice.dev/max-run-time": "10s"}),
        make.local_queue("lq", "another", namespace="n"),
        make.manifest("v1", "LimitRange", "small", namespace="n", spec=LIMIT_RANGE),
    ],
)
def test_what_is_recalled_never_hides_a_change(change):
    objects, cache = cluster(), ExplanationCache()
    before = answers(objects, cache)
    assert answers(objects, cache) == before
    objects.add(FILE_KINDS[change["kind"]], change)
    assert answers(objects, cache) == answers(objects, ExplanationCache()) != before


def test_only_changed_work_is_translated_again():
    objects, cache = cluster(), ExplanationCache()
    answers(objects, cache)
    objects.add(WORKLOADS, workload(5, cpu=1))
    objects.add(FILE_KINDS["ClusterQueue"], make.cluster_queue(cpu=2) | {"status": {"pendingWorkloads": 6}})
    cache.begin(objects)
    assert cache.get(objects, FIRST) and not cache.get(objects, LAST)


def test_work_beyond_the_horizon_keeps_its_place_and_gets_an_estimate_when_asked(monkeypatch):
    monkeypatch.setattr(forecasts, "HORIZON", 3)
    listed = answers(cluster(), ExplanationCache())
    assert [answer.starts_in_seconds for answer in listed.values()] == [0, 100, 200, None, None, None]
    assert (listed[LAST].position, listed[LAST].reason) == (4, "WaitingForQuota")
    assert all("far back" in answer.estimate for answer in list(listed.values())[3:])
    assert answers(cluster(), ExplanationCache(), [LAST])[LAST].starts_in_seconds == 500
