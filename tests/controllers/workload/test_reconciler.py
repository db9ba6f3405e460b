"""Two pods compete for quota that holds one, while the API server fails in different ways. Time is virtual."""

import asyncio
import re
from contextlib import asynccontextmanager

import orjson
import pytest
from prometheus_client import CollectorRegistry

from e2e.support import builders
from sluice.api import keys
from sluice.api.resources import PODS, WORKLOADS
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.controllers.workload.scheduler_runner import SchedulerRunner
from sluice.jobs import gates
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler.types import Key
from sluice.state.lifecycle import WorkloadState
from tests.clocks import LoopClock, run_in_virtual_time
from tests.controllers.failing_client import DENIED, NO_ANSWER, OUTAGE, FailingClient, running
from tests.controllers.workload.harness import NAMESPACE, Scene

ADMITTED, ASSUMED, PENDING = WorkloadState.ADMITTED, WorkloadState.ASSUMED, WorkloadState.PENDING
ABSENT, INADMISSIBLE = WorkloadState.ABSENT, WorkloadState.INADMISSIBLE
AT_ONCE = ["create Workload pod-a admitted", "patch Pod a", "admit Workload pod-a"]
AFTER_WAITING = ["admit Workload pod-a", "patch Pod a"]


class Leader:
    def __init__(self, fails=lambda *_: None, listed=()):
        self.scene = Scene(clock=(clock := LoopClock()))
        self.state, began = self.scene.state, clock.monotonic()
        self.client = FailingClient(self.state, lambda request: fails(request, clock.monotonic() - began))
        for resource, obj in listed:
            self.client.put(resource, obj)

    @asynccontextmanager
    async def leading(self):
        metrics = WorkloadMetrics(self.state, "leader", CollectorRegistry())
        runner = SchedulerRunner(self.state, self.client.cached, metrics)
        await runner.load()
        async with running(runner):
            yield self

    def set_quota(self, cpu, spec=None):
        self.scene.show(builders.cluster_queue(cpu=cpu, spec=spec))

    def submit(self, name, cpu=8, priority=0, group=None, size=1):
        gates.gate(pod := builders.pod(name, namespace=NAMESPACE, cpu=cpu))
        if group:
            pod["metadata"]["labels"][keys.GROUP_NAME] = group
            pod["metadata"].setdefault("annotations", {})[keys.GROUP_TOTAL] = str(size)
        pod["spec"]["priority"] = priority
        self.client.put(PODS, pod)

    def seen(self):
        """The state of each pod's Workload, and the names of the ungated pods."""
        pods = self.state.store.all(PODS)
        states = [self.state.workload_sync.get(Key(NAMESPACE, pod.workload)).state for pod in pods]
        return *states, "".join(pod.key.name for pod in pods if not pod.gated)

    def writes(self, but="pod-b"):
        return [re.sub(r"-\w{5}\b", "", request) for request in self.client.done if but not in request]


def play(fails, *checkpoints, waiting=False):
    """Returns the writes that took effect, and what is seen at each checkpoint. `waiting` pods get quota late."""

    async def scenario():
        async with Leader(fails).leading() as leader:
            leader.set_quota(0 if waiting else 8)
            leader.submit("a")
            leader.submit("b")
            if waiting:
                await asyncio.sleep(0.5)
                leader.client.done.clear()
                leader.set_quota(8)
            seen = []
            for moment in checkpoints:
                await asyncio.sleep(moment - leader.state.clock.monotonic())
                seen.append(leader.seen())
        return leader.writes(), seen

    return run_in_virtual_time(scenario())


def failing(prefix, error, until=float("inf")):
    return lambda request, now: error if request.startswith(prefix) and now < until else None


@pytest.mark.parametrize(("waiting", "writes"), [(False, AT_ONCE), (True, AFTER_WAITING)])
def test_the_admission_is_stored_before_the_gate_is_removed(waiting, writes):
    assert play(lambda *_: None, 60, waiting=waiting) == (writes, [(ADMITTED, PENDING, "a")])


def test_an_assumed_admission_keeps_its_quota_through_an_outage_and_starts_nothing():
    writes, seen = play(failing("admit Workload pod-a", OUTAGE, until=100), 99, 110, waiting=True)
    assert (writes, seen) == (AFTER_WAITING, [(ASSUMED, PENDING, ""), (ADMITTED, PENDING, "a")])


