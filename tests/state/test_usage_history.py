"""Admission fair sharing's history, on a replica that waits for the Lease."""

import pytest

from e2e.support.builders import local_queue
from sluice.scheduler.types import Key
from tests.controllers.workload.harness import NAMESPACE, NOW, Scene, ago

CONFIG = {"admissionFairSharing": {"usageHalfLifeTime": "1h"}}


@pytest.mark.parametrize(("leading", "history"), [(False, ({"cpu": 3000}, NOW)), (True, None)])
def test_only_a_standby_takes_the_latest_stored_history(leading, history):
    scene = Scene(CONFIG)
    scene.workload_sync.leading = leading
    for cpu, age in (("1", 600), ("3", 0)):
        stored = {"consumedResources": {"cpu": cpu}, "lastUpdate": ago(age)}
        status = {"fairSharing": {"weightedShare": 1, "admissionFairSharingStatus": stored}}
        queue = local_queue() | {"status": status}
        queue["metadata"]["generation"] = 1
        scene.show(queue)
    assert scene.scheduler.consumed(Key(NAMESPACE, "lq")) == history
