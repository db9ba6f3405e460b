"""What happens between the slices of a batch of checks, and of booking again after a restart."""

import asyncio
import itertools

import pytest

from sluice.api.conditions import timestamp
from sluice.api.config import Configuration
from sluice.api.provisioning import PROVISIONED
from sluice.api.resources import NODES, POD_TEMPLATES, PODS, PROVISIONING_REQUESTS
from sluice.controllers.provisioning.processor import policy
from sluice.controllers.provisioning.processor.reconciler import ProcessorReconciler
from sluice.jobs.registry import pod_record
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.state import queue_sync
from sluice.state.cluster_state import ClusterState
from sluice.translate.records import ObjectRecord
from tests.clocks import NOW, FakeClock
from tests.controllers.provisioning.builders import CHECK, condition, template
from tests.scheduler.nodes.builders import node, put, sized


class AcceleratingClock(FakeClock):
    """Each reading ends a time slice. It also gathers speed, so every check outlasts the snapshot before it."""

    def __init__(self):
        super().__init__()
        self._ticks = itertools.count()

    def monotonic(self):
        tick = next(self._ticks)
        return tick / 100 + tick**2 / 10**9


class ProcessorScenario:
    """One node of 12 cores, and the requests a, b and c for 4 each."""

    def __init__(self, *conditions):
        readers = dict.fromkeys(
            (*queue_sync.RESOURCES, NODES, PROVISIONING_REQUESTS, POD_TEMPLATES), ObjectRecord
        )
        self.store, self._versions = Store(readers | {PODS: pod_record}), itertools.count(1)
        configuration = Configuration.model_validate({"sluice": {"provisioning": {"batchProcessing": True}}})
        state = ClusterState(configuration, self.store, AcceleratingClock(), namespace="sluice-system")
        self.model, self.bookings = state.scheduler.nodes, state.scheduler.bookings
        for info in sized(12).node_infos():
            self.model.set_node(info.name, info.node)
        self.verdicts, self.after_first, self.api = {}, lambda: None, None
        self.reconciler = ProcessorReconciler(state, self)
        self.show(POD_TEMPLATES, "t", template=template(4))
        for name in "abc":
            self.ask(name, *conditions)

    def show(self, resource, name, **body):
        metadata = {"namespace": "ns", "name": name, "uid": name, "creationTimestamp": timestamp(NOW)}
        metadata["resourceVersion"] = str(next(self._versions))
        self.store.observe(resource, body | {"metadata": metadata})

    def ask(self, name, *conditions):
        spec = {"provisioningClassName": CHECK, "podSets": [{"podTemplateRef": {"name": "t"}, "count": 1}]}
        self.show(PROVISIONING_REQUESTS, name, spec=spec, status={"conditions": list(conditions)})

    def delete(self, name):
        self.store.forget(PROVISIONING_REQUESTS, Key("ns", name), name)

    async def write(self, writes, _events, report=False):
        [update] = writes
        name, found = update.obj["metadata"]["name"], update.patch["status"]["conditions"]
        self.verdicts[name] = next(c["status"] == "True" for c in found if c["type"] == PROVISIONED)
        self.ask(name, *found)
        if len(self.verdicts) == 1:
            self.after_first()
        return True

    def booked(self):
        return "".join(name for name in "abcd" if Key("ns", name) in self.bookings)

    def answer(self):
        async def until_all_is_done():
            await self.reconciler.load()
            running = asyncio.create_task(self.reconciler.run())
            for _ in range(500):
                await asyncio.sleep(0)
            running.cancel()

        asyncio.run(until_all_is_done())
        return self.verdicts


# What happens once a has its verdict, and the verdicts then.
MEANWHILE = {
    "nothing": (lambda scenario: None, {"a": True, "b": True, "c": True}),
    "the scheduler plans a pod": (
        lambda scenario: put(scenario.model, "planned", "n0", 4),
        {"a": True, "b": True, "c": False},
    ),
    "a pod comes to wait for a node": (
        lambda scenario: scenario.show(PODS, "p", spec=template(8)["spec"]),
        {"a": True, "b": False, "c": False},
    ),
    "the node is cordoned": (
        lambda scenario: scenario.model.set_node("n0", node("n0", 12, cordoned=True)),
        {"a": True, "b": False, "c": False},
    ),
    "b is deleted": (lambda scenario: scenario.delete("b"), {"a": True, "c": True}),
    "b fails": (lambda scenario: scenario.ask("b", condition("Failed")), {"a": True, "c": True}),
}


@pytest.mark.parametrize("case", MEANWHILE)
def test_each_verdict_of_a_batch_rests_on_the_cluster_as_it_is_then(case):
    scenario, (change, verdicts) = ProcessorScenario(), MEANWHILE[case]
    scenario.after_first = lambda: change(scenario)
    assert scenario.answer() == verdicts
    assert scenario.booked() == "".join(name for name in verdicts if verdicts[name])


def test_an_undisturbed_batch_is_one_simulation_and_books_no_room_twice(monkeypatch):
    scenario, simulate, simulations = ProcessorScenario(), policy.snapshot_with_pending, []
    monkeypatch.setattr(
        policy, "snapshot_with_pending", lambda *given: simulations.append(1) or simulate(*given)
    )
    scenario.ask("d")
    assert scenario.answer() == {"a": True, "b": True, "c": True, "d": False}
    assert (len(simulations), scenario.model.node_info("n0").requested["cpu"]) == (1, 12_000)


def test_a_check_that_breaks_holds_up_no_other(monkeypatch):
    scenario, check = ProcessorScenario(), policy.check_capacity
    monkeypatch.setattr(
        policy, "check_capacity", lambda one, *rest: 1 / (one.key.name != "b") and check(one, *rest)
    )
    assert (scenario.answer(), scenario.booked()) == ({"a": True, "c": True}, "ac")


def test_a_restart_books_for_the_requests_that_are_there_when_it_ends():
    provisioned = condition(PROVISIONED)
    scenario, seen = ProcessorScenario(provisioned), []

    def meanwhile():
        seen.append(scenario.booked())
        scenario.delete("b")
        scenario.ask("d", provisioned)

    async def load():
        asyncio.get_running_loop().call_soon(meanwhile)
        await scenario.reconciler.load()

    asyncio.run(load())
    assert (seen, scenario.booked(), scenario.model.node_info("n0").requested["cpu"]) == (
        ["a"],
        "acd",
        12_000,
    )
