"""Dynamic queues come and go one at a time, and must leave what working out the whole tree would give."""

import asyncio
import itertools
import json
import random

import pytest

from e2e.support.applications import Y, leaf, queues_yaml
from sluice.api.resources import BATCH_APPLICATIONS, CLUSTER_QUEUES, NAMESPACES
from sluice.controllers.application.queue_tree import QueueTreeSync
from sluice.scheduler.types import Key
from sluice.translate.yunikorn import validation
from tests.clocks import TickingClock
from tests.controllers.workload.harness import new_state

TEMPLATE = {"resources": {"guaranteed": {"vcore": 2}, "max": {"vcore": 4}}}
FILE, _ = validation.load(queues_yaml(leaf("a", 8, 1), leaf("p", 20, 5, parent=True, childtemplate=TEMPLATE)))
# Also those that only an edit of the file can leave occupied: a parent, and queues under a leaf.
PATHS = ("a", "a.x", "p", "p.x", "p.y", "p.x.deep", "p.group.x", "p.group.y", "x", "u.v.w", "@recovery@")
SPACES = ("one", "two")


class TreeScenario:
    def __init__(self):
        state = new_state({"sluice": {"applications": {"enabled": True}}}, TickingClock())
        self._store, self.queue_sync, self.tree_sync = state.store, state.queue_sync, QueueTreeSync(state)
        self._versions = itertools.count(1)

    def show(self, resource, key, annotations=None, **body):
        metadata = {**key._asdict(), "uid": str(key), "creationTimestamp": "2026-01-01T00:00:00Z"}
        metadata |= {"resourceVersion": str(next(self._versions)), "annotations": annotations or {}}
        self._store.observe(resource, {"kind": resource.kind, "metadata": metadata, **body})

    def application(self, key, path):
        """It has finished if it has no path."""
        status = {} if path else {"finishedAt": "2026-01-01T00:00:01Z"}
        spec = {"queue": f"root.{path}", "sequence": int(key.name)}
        self.show(BATCH_APPLICATIONS, key, spec=spec, status=status)

    def annotate(self, namespace, **amounts):
        annotations = {f"{Y}namespace.{kind}": json.dumps(given) for kind, given in amounts.items()}
        self.show(NAMESPACES, Key("", namespace), annotations)

    def change(self, dice):
        if dice.random() < 0.2:
            kinds = dice.sample(("quota", "guaranteed"), dice.randrange(3))
            self.annotate(dice.choice(SPACES), **{kind: {"cpu": dice.randint(1, 3)} for kind in kinds})
        else:
            key = Key(dice.choice(SPACES), str(dice.randrange(3)))
            self.application(key, dice.choice(PATHS) if dice.random() < 0.7 else None)

    def state(self):
        declared = self.queue_sync.cluster_queues, self.queue_sync.cohorts, self.queue_sync.applications
        return [dict(each) for each in (self.tree_sync.tree.queues, *declared)]


def afresh(seed, changes):
    scenario, dice = TreeScenario(), random.Random(seed)
    for _ in range(changes):
        scenario.change(dice)
    scenario.tree_sync.configure(FILE)
    return scenario.state()


@pytest.mark.parametrize("seed", range(8))
def test_changes_one_by_one_leave_what_a_restart_would(seed):
    scenario, dice = TreeScenario(), random.Random(seed)
    scenario.tree_sync.configure(FILE)
    for count in range(1, 31):
        scenario.change(dice)
        assert scenario.state() == afresh(seed, count)


@pytest.mark.parametrize("seed", range(20))
def test_applications_come_and_go_between_the_slices_of_the_first_load(seed):
    scenario, dice, changes = TreeScenario(), random.Random(seed), 20
    for _ in range(changes):
        scenario.change(dice)

    async def load():
        async with scenario.tree_sync.loading():
            scenario.tree_sync.configure(FILE)

    async def disturbed():
        loading, count = asyncio.create_task(load()), 0
        while not loading.done():
            scenario.change(dice)
            count += 1
            await asyncio.sleep(0)
        await loading
        return count

    meanwhile = asyncio.run(disturbed())
    assert meanwhile > 2
    assert scenario.state() == afresh(seed, changes + meanwhile)


def test_a_new_queue_is_declared_alone_unless_it_limits_a_new_resource():
    scenario, declared = TreeScenario(), []
    scenario.tree_sync.configure(FILE)
    scenario.application(Key("one", "0"), "x")
    scenario.queue_sync.subscribe(
        lambda ref: declared.append(ref[1].name) if ref[0] is CLUSTER_QUEUES else None
    )
    scenario.application(Key("one", "1"), "y")
    assert declared == ["root.y"]
    scenario.annotate("two", quota={"example.com/fpga": 1})
    scenario.application(Key("two", "2"), "z")
    for entry in scenario.queue_sync.cluster_queues.values():
        assert "example.com/fpga" in entry.obj.spec.resource_groups[0].covered_resources


def test_a_dynamic_queue_that_changes_takes_those_under_it_along():
    scenario = TreeScenario()
    scenario.tree_sync.configure(FILE)
    scenario.application(Key("one", "0"), "x")
    scenario.application(Key("two", "1"), "x.below")
    assert not scenario.queue_sync.applications[Key("two", "1")].policy.preempts
    scenario.annotate("one", guaranteed={"cpu": 1})
    assert scenario.queue_sync.applications[Key("two", "1")].policy.preempts
