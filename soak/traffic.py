"""The bulk of the work: a seeded mix of short pieces, and some long pods."""

import asyncio
import contextlib
import random

from soak.cluster import BUSY, LONG, LONG_AT_ONCE, LONG_CPU, NAMESPACE
from soak.states import SWEEP
from soak.users import GROUP, RUN, job, members, pod, pod_group

_AT_ONCE = 60
# A cancelled pod is never bound: its user deletes it once it is let go.
MIX = {"cancelled pod": 87, "pod": 5, "job": 2, "podgroup": 3, "group": 2, "sweep": 1}


def objects_of(item, kind, chance, namespace=NAMESPACE):
    queue, priority = chance.choice(list(BUSY)), chance.choices(["low", "high"], [92, 8])[0]
    run, cpu = {RUN: chance.choices(["0", "2"], [4, 1])[0]}, chance.choice([1, 1, 2, 3])
    common = {
        "priority": priority,
        "namespace": namespace,
        "user": chance.choice(["ann", "ann", "bob", "cy"]),
    }
    if kind == "cancelled pod":
        return [pod(item, queue, cpu, **common)]
    if kind == "pod":
        return [pod(item, queue, cpu, spec={}, annotations=run, **common)]
    size = chance.choice([2, 2, 3])
    if kind in ("job", "sweep"):
        common |= {"sweep": True, "annotations": {SWEEP: "true"}} if kind == "sweep" else {}
        return [job(item, queue, cpu, pods=size, pod_annotations=run, **common)]
    if kind == "podgroup":
        return pod_group(item, queue, cpu, size, spec={}, annotations=run, **common)
    run["kueue.x-k8s.io/pod-group-total-count"] = str(size)
    return members(item, queue, cpu, size, GROUP, spec={}, annotations=run, **common)


async def run_mix(users, seed, count):
    """Until the users have seen so many workloads through, of any kind."""
    numbers = iter(range(count))

    async def user():
        for number in numbers:
            if users.done.total() >= count:
                return
            chance = random.Random(f"{seed}/{number}")
            [kind], item = chance.choices(list(MIX), list(MIX.values())), f"w{number:06}"
            await users.see_through(item, objects_of(item, kind, chance))
            users.done[kind] += 1

    await _crowd(users)
    await asyncio.gather(*(user() for _ in range(_AT_ONCE)))


async def _crowd(users):
    """Twice what one queue holds, and slow to leave, so that even a short run puts quota to the test."""
    items, cpu = [users.item() for _ in range(6)], BUSY["c"].nominal // 3
    await asyncio.gather(*(users.see_through(item, [pod(item, "c", cpu)], linger=3) for item in items))


async def run_long_work(users, seed, ended):
    """Runs of about a minute, which begin and end during the faults, until that event.

    Each has a submitter of its own, so that `sluice usage` gives its figure.
    """

    async def user(number):
        chance = random.Random(f"{seed}/long/{number}")
        while not ended.is_set():
            item = users.item()
            await users.create(made := pod(item, LONG, LONG_CPU, user=item))
            await users.until(item, lambda item=item: users.running(item))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), chance.uniform(20, 100))
            await users.cancel(made)

    await asyncio.gather(*map(user, range(LONG_AT_ONCE)))
