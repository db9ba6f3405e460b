"""A sweep that fills its own priority level on the API server: `python -m benchmarks.saturation [CLIENTS]`.

Two replicas run with the chart's permissions and FlowSchemas. One ServiceAccount creates 3,000 pods from 800
clients, which is more than its level has seats for.
"""

import asyncio
import sys
import time
from collections import Counter
from datetime import datetime
from itertools import pairwise

import uvloop

from benchmarks import rig as load
from benchmarks.targets import Targets
from e2e.support.waits import eventually
from sluice.api import crds
from sluice.api.resources import LEASES, PODS
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import Credentials
from sluice.tools.sandbox.controlplane import NAMESPACE, ControlPlane
from sluice.tools.sandbox.processes import Supervisor
from soak.rig import Rig

COUNT, RENEW_DEADLINE = 3000, 10  # pods, seconds
STAGGER = 0.015  # seconds between two clients; all their TLS handshakes at once would time out


async def sweep(kubeconfig, clients):
    """Gives the refusals, by their words. A 429 is the API server's own, and the pod is sent again."""
    pods, refusals = (load.pod(n, n % load.QUEUES) for n in range(COUNT)), Counter()

    async def create(obj):
        while True:
            try:
                return await client.create(PODS, obj)
            except ApiError as error:
                if error.status == 409:  # an earlier try has landed
                    return None
                refusals[str(error)[:160]] += error.status != 429

    async def one_by_one(delay):
        await asyncio.sleep(delay)
        for obj in pods:
            await create(obj)

    async with Client(Credentials(kubeconfig)) as client:
        await asyncio.gather(*(one_by_one(n * STAGGER) for n in range(clients)))
    return +refusals


async def follow_lease(client, renewals):
    while True:
        spec = (await client.get(LEASES, NAMESPACE, "sluice"))["spec"]
        renewals[datetime.fromisoformat(spec["renewTime"]).timestamp()] = spec["holderIdentity"]
        await asyncio.sleep(0.5)


async def measure(plane, sweeper, clients):
    renewals = {}
    async with Client(Credentials(plane.kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        run = load.Rig(plane, client)
        await run.create_queues(load.QUEUES, COUNT)
        while not await run.webhook_answers():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        followers = [tasks.create_task(run.follow()), tasks.create_task(follow_lease(client, renewals))]
        await asyncio.sleep(2)
        start = time.monotonic()
        refusals = await sweep(sweeper, clients)
        print(f"{len(run.ungated_at)} pods were ungated in the {time.monotonic() - start:.0f} s of the sweep")
        for _ in range(COUNT):
            await run.ungated.get()
        print(f"all {COUNT} after {time.monotonic() - start:.0f} s")
        for task in followers:
            task.cancel()
    return refusals, renewals


def mean_wait(plane, level):
    """Seconds that the requests of a priority level have waited for a seat."""
    name = "apiserver_flowcontrol_request_wait_duration_seconds"
    lines = "\n".join(x for x in plane.kubectl("get", "--raw", "/metrics").splitlines() if x.startswith(name))
    total, count = (
        sum(s.value for s in load.samples(lines, f"{name}_{part}") if s.labels["priority_level"] == level)
        for part in ("sum", "count")
    )
    return total / count


def main(clients=800):
    with Supervisor() as supervisor:
        plane = ControlPlane(supervisor)
        plane.start(crds.definitions())
        for name in ("kubelet", "kube-scheduler", "kube-controller-manager"):
            supervisor.stop(name)
        plane.kubectl("create", "role", "sweep", "--verb=create", "--resource=pods")
        plane.kubectl("create", "rolebinding", "sweep", "--role=sweep", "--serviceaccount=default:default")
        sweeper = plane.write_kubeconfig("sweeper", plane.kubectl("create", "token", "default").strip())
        with Rig(plane, {}) as rig:
            for replica in rig.replicas:
                replica.start()
            eventually(rig.leader, seconds=120)
            refusals, renewals = uvloop.run(measure(plane, sweeper, clients))
            waits = {
                level: mean_wait(plane, level) for level in ("workload-low", "sluice", "leader-election")
            }
    print("s waited for a seat:", ", ".join(f"{wait:.3f} in {level}" for level, wait in waits.items()))
    for message, count in refusals.items():
        print(f"{count} times: {message}")
    moments, targets = sorted(renewals), Targets()
    targets.show("s that the sweep's requests waited", waits["workload-low"], least=0.1)
    targets.show("refusals", refusals.total(), most=0)
    targets.show("leaders", len(set(renewals.values())), most=1)
    gap = max(later - earlier for earlier, later in pairwise(moments))
    targets.show("s between two renewals of the Lease", gap, most=RENEW_DEADLINE)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
