"""What is recorded of a job that changes size."""

import asyncio

from prometheus_client import CollectorRegistry

from e2e.support import builders as b
from sluice.history.recorder import Recorder
from sluice.history.writer import Writer
from tests.clocks import NOW
from tests.controllers.workload.elastic_cluster import ElasticCluster, elastic_job


def test_each_size_is_recorded_for_as_long_as_it_was_held():
    cluster = ElasticCluster(*b.queues(cpu=5))
    writer = Writer(None, 86400, cluster.clock, CollectorRegistry())
    (recorder := Recorder(writer)).follow(cluster.state)
    cluster.state.store.synced.set()
    cluster.put(elastic_job(pods=2))
    for pods in (2, 9, 5, 3, 3, 1):  # It never gets 9.
        cluster.resize(pods)
        asyncio.run(recorder.record())
        cluster.wait(100)

    first, second = (row.load() for row in writer.buffer.values())
    now = cluster.clock.now()
    assert (first.state, first.pod_count, first.started, first.ended) == ("Resized", 2, NOW, NOW + 200)
    assert (second.state, second.pod_count, second.started) == ("Running", 5, NOW + 200)
    assert (second.job, second.wait_seconds(now)) == ("Job/job", 0)
    assert second.mean_count(second.pod_sets[0], now) == (5 + 3 + 3 + 1) / 4
