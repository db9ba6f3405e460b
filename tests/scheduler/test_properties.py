"""What must hold for any quota tree and any series of events, however late victims leave."""

from collections import Counter
from dataclasses import replace
from random import Random

from hypothesis import example, given, settings

from sluice.scheduler.decisions import Admit, Preempt
from sluice.scheduler.types import FlavorInfo, LocalQueueInfo, SchedulerSettings
from tests.scheduler import scenarios
from tests.scheduler.builders import Harness, key
from tests.scheduler.scenarios import FLAVORS, PARENTS, QUEUES, exceeded, randoms

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


class Play(scenarios.RandomPlay, Harness):
    """Random events. Victims stay until an event lets them go."""

    events = 45

    def __init__(self, rng, config=None):
        self.draw_tree(rng, config)
        super().__init__(*self.specs.values(), settings=self.config)

    def arrive(self, schedule=False):
        self.count += 1
        name, rng = f"w{self.count}", self.rng
        self.stuck.add(name)
        pod_sets = scenarios.random_pod_sets(rng)
        self.submit(
            name, rng.choice(QUEUES), priority=rng.randint(0, 3), pod_sets=pod_sets, schedule=schedule
        )
        return name

    def event(self, edits):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.4 and self.evicting:
            name = rng.choice(self.evicting)
            if roll < 0.04:
                self.update(name, evicting=False)
            else:
                self.scheduler.enqueue(self.workloads[name])
        elif roll < 0.8 or not self.workloads:
            self.arrive()
        elif roll < 0.92 or not edits:
            self.scheduler.remove(self.workloads.pop(rng.choice(sorted(self.workloads))).key)
        else:
            self.edit(rng.choice(sorted(self.specs)))

    def edit(self, name):
        if name in PARENTS:
            self.scheduler.remove_cohort(name)
            self.specs[name] = scenarios.random_cohort(self.rng, name)
            self.scheduler.set_cohort(self.specs[name])
        else:
            self.scheduler.remove_queue(name)
            self.step(2)
            self.specs[name] = scenarios.random_queue(self.rng, name)
            self.scheduler.set_queue(self.specs[name])

    def release_one(self):
        if evicting := self.evicting:
            self.scheduler.enqueue(self.workloads[self.rng.choice(evicting)])
        return bool(evicting)

    def next_reservations(self):
        """Steps until some workload gets quota. That may be before its `Admit` is sent."""
        before = self.running
        while self.running <= before and self.scheduler.busy:
            self.step(1)
        return {name: self.reservations[name] for name in self.running - before}

    def setup_calls(self, rebuilt):
        calls = [(rebuilt.set_flavor, FlavorInfo(name)) for name in FLAVORS]
        return calls + [(rebuilt.set_local_queue, LocalQueueInfo(key(name), name)) for name in QUEUES]


def reports(scheduler):
    def counted(usage):
        return replace(usage, inadmissible=0)  # whether one was tried yet is history, not state

    queues = [replace(report, usage=counted(report.usage)) for report in map(scheduler.queue_report, QUEUES)]
    local_queues = [counted(scheduler.local_queue_usage(key(name))) for name in QUEUES]
    return queues, local_queues, {name: scheduler.cohort_report(name) for name in scheduler.cohort_names()}


@quick
@given(randoms(600))
def test_usage_never_passes_a_limit(rng):
    play = Play(rng)
    for _ in play.run(edits=False):
        assert not exceeded(play.specs, [r.admission for r in play.reservations.values()])


@quick
@given(randoms(600))
def test_incremental_state_equals_a_rebuild(rng):
    play = Play(rng).finished()
    rebuilt, reservations = play.rebuilt(), play.reservations
    assert reports(play.scheduler) == reports(rebuilt)
    reserved = {(q, *quota): n for q in QUEUES for quota, n in rebuilt.queue_report(q).usage.reserved.items()}
    assert reserved == scenarios.usage_of(r.admission for r in reservations.values())


@quick
@given(randoms(600))
@example(Random(304))  # work of higher priority reclaims the room before the preemptor's admission is sent
@example(Random(236))
@example(Random(3996))
def test_each_victim_was_needed(rng):
    play = Play(rng)
    for _ in range(25):
        before, start = play.reservations, len(play.log)
        name = play.arrive(schedule=True)
        decisions = [d for d in play.log[start:] if isinstance(d, Admit | Preempt)]
        victims = [d.key.name for d in decisions if isinstance(d, Preempt) and d.preemptor.name == name]
        alone = len(victims) == len(decisions)
        for victim in victims:
            play.scheduler.enqueue(play.workloads[victim])
        first = play.next_reservations() if victims and alone else None
        play.drain()
        if first is None:
            continue
        assert list(first) == [name]
        admission = first[name].admission
        for spared in victims:
            others = [r.admission for other, r in before.items() if other == spared or other not in victims]
            # Without fair sharing, some victims may be taken only by a preemptor that does not borrow.
            would_borrow = not play.config.fair_strategies and scenarios.borrows(
                play.specs, admission, others
            )
            assert exceeded(play.specs, [admission, *others]) or would_borrow


@quick
@given(randoms(600))
def test_a_pass_with_no_new_event_changes_nothing(rng):
    play = Play(rng)
    list(play.run(edits=True))
    play.run_until_idle()
    before = reports(play.scheduler)
    play.scheduler.take_changes()
    play.repeat_workloads()
    for name in QUEUES:
        play.scheduler.set_queue(play.specs[name])
    assert (play.scheduler.busy, play.scheduler.schedule(play.now + 60)) == (False, [])
    assert (reports(play.scheduler), play.scheduler.take_changes().queues) == (before, set())


@quick
@given(randoms(600))
def test_preemption_reaches_a_fixed_point(rng):
    play = Play(rng).finished()
    waiting = set(play.workloads) - play.running
    assert {play.reason(name) for name in waiting} <= {"WaitingForQuota", "ExceedsMaxQuota"}
    pending = Counter(play.workloads[name].queue for name in waiting)
    assert Counter({name: play.scheduler.queue_report(name).usage.pending for name in QUEUES}) == pending


@quick
@given(randoms(600))
def test_everything_that_can_ever_fit_runs_in_the_end(rng):
    play = Play(rng, SchedulerSettings()).finished()
    while hopeless_or_done := [
        n for n in play.workloads if n in play.running or play.reason(n) == "ExceedsMaxQuota"
    ]:
        play.finish(*hopeless_or_done)
        play.drain()
    assert not play.workloads
