"""An edit that concerns a deep queue holds up no other work, and nothing is done on the older picture."""

import pytest

from e2e.support import builders
from sluice.controller.workloads import accountant
from sluice.controller.workloads.demand import Hold
from sluice.engine.decisions import Admit, Preempt
from sluice.engine.model import Key
from tests.controller.planning import NAMESPACE, NOW, Scene, admitted, held_job, started

PREEMPTING = builders.cluster_queue(cpu=1, spec={"preemption": {"withinClusterQueue": "LowerPriority"}})
STOPPED = builders.local_queue() | {"spec": {"clusterQueue": "cq", "stopPolicy": "Hold"}}
EDITED = builders.flavor(nodeLabels={"pool": "a"})


def bare(name, priority=0, cpu=1):
    workload = builders.workload(name, cpu=cpu)
    workload["spec"]["priority"] = priority
    return workload


class Books:
    def __init__(self, *objects):
        self.scene = scene = Scene()
        self.accountant = accountant.Accountant(
            scene.sources.configuration,
            mirror=scene.mirror,
            catalog=scene.catalog,
            engine=scene.engine,
            nodes=scene.sources.nodes,
            wake=lambda: None,
        )
        self.ledger = self.accountant.ledger
        self.settled(*objects)
        self.ledger.deciding = True

    def settled(self, *objects):
        self.scene.show(*objects)
        return [key.name for key, _ in self.accountant.catch_up()]

    def decided(self, kind):
        decisions = self.accountant.decide(NOW)
        for decision in decisions:
            self.ledger.take(decision)
        return [decision.key.name for decision in decisions if isinstance(decision, kind)]


def running_job():
    workload = admitted(Scene().compose(held_job()))
    return workload, started(held_job(), workload)


def test_a_deep_queue_is_looked_at_in_turns_with_the_engine(monkeypatch):
    monkeypatch.setattr(accountant, "_DEFERRED_AT_ONCE", 2)
    books = Books(*(bare(name, cpu=20) for name in "abcde"))
    first = books.settled(EDITED, bare("new"))
    assert (first[0], len(first), books.accountant.behind) == ("new", 3, True)
    assert books.decided(Admit) == ["new"]
    assert sorted(first[1:] + books.settled() + books.settled()) == list("abcde")
    assert not books.accountant.behind


def test_what_an_edit_lets_in_is_all_there_before_the_engine_picks(monkeypatch):
    monkeypatch.setattr(accountant, "_DEFERRED_AT_ONCE", 0)
    books = Books(STOPPED, *(bare(name, priority, cpu=8) for priority, name in enumerate("abcde")))
    books.settled(builders.local_queue())
    assert books.decided(Admit) == ["e"]


def test_an_admission_on_the_older_picture_is_taken_back_before_it_is_written(monkeypatch):
    monkeypatch.setattr(accountant, "_DEFERRED_AT_ONCE", 0)
    books, key = Books(bare("a")), Key(NAMESPACE, "a")
    books.settled(STOPPED)
    assert books.decided(Admit) == ["a"]
    books.accountant.view(key, NOW)
    assert books.ledger.account(key).admit is None
    assert isinstance(books.ledger.account(key).demand, Hold)
    assert books.scene.engine.reservation(key) is None


@pytest.mark.parametrize(("edit", "evicts"), [(EDITED, True), (STOPPED, False)])
def test_nobody_is_evicted_for_what_an_edit_has_held(monkeypatch, edit, evicts):
    monkeypatch.setattr(accountant, "_DEFERRED_AT_ONCE", 0)
    victim, job = running_job()
    name = victim["metadata"]["name"]
    books = Books(PREEMPTING, victim, job, bare("urgent", priority=10))
    assert "urgent" not in books.settled(edit)
    assert books.decided(Preempt) == [name] * evicts
    books.settled()
    assert books.scene.engine.reservation(Key(NAMESPACE, name)).evicting is evicts
    assert books.decided(Preempt) == []

    books.settled(builders.local_queue())
    assert books.decided(Preempt) == [name] * (not evicts)
