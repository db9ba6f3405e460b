"""Work that is held back or evicted although its queue has room."""

import asyncio

from e2e.support import builders as make
from soak.checker.features import NOT_READY, START_TIMEOUT
from soak.states import GATED_BY, Pod, Workload, item_of
from soak.users import job, pod


async def never_ready(play):
    """The pod is never bound. Only a run that outlasts the timeout sees it evicted."""
    unbound = await play.start(pod, "unready", 1)
    try:
        await asyncio.wait_for(play.ended.wait(), START_TIMEOUT)
    except TimeoutError:
        await play.stopped(unbound)


async def no_longer_ready(play):
    """One pod stops being ready, so the Job is evicted, and starts again after its backoff."""
    item = item_of(await play.start(job, "unready", 1, pods=2))
    await _until_ready(play, item, ())
    failing, *_ = await play.pods_of_job(item)
    await play.users.patch(
        failing, {"metadata": {"annotations": {"sandbox.sluice.dev/ready-seconds": "never"}}}
    )
    await _until_ready(play, item, (NOT_READY,))


async def _until_ready(play, item, evictions):
    def ready():
        return any(
            w.pods_ready and not w.evicted and w.evictions == evictions for w in play.live(item, Workload)
        )

    await play.users.until(item, ready)


async def admission_gate(play):
    """Younger work passes it, until its controller lets it go."""
    gated = await play.hold(job, "gated", 1, annotations={GATED_BY: "example.com/data-ready"})
    await play.start(pod, "gated", 1)
    await play.users.patch(gated, {"metadata": {"annotations": {GATED_BY: None}}})
    await play.runs(gated)


async def stopped_queue(play):
    drained, queue = await play.start(job, "stopped", 1), make.cluster_queue("stopped")
    await play.users.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    await play.users.until(item_of(drained), lambda: not play.live(item_of(drained), Pod))
    await play.users.patch(queue, {"spec": {"stopPolicy": "None"}})
    await play.runs(drained)


SCENARIOS = (never_ready, no_longer_ready, admission_gate, stopped_queue)
