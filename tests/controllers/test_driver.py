"""The reconcile loop, in virtual time, with scripted plans and a client that can fail."""

import asyncio
from itertools import pairwise, repeat
from types import SimpleNamespace

import pytest

from sluice.api.resources import JOBS, PODS, WORKLOADS
from sluice.api.writes import Delete, Event
from sluice.controllers.driver import Action, Reconciler, Then
from sluice.scheduler.types import Key
from tests.clocks import NOW, LoopClock, run_in_virtual_time
from tests.controllers.failing_client import OUTAGE

KEY = Key("team", "w")


class RecordingClient:
    """Each call takes a second. The calls named in `failing` raise, once for each time they are named."""

    def __init__(self, failing):
        self.calls, self._failing = [], list(failing)
        self.events = SimpleNamespace(record=lambda event: self.calls.append(f"event {event.reason}"))

    async def refresh(self, resource, _):
        await self._call(f"read {resource.kind}")

    async def write(self, writes, events=(), *, report=False):
        await self._call(f"{'report' if report else 'delete'} {writes[0].obj['metadata']['uid']}")
        return True

    async def _call(self, call):
        self.calls.append(call)
        await asyncio.sleep(1)
        if call in self._failing:
            self._failing.remove(call)
            raise OUTAGE


class ScriptedReconciler(Reconciler):
    """Plans each key's actions in turn, and then nothing."""

    def __init__(self, scripts, failing):
        super().__init__(RecordingClient(failing), LoopClock(), workers=1, report_workers=1)
        self._scripts = {key: iter(script) for key, script in scripts.items()}
        self.planned_at = []

    async def plan(self, key):
        self.planned_at.append(self.clock.monotonic())
        action = next(self._scripts[key], Action())
        if isinstance(action, Exception):
            raise action
        return action

    async def plan_failed(self, key, error):
        self.client.calls.append(f"told {error}")


def reconciled(*scripts, failing=(), seconds=600):
    async def scenario():
        reconciler = ScriptedReconciler(dict(enumerate(scripts)), failing)
        for key in range(len(scripts)):
            reconciler.queue.add(key)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reconciler.run(), seconds)
        return reconciler

    return run_in_virtual_time(scenario())


def calls(*scripts, **options):
    return reconciled(*scripts, **options).client.calls


def deleting(pod, unless=None, **options):
    confirm = [(unless, KEY)] if unless else []
    return Action([Delete(PODS, {"metadata": {"uid": pod}})], confirm=confirm, **options)


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (Then.PLAN_AGAIN, ["delete a", "delete b", "delete other"]),
        (Then.REQUEUE, ["delete a", "delete other", "delete b"]),
        (Then.STOP, ["delete a", "delete other"]),
    ],
)
def test_an_action_says_what_follows_its_write(then, expected):
    assert calls([deleting("a", then=then), deleting("b")], [deleting("other")]) == expected


@pytest.mark.parametrize(
    ("after_the_read", "expected"),
    [
        (Action(), ["read Workload"]),
        (deleting("a", WORKLOADS), ["read Workload", "delete a"]),
        (deleting("a", JOBS), ["read Workload", "read Job", "delete a"]),
        (deleting("b", WORKLOADS), ["read Workload", "read Workload", "delete b"]),
    ],
)
def test_a_plan_that_changed_during_the_read_is_confirmed_again(after_the_read, expected):
    plans = [after_the_read] * (len(expected) - 1)
    assert calls([deleting("a", WORKLOADS), *plans]) == expected


@pytest.mark.parametrize("failing", [[], ["delete a"]])
def test_a_read_confirms_only_one_write(failing):
    assert calls([deleting("a", WORKLOADS)] * 4, failing=failing) == ["read Workload", "delete a"] * 2


def test_nothing_is_written_until_a_read_succeeds():
    made = calls([deleting("a", WORKLOADS)] * 4, failing=["read Workload"] * 2)
    assert made == ["read Workload"] * 3 + ["delete a"]


def test_a_failed_write_is_planned_anew_after_ever_longer_pauses():
    script = [deleting("a", then=Then.REQUEUE)] * 3 + [deleting("b", then=Then.STOP)]
    reconciler = reconciled(script, failing=["delete a"] * 3)
    assert reconciler.client.calls == ["delete a"] * 3 + ["delete b"]
    first, second, third = (later - earlier for earlier, later in pairwise(reconciler.planned_at))
    assert 1 < first < second < third


def test_a_low_priority_action_lets_other_keys_go_first():
    assert calls([deleting("a", low_priority=True)] * 2, [deleting("b")]) == ["delete b", "report a"]


def test_slow_work_is_awaited_before_the_next_plan():
    reconciler = reconciled([Action(wait_for=lambda: asyncio.sleep(7)), deleting("a", then=Then.STOP)])
    assert (reconciler.planned_at, reconciler.client.calls) == ([0, 7], ["delete a"])


def test_a_key_comes_back_at_the_time_that_its_action_names():
    assert reconciled([Action(requeue_at=NOW + 90)]).planned_at == [0, 90]


def test_events_need_no_write():
    assert calls([Action(events=[Event({}, "Waiting", "")]), deleting("a")]) == ["event Waiting"]


def test_a_plan_that_raises_is_reported_and_retried_and_stops_no_other_key():
    made = calls([ValueError("bad quantity"), deleting("a")], [deleting("b")])
    assert made == ["told bad quantity", "delete b", "delete a"]


def test_a_key_that_always_needs_another_write_gives_up_its_worker():
    assert "delete b" in calls(repeat(deleting("a")), [deleting("b")])
