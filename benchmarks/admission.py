"""Sluice beside the speed limit, in alternating runs: `python -m benchmarks.admission [SHAPE...]`.

burst    16 clients create 1,000 pods for 10 queues with ample quota
gangs    the same, in groups of 50
latency  one client creates 150 pods, with a pause of 100 ms after each
"""

import statistics
import sys
import time
from typing import NamedTuple

import uvloop

from benchmarks.rig import CLIENTS, QUEUES, pod, rig
from benchmarks.targets import Targets

PAIRS = 3
RATE, WAIT, WRITES = "pods/s", "ms median wait", "writes a pod"


class Shape(NamedTuple):
    pods: int
    figure: str
    target: dict  # as a multiple of the limit's figure
    most_writes: float
    gang_size: int = 0
    clients: int = CLIENTS
    pause: float = 0


SHAPES = {
    "burst": Shape(1000, RATE, {"least": 0.7}, 3.3),
    "gangs": Shape(1000, RATE, {"least": 0.7}, 1.2, gang_size=50),
    "latency": Shape(150, WAIT, {"most": 2}, 6, clients=1, pause=0.1),
}


async def measure(shape, sluice):
    pods = [pod(n, n // (shape.gang_size or 1) % QUEUES, shape.gang_size) for n in range(shape.pods)]
    async with rig(sluice=sluice, cpu=shape.pods) as run:
        writes, own, server = await run.writes(), run.cpu(), run.cpu("kube-apiserver")
        start = time.monotonic()
        await run.submit(pods, shape.clients, shape.pause)
        for _ in pods:
            await run.ungated.get()
        figures = {
            RATE: shape.pods / (time.monotonic() - start),
            WAIT: statistics.median(run.ungated_at[name] - at for name, at in run.created_at.items()) * 1000,
            "ms of its CPU a pod": (run.cpu() - own) * 1000 / shape.pods,
            "ms of the API server's": (run.cpu("kube-apiserver") - server) * 1000 / shape.pods,
            "MB": run.megabytes(),
            WRITES: (await run.settled_writes() - writes) / shape.pods,
        }
    print(
        f"  {'Sluice' if sluice else 'limit '}", ", ".join(f"{v:.2f} {unit}" for unit, v in figures.items())
    )
    return figures


def compare(targets, name):
    shape = SHAPES[name]
    print(name, flush=True)
    pairs = [[uvloop.run(measure(shape, sluice)) for sluice in (False, True)] for _ in range(PAIRS)]
    ratio = statistics.median(ours[shape.figure] / limit[shape.figure] for limit, ours in pairs)
    targets.show(f"{shape.figure}, to the limit's", ratio, **shape.target)
    targets.show(WRITES, max(ours[WRITES] for _, ours in pairs), most=shape.most_writes)


def main(names):
    if unknown := set(names) - SHAPES.keys():
        return f"no shape {min(unknown)}: choose from {', '.join(SHAPES)}"
    targets = Targets()
    for name in names or SHAPES:
        compare(targets, name)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