def test_so_does_that_of_a_draft():
    writes, seen = play(failing("", OUTAGE, until=100), 99, 110)
    assert writes == ["create Workload pod-a", *AFTER_WAITING]
    assert seen == [(ASSUMED, PENDING, ""), (ADMITTED, PENDING, "a")]


def test_an_admission_whose_answer_is_lost_is_not_given_to_another():
    lost = failing("admit Workload pod-a", NO_ANSWER)
    assert play(lost, 60, waiting=True) == (AFTER_WAITING, [(ADMITTED, PENDING, "a")])
    assert play(failing("create Workload pod-a", NO_ANSWER), 60) == (AT_ONCE, [(ADMITTED, PENDING, "a")])


def test_a_refused_admission_is_forgotten_and_its_quota_goes_to_the_next():
    _, seen = play(failing("admit Workload pod-a", DENIED, until=5), 5, 60, waiting=True)
    assert seen == [(INADMISSIBLE, ADMITTED, "b"), (PENDING, ADMITTED, "b")]


@pytest.mark.parametrize(
    ("request_", "waiting"), [("admit Workload pod-a", True), ("create Workload pod-a", False)]
)
def test_a_single_refusal_costs_no_turn(request_, waiting):
    errors = [DENIED]
    _, seen = play(
        lambda request, _: errors and request.startswith(request_) and errors.pop(), 5, waiting=waiting
    )
    assert (seen, errors) == ([(ADMITTED, PENDING, "a")], [])


def test_a_pod_that_may_not_be_ungated_gives_its_quota_back():
    _, seen = play(failing("patch Pod a", DENIED), 1, 10)
    assert seen == [(ADMITTED, PENDING, ""), (INADMISSIBLE, ADMITTED, "b")]


def test_so_does_a_group_whose_excess_pod_may_not_be_deleted():
    async def scenario():
        async with Leader(failing("delete Pod excess", DENIED)).leading() as leader:
            for name in ("a", "excess"):
                leader.submit(name, group="group")
            await asyncio.sleep(1)
            leader.submit("b")
            await asyncio.sleep(9)
        return leader.seen()

    assert run_in_virtual_time(scenario()) == (INADMISSIBLE, INADMISSIBLE, ADMITTED, "b")


def test_an_outage_while_ungating_costs_no_admission():
    _, seen = play(failing("patch Pod a", OUTAGE, until=100), 99, 110)
    assert seen == [(ADMITTED, PENDING, ""), (ADMITTED, PENDING, "a")]


@pytest.mark.parametrize("error", [OUTAGE, DENIED])
def test_a_workload_that_cannot_be_created_does_not_hold_up_the_next(error):
    _, seen = play(failing("create Workload pod-a", error, until=5), 5, 9)
    assert seen == [(ABSENT, ADMITTED, "b"), (PENDING, ADMITTED, "b")]


@pytest.mark.parametrize("cpu", [4, 8])  # It is admitted as a draft, or waits as one.
def test_a_brief_failure_to_create_a_workload_lets_nothing_overtake_it(cpu):
    async def scenario():
        async with Leader(failing("create Workload pod-a", OUTAGE, until=2)).leading() as leader:
            leader.set_quota(8, {"queueingStrategy": "StrictFIFO"})
            leader.submit("first", cpu=4)
            await asyncio.sleep(1)
            leader.submit("a", cpu=cpu)
            leader.submit("b", cpu=4)
            await asyncio.sleep(5)
        return leader.seen()[-1]

    assert run_in_virtual_time(scenario()) == ("firsta" if cpu == 4 else "first")


def test_a_draft_holds_no_quota_while_a_write_before_its_creation_is_refused():
    async def scenario():
        async with Leader(lambda request, _: DENIED if "Pod ended" in request else None).leading() as leader:
            leader.submit("ended", group="group")
            [(_, pod)] = leader.client.stored()
            pod["metadata"]["finalizers"] = [keys.MANAGED]  # It is removed before the Workload is created.
            leader.client.put(PODS, pod | {"status": {"phase": "Failed"}})
            leader.submit("a", group="group")
            await asyncio.sleep(1)
            leader.submit("b")
            await asyncio.sleep(5)
        return leader.seen()

    assert run_in_virtual_time(scenario()) == (ABSENT, ABSENT, ADMITTED, "b")


