"""Records what happens to the users' objects, straight from the API server. Imports nothing of Sluice's."""

import asyncio
import json
import time
from collections import defaultdict
from typing import NamedTuple

import aiohttp

from soak.states import item_of, state_of

_PATHS = {
    "Pod": "/api/v1/pods",
    "Job": "/apis/batch/v1/jobs",
    "PyTorchJob": "/apis/kubeflow.org/v1/pytorchjobs",
    "Workload": "/apis/kueue.x-k8s.io/v1beta2/workloads",
    "ProvisioningRequest": "/apis/autoscaling.x-k8s.io/v1/provisioningrequests",
    "NodeReservation": "/apis/sluice.dev/v1alpha1/nodereservations",
    "Budget": "/apis/sluice.dev/v1alpha1/budgets",
    "Lease": "/apis/coordination.k8s.io/v1/namespaces/sluice-system/leases",
}


class Change(NamedTuple):
    version: int  # all kinds are in one etcd, so this orders them all
    uid: str
    state: tuple  # one of those in states.py
    gone: bool = False
    seen_at: float = 0.0  # seconds since the epoch


class History:
    def __init__(self):
        self.changes = []
        self.gaps = []  # the ranges of versions in which changes were missed, after a restart of the API server
        self.failovers = []  # the versions at which a replica took the Lease
        self.listeners = {}  # by item
        self._live = {kind: {} for kind in _PATHS}
        self._by_item = defaultdict(dict)
        self._holder = None

    def leftovers(self):
        return [state for live in self._live.values() for state in live.values()]

    def live(self, item, kind=object):
        return [state for state in self._by_item.get(item, {}).values() if isinstance(state, kind)]

    def ordered(self):
        return sorted(self.changes, key=lambda change: change.version)

    def unseen(self, version):
        return any(version in gap for gap in self.gaps)

    async def record(self, http):
        await asyncio.gather(*(self._follow(http, kind) for kind in _PATHS))

    async def _follow(self, http, kind):
        seen, expired = 0, True
        while True:
            try:
                if expired:
                    seen, expired = await self._list(http, kind, seen), False
                params = {"watch": "true", "resourceVersion": seen, "allowWatchBookmarks": "true"}
                async with http.get(_PATHS[kind], params=params, timeout=aiohttp.ClientTimeout()) as reply:
                    expired = reply.status in (410, 504)
                    reply.raise_for_status()
                    async for line in reply.content:
                        event = json.loads(line)
                        if expired := event["type"] == "ERROR":
                            break
                        seen = int(event["object"]["metadata"]["resourceVersion"])
                        if event["type"] != "BOOKMARK":
                            self._see(kind, event["object"], gone=event["type"] == "DELETED")
            except (aiohttp.ClientError, TimeoutError, json.JSONDecodeError):
                await asyncio.sleep(0.1)

    async def _list(self, http, kind, seen):
        async with http.get(_PATHS[kind], raise_for_status=True) as reply:
            found = await reply.json()
        version = int(found["metadata"]["resourceVersion"])
        self.gaps.append(range(seen + 1, version + 1))
        for uid in self._live[kind].keys() - {obj["metadata"]["uid"] for obj in found["items"]}:
            self.note(kind, Change(version, uid, self._live[kind][uid], gone=True))
        for obj in found["items"]:
            self._see(kind, obj, gone=False)
        return version

    def _see(self, kind, obj, *, gone):
        metadata = obj["metadata"]
        version = int(metadata["resourceVersion"])
        if kind == "Lease":
            if (holder := obj["spec"].get("holderIdentity")) and holder != self._holder:
                self.failovers += [version] * bool(self._holder)
                self._holder = holder
        elif item := item_of(obj):
            self.note(kind, Change(version, metadata["uid"], state_of(kind, item, obj), gone))

    def note(self, kind, change):
        item = change.state.item
        if change.gone or self._live[kind].get(change.uid) != change.state:
            self.changes.append(change._replace(seen_at=time.time()))
            self._live[kind][change.uid] = self._by_item[item][change.uid] = change.state
            if change.gone:
                del self._live[kind][change.uid], self._by_item[item][change.uid]
            if listener := self.listeners.get(item):
                listener(change)
