"""Who gets quota, how much, and in which order."""

import asyncio

from e2e.support import builders as make
from soak.cluster import NAMESPACE
from soak.states import AFTER_LABEL, TIME_LIMIT, Budget, item_of
from soak.users import job, pod


async def backfill(play):
    """Of two small pods behind the head, only the one that ends in time may pass. It overstays its limit."""
    blocker = await play.start(pod, "timed", 3, labels={TIME_LIMIT: "3600"})
    head = await play.hold(pod, "timed", 4, priority="high", labels={TIME_LIMIT: "3600"})
    slow = await play.hold(pod, "timed", 1, labels={TIME_LIMIT: "7200", AFTER_LABEL: item_of(head)})
    await play.stopped(await play.submit(pod, "timed", 1, labels={TIME_LIMIT: "3"}))
    await play.remove(blocker)
    await play.runs(head)
    await play.remove(head)
    await play.runs(slow)


async def fair_sharing(play):
    """One queue has borrowed everything. The other gets half by preempting, and no more."""
    borrowers = [await play.start(pod, "early", 2) for _ in range(2)]
    await play.start(pod, "late", 2)
    await play.stopped(*borrowers)
    await play.hold(pod, "late", 2)


async def nested_cohorts(play):
    """Two teams take turns at what their department may borrow, until the company's own queue takes it back."""
    first = await play.start(pod, "team-a", 2)
    second = await play.hold(pod, "team-b", 2)
    await play.remove(first)
    await play.runs(second)
    await play.start(pod, "company", 4)
    await play.stopped(second)


async def user_limit(play):
    first = await play.start(pod, "limited", 3, user="ann")
    second = await play.hold(pod, "limited", 3, user="ann")
    await play.start(pod, "limited", 3, user="bob")
    await play.remove(first)
    await play.runs(second)


async def budget(play):
    """One pod spends it and is drained. The next waits until the Budget is deleted."""
    user = play.users.item()
    spec = {"user": user, "period": "Once", "whenExhausted": "HoldAndDrain"}
    budget = await play.create(make.budget(user, spec=spec, cpu="6s"))
    await play.submit(pod, "budgeted", 2, user=user)
    await play.users.until(user, lambda: any(each.exhausted for each in play.live(user, Budget)))
    held = await play.hold(pod, "budgeted", 2, user=user)
    await play.remove(budget)
    await play.runs(held)


async def admission_fair_sharing(play):
    """Of two new LocalQueues, the one that has used nothing goes first, although its pod is the younger."""
    heavy, light = [
        await play.create(make.local_queue(play.users.item(), "shared", namespace=NAMESPACE))
        for _ in range(2)
    ]
    in_heavy, in_light = ({make.QUEUE_LABEL: item_of(queue)} for queue in (heavy, light))
    blocker = await play.start(pod, "shared", 2, labels=in_heavy)
    while not await _has_consumed(play, heavy):  # noqa: ASYNC110
        await asyncio.sleep(1)
    younger = pod(play.users.item(), "shared", 2, labels=in_light)
    older = await play.hold(pod, "shared", 2, labels=in_heavy | {AFTER_LABEL: item_of(younger)})
    await play.decided(await play.create(younger))
    await play.remove(blocker)
    await play.runs(younger)
    await play.remove(younger)
    await play.runs(older)


async def _has_consumed(play, queue):
    """Only the usage that is stored outlasts a leader."""
    sharing = (await play.users.get(queue)).get("status", {}).get("fairSharing", {})
    consumed = sharing.get("admissionFairSharingStatus", {}).get("consumedResources", {})
    return consumed.get("cpu", "0") not in ("0", "0m")


async def quota_share(play):
    """The queue has no quota but its half of a node, which could hold both pods."""
    first = await play.start(pod, "halved", 3)
    second = await play.hold(pod, "halved", 3)
    await play.remove(first)
    await play.runs(second)


async def partial_admission(play):
    minimum = {"kueue.x-k8s.io/job-min-parallelism": "2"}
    await play.runs(await play.submit(job, "partial", 1, pods=3, annotations=minimum), 2)


SCENARIOS = (
    backfill,
    fair_sharing,
    nested_cohorts,
    user_limit,
    budget,
    admission_fair_sharing,
    quota_share,
    partial_admission,
)
