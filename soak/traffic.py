"""The users: they submit a seeded mix of work, wait for each piece to end, and delete it."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter, deque
from functools import partial

import aiohttp

from e2e.support import builders as make
from e2e.support.injector import LATE_QUEUE, SIDECAR
from soak.checker import LONG, Quota
from soak.history import QUEUE_LABEL, SIZE_LABEL, Job, Pod, Workload

NAMESPACE = "soak"
QUOTAS = {"a": Quota(16, 8), "b": Quota(16, 8), "c": Quota(12, 0)}
REFUSED_LABEL = "soak/refused"
_AT_ONCE, _NODES = 60, 4
_LONG_AT_ONCE, _LONG_CPU = 16, 32
# A cancelled pod is never bound: its user deletes it once it is let go. That costs the API server a third as much.
_MIX = {"cancelled pod": 86, "pod": 6, "job": 2, "podgroup": 4, "group": 2}
_NOBODY = "nobody"
_GROUP = "kueue.x-k8s.io/pod-group-name"
_RUN = "sandbox.sluice.dev/run-seconds"


def _node(name, hostname):
    return make.node(name, labels={"kubernetes.io/hostname": hostname}, cpu=256, memory="1Ti", pods=500)


def injector_configurations(injector):
    """They are called after Sluice's webhooks, and only for pods that ask for them."""
    return [
        injector.configuration(
            f"vendor-{n}", objectSelector={"matchExpressions": [{"key": key, "operator": "Exists"}]}
        )
        for n, key in enumerate((SIDECAR, LATE_QUEUE))
    ]


def fixtures():
    preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    return [
        *(_node(f"node-{n}", f"node-{n}") for n in range(_NODES)),
        make.flavor(),
        make.priority_class("low", 0),
        make.priority_class("high", 10),
        *(
            make.cluster_queue(
                name,
                spec={"cohortName": "all", "preemption": preemption},
                cpu={"nominalQuota": quota.nominal, "borrowingLimit": quota.borrowing},
            )
            for name, quota in QUOTAS.items()
        ),
        *_namespace(NAMESPACE),
        make.cluster_queue(LONG, cpu=_LONG_AT_ONCE * _LONG_CPU),
        make.local_queue(LONG, LONG, namespace=NAMESPACE),
        *refusing_policy(),
    ]


def refusing_policy():
    """Someone else's rule, under which pods with the label keep their gates."""
    api, kind = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    spec = {
        "matchConstraints": {
            "resourceRules": [rule],
            "objectSelector": {"matchLabels": {REFUSED_LABEL: "true"}},
        },
        "validations": [{"expression": "has(object.spec.schedulingGates)", "message": "not on my cluster"}],
    }
    binding = {"policyName": "refuse", "validationActions": ["Deny"]}
    return [
        make.manifest(api, kind, "refuse", spec=spec),
        make.manifest(api, f"{kind}Binding", "refuse", spec=binding),
    ]


def _namespace(name):
    return [make.manifest("v1", "Namespace", name), *(make.local_queue(q, q, namespace=name) for q in QUOTAS)]


def _path(obj):
    root = "/api/v1" if obj["apiVersion"] == "v1" else f"/apis/{obj['apiVersion']}"
    scope = f"/namespaces/{obj['metadata']['namespace']}" if "namespace" in obj["metadata"] else ""
    return f"{root}{scope}/{obj['kind'].lower()}s"


def _objects(item, kind, chance, namespace=NAMESPACE):
    queue, priority = chance.choice(list(QUOTAS)), chance.choices(["low", "high"], [92, 8])[0]
    labels, run = {QUEUE_LABEL: queue}, {_RUN: chance.choices(["0", "2"], [4, 1])[0]}
    common = {
        "queue": queue,
        "priority": priority,
        "namespace": namespace,
        "cpu": chance.choice([1, 1, 2, 3]),
    }
    if kind == "cancelled pod":
        return [make.pod(item, labels=labels, spec={"schedulerName": _NOBODY}, **common)]
    if kind == "pod":
        return [make.pod(item, labels=labels, annotations=run, **common)]
    size = chance.choice([2, 2, 3])
    if kind == "job":
        job = make.job(item, pods=size, pod_annotations=run, spec={"backoffLimit": 1000}, **common)
        job["spec"]["template"]["metadata"]["labels"] = labels
        return [job]
    labels[SIZE_LABEL], owners = str(size), []
    if kind == "group":
        labels[_GROUP] = item
        run["kueue.x-k8s.io/pod-group-total-count"] = str(size)
    else:
        labels["scheduling.x-k8s.io/pod-group"] = item
        spec = {"minMember": size, "scheduleTimeoutSeconds": 3600}  # the scheduler has outages too
        queued = {make.QUEUE_LABEL: queue, make.PRIORITY_LABEL: priority}
        api = "scheduling.x-k8s.io/v1alpha1"
        owners = [make.manifest(api, "PodGroup", item, namespace=namespace, labels=queued, spec=spec)]
    return [
        *owners,
        *(make.pod(f"{item}-{n}", labels=labels, annotations=run, **common) for n in range(size)),
    ]


