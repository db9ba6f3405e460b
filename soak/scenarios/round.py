"""The steps that scenarios are made of."""

import asyncio

from soak.cluster import NAMESPACE
from soak.states import Workload, item_of

_WORK = ("Pod", "Job", "PyTorchJob", "Deployment", "StatefulSet")


class Round:
    """One playing of a scenario. What it creates is removed at its end."""

    def __init__(self, users, ended):
        self.users, self.live, self.ended = users, users.history.live, ended
        self._made = []

    async def play(self, scenario):
        await scenario(self)
        for obj in reversed(self._made):
            await self.remove(obj)
        self.users.done[scenario.__name__] += sum(obj["kind"] in _WORK for obj in self._made)

    async def create(self, obj):
        self._made.append(obj)
        await self.users.create(obj)
        return obj

    async def submit(self, build, *args, **options):
        return await self.create(build(self.users.item(), *args, **options))

    async def start(self, build, *args, **options):
        obj = await self.submit(build, *args, **options)
        await self.runs(obj, options.get("pods", 1))
        return obj

    async def runs(self, obj, pods=1):
        await self.users.until(item_of(obj), lambda: self.users.running(item_of(obj)) == pods)

    async def hold(self, build, *args, **options):
        """Submits work that must wait."""
        return await self.decided(await self.submit(build, *args, **options))

    async def decided(self, obj):
        """Until Sluice has decided on it, rightly or not."""
        item = item_of(obj)
        await self.users.until(
            item, lambda: self.users.running(item) or any(w.waits_for for w in self.live(item, Workload))
        )
        return obj

    async def pods_of_job(self, item):
        listed = await self.users.call(
            "GET", f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=job-name={item}"
        )
        return [{"apiVersion": "v1", "kind": "Pod"} | each for each in listed["items"]]

    async def stopped(self, *pods):
        """Until Sluice has deleted one. It asks the API server, since all may fall in a gap of the history."""
        while all([await self.users.get(each) for each in pods]):  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    async def remove(self, obj):
        await self.users.cancel(obj)
        await self.users.until(item_of(obj), lambda: not self.live(item_of(obj)))
