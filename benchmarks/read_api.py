"""The read API over a deep queue: `python -m benchmarks.read_api [PODS]`.

Pods with time limits wait in 10 queues of one cohort, with quota for 10 in all. It times `explain` and a page of
`list`, and then drains the queues with and without ten callers who ask for those two in turn.
"""

import asyncio
import itertools
import os
import random
import statistics
import sys
import time

import uvloop

from benchmarks.depth import calm_down
from benchmarks.rig import QUEUES, pod, rig
from benchmarks.targets import Targets
from sluice.api import keys
from sluice.api.visibility import EstimateQuery
from sluice.tools.explain.inquiry import Inquiry
from sluice.tools.sandbox.local import SLUICE

CALLERS, PAGE, DRAINED, PAIRS = 10, 50, 500, 6
# Seconds between two questions of a caller. They stand for the command's start-up, which the caller's machine pays.
PAUSE = 1.0
COLD = 2.0  # seconds after which an idle operator has dropped its snapshot


def timed_pod(index):
    obj = pod(index, index % QUEUES)
    obj["metadata"]["labels"][keys.MAX_EXECUTION_TIME] = str(3600 + index % 7 * 1800)
    return obj


async def no_configuration():
    raise AssertionError("the read API did not answer")


async def explain(run, index):
    answer = await Inquiry(run.client, no_configuration).about(f"pod/p{index}", "default")
    assert answer.position and answer.starts_in_seconds, answer


async def list_page(run, index):
    query = EstimateQuery(namespace="default", offset=index // 2, limit=PAGE)
    page = await Inquiry(run.client, no_configuration).page(query)
    assert len(page.items) > PAGE // 2 and any(each.starts_in_seconds for each in page.items), page


async def seconds_for(question):
    start = time.monotonic()
    await question
    return time.monotonic() - start


async def command(run, *arguments):
    environment = os.environ | {"KUBECONFIG": str(run.plane.kubeconfig)}
    process = await asyncio.create_subprocess_exec(
        *SLUICE,
        *arguments,
        env=environment,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
    )
    assert await process.wait() == 0


async def longest_when_cold(ask):
    times = []
    for _ in range(3):
        await asyncio.sleep(COLD)
        times.append(await seconds_for(ask()))
    return max(times)


async def drain_beside(run, callers, pods, pause=PAUSE):
    """Returns the pods a second, and how long each answer took."""
    # A garbage collection costs the API server as much as a drain, and would fall into only some of them.
    await asyncio.to_thread(run.plane.kubectl, "get", "--raw", "/debug/pprof/heap?gc=1&debug=1")
    await calm_down(run, "kube-apiserver")
    times = []

    async def call(rng):
        await asyncio.sleep(rng.random())
        for ask in itertools.cycle(rng.sample([explain, list_page], 2)):
            times.append(await seconds_for(ask(run, rng.randrange(pods * 3 // 4, pods))))
            await asyncio.sleep(pause)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call(random.Random(seed))) for seed in range(callers)]
        rate = await run.drain(min(DRAINED, pods // 30))
        for task in tasks:
            task.cancel()
    return rate, times


async def main(pods=30_000):
    targets, last = Targets(), pods + QUEUES - 1
    async with rig() as run:
        await run.submit(map(timed_pod, range(pods + QUEUES)))
        await run.settled_writes()
        await calm_down(run)
        print(f"{pods:,} waiting, and no snapshot to reuse", flush=True)
        targets.show("s for explain", await longest_when_cold(lambda: explain(run, last)), most=1)
        targets.show("s for a page of list", await longest_when_cold(lambda: list_page(run, last)), most=1)
        for arguments in (("explain", f"pod/p{last}"), ("list", "workloads", f"--limit={PAGE}")):
            whole = await longest_when_cold(lambda arguments=arguments: command(run, *arguments))
            print(f"  s for `sluice {arguments[0]}` with its start-up: {whole:.2f}", flush=True)

        await drain_beside(run, 0, pods)  # The first drain is always the slowest.
        alone, beside, times = [], [], []
        for callers in itertools.islice(itertools.cycle([0, CALLERS, CALLERS, 0]), 2 * PAIRS):
            rate, taken = await drain_beside(run, callers, pods)
            (beside if callers else alone).append(rate)
            times += taken
        print(f"pods/s drained alone: {rounded(alone)}; beside {CALLERS} callers: {rounded(beside)}")
        targets.show("% slower", 100 * (1 - statistics.mean(beside) / statistics.mean(alone)), most=10)
        print(f"  s for their answers: median {statistics.median(times):.2f}, longest {max(times):.2f}")
        rate, times = await drain_beside(run, CALLERS, pods, pause=0)
        print(
            f"beside {CALLERS} who never pause: {rate:.0f} pods/s, median answer {statistics.median(times):.2f} s"
        )
    return int(targets.missed)


def rounded(rates):
    return ", ".join(f"{rate:.0f}" for rate in rates)


if __name__ == "__main__":
    sys.exit(uvloop.run(main(*map(int, sys.argv[1:]))))
