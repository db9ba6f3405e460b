import asyncio

from sluice.controllers.provisioning.processor.pending_pods import PendingPods
from sluice.scheduler.types import Key
from tests.clocks import TickingClock
from tests.translate.objects import pod

REQUEST = Key("ns", "r")


def labelled(name, labels, **spec):
    built = pod(name, **spec)
    built["metadata"]["labels"] = labels
    return built


def counts(pending, *requests):
    return {demand.shape.labels: demand.count for demand in pending.demands(*requests or [()])}


def test_pods_are_told_apart_only_by_labels_that_a_waiting_pod_looks_at():
    pending = PendingPods()
    for index, app in enumerate("aab"):
        pending.add(labelled(f"p{index}", {"app": app, "index": str(index)}), None)
    assert counts(pending) == {(): 3}
    spread = [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "a"}}}]
    pending.add(labelled("picky", {}, topologySpreadConstraints=spread), None)
    assert counts(pending) == {(("app", "a"),): 2, (("app", "b"),): 1, (): 1}
    for uid in ("picky", "p0", "unknown"):
        pending.discard(uid)
    assert counts(pending) == {(): 2}


def test_consumers_count_unless_their_request_does():
    pending = PendingPods()
    pending.add(pod("consumer"), REQUEST)
    pending.add(pod("other"), None)
    assert [counts(pending, *given)[()] for given in [((), ()), ({REQUEST}, ()), ((), {REQUEST})]] == [
        2,
        1,
        1,
    ]


def test_a_pod_that_cannot_be_read_is_left_out():
    pending = PendingPods()
    pending.add(pod("strange", resourceClaims=[{"name": "of-a-later-version"}]), None)
    pending.add(pod("plain"), None)
    assert counts(pending) == {(): 1}


def test_others_run_and_pods_leave_while_it_catches_up():
    pending = PendingPods()
    for index in range(500):
        pending.add(pod(f"p{index}"), None)

    async def catch_up():
        for uid in ("p0", "p499"):  # one that has been read by then, and one that has not
            asyncio.get_running_loop().call_soon(pending.discard, uid)
        await pending.catch_up(TickingClock())
        return counts(pending)

    assert asyncio.run(catch_up()) == {(): 498}
