"""An edit that concerns a deep queue holds up no other work, and nothing is done on the older picture."""

import math
from itertools import islice

import pytest

from e2e.support import builders
from sluice.scheduler import cycle
from sluice.scheduler.decisions import Admit, Failure, Preempt, PreemptPods
from sluice.scheduler.nodes.assumed_pods import AssumedPods
from sluice.scheduler.types import Key
from sluice.state import dirty_set
from sluice.state.workload_info import Inadmissible
from tests.controllers.workload.harness import NAMESPACE, NOW, Scene, admitted, held_job, started

PREEMPTING = builders.cluster_queue(cpu=1, spec={"preemption": {"withinClusterQueue": "LowerPriority"}})
STOPPED = builders.local_queue() | {"spec": {"clusterQueue": "cq", "stopPolicy": "Hold"}}
EDITED = builders.flavor(nodeLabels={"pool": "a"})


def bare(name, priority=0, cpu=1):
    workload = builders.workload(name, cpu=cpu)
    workload["spec"]["priority"] = priority
    return workload


class Books:
    def __init__(self, *objects, config=None):
        self.scene = scene = Scene(config)
        self.dirty_set = scene.state.dirty_set
        self.workload_sync = self.dirty_set.workload_sync
        self.settled(*objects)
        self.workload_sync.deciding = True

    def settled(self, *objects):
        self.scene.show(*objects)
        return [key.name for key, _ in self.dirty_set.catch_up()]

    def decided(self, kind):
        decisions = self.dirty_set.decide(NOW)
        for decision in decisions:
            if not isinstance(decision, Failure):
                self.workload_sync.take(decision)
        return [decision.key.name for decision in decisions if isinstance(decision, kind)]


def running_job():
    workload = admitted(Scene().compose(held_job()))
    return workload, started(held_job(), workload)


def test_a_deep_queue_is_looked_at_in_turns_with_the_engine(monkeypatch):
    monkeypatch.setattr(dirty_set, "_DEFERRED_AT_ONCE", 2)
    books = Books(*(bare(name, cpu=20) for name in "abcde"))
    first = books.settled(EDITED, bare("new"))
    assert (first[0], len(first), books.dirty_set.behind) == ("new", 3, True)
    assert books.decided(Admit) == ["new"]
    assert sorted(first[1:] + books.settled() + books.settled()) == list("abcde")
    assert not books.dirty_set.behind


def test_what_an_edit_lets_in_is_all_there_before_the_engine_picks(monkeypatch):
    monkeypatch.setattr(dirty_set, "_DEFERRED_AT_ONCE", 0)
    books = Books(STOPPED, *(bare(name, priority, cpu=8) for priority, name in enumerate("abcde")))
    books.settled(builders.local_queue())
    assert books.decided(Admit) == ["e"]


def test_an_admission_on_the_older_picture_is_taken_back_before_it_is_written(monkeypatch):
    monkeypatch.setattr(dirty_set, "_DEFERRED_AT_ONCE", 0)
    books, key = Books(bare("a")), Key(NAMESPACE, "a")
    books.settled(STOPPED)
    assert books.decided(Admit) == ["a"]
    books.dirty_set.view(key, NOW)
    assert books.workload_sync.account(key).admit is None
    assert isinstance(books.workload_sync.account(key).demand, Inadmissible)
    assert books.scene.scheduler.reservation(key) is None


@pytest.mark.parametrize(("edit", "evicts"), [(EDITED, True), (STOPPED, False)])
def test_nobody_is_evicted_for_what_an_edit_has_held(monkeypatch, edit, evicts):
    monkeypatch.setattr(dirty_set, "_DEFERRED_AT_ONCE", 0)
    victim, job = running_job()
    name = victim["metadata"]["name"]
    books = Books(PREEMPTING, victim, job, bare("urgent", priority=10))
    assert "urgent" not in books.settled(edit)
    assert books.decided(Preempt) == [name] * evicts
    books.settled()
    assert books.scene.scheduler.reservation(Key(NAMESPACE, name)).evicting is evicts
    assert books.decided(Preempt) == []

    books.settled(builders.local_queue())
    assert books.decided(Preempt) == [name] * (not evicts)


def test_changes_that_keep_coming_do_not_keep_the_engine_from_its_pass(monkeypatch):
    monkeypatch.setattr(dirty_set, "_MOST_LATECOMERS", 3)
    books, seen = Books(), []
    books.scene.show(bare("w0"))
    for key, _ in islice(books.dirty_set.catch_up(), 20):
        seen.append(key.name)
        books.scene.show(bare(f"w{len(seen)}"))
    assert (seen, books.dirty_set.behind) == (["w0", "w1", "w2", "w3"], True)
    assert books.decided(Admit) == seen
    assert books.settled() == ["w4"]


def test_nobody_is_evicted_for_a_preemptor_whose_latest_change_is_not_settled():
    books = Books(PREEMPTING, *running_job(), urgent := bare("urgent", priority=10))
    books.scene.show(urgent | {"spec": urgent["spec"] | {"active": False}})
    assert books.decided(Preempt) == []


def test_a_dropped_displacement_is_taken_back(monkeypatch):
    books, key, spared = Books(bare("a")), Key(NAMESPACE, "a"), []
    monkeypatch.setattr(
        books.scene.scheduler, "schedule", lambda _: [PreemptPods((Key("", "p"),), ("uid",), key)]
    )
    monkeypatch.setattr(books.scene.scheduler, "spare", spared.extend)
    books.scene.show(bare("a", cpu=2))
    assert (books.dirty_set.decide(NOW), spared) == ([], ["uid"])


def fail_after(monkeypatch, owner, function):
    real = getattr(owner, function)

    def broken(*args):
        real(*args)
        raise RuntimeError

    monkeypatch.setattr(owner, function, broken)


def test_nobody_is_evicted_by_a_pass_that_then_failed(monkeypatch):
    victim, job = running_job()
    books = Books(PREEMPTING, victim, job, bare("urgent", priority=10))
    fail_after(monkeypatch, cycle.SchedulingCycle, "_preempt")
    assert books.decided(Preempt) == []
    books.settled()
    assert not books.scene.scheduler.reservation(Key(NAMESPACE, victim["metadata"]["name"])).evicting


def test_an_admission_that_a_failure_cut_short_holds_no_quota(monkeypatch):
    books = Books(bare("a"))
    fail_after(monkeypatch, AssumedPods, "hold")
    assert books.decided(Admit) == []
    books.settled()
    usage = books.scene.scheduler.queue_report("cq").usage
    assert (usage.reserving, usage.pending) == (0, 1)


@pytest.mark.parametrize("huge", ["quota", "weight", "local weight", "request"])
def test_no_quantity_is_too_large_for_fair_sharing(huge, caplog):
    def value(what, usual):
        return "1e400" if what == huge else usual

    shared = {"cohortName": "all", "fairSharing": {"weight": value("weight", 1)}}
    scope = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
    local = builders.local_queue()
    local["spec"]["fairSharing"] = {"weight": value("local weight", 1)}
    books = Books(
        builders.cluster_queue(cpu=0, spec=shared | scope),
        builders.cluster_queue("lender", cpu=value("quota", value("request", 2)), spec=shared),
        local,
        bare("a", cpu=value("request", 1)),
        config={"fairSharing": {}, "admissionFairSharing": {"usageHalfLifeTime": "1h"}},
    )
    assert books.decided(Admit) == ["a"]
    assert 0 < books.scene.scheduler.queue_report("cq").share < math.inf
    assert not caplog.records
