"""Runs the soak, and prints what the checker found."""

import argparse
import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import aiohttp
import uvloop

from e2e.support.injector import Injector
from sluice.api import crds
from sluice.tools.sandbox.controlplane import ControlPlane
from sluice.tools.sandbox.local import SLUICE
from sluice.tools.sandbox.processes import Supervisor
from soak import checker, faults, traffic
from soak.history import History, Workload
from soak.rig import Rig
from soak.sabotage import broken_build

_CONFIG = {
    "leaderElection": {
        "leaseDuration": f"{faults.LEASE_SECONDS}s",
        "renewDeadline": "7s",
        "retryPeriod": "1s",
    },
    "sluice": {"auditInterval": "30s"},
}
_MOST_GROWTH = 20  # MB from the second quarter of a run to the last
_FULL_RUN = (
    5000  # workloads. A shorter run cuts the long work short, so that the lag of a watch may exceed 1%
)
_RULES = (checker.OVERRUN, checker.HALF_STARTED, checker.NO_CAUSE, checker.STUCK)


class Soak:
    def __init__(self, options, rig, http):
        self._options, self._rig, self._http = options, rig, http
        self._history = History()
        self._traffic = traffic.Traffic(http, self._history, options.seed)
        self._faults = faults.Faults(rig, self._traffic, asyncio.get_running_loop())
        self._injected, self._memory, self._started = Counter(), {}, time.monotonic()
        self._over = False

    async def run(self):
        """Returns the violations."""
        recording = asyncio.create_task(self._history.record(self._http))
        await self._await_webhooks()
        working, watching = asyncio.create_task(self._work()), asyncio.create_task(self._until_stalled())
        done, pending = await asyncio.wait(
            [recording, working, watching], return_when=asyncio.FIRST_COMPLETED
        )
        self._over = True
        for task in pending:
            task.cancel()
        found = [(checker.STUCK, stall) for task in done if (stall := task.result())]
        found += checker.violations(self._history, traffic.QUOTAS, self._traffic.excused)
        if working in done:
            found += await self._check_usage()
        return found + self._report()

    async def _check_usage(self):
        """Waits until a leader has stored all use up to now. No read API answers here, so the totals are read."""
        ended = time.monotonic()

        def stored():
            leader = self._rig.leader()
            return leader and 0 < leader.metric("sluice_usage_lag_seconds") < time.monotonic() - ended

        async with asyncio.timeout(self._options.patience):
            while not await asyncio.to_thread(stored):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        argv = [*SLUICE, "usage", f"--kubeconfig={self._rig.plane.kubeconfig}", "--since=7d", "--output=json"]
        done = await asyncio.to_thread(subprocess.run, argv, capture_output=True, check=True)
        reported = Counter({row["clusterQueue"]: row["hours"] * 3600 for row in json.loads(done.stdout)})
        counted = checker.usage(self._history)
        figures = {queue: (reported[queue], seconds) for queue, seconds in counted.cpu_seconds.items()}
        figures["all"] = reported.total(), counted.cpu_seconds.total()
        print("CPU-seconds by `sluice usage`, and by the checker:")
        for queue, (theirs, ours) in figures.items():
            print(f"  {queue}: {theirs:.0f}, {ours:.0f} ({theirs / ours - 1:+.2%})")
        return list(checker.miscounted(counted, reported, judge_total=self._options.workloads >= _FULL_RUN))

    async def _await_webhooks(self):
        """Until the API server calls them, Sluice is not installed."""
        pod = traffic.make.pod("probe", queue="a")
        path = f"/api/v1/namespaces/{traffic.NAMESPACE}/pods?dryRun=All"
        async with asyncio.timeout(180):
            while "schedulingGates" not in (await self._traffic.call("POST", path, pod))["spec"]:  # noqa: ASYNC110
                await asyncio.sleep(0.2)

    async def _work(self):
        ended = asyncio.Event()

        async def churn():
            await asyncio.gather(self._traffic.run(self._options.workloads), asyncio.to_thread(self._inject))
            await asyncio.gather(*map(asyncio.wrap_future, self._faults.pending))
            ended.set()

        await asyncio.gather(churn(), self._traffic.run_long_work(ended))
        while self._history.leftovers() or await self._charged():  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    async def _charged(self):
        queues = await self._traffic.call("GET", "/apis/kueue.x-k8s.io/v1beta2/clusterqueues")
        counts = ("pendingWorkloads", "reservingWorkloads")
        return any(queue["status"].get(count) for queue in queues["items"] for count in counts)

    def _inject(self):
        """Faults are spread over the work, and so fall in the same places on any machine."""
        for number, name in enumerate(faults.schedule(self._options.seed, self._options.faults)):
            due = 0.85 * self._options.workloads * (number + 0.5) / self._options.faults
            while self._traffic.done.total() < due and not self._over:
                time.sleep(0.1)
            if self._over:
                return
            print(
                f"{time.monotonic() - self._started:5.0f} s {self._traffic.done.total():6} done  {name}",
                flush=True,
            )
            self._faults.inject(name)
            self._injected[name] += 1

    async def _until_stalled(self):
        progress, since = None, time.monotonic()
        while time.monotonic() - since < self._options.patience:
            await asyncio.sleep(1)
            for child in list(self._rig.plane.supervisor.children.values()):
                if child.process.poll() is not None and child in self._rig.plane.supervisor.children.values():
                    child.check()
            if (now := (len(self._history.changes), self._injected.total())) != progress:
                progress, since = now, time.monotonic()
                self._memory[self._traffic.done.total()] = await asyncio.to_thread(self._resident)
        return f"nothing has happened for {self._options.patience} s"

    def _resident(self):
        argv = ["ps", "-o", "rss=", "-p", str(self._rig.replicas[0].process.pid)]
        if not shutil.which("ps"):
            return int(Path(f"/proc/{argv[-1]}/statm").read_text().split()[1]) * 4096 / 2**20
        return int(subprocess.run(argv, capture_output=True, check=True).stdout) / 1024

    def _report(self):
        total, changes = self._traffic.done.total(), self._history.changes
        preempted = {c.uid for c in changes if isinstance(c.state, Workload) and c.state.evictions}
        print(f"{total} workloads {dict(self._traffic.done)} in {time.monotonic() - self._started:.0f} s")
        print(f"{len(preempted)} were preempted; {len(changes)} changes were checked")
        print(f"{self._injected.total()} faults of {len(self._injected)} kinds")
        print(f"The proxies injected {dict(sum((r.proxy.injected for r in self._rig.replicas), Counter()))}")
        found = [
            ("crash", f"{r.name} logged a traceback") for r in self._rig.replicas if "Traceback" in r.log()
        ]
        early = [mb for done, mb in self._memory.items() if total / 4 <= done < total / 2]
        late = [mb for done, mb in self._memory.items() if done >= total * 3 / 4]
        if early and late:
            before, after = statistics.median(early), statistics.median(late)
            print(f"Memory: {before:.0f} MB in the second quarter, {after:.0f} MB in the last")
            found += [("memory", f"it grew by {after - before:.0f} MB")] * (after - before > _MOST_GROWTH)
        return found


