"""Two pods compete for quota that holds one, while the API server fails in different ways. Time is virtual."""

import asyncio

from prometheus_client import CollectorRegistry

from e2e.support import builders
from sluice.api.resources import PODS
from sluice.controllers.workload.scheduler_runner import SchedulerRunner
from sluice.jobs import gates
from sluice.metrics.workload import WorkloadMetrics
from sluice.scheduler.types import Key
from sluice.state.lifecycle import WorkloadState
from tests.clocks import LoopClock, run_in_virtual_time
from tests.controllers.failing_client import DENIED, NO_ANSWER, OUTAGE, FailingClient, running
from tests.controllers.workload.harness import NAMESPACE, Scene


def play(fails, *checkpoints):
    """Returns the writes that took effect, and at each checkpoint the states and the ungated pods."""

    async def scenario():
        state = Scene(clock=(clock := LoopClock())).state
        client = FailingClient(state, lambda request: fails(request, clock.monotonic()))
        runner = SchedulerRunner(state, client.cached, WorkloadMetrics(state, "leader", CollectorRegistry()))
        await runner.load()
        for name in "ab":
            gates.gate(pod := builders.pod(name, namespace=NAMESPACE, cpu=8))
            client.put(PODS, pod)
        seen = []
        async with running(runner):
            for moment in checkpoints:
                await asyncio.sleep(moment - clock.monotonic())
                pods = state.store.all(PODS)
                states = [state.workload_sync.get(Key(NAMESPACE, pod.workload)).state for pod in pods]
                seen.append((*states, "".join(pod.key.name for pod in pods if not pod.gated)))
        return [request.split("-")[0] for request in client.done if "pod-b" not in request], seen

    return run_in_virtual_time(scenario())


ADMITTED, ASSUMED, PENDING = WorkloadState.ADMITTED, WorkloadState.ASSUMED, WorkloadState.PENDING
INADMISSIBLE = WorkloadState.INADMISSIBLE
THREE_WRITES = ["create Workload pod", "admit Workload pod", "patch Pod a"]


def failing(prefix, error, until=float("inf")):
    return lambda request, now: error if request.startswith(prefix) and now < until else None


def test_the_admission_is_stored_before_the_gate_is_removed():
    assert play(lambda *_: None, 60) == (THREE_WRITES, [(ADMITTED, PENDING, "a")])


def test_an_assumed_admission_keeps_its_quota_through_an_outage_and_starts_nothing():
    writes, seen = play(failing("admit Workload pod-a", OUTAGE, until=100), 99, 110)
    assert (writes, seen) == (THREE_WRITES, [(ASSUMED, PENDING, ""), (ADMITTED, PENDING, "a")])


def test_an_admission_whose_answer_is_lost_is_not_given_to_another():
    assert play(failing("admit Workload pod-a", NO_ANSWER), 60) == (THREE_WRITES, [(ADMITTED, PENDING, "a")])


def test_a_refused_admission_is_forgotten_and_its_quota_goes_to_the_next():
    _, seen = play(failing("admit Workload pod-a", DENIED, until=5), 5, 60)
    assert seen == [(INADMISSIBLE, ADMITTED, "b"), (PENDING, ADMITTED, "b")]


def test_a_pod_that_may_not_be_ungated_gives_its_quota_back():
    _, seen = play(failing("patch Pod a", DENIED), 1, 10)
    assert seen == [(ADMITTED, PENDING, ""), (INADMISSIBLE, ADMITTED, "b")]


def test_an_outage_while_ungating_costs_no_admission():
    _, seen = play(failing("patch Pod a", OUTAGE, until=100), 99, 110)
    assert seen == [(ADMITTED, PENDING, ""), (ADMITTED, PENDING, "a")]


def test_a_workload_that_cannot_be_created_does_not_hold_up_the_next():
    _, seen = play(failing("create Workload pod-a", OUTAGE), 5)
    assert seen == [(WorkloadState.ABSENT, ADMITTED, "b")]
