"""One run: it starts the work and the faults, watches for a stall, and has the checker judge what happened."""

import asyncio
import json
import shutil
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

from sluice.tools.sandbox.local import SLUICE
from soak import checker, cluster, faults, sabotage, scenarios, traffic
from soak.checker import acted, dispatch, records, usage
from soak.checker.core import STUCK
from soak.checker.replay import Replay
from soak.history import History
from soak.readers import Readers
from soak.user_faults import UserFaults
from soak.users import Users, pod

_MOST_GROWTH = 20  # MB from the second quarter of a run to the last
# Workloads. A shorter run cuts the long work short, so that the lag of a watch may exceed 1%.
_FULL_RUN = 5000
_SCENARIOS = "scenarios"  # stands for all their queues, of which each has too little usage to judge
_LAST_PATIENCE = 3  # seconds, once a broken build has broken every other rule


class Soak:
    def __init__(self, options, rig, database, http, worker_http):
        self._options, self._rig, self._http, self._worker_http = options, rig, http, worker_http
        self._history, self._worker_history = History(), History()
        self._users = Users(http, self._history)
        self._readers = Readers(rig, self._users)
        user_faults = UserFaults(self._users, options.seed)
        self._faults = faults.Faults(rig, database, self._history, user_faults, asyncio.get_running_loop())
        self._injected, self._memory, self._started = Counter(), {}, time.monotonic()
        self._over, self._recorded = False, 0
        self._blind = []  # the seconds in which the first replica did not follow the cluster

    async def run(self):
        """Returns the violations."""
        recording = [asyncio.create_task(self._history.record(self._http))]
        if self._worker_http:
            recording.append(asyncio.create_task(self._worker_history.record(self._worker_http)))
        await self._await_webhooks()
        working, watching = asyncio.create_task(self._work()), asyncio.create_task(self._until_stalled())
        done, pending = await asyncio.wait(
            [*recording, working, watching], return_when=asyncio.FIRST_COMPLETED
        )
        self._over = True
        for task in pending:
            task.cancel()
        found = [(STUCK, stall) for task in done if (stall := task.result())]
        found += self._violations(self._history) + self._readers.violations
        if self._worker_http:
            found += self._violations(self._worker_history)
            found += dispatch.misdispatched(self._history, self._worker_history, "dispatched")
        if working in done:
            found += await self._check_usage() + await self._check_records()
        self._summarize()
        return found + self._check_replicas()

    def save(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        for replica in self._rig.replicas:
            (directory / f"{replica.name}.log").write_text(replica.log())
        (directory / "changes.log").write_text("".join(f"{change}\n" for change in self._history.ordered()))

    def _violations(self, history):
        return checker.violations(history, cluster.QUEUES, cluster.NODE_ROOM, self._users.excused)

    async def _await_webhooks(self):
        """Until the API server calls them, Sluice is not installed."""
        path, probe = f"/api/v1/namespaces/{cluster.NAMESPACE}/pods?dryRun=All", pod("probe", "a", 1)
        async with asyncio.timeout(180):
            while "schedulingGates" not in (await self._users.call("POST", path, probe))["spec"]:  # noqa: ASYNC110
                await asyncio.sleep(0.2)

    async def _work(self):
        ended, users, seed = asyncio.Event(), self._users, self._options.seed

        async def churn():
            mix = traffic.run_mix(users, seed, self._options.workloads)
            await asyncio.gather(mix, asyncio.to_thread(self._inject))
            await asyncio.gather(*map(asyncio.wrap_future, self._faults.pending))
            ended.set()

        await asyncio.gather(
            churn(),
            traffic.run_long_work(users, seed, ended),
            scenarios.run(users, ended, with_worker=bool(self._worker_http)),
            self._readers.run(ended),
        )
        while self._history.leftovers() or self._worker_history.leftovers() or await self._charged():  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    async def _charged(self):
        queues = await self._users.call("GET", "/apis/kueue.x-k8s.io/v1beta2/clusterqueues")
        counts = ("pendingWorkloads", "reservingWorkloads")
        return any(queue["status"].get(count) for queue in queues["items"] for count in counts)

    def _inject(self):
        """Faults are spread over the work, and so fall in the same places on any machine."""
        done, options = self._users.done, self._options
        for number, name in enumerate(faults.schedule(options.seed, options.faults, options.only)):
            due = 0.85 * options.workloads * (number + 0.5) / options.faults
            while done.total() < due and not self._over:
                time.sleep(0.1)
            if self._over:
                return
            print(f"{time.monotonic() - self._started:5.0f} s {done.total():6} done  {name}", flush=True)
            self._faults.inject(name)
            self._injected[name] += 1

    async def _until_stalled(self):
        """The long work comes and goes whatever else is stuck, so it is no sign of progress."""
        read, faults_seen, since, patience = 0, 0, time.monotonic(), self._options.patience
        while time.monotonic() - since < patience:
            await asyncio.sleep(1)
            self._blind += [time.time()] * (not self._rig.replicas[0].follows)
            for child in list(self._rig.plane.supervisor.children.values()):
                if child.process.poll() is not None and child in self._rig.plane.supervisor.children.values():
                    child.check()
            news, read = self._history.changes[read:], len(self._history.changes)
            changed = any(getattr(change.state, "queue", "") != cluster.LONG for change in news)
            if changed or faults_seen != self._injected.total():
                faults_seen, since = self._injected.total(), time.monotonic()
                self._memory[self._users.done.total()] = await asyncio.to_thread(self._resident)
            elif self._options.broken and not sabotage.missed(self._violations(self._history)):
                patience = _LAST_PATIENCE
        return f"nothing has happened for {patience} s"

    def _resident(self):
        argv = ["ps", "-o", "rss=", "-p", str(self._rig.replicas[0].process.pid)]
        if not shutil.which("ps"):
            return int(Path(f"/proc/{argv[-1]}/statm").read_text().split()[1]) * 4096 / 2**20
        return int(subprocess.run(argv, capture_output=True, check=True).stdout) / 1024

    async def _check_usage(self):
        """Waits until a leader has stored all use up to now. No read API is registered, so the totals are read."""
        ended, full = time.monotonic(), self._options.workloads >= _FULL_RUN

        def stored():
            return any(replica.has_stored_usage(ended) for replica in self._rig.replicas)

        def group(queue):
            return queue if queue in (*cluster.BUSY, cluster.LONG) else _SCENARIOS

        async with asyncio.timeout(self._options.patience):
            while not await asyncio.to_thread(stored):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        argv = [*SLUICE, "usage", f"--kubeconfig={self._rig.plane.kubeconfig}", "--since=7d", "--output=json"]
        argv.append("--by=clusterQueue,user")
        rows = json.loads(
            (await asyncio.to_thread(subprocess.run, argv, capture_output=True, check=True)).stdout
        )
        reported, counted = Counter(), usage.usage(self._history, lambda _, queue: group(queue))
        by_item, errors = usage.usage(self._history, lambda item, _: item).cpu_seconds, []
        for row in (row for row in rows if row["resource"] == "cpu"):
            reported[group(row["clusterQueue"])] += (seconds := row["hours"] * 3600)
            if row["clusterQueue"] == cluster.LONG:
                errors.append((seconds - by_item[row["user"]]) / cluster.LONG_CPU)
        figures = {queue: (reported[queue], seconds) for queue, seconds in counted.cpu_seconds.items()}
        figures["all"] = reported.total(), counted.cpu_seconds.total()
        print("CPU-seconds by `sluice usage`, and by the checker:")
        for queue, (theirs, ours) in figures.items():
            print(f"  {queue}: {theirs:.0f}, {ours:.0f} ({theirs / ours - 1:+.2%})")
        print(f"Long runs that differ by over 1 s: {[round(e, 1) for e in sorted(errors) if abs(e) > 1]}")
        if not full:  # One outage can then fall on all of a scenario's few runs.
            del reported[_SCENARIOS], counted.cpu_seconds[_SCENARIOS]
        return list(usage.miscounted(counted, reported, judge_total=full))

    async def _check_records(self):
        """The history is written in the background, so it gets some time to become right."""
        deadline, found = (
            time.monotonic() + self._options.patience,
            [(records.MISRECORDED, "it cannot be read")],
        )
        while found and time.monotonic() < deadline:
            if (stored := await self._readers.history_records()) is not None:
                kills, self._recorded = self._rig.replicas[1].killed_at, len(stored)
                found = list(records.misrecorded(self._history, stored, kills, self._blind))
            await asyncio.sleep(2 * bool(found))
        return found

    def _summarize(self):
        done, history = self._users.done, self._history
        print(f"{done.total()} workloads {dict(done)} in {time.monotonic() - self._started:.0f} s")
        print(f"{len(history.changes)} changes were checked")
        print(
            f"{self._injected.total()} faults of {len(self._injected)} kinds, {len(history.failovers)} failovers"
        )
        print(f"The proxies injected {dict(sum((r.proxy.injected for r in self._rig.replicas), Counter()))}")
        counts = acted.acted(Replay(history, cluster.QUEUES, cluster.NODE_ROOM, self._users.excused))
        counts |= {"history records": self._recorded, "answers of the read API": self._readers.answered}
        counts["Jobs dispatched to a worker"] = len(dispatch.copies(self._worker_history))
        print("How often each feature acted:")
        for name, count in counts.items():
            print(f"  {count or 'NEVER':>6} {name}")

    def _check_replicas(self):
        total, replicas = self._users.done.total(), self._rig.replicas
        found = [("crash", f"{r.name} logged a traceback") for r in replicas if "Traceback" in r.log()]
        early = [mb for done, mb in self._memory.items() if total / 4 <= done < total / 2]
        late = [mb for done, mb in self._memory.items() if done >= total * 3 / 4]
        if early and late:
            before, after = statistics.median(early), statistics.median(late)
            print(f"Memory: {before:.0f} MB in the second quarter, {after:.0f} MB in the last")
            found += [("memory", f"it grew by {after - before:.0f} MB")] * (after - before > _MOST_GROWTH)
        return found