async def _soak(options, rig):
    token = json.loads(rig.plane.kubeconfig.read_text())["users"][0]["user"]["token"]
    async with aiohttp.ClientSession(
        rig.plane.url,
        connector=aiohttp.TCPConnector(ssl=rig.tls, limit=0),
        headers={"Authorization": f"Bearer {token}"},
        timeout=aiohttp.ClientTimeout(total=60),
        read_bufsize=2**21,
    ) as http:
        return await Soak(options, rig, http).run()


def _options():
    parser = argparse.ArgumentParser("python -m soak", description=__doc__)
    parser.add_argument("--workloads", type=int, default=5000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--patience", type=int, default=180, help="seconds without progress that mean stuck")
    parser.add_argument(
        "--broken", action="store_true", help="run a sabotaged build, which must break every rule"
    )
    parser.add_argument("--logs", type=Path, help="a directory to copy the replicas' logs to")
    return parser.parse_args()


def main():
    options = _options()
    os.environ.setdefault("GOGC", "400")  # the control plane is the bottleneck, and has memory to spare
    with Supervisor() as supervisor, Injector() as injector:
        plane = ControlPlane(supervisor)
        plane.start(crds.definitions())
        plane.create(*traffic.fixtures(), *traffic.injector_configurations(injector))
        env = broken_build(supervisor.directory) if options.broken else {}
        with Rig(plane, _CONFIG, env=env, seed=options.seed) as rig:
            try:
                for replica in rig.replicas:
                    replica.start()
                found = uvloop.run(_soak(options, rig))
            finally:
                for replica in rig.replicas if options.logs else ():
                    options.logs.mkdir(parents=True, exist_ok=True)
                    (options.logs / f"{replica.name}.log").write_text(replica.log())
    broken = Counter(rule for rule, _ in found)
    for rule, count in broken.items():
        print(
            f"VIOLATED {count} times: {rule}", *[f"  {text}" for r, text in found if r == rule][:5], sep="\n"
        )
    if options.broken:
        missed = [rule for rule in _RULES if rule not in broken]
        print(f"The checker missed: {', '.join(missed)}" if missed else "The checker caught the broken build")
        return bool(missed)
    print("The soak failed" if found else "No rule was broken")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
