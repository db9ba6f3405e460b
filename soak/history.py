"""Records what happens to pods, Jobs and Workloads, straight from the API server. Imports nothing of Sluice's."""

import asyncio
import json
import re
import time
from typing import NamedTuple

import aiohttp

QUEUE_LABEL, SIZE_LABEL = "soak/queue", "soak/gang-size"
_PATHS = {
    "Pod": "/api/v1/pods",
    "Job": "/apis/batch/v1/jobs",
    "Workload": "/apis/kueue.x-k8s.io/v1beta2/workloads",
}
_ITEM = re.compile(r"w\d{6}")  # in the name of everything that one submission leads to


class Pod(NamedTuple):
    item: str
    queue: str
    cpu: int
    gang_size: int = 0
    gated: bool = False
    ended: bool = False
    deleting: bool = False
    bound: bool = False  # and not deleted by force


class Job(NamedTuple):
    item: str
    suspended: bool = False
    ended: bool = False


class Workload(NamedTuple):
    item: str
    queue: str
    priority: int = 0
    evictions: tuple = ()  # every reason that it was ever evicted for
    preemptor: str = ""  # a UID, while it is being preempted
    cpu: int = 0  # that it holds while it is admitted and not finished
    evicted: bool = False


class Change(NamedTuple):
    version: int  # all kinds are in one etcd, so this orders them all
    uid: str
    state: Pod | Job | Workload
    gone: bool = False
    seen_at: float = 0.0  # by the monotonic clock


def _state(kind, item, obj):
    metadata, spec, status = obj["metadata"], obj["spec"], obj.get("status", {})
    holding = {c["type"]: c for c in status.get("conditions", ()) if c["status"] == "True"}
    if kind == "Pod":
        return Pod(
            item,
            metadata["labels"][QUEUE_LABEL],
            sum(int(container["resources"]["requests"]["cpu"]) for container in spec["containers"]),
            int(metadata["labels"].get(SIZE_LABEL, 0)),
            bool(spec.get("schedulingGates")),
            status.get("phase") in ("Succeeded", "Failed"),
            "deletionTimestamp" in metadata,
            bool(spec.get("nodeName") and metadata.get("deletionGracePeriodSeconds", 1)),
        )
    if kind == "Job":
        return Job(item, spec["suspend"], "Complete" in holding or "Failed" in holding)
    reasons = {entry["reason"] for entry in status.get("schedulingStats", {}).get("evictions", ())}
    preemptor = ""
    if evicted := holding.get("Evicted"):
        reasons.add(evicted["reason"])
        named = re.search(r"UID ([0-9a-f-]{36})", evicted["message"])
        preemptor = named[1] if named else ""
    cpu = _admitted_cpu(status) if "Admitted" in holding and "Finished" not in holding else 0
    queue, priority = spec.get("queueName", ""), spec.get("priority", 0)
    return Workload(item, queue, priority, tuple(sorted(reasons)), preemptor, cpu, bool(evicted))


def _admitted_cpu(status):
    done = {entry["name"]: entry["count"] for entry in status.get("reclaimablePods", ())}
    return sum(
        int(each["resourceUsage"]["cpu"]) * (each["count"] - done.get(each["name"], 0)) // each["count"]
        for each in status["admission"]["podSetAssignments"]
        if each["count"]
    )


class History:
    def __init__(self):
        self.changes = []
        self.gaps = []  # the ranges of versions in which changes were missed, after a restart of the API server
        self.listeners = {}  # by item
        self._live = {kind: {} for kind in _PATHS}

    def leftovers(self):
        return [state for live in self._live.values() for state in live.values()]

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
        if item := _ITEM.search(metadata["name"]):
            self.note(
                kind,
                Change(int(metadata["resourceVersion"]), metadata["uid"], _state(kind, item[0], obj), gone),
            )

    def note(self, kind, change):
        if change.gone or self._live[kind].get(change.uid) != change.state:
            self.changes.append(change._replace(seen_at=time.monotonic()))
            self._live[kind][change.uid] = change.state
            if change.gone:
                del self._live[kind][change.uid]
            if listener := self.listeners.get(change.state.item):
                listener(change)
