"""`sluice usage` for a month of 1,000 users: `python -m benchmarks.usage [USERS]`.

Each user holds CPU, memory and GPUs in one of 100 queues on every day of last month. The operator's own code makes the
totals, in virtual time. The times are of the whole command, with its start-up.
"""

import asyncio
import json
import subprocess
import sys
import time

import uvloop

from benchmarks.rig import rig
from benchmarks.targets import Targets
from sluice.api.periods import Calendar
from sluice.api.resources import USAGE_TOTALS
from sluice.api.visibility import USAGES
from sluice.kube.client import ApiError
from sluice.scheduler.quantity import millis
from sluice.scheduler.types import FlavorResource
from sluice.state.accounting.charges import ChargeChange
from sluice.state.accounting.rows import Account
from sluice.tools.sandbox import local
from tests.clocks import FakeClock
from tests.controllers.accounting.harness import DAY, HOUR, Replica

GPU, TEAMS, RUNS = "nvidia.com/gpu", 100, 5
HELD = {FlavorResource("a100", name): n for name, n in (("cpu", 8000), ("memory", 2**36), (GPU, 1))}


def last_month(users):
    """Returns its UsageTotals, and the GPU-hours that are in them."""
    start, end = (moment // 1000 for moment in Calendar().month(millis(time.time()), back=1))
    replica = Replica(FakeClock(start))
    for n in range(users):
        account = Account(f"team-{n % TEAMS}", f"team-{n % TEAMS}", f"oidc:user-{n}@example.com")
        replica.totals.record(account, ChargeChange(millis(start), HELD, 1))
    while replica.clock.time < end:
        replica.clock.time += DAY
        replica.flush()
    objects = [{"metadata": {"name": n}, "spec": obj["spec"]} for n, obj in replica.objects.by_name.items()]
    return objects, users * (end - start) / HOUR


def gpu_hours(rows):
    return sum(row["hours"] for row in rows if row["resource"] == GPU)


async def served_hours(run):
    try:
        return gpu_hours((await run.client.request("GET", f"{USAGES.path('')}?month=last"))["items"])
    except ApiError:
        return None


def longest_time(run, hours, *, served):
    argv = [*local.SLUICE, "usage", f"--kubeconfig={run.plane.kubeconfig}", "--month=last", "--by=user"]
    times = []
    for _ in range(RUNS):
        start = time.monotonic()
        done = subprocess.run([*argv, "--output=json"], capture_output=True, text=True, check=True)
        times.append(time.monotonic() - start)
        assert gpu_hours(json.loads(done.stdout)) == hours
        assert ("the stored totals" not in done.stderr) == served, done.stderr
    return max(times)


async def main(users=1000):
    targets, (objects, hours) = Targets(), last_month(users)
    sizes = [len(obj["spec"]["totals"]) for obj in objects]
    print(f"{users:,} users: {len(sizes)} objects, {sum(sizes) / 1e6:.1f} MB, the largest {max(sizes):,} B")
    async with rig() as run:
        for obj in objects:
            await run.client.create(USAGE_TOTALS, obj)
        async with asyncio.timeout(60):
            while await served_hours(run) != hours:  # noqa: ASYNC110
                await asyncio.sleep(1)
        seconds = await asyncio.to_thread(longest_time, run, hours, served=True)
        targets.show("s through the read API", seconds, most=2)
        await asyncio.to_thread(run.plane.supervisor.stop, local.NAME)
        seconds = await asyncio.to_thread(longest_time, run, hours, served=False)
        targets.show("s without the operator", seconds, most=2)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(uvloop.run(main(*map(int, sys.argv[1:]))))