def test_work_starts_although_its_draft_cannot_be_planned(monkeypatch):
    monkeypatch.setattr(WorkloadPlanner, "_initial_status", lambda *_: 1 / 0)
    assert play(lambda *_: None, 5)[1] == [(ADMITTED, PENDING, "a")]


def test_work_runs_and_stays_charged_while_its_status_cannot_be_written():
    writes, seen = play(failing("admit Workload pod-a", OUTAGE, until=100), 99, 110)
    assert (writes, seen) == (AT_ONCE, [(ADMITTED, PENDING, "a")] * 2)


@pytest.mark.parametrize(("error", "warned"), [(DENIED, True), (OUTAGE, False)])
def test_a_refused_status_is_reported_on_its_workload(error, warned):
    async def scenario():
        leader, events = Leader(failing("admit Workload pod-a", error)), []
        leader.client.cached.events.record = events.append
        async with leader.leading():
            leader.submit("a")
            await asyncio.sleep(20)
        return {(e.about["kind"], e.reason, e.message) for e in events if e.warning}, leader.seen()

    warning = ("Workload", "FailedUpdate", f"Cannot update its Workload: {DENIED}")
    assert run_in_virtual_time(scenario()) == ({warning} if warned else set(), (ADMITTED, "a"))


@pytest.mark.parametrize("stored", range(len(AT_ONCE) + 1))
def test_a_crash_after_any_write_loses_no_charge_and_no_place(stored):
    async def scenario():
        old = Leader(
            lambda request, _: OUTAGE if "pod-b" not in request and len(old.writes()) >= stored else None
        )
        async with old.leading():
            old.submit("a")
            old.submit("b")
            await asyncio.sleep(1)
        listed = list(old.client.stored())
        # Once it is stored, not even more urgent work gets its quota.
        new = Leader(listed=listed)
        new.submit("c", priority=1 if stored else 0)
        async with new.leading():
            await asyncio.sleep(5)
        return old.writes(), new.seen(), [*old.writes(), *new.writes()]

    before, seen, writes = run_in_virtual_time(scenario())
    assert (before, seen) == (AT_ONCE[:stored], (ADMITTED, PENDING, PENDING, "a"))
    assert [write for write in writes if "pod-c" not in write] == AT_ONCE


def test_a_former_leaders_workload_that_arrives_late_starts_nothing():
    async def scenario():
        async with Leader(lambda request, _: None if "create" in request else OUTAGE).leading() as old:
            old.submit("a")
            await asyncio.sleep(1)
        [(_, pod), (_, late)] = old.client.stored()
        new = Leader(failing("create Workload pod-a", OUTAGE), listed=[(PODS, pod)])
        new.submit("b", priority=1)
        async with new.leading():
            await asyncio.sleep(1)
            new.client.put(WORKLOADS, late)
            await asyncio.sleep(5)
        return orjson.loads(late["metadata"]["annotations"][keys.INITIAL_STATUS])["admission"], new.seen()

    admission, seen = run_in_virtual_time(scenario())
    assert (admission["clusterQueue"], seen) == ("cq", (PENDING, ADMITTED, "b"))


@pytest.mark.parametrize(("error", "evicted"), [(None, True), (DENIED, False), (OUTAGE, False)])
def test_nobody_is_preempted_for_a_workload_until_it_exists(error, evicted):
    async def scenario():
        async with Leader(failing("create Workload pod-b", error)).leading() as leader:
            leader.set_quota(8, {"preemption": {"withinClusterQueue": "LowerPriority"}})
            leader.submit("a", cpu=4)
            await asyncio.sleep(1)
            leader.client.done.clear()
            leader.submit("b", priority=1)
            leader.submit("c", cpu=4)
            await asyncio.sleep(60)
        return leader.writes(but="Workload pod-c"), leader.seen()[-1]

    writes, ungated = run_in_virtual_time(scenario())
    if evicted:  # The free quota is kept for the preemptor meanwhile.
        assert (writes[0], "patch Pod c" in writes, ungated) == ("create Workload pod-b", False, "b")
    else:
        assert (writes, ungated) == (["patch Pod c"], "ac")
