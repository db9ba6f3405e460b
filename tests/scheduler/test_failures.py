"""An exception in a pass stops one root cohort for a while, and loses nothing."""

from itertools import count

import pytest
from hypothesis import given

from sluice.scheduler import cycle
from sluice.scheduler.cache.resource_node import FlavorQuota
from sluice.scheduler.decisions import Failure
from sluice.scheduler.diagnosis import reasons
from sluice.scheduler.failures import FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS
from sluice.scheduler.types import SchedulerSettings
from tests.scheduler import test_properties as plain
from tests.scheduler.builders import Harness, forecast_start, queue
from tests.scheduler.node_fit import test_properties as placed
from tests.scheduler.scenarios import QUEUES, exceeded, randoms


class BugError(Exception):
    pass


class Surviving:
    def carry_out(self, decision):
        if not (isinstance(decision, Failure) and isinstance(decision.error, BugError)):
            super().carry_out(decision)


class Cohorts(Surviving, Harness):
    patience = 0

    def __init__(self, **options):
        super().__init__(queue("a", 1, "c"), queue("b", 1, "c"), queue("apart", 1), **options)

    def inactive(self):
        reports = {name: self.scheduler.queue_report(name).inactive for name in ("a", "b", "apart")}
        return {name: cause.reason for name, cause in reports.items() if cause}


def break_for(monkeypatch, name, owner=cycle.SchedulingCycle, function="_assign"):
    """The function raises when it is given the entry of this workload."""
    real = getattr(owner, function)

    def broken(*args):
        if any(getattr(arg, "workload", None) and arg.workload.uid == name for arg in args):
            raise BugError("oh")
        return real(*args)

    monkeypatch.setattr(owner, function, broken)


@pytest.mark.parametrize("where", [(cycle.SchedulingCycle, "_assign"), (reasons, "requests_of")])
def test_a_failure_stops_its_cohort_alone_until_a_retry_succeeds(monkeypatch, where):
    harness = Cohorts()
    harness.submit("runs", "b")
    break_for(monkeypatch, "bad", *where)
    harness.submit("bad", "a", cpu=2)
    assert harness.inactive() == {"a": "SchedulingFailed", "b": "SchedulingFailed"}
    assert "BugError: oh" in harness.scheduler.queue_report("b").inactive.message
    assert "BugError: oh" in harness.scheduler.pending_reason(harness.workloads["bad"].key)[1]

    harness.now -= FIRST_RETRY_SECONDS  # submitting takes a second
    harness.submit("elsewhere", "apart")
    assert harness.running == {"runs", "elsewhere"}

    monkeypatch.undo()
    harness.finish("runs")
    assert harness.running == {"elsewhere"}
    harness.run_until_idle(LAST_RETRY_SECONDS)
    assert (harness.inactive(), harness.running) == ({}, {"bad", "elsewhere"})


def test_retries_come_ever_less_often_and_the_waiting_get_one_reason(monkeypatch):
    harness = Cohorts()
    break_for(monkeypatch, "bad")
    harness.submit("bad", "a")
    harness.run_until_idle(130)
    assert [d.retry_in for d in harness.log if isinstance(d, Failure)] == [1, 2, 4, 8, 16, 32, 60, 60]
    assert [reason for reason, _ in harness.waits("bad")] == ["Suspended"]


def test_a_forecast_hides_no_failure(monkeypatch):
    harness = Cohorts()
    break_for(monkeypatch, "bad")
    harness.submit("bad", "a", schedule=False)
    with pytest.raises(BugError):
        forecast_start(harness.scheduler, "bad", harness.now)


@pytest.mark.parametrize("base", [plain.Play, placed.Play])
@placed.quick
@given(rng=randoms(300))
def test_failures_anywhere_in_a_pass_leave_the_usage_right(base, rng):
    class Play(Surviving, base):
        def step(self, steps=500):
            calls, failing, available = count(), rng.randrange(30) if buggy else -1, FlavorQuota.available

            def broken(quota):
                if next(calls) == failing:
                    raise BugError
                return available(quota)

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(FlavorQuota, "available", broken)
                return super().step(steps)

    buggy = False
    play, buggy = Play(rng, SchedulerSettings()), True
    for _ in play.run(edits=False):
        assert not exceeded(play.specs, [r.admission for r in play.reservations.values()])
    buggy = False
    play.run_until_idle(LAST_RETRY_SECONDS)
    play.drain()
    rebuilt = play.rebuilt()
    for name in QUEUES:
        ours, theirs = play.scheduler.queue_report(name), rebuilt.queue_report(name)
        assert (ours.inactive, ours.usage.reserved, ours.share) == (None, theirs.usage.reserved, theirs.share)
    for name in set(play.workloads) - play.running:
        assert play.reason(name) not in ("Suspended", "WaitingForPreemptedWorkloads")
