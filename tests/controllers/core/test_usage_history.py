"""Admission fair sharing's history, on a replica that waits for the Lease."""

import asyncio

from e2e.support.builders import local_queue
from sluice.controllers.core.reconciler import QueueReconciler
from sluice.kube.cached_client import CachedClient
from sluice.scheduler.types import Key
from tests.controllers.workload.harness import NAMESPACE, NOW, Scene, ago

CONFIG = {"admissionFairSharing": {"usageHalfLifeTime": "1h"}}


async def _follow(scene):
    QueueReconciler(scene.state, CachedClient(None, scene.store, None), bool)
    for cpu, age in (("1", 600), ("3", 0)):
        stored = {"consumedResources": {"cpu": cpu}, "lastUpdate": ago(age)}
        status = {"fairSharing": {"weightedShare": 1, "admissionFairSharingStatus": stored}}
        queue = local_queue() | {"status": status}
        queue["metadata"]["generation"] = 1
        scene.show(queue)


def test_a_standby_takes_over_with_the_latest_history():
    scene = Scene(CONFIG)
    asyncio.run(_follow(scene))
    assert scene.scheduler.consumed(Key(NAMESPACE, "lq")) == ({"cpu": 3000}, NOW)
