"""How often a queue's status is written, and what happens when the API server fails."""

import asyncio

from e2e.support import builders
from sluice.api import keys
from sluice.api.resources import CLUSTER_QUEUES
from sluice.controllers.core.reconciler import QueueReconciler
from tests.clocks import run_in_virtual_time
from tests.controllers.failing_client import OUTAGE
from tests.controllers.harness import ControllerScenario


def start():
    scenario = ControllerScenario(lambda state, client: QueueReconciler(state, client, bool))
    scenario.show(builders.cluster_queue(cpu=8))
    return scenario


def test_the_finalizer_and_the_status_are_written_once_an_outage_ends():
    async def run():
        scenario = start()
        scenario.refusals["patch"] = OUTAGE
        await asyncio.sleep(60)
        scenario.refusals.clear()
        await asyncio.sleep(5)
        return scenario.stored(CLUSTER_QUEUES), [event.reason for event in scenario.events]

    queue, reasons = run_in_virtual_time(run())
    assert queue["metadata"]["finalizers"] == [keys.IN_USE]
    assert reasons == [queue["status"]["conditions"][0]["reason"]] == ["FlavorNotFound"]


def test_a_status_that_keeps_changing_is_written_seldom_and_a_quiet_one_at_once():
    def spoil(scenario):
        queue = scenario.stored(CLUSTER_QUEUES)
        scenario.show(queue | {"status": queue["status"] | {"pendingWorkloads": 7}})

    async def run():
        scenario = start()
        await asyncio.sleep(30)
        scenario.requests.clear()
        for _ in range(200):
            spoil(scenario)
            await asyncio.sleep(0.1)
        under_churn = len(scenario.requests)
        await asyncio.sleep(30)
        spoil(scenario)
        await asyncio.sleep(0.5)
        return under_churn, scenario.stored(CLUSTER_QUEUES)["status"]["pendingWorkloads"]

    under_churn, pending = run_in_virtual_time(run())
    assert 3 < under_churn < 20
    assert pending == 0
