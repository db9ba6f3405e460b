"""The operator with a deep queue, and with a tenth of it: `python -m benchmarks.depth [PODS]`.

Pods wait in 10 queues with quota for 10 in all. At each depth it measures memory, a restart, how soon a raised quota
takes effect, alone and after an edit that concerns every pod, and the rate at which pods go when each ends as soon
as it is ungated. At the greater depth it also measures an idle spell.
"""

import asyncio
import sys
import time

import uvloop

from benchmarks.rig import QUEUES, pod, quota, rig, samples
from benchmarks.targets import Targets
from sluice.api.resources import CLUSTER_QUEUES, FLAVORS
from sluice.tools.sandbox import local
from sluice.tools.sandbox.processes import http_get

PATIENCE_SECONDS, DRAINED = 150, 1000


async def fill(run, waiting):
    have = len(run.created_at)
    wanted = waiting + max(QUEUES, len(run.ungated_at))
    writes, start = await run.writes(), time.monotonic()
    await run.submit(pod(index, index % QUEUES) for index in range(have, wanted))
    rate = (wanted - have) / (time.monotonic() - start)
    written = (await run.settled_writes() - writes) / (wanted - have)
    return {
        "pods/s taken in": rate,
        "writes a pod": written,
        "s more of conversions": await calm_down(run),
        "MB": run.megabytes(),
        "s of lag": longest_lag(run),
    }


def longest_lag(run):
    """The smallest bucket that holds every sample of the event loop's lag since the operator started."""
    buckets = samples(http_get(run.metrics_url), "sluice_event_loop_lag_seconds_bucket")
    return min(float(bucket.labels["le"]) for bucket in buckets if bucket.value == buckets[-1].value)


def audits(run):
    return samples(http_get(run.metrics_url), "sluice_audits_total")[0].value


async def idle(run):
    """Lasts until an audit has ended. That comes every ten minutes, so it counts for at least its share."""
    writes, cpu, start, before = await run.writes(usage=False), run.cpu(), time.monotonic(), audits(run)
    while audits(run) == before:  # noqa: ASYNC110
        await asyncio.sleep(30)
    lasted = time.monotonic() - start
    return {
        "s idle": lasted,
        "% of a core idle": (run.cpu() - cpu) * 100 / lasted,
        "writes idle": await run.writes(usage=False) - writes,
    }


async def restart(run):
    """The webhook is timed from its first answer, since no other replica stands in until then."""
    writes, longest, answered_at = await run.writes(), 0, None
    run.plane.supervisor.stop(local.NAME)
    start, starting = time.monotonic(), asyncio.create_task(asyncio.to_thread(run.start_sluice))
    while not starting.done():
        if await run.webhook_answers():
            longest, answered_at = (
                max(longest, time.monotonic() - (answered_at or time.monotonic())),
                time.monotonic(),
            )
        await asyncio.sleep(0.1)
    await starting
    figures = {"s to restart": time.monotonic() - start, "s between two webhook answers": longest}
    return figures | {
        "s more of work": await calm_down(run),
        "writes for the restart": await run.writes() - writes,
        "MB after it": run.megabytes(),
        "s of lag in it": longest_lag(run),
    }


async def calm_down(run):
    """Seconds until the operator uses under a tenth of a core, or until patience ends."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < PATIENCE_SECONDS:
        cpu = run.cpu()
        await asyncio.sleep(3)
        if run.cpu() - cpu < 0.3:
            break
    return waited


async def time_to_admit(run, more):
    """From raising a quota by `more`, which must leave room for one pod. Lowering it again stops nothing."""
    admitted, start = len(run.ungated_at), time.monotonic()
    await run.client.patch(CLUSTER_QUEUES, "", "q0", {"spec": quota(1 + more)})
    while len(run.ungated_at) == admitted:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    took = time.monotonic() - start
    await run.client.patch(CLUSTER_QUEUES, "", "q0", {"spec": quota(1)})
    return took


async def edit(run):
    plain = await time_to_admit(run, 1)
    await run.client.patch(
        FLAVORS, "", "default", {"metadata": {"annotations": {"edited": str(time.time())}}}
    )
    await asyncio.sleep(0.2)  # watches are not ordered, and the flavor must come first
    return {
        "s until a raised quota admits": plain,
        "s after an edit of the flavor": await time_to_admit(run, 2),
        "s more of work for that": await calm_down(run),
    }


async def at_depth(run, waiting, *more):
    figures = {}
    print(f"{waiting:,} waiting")
    for step in (lambda run: fill(run, waiting), restart, *more, edit):
        figures |= (found := await step(run))
        print(" ", ", ".join(f"{value:.2f} {unit}" for unit, value in found.items()), flush=True)
    figures["pods/s drained"] = await run.drain(min(DRAINED, waiting // 2))
    print(f"  {figures['pods/s drained']:.2f} pods/s drained", flush=True)
    await run.settled_writes()
    return figures


async def main(pods=30_000):
    async with rig() as run:
        few, many = await at_depth(run, pods // 10), await at_depth(run, pods, idle)
    print("targets")
    targets = Targets()
    targets.show("writes a pod", max(few["writes a pod"], many["writes a pod"]), most=2.2)
    targets.show("MB with a tenth", few["MB"], most=190)
    targets.show("KB for each further pod", (many["MB"] - few["MB"]) * 1024 / (pods * 0.9), most=10)
    targets.show("restart, to that with a tenth", many["s to restart"] / few["s to restart"], most=12)
    targets.show("drain, to that with a tenth", many["pods/s drained"] / few["pods/s drained"], least=0.9)
    targets.show("% of a core idle", many["% of a core idle"], most=2)
    targets.show("writes idle", many["writes idle"], most=0)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(uvloop.run(main(*map(int, sys.argv[1:]))))