def _abandoned(changes):
    """The members that stay gated when a gang is evicted between two ungatings. Nobody replaces the others."""
    members = [change for change in changes if isinstance(change.state, Pod) and change.state.gang_size]
    evicted = any(isinstance(change.state, Workload) and change.state.evictions for change in changes)
    lost = any(not m.state.gated and (m.gone or m.state.deleting) for m in members)
    return [m.uid for m in members if m.state.gated] if evicted and lost else []


class Traffic:
    def __init__(self, http, history, seed):
        self._http, self._history, self._seed = http, history, seed
        self._numbers = itertools.count(900_000)  # for the work that faults submit
        self._nodes = deque((f"node-{n}", f"node-{n}") for n in range(_NODES))  # names and hostnames
        self._replacing = asyncio.Lock()
        self.done = Counter()
        self.excused = set()

    async def run(self, count):
        numbers = iter(range(count))

        async def user():
            for number in numbers:
                chance = random.Random(f"{self._seed}/{number}")
                [kind], item = chance.choices(list(_MIX), list(_MIX.values())), f"w{number:06}"
                await self._see_through(item, _objects(item, kind, chance))
                self.done[kind] += 1

        await self._crowd()
        await asyncio.gather(*(user() for _ in range(_AT_ONCE)))

    async def run_long_work(self, ended):
        """Runs of about a minute, which begin and end during the faults, until that event. They need no node."""
        numbers = itertools.count(700_000)
        common = {"queue": LONG, "namespace": NAMESPACE, "cpu": _LONG_CPU}

        async def run_for(pod, seconds):
            while (now := await self._get(pod)) and now["spec"].get("schedulingGates"):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)

        async def user():
            while not ended.is_set():
                item = f"w{next(numbers)}"
                pod = make.pod(item, labels={QUEUE_LABEL: LONG}, spec={"schedulerName": _NOBODY}, **common)
                seconds = random.Random(f"{self._seed}/{item}").uniform(20, 100)
                await self._see_through(item, [pod], partial(run_for, pod, seconds))

        await asyncio.gather(*(user() for _ in range(_LONG_AT_ONCE)))

    async def _crowd(self):
        """Twice what one queue holds, and slow to leave, so that even a short run puts quota to the test."""
        options = {
            "queue": "c",
            "namespace": NAMESPACE,
            "labels": {QUEUE_LABEL: "c"},
            "cpu": QUOTAS["c"].nominal // 3,
        }
        items = [f"w{800_000 + number}" for number in range(6)]
        pods = [make.pod(item, spec={"schedulerName": _NOBODY}, **options) for item in items]
        await asyncio.gather(
            *(self._see_through(i, [pod], linger=3) for i, pod in zip(items, pods, strict=True))
        )

    async def _see_through(self, item, objects, meanwhile=None, linger=0):
        awaited = Job if objects[0]["kind"] == "Job" else Pod
        cancelled = objects[0]["spec"].get("schedulerName") == _NOBODY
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

        self._history.listeners[item] = listen
        made = [await self._create(obj) for obj in objects]
        uids = {obj["metadata"]["uid"] for obj in made if obj and obj["kind"] == awaited.__name__}
        if meanwhile:
            await meanwhile()
        while not uids <= over:
            changed.clear()
            try:
                await asyncio.wait_for(changed.wait(), 15)
            except TimeoutError:  # it may have come and gone while the history had a gap
                if not any([await self._get(obj) for obj in objects if obj["kind"] == awaited.__name__]):
                    break
        del self._history.listeners[item]
        await asyncio.sleep(linger)
        for obj in reversed(objects):
            await self._delete(obj)
        if (
            _GROUP in objects[0]["metadata"]["labels"]
        ):  # a preempted group's Workload waits for replacement pods
            await self._delete(make.workload(item, namespace=NAMESPACE))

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

    async def _create(self, obj):
        return await self.call("POST", _path(obj), obj, accept=[409]) or await self._get(obj)

    async def _get(self, obj):
        return await self.call("GET", f"{_path(obj)}/{obj['metadata']['name']}", accept=[404])

    async def _patch(self, obj, patch):
        media = {"Content-Type": "application/merge-patch+json"}
        await self.call("PATCH", f"{_path(obj)}/{obj['metadata']['name']}", patch, accept=[404], **media)

    async def _delete(self, obj, **options):
        options["propagationPolicy"] = "Background"
        await self.call("DELETE", f"{_path(obj)}/{obj['metadata']['name']}", options, accept=[404])

    def _extra(self, kind="pod", namespace=NAMESPACE):
        item = f"w{next(self._numbers)}"
        return item, _objects(item, kind, random.Random(f"{self._seed}/{item}"), namespace)

    async def recreate(self):
        item, [pod] = self._extra()
        self.excused.add(item)
        for pause in (0, 0.1, 1):
            await self._create(pod)
            await asyncio.sleep(pause)
            await self._delete(pod, gracePeriodSeconds=0)
        await self._see_through(item, [pod])

    async def delete_namespace(self):
        name = f"doomed-{next(self._numbers)}"
        namespace, *queues = _namespace(name)
        for obj in (namespace, *queues):
            await self._create(obj)
        for item, objects in [self._extra(kind, name) for kind in _MIX]:
            self.excused.add(item)
            for obj in objects:
                await self._create(obj)
        await self._delete(namespace)
        while await self._get(namespace):  # noqa: ASYNC110
            await asyncio.sleep(1)

    async def refuse_patch(self):
        item, [pod] = self._extra()
        pod["metadata"]["labels"][REFUSED_LABEL] = "true"

        async def relent():
            await asyncio.sleep(8)
            await self._patch(pod, {"metadata": {"labels": {REFUSED_LABEL: None}}})

        await self._see_through(item, [pod], relent)

    async def fill_resource_quota(self):
        hard = {"hard": {"count/workloads.kueue.x-k8s.io": "0"}}
        name = f"full-{next(self._numbers)}"
        quota = make.manifest("v1", "ResourceQuota", name, namespace=NAMESPACE, spec=hard)
        await self._create(quota)
        await asyncio.sleep(1.5)
        await self._delete(quota)

    async def inject_sidecars(self):
        """One pod of each piece of work gets a sidecar, and a lone one its queue too, after Sluice has seen it."""
        work = [self._extra(kind) for kind in ("pod", "group", "podgroup")]
        for _, objects in work:
            labels = objects[-1]["metadata"]["labels"]
            labels[SIDECAR] = "2"
            if len(objects) == 1:
                labels[LATE_QUEUE] = labels.pop(make.QUEUE_LABEL)
        await asyncio.gather(*(self._see_through(item, objects) for item, objects in work))

    async def replace_node(self):
        """Under its hostname, once its pods have ended. The new Node comes first, or last, in turns."""
        async with self._replacing:
            name, hostname = self._nodes.popleft()
            old, new = _node(name, hostname), _node(f"{hostname}-{next(self._numbers)}", hostname)
            await self._patch(old, {"spec": {"unschedulable": True}})
            if int(hostname[-1]) % 2 == 0:
                await self._create(new)
            live = f"/api/v1/pods?fieldSelector=spec.nodeName={name},status.phase!=Succeeded,status.phase!=Failed"
            await asyncio.sleep(2)  # for kube-scheduler to see the cordon
            while (await self.call("GET", live))["items"]:  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            await self._delete(old)
            await self._create(new)
            self._nodes.append((new["metadata"]["name"], hostname))
            gangs = [self._extra("podgroup") for _ in range(_NODES)]
            await asyncio.gather(*(self._see_through(item, objects) for item, objects in gangs))
