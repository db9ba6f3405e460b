"""Times the operator on a sandbox's control plane: `python benchmarks/admission.py [SHAPE] [PODS]`.

burst    16 clients create pods for 10 queues with ample quota
backlog  the same with quota for 10; then an idle spell, and a restart
drain    one deep queue with quota for 10, whose pods end as soon as they are ungated

kube-scheduler and kube-controller-manager are stopped, so that only admission is measured.
"""

import asyncio
import sys
import time

import orjson
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from sluice.api import crds, keys
from sluice.api.resources import CLUSTER_QUEUES, FLAVORS, LOCAL_QUEUES, PODS
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.sandbox import local
from sluice.sandbox.controlplane import ControlPlane
from sluice.sandbox.processes import Supervisor, http_get

CLIENTS, IDLE_SECONDS = 16, 20
WRITES = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}


def total(text, name, wanted=lambda labels: True):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and wanted(sample.labels))


class Run:
    def __init__(self, plane, client, shape, pods):
        self.plane, self.client, self.shape, self.pods = plane, client, shape, pods
        self.queues = 1 if shape == "drain" else 10
        self.metrics_url = local.start_operator(plane, None)
        self.ungated, self.own_writes = asyncio.Queue(), 0

    def metric(self, name):
        return total(http_get(self.metrics_url), name)

    def writes(self):
        def counts(labels):
            return labels["verb"] in WRITES and labels["resource"] != "leases"

        served = total(self.plane.kubectl("get", "--raw", "/metrics"), "apiserver_request_total", counts)
        return served - self.own_writes

    async def create_queues(self):
        await self.client.create(FLAVORS, {"metadata": {"name": "default"}})
        quota = {"name": "cpu", "nominalQuota": self.pods if self.shape == "burst" else 10 // self.queues}
        groups = [{"coveredResources": ["cpu"], "flavors": [{"name": "default", "resources": [quota]}]}]
        for name in (f"q{index}" for index in range(self.queues)):
            spec = {"namespaceSelector": {}, "cohortName": "all", "resourceGroups": groups}
            await self.client.create(CLUSTER_QUEUES, {"metadata": {"name": name}, "spec": spec})
            metadata = {"name": name, "namespace": "default"}
            await self.client.create(LOCAL_QUEUES, {"metadata": metadata, "spec": {"clusterQueue": name}})
        await asyncio.sleep(2)

    async def watch(self):
        version = (await anext(self.client.pages(PODS)))["metadata"]["resourceVersion"]
        url, seen = f"{self.client.credentials.server}{PODS.path()}?watch=1&resourceVersion={version}", set()
        async with self.client.session() as session, session.get(url, timeout=None) as response:
            async for line in response.content:
                pod = orjson.loads(line)["object"]
                if not pod["spec"].get("schedulingGates") and (name := pod["metadata"]["name"]) not in seen:
                    seen.add(name)
                    self.ungated.put_nowait(name)

    async def submit(self, indexes):
        containers = [{"name": "main", "image": "pause", "resources": {"requests": {"cpu": "1"}}}]
        for index in indexes:
            labels = {keys.QUEUE: f"q{index % self.queues}"}
            metadata = {"name": f"p{index}", "namespace": "default", "labels": labels}
            await self.client.create(PODS, {"metadata": metadata, "spec": {"containers": containers}})
            self.own_writes += 1

    async def collect(self, indexes):
        for _ in indexes:
            name = await self.ungated.get()
            if self.shape == "drain":
                await self.client.patch(PODS, "default", name, {"status": {"phase": "Succeeded"}}, "status")
                self.own_writes += 1

    async def together(self, step):
        indexes = iter(range(self.pods))
        await asyncio.gather(*(step(indexes) for _ in range(CLIENTS)))

    async def settled(self):
        """Waits until the operator has stopped writing, and gives the writes so far."""
        before = None
        while (now := self.writes()) != before:
            before = now
            await asyncio.sleep(5)
        return now

    async def measure(self):
        await self.create_queues()
        watcher = asyncio.create_task(self.watch())
        writes, cpu, start = self.writes(), self.metric("process_cpu_seconds_total"), time.monotonic()
        await self.together(self.submit)
        figures = {}
        if self.shape == "drain":
            await self.settled()
            start = time.monotonic()
        if self.shape != "backlog":
            await self.together(self.collect)
            figures["pods/s"] = self.pods / (time.monotonic() - start)
        figures["writes a pod"] = (await self.settled() - writes) / self.pods
        figures["ms of CPU a pod"] = (self.metric("process_cpu_seconds_total") - cpu) * 1000 / self.pods
        figures["MB"] = self.metric("process_resident_memory_bytes") / 2**20
        watcher.cancel()
        return figures | (await self.idle_and_restart() if self.shape == "backlog" else {})

    async def idle_and_restart(self):
        cpu = self.metric("process_cpu_seconds_total")
        await asyncio.sleep(IDLE_SECONDS)
        idle = (self.metric("process_cpu_seconds_total") - cpu) / IDLE_SECONDS
        self.plane.supervisor.stop(local.NAME)
        start = time.monotonic()
        self.metrics_url = local.start_operator(self.plane, None)
        return {"% of a core idle": idle * 100, "s to restart": time.monotonic() - start}


async def measure(plane, shape, pods):
    async with Client(Credentials(plane.kubeconfig)) as client:
        return await Run(plane, client, shape, pods).measure()


def main(shapes=("burst", "backlog", "drain"), pods=1000):
    for shape in shapes:
        with Supervisor() as supervisor:
            plane = ControlPlane(supervisor)
            plane.start(crds.definitions())
            for name in ("kube-scheduler", "kube-controller-manager"):
                supervisor.stop(name)
            figures = uvloop.run(measure(plane, shape, pods))
        print(f"{shape}, {pods:,} pods:", ", ".join(f"{value:.2f} {unit}" for unit, value in figures.items()))


if __name__ == "__main__":
    main(*([sys.argv[1:2]] if sys.argv[1:] else []), *map(int, sys.argv[2:]))
