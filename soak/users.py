"""How the users talk to the API server, and wait for their work."""

import asyncio
import itertools
from collections import Counter

import aiohttp

from e2e.support import builders as make
from e2e.support import gangs
from soak.cluster import NAMESPACE
from soak.states import QUEUE_LABEL, SHARED_LABEL, SIZE_LABEL, USER_LABEL, Job, Pod, Workload, item_of

NOBODY = "nobody"  # a scheduler that does not exist. A pod that is never bound costs a third as much
GROUP = "kueue.x-k8s.io/pod-group-name"
RUN = "sandbox.sluice.dev/run-seconds"


def pod(item, queue, cpu, *, user="", labels=None, spec=None, **options):
    """It is never bound, unless `spec` is given."""
    labels = {QUEUE_LABEL: queue, USER_LABEL: user} | (labels or {})
    spec = {"schedulerName": NOBODY} if spec is None else spec
    options.setdefault("namespace", NAMESPACE)
    return make.pod(item, queue=queue, cpu=cpu, labels=labels, spec=spec, **options)


def job(item, queue, cpu, *, user="", sweep=False, spec=None, **options):
    options.setdefault("namespace", NAMESPACE)
    made = make.job(item, queue=queue, cpu=cpu, spec={"backoffLimit": 1000} | (spec or {}), **options)
    labels = {QUEUE_LABEL: queue, USER_LABEL: user} | ({} if sweep else {SHARED_LABEL: ""})
    made["spec"]["template"]["metadata"]["labels"] = labels
    return made


def pod_group(item, queue, cpu, size, *, priority="low", namespace=NAMESPACE, **options):
    """A PodGroup, and then its pods."""
    queued = {make.QUEUE_LABEL: queue, make.PRIORITY_LABEL: priority}
    group = gangs.pod_group(item, size, labels=queued)
    group["metadata"]["namespace"] = namespace
    options |= {"priority": priority, "namespace": namespace}
    return [group, *members(item, queue, cpu, size, gangs.GROUP, **options)]


def members(item, queue, cpu, size, group_label, **options):
    labels = {SIZE_LABEL: str(size), SHARED_LABEL: "", group_label: item}
    return [pod(f"{item}-{n}", queue, cpu, labels=labels, **options) for n in range(size)]


def _path(obj):
    root = "/api/v1" if obj["apiVersion"] == "v1" else f"/apis/{obj['apiVersion']}"
    scope = f"/namespaces/{obj['metadata']['namespace']}" if "namespace" in obj["metadata"] else ""
    kind = obj["kind"].lower()
    return f"{root}{scope}/{kind}{'es' if kind.endswith('s') else 's'}"


def _submitter(obj):
    template = obj.get("spec", {}).get("template", obj)
    return template["metadata"].get("labels", {}).get(USER_LABEL)


def _abandoned(changes):
    """The members that stay gated when a gang is evicted between two ungatings. Nobody replaces the others."""
    members = [change for change in changes if isinstance(change.state, Pod) and change.state.gang_size]
    evicted = any(isinstance(change.state, Workload) and change.state.evictions for change in changes)
    lost = any(not m.state.gated and (m.gone or m.state.deleting) for m in members)
    return [m.uid for m in members if m.state.gated] if evicted and lost else []


class Users:
    def __init__(self, http, history):
        self._http, self.history = http, history
        self._numbers = itertools.count(500_000)
        self.done = Counter()
        self.excused = set()  # the items whose pods their users deleted early

    def item(self):
        return f"w{next(self._numbers)}"

    async def call(self, method, path, body=None, *, accept=(), **headers):
        """Tries until it succeeds, as a patient user would. None for a status in `accept`."""
        while True:
            try:
                async with self._http.request(method, path, json=body, headers=headers) as reply:
                    if reply.status in accept:
                        return None
                    if reply.ok:
                        return await reply.json()
                    if reply.status in (400, 422):
                        raise RuntimeError(f"{method} {path}: {await reply.text()}")
            except (aiohttp.ClientError, TimeoutError):
                pass
            await asyncio.sleep(0.3)

    async def create(self, obj):
        user = _submitter(obj)
        headers = {"Impersonate-User": user, "Impersonate-Group": "system:masters"} if user else {}
        return await self.call("POST", _path(obj), obj, accept=[409], **headers) or await self.get(obj)

    async def get(self, obj):
        return await self.call("GET", f"{_path(obj)}/{obj['metadata']['name']}", accept=[404])

    async def patch(self, obj, patch, subresource=""):
        media = {"Content-Type": "application/merge-patch+json"}
        path = f"{_path(obj)}/{obj['metadata']['name']}/{subresource}".removesuffix("/")
        await self.call("PATCH", path, patch, accept=[404], **media)

    async def delete(self, obj, **options):
        options["propagationPolicy"] = "Background"
        await self.call("DELETE", f"{_path(obj)}/{obj['metadata']['name']}", options, accept=[404])

    async def until(self, item, test):
        changed = asyncio.Event()
        self.history.listeners[item] = lambda _: changed.set()
        while not test():
            await changed.wait()
            changed.clear()
        del self.history.listeners[item]

    def running(self, item):
        return sum(pod.running for pod in self.history.live(item, Pod))

    async def cancel(self, obj):
        """Deletes work that has not ended."""
        item = item_of(obj)
        if obj["kind"] != "Job" and any(not pod.deleting for pod in self.history.live(item, Pod)):
            self.excused.add(item)
        await self.delete(obj)

    async def see_through(self, item, objects, meanwhile=None, linger=0):
        """Submits the work, waits for it to end, and deletes it. A pod with no scheduler ends when it is ungated."""
        awaited = Job if objects[0]["kind"] == "Job" else Pod
        cancelled = objects[0]["spec"].get("schedulerName") == NOBODY
        over, latest, changed = set(), {}, asyncio.Event()

        def listen(change):
            state, latest[change.uid] = change.state, change
            if abandoned := _abandoned(latest.values()):
                over.update(abandoned)
                changed.set()
            if isinstance(state, awaited) and (
                change.gone or state.ended or getattr(state, "deleting", False)
            ):
                over.add(change.uid)
                changed.set()
            elif cancelled and isinstance(state, Pod) and not state.gated:
                self.excused.add(item)
                over.add(change.uid)
                changed.set()

        self.history.listeners[item] = listen
        made = [await self.create(obj) for obj in objects]
        uids = {obj["metadata"]["uid"] for obj in made if obj and obj["kind"] == awaited.__name__}
        if meanwhile:
            await meanwhile()
        while not uids <= over:
            changed.clear()
            try:
                await asyncio.wait_for(changed.wait(), 15)
            except TimeoutError:  # it may have come and gone while the history had a gap
                if not any([await self.get(obj) for obj in objects if obj["kind"] == awaited.__name__]):
                    break
        del self.history.listeners[item]
        await asyncio.sleep(linger)
        for obj in reversed(objects):
            await self.delete(obj)
        # A preempted group's Workload waits for replacement pods.
        if GROUP in objects[0]["metadata"]["labels"]:
            await self.delete(make.workload(item, namespace=NAMESPACE))
